//! Unions: by the kind of the value, then by a tag, and only then by trying each member.

use std::mem;

use smallvec::SmallVec;

use super::notes::Notes;
use super::sink::{Check, Sink};
use super::{Segment, Walk};
use crate::json::{Kind, Reader, Step, Stop, quoted};
use crate::plan::{Broken, Id, Node, Numeric, Plan, Tag, Union};

impl<'a, 'py> Walk<'a, 'py> {
    #[inline(never)]
    pub(super) fn union<S: Sink<'py>>(
        &mut self,
        sink: S,
        id: Id,
        union: &'a Union,
        byte: u8,
    ) -> Step<S::Value> {
        let Some(kind) = Kind::starting_with(byte) else {
            return Err(self.mismatch(id, self.json.pos));
        };
        match union.by_kind[kind as usize][..] {
            [] => Err(self.mismatch(id, self.json.pos)),
            [Id::NULL] => self.json.null().map(|()| sink.null()),
            [only] if self.explain && self.plan.is_narrow(only) => {
                self.narrow_member(sink, id, only)
            }
            [only] => self.indirectly(|walk| walk.value(sink, only)),
            _ => self.indirectly(|walk| walk.choose(sink, union, kind)),
        }
    }

    /// A miss on the one member that could take the value is a miss on the whole union: its hint
    /// names every member, and `"5"` can still be mended for `Literal["auto"] | int`.
    #[cold]
    fn narrow_member<S: Sink<'py>>(&mut self, sink: S, id: Id, member: Id) -> Step<S::Value> {
        let start = self.json.pos;
        let value = self.indirectly(|walk| walk.any_node(sink, member));
        if value.is_ok() || self.broken() || self.notes.faults_from(start).next().is_none() {
            return value;
        }
        self.notes.forget_from(start);
        Err(self.mismatch(id, start))
    }

    #[inline(never)]
    fn choose<S: Sink<'py>>(&mut self, sink: S, union: &'a Union, kind: Kind) -> Step<S::Value> {
        let start = self.json.pos;
        if kind == Kind::Object
            && let Some(tag) = &union.tag
            && let Ok(Some((value_start, found))) = self.find_tag(tag)
        {
            return match found {
                Some(index) => self.any_node(sink, tag.members[index]),
                None => Err(self.unknown_tag(tag, value_start)),
            };
        }
        let mut members: SmallVec<[Id; 8]> = SmallVec::from_slice(&union.by_kind[kind as usize]);
        if kind == Kind::Number && S::BUILDS {
            // `5` suits `int` best and `5.0` suits `float`, in whichever order they are written.
            let whole = self.json.number()?.is_written_whole();
            members.sort_by_key(|&id| match self.plan.core(id) {
                Node::Number(Numeric::Integer, _) | Node::Choice(_) if whole => -1,
                Node::Number(Numeric::Integer, _) => 1,
                _ => 0,
            });
        }
        let value = self.first_match(sink, &members, union.exclusive, start);
        if self.trials == 0 && self.indirection == 1 {
            self.tried = None;
        }
        value
    }

    /// Where the tag's value starts and which it is, if the object at the cursor has the key.
    fn find_tag(&self, tag: &Tag) -> Step<Option<(usize, Option<usize>)>> {
        let mut json = Reader::new(self.json.text);
        json.pos = self.json.pos;
        let mut more = json.open(b'}')?;
        while more {
            json.at_key()?;
            let is_tag = json.string()?.utf8 == tag.key;
            json.colon()?;
            match json.peek() {
                b'"' if is_tag => return Ok(Some((json.pos, tag.values.take(&mut json)?))),
                _ if is_tag => break,
                _ => json.skip_leniently()?,
            }
            more = json.more(b'}')?;
        }
        Ok(None)
    }

    #[cold]
    fn unknown_tag(&mut self, tag: &Tag, value_start: usize) -> Stop {
        let start = self.json.pos;
        if self.skip_to_explain(start) {
            let end = mem::replace(&mut self.json.pos, value_start);
            let mut expected = String::new();
            Plan::describe_choices(
                &tag.values.iter().map(quoted).collect::<Vec<_>>(),
                &mut expected,
            );
            _ = self.json.skip_string();
            self.breaks(value_start, Broken("not_a_choice", expected));
            self.notes
                .faults
                .last_mut()
                .into_iter()
                .for_each(|fault| fault.path.push(Segment::key(&tag.key)));
            self.json.pos = end;
        }
        Stop
    }

    fn first_match<S: Sink<'py>>(
        &mut self,
        sink: S,
        members: &[Id],
        exclusive: bool,
        start: usize,
    ) -> Step<S::Value> {
        let mut refusal = None;
        for (index, &member) in members.iter().enumerate() {
            let Some(end) = self.trial(member, start)? else { continue };
            for &other in members[index + 1..].iter().filter(|_| exclusive) {
                if self.trial(other, start)?.is_some() {
                    self.json.pos = end;
                    let expected = "a value that fits only one of the alternatives";
                    return Err(self.breaks(start, Broken("ambiguous", expected.into())));
                }
            }
            if let Some(nothing) = sink.unbuilt() {
                self.json.pos = end;
                return Ok(nothing);
            }
            // A class's own validator may still refuse it, and a later member may not.
            let (value, notes) = self.attempt(sink, member, start, end)?;
            if let Some(value) = value {
                return Ok(value);
            }
            refusal.get_or_insert((notes, end));
            if self.has_reread_too_much(end - start) {
                break;
            }
        }
        match refusal {
            Some((notes, end)) => {
                self.notes.append(notes);
                self.json.pos = end;
            }
            None => self.explain_union(members, start)?,
        }
        Err(Stop)
    }

    /// Where the value at `start` ends, if it fits `member` as it stands.
    fn trial(&mut self, member: Id, start: usize) -> Step<Option<usize>> {
        if let Some(&end) = self.tried.as_ref().and_then(|tried| tried.get(&(member, start))) {
            return Ok(end);
        }
        let saved = (mem::take(&mut self.explain), mem::take(&mut self.mend), self.json.depth);
        self.json.pos = start;
        self.trials += 1;
        let end = self.any_node(Check, member).ok().map(|()| self.json.pos);
        self.trials -= 1;
        (self.explain, self.mend, self.json.depth) = saved;
        if end.is_none() && self.broken() {
            return Err(Stop);
        }
        let is_leaf =
            matches!(self.plan[member], Node::Number(..) | Node::String(_) | Node::Choice(_));
        if self.trials > 0 && !is_leaf {
            self.tried.get_or_insert_default().insert((member, start), end);
        }
        Ok(end)
    }

    /// Read the value from `start` to `end` as `member`, keeping its notes apart.
    fn attempt<S: Sink<'py>>(
        &mut self,
        sink: S,
        member: Id,
        start: usize,
        end: usize,
    ) -> Step<(Option<S::Value>, Notes)> {
        let (outer, depth) = (mem::take(&mut self.notes), self.json.depth);
        self.json.pos = start;
        let value = self.any_node(sink, member).ok();
        let notes = mem::replace(&mut self.notes, outer);
        if value.is_none() && self.broken() {
            self.notes.append(notes);
            return Err(Stop);
        }
        (self.json.pos, self.json.depth) = (end, depth);
        Ok((value, notes))
    }

    /// Rereading can double at each level of nested unions, so it has a budget.
    fn has_reread_too_much(&mut self, more: usize) -> bool {
        self.reread += more;
        self.reread > (1 << 18) + 8 * self.json.bytes().len()
    }

    /// No member fits as sent. Mend the value if that has one reading, or name the nearest miss.
    #[cold]
    fn explain_union(&mut self, members: &[Id], start: usize) -> Step<()> {
        if !self.skip_to_explain(start) || self.notes.faults_from(start).next().is_some() {
            return Err(Stop);
        }
        let (end, mut misses) = (self.json.pos, Vec::new());
        for &member in members {
            if !self.has_reread_too_much(16 + end - start) {
                misses.push(self.attempt(Check, member, start, end)?.1);
            }
        }
        misses.sort_by_key(|notes| notes.faults.len());
        let (mended, faulty) =
            misses.split_at(misses.partition_point(|notes| notes.faults.is_empty()));
        let one_reading = mended.windows(2).all(|pair| pair[0].has_edits_of(&pair[1]));
        if self.has_reread_too_much(0) || !one_reading {
            let expected = "a value that fits one of the alternatives exactly";
            return Err(self.breaks(start, Broken("no_match", expected.into())));
        }
        if mended.is_empty() && !matches!(self.json.byte_at(start), b'[' | b'{') {
            let reasons = faulty.iter().flat_map(|notes| &notes.faults).take(4);
            let message = reasons.map(|fault| &fault.message[..]).collect::<Vec<_>>().join("; or ");
            return Err(self.fault(start, "no_match", message));
        }
        self.notes.append(misses.swap_remove(0));
        Ok(())
    }
}
