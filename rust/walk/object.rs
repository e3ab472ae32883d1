//! Objects.

use std::borrow::Cow;
use std::mem::{self, ManuallyDrop};

use smallvec::SmallVec;

use super::sink::Sink;
use super::{Segment, Walk};
use crate::json::{Step, Stop, quoted};
use crate::limits::MAX_FAULTS;
use crate::plan::{Id, Object};

/// Objects with no more fields than this are gathered on the stack.
const FEW_FIELDS: usize = 8;

/// What one object has held besides valid fields. Most objects need none of it.
#[derive(Default)]
struct Rest<E> {
    extras: E,
    extra_count: usize,
    /// Fields that were sent with a fault or a slip.
    noted: SmallVec<[usize; 4]>,
    /// Where each unknown key starts.
    unknown: SmallVec<[usize; 4]>,
    unsound: bool,
}

impl<'a, 'py> Walk<'a, 'py> {
    #[inline(never)]
    pub(super) fn object<S: Sink<'py>>(&mut self, sink: S, object: &'a Object) -> Step<S::Value> {
        // Making the record takes every value, so only a failure leaves any to drop.
        let mut few = ManuallyDrop::new([const { None }; FEW_FIELDS]);
        let Some(values) = few.get_mut(..object.fields.len()) else {
            return self.wide_object(sink, object);
        };
        let record = self.members(sink, object, values);
        if record.is_err() {
            values.fill_with(|| None);
        }
        record
    }

    #[inline(never)]
    fn wide_object<S: Sink<'py>>(&mut self, sink: S, object: &'a Object) -> Step<S::Value> {
        let mut values: SmallVec<[_; 32]> = object.fields.iter().map(|_| None).collect();
        self.members(sink, object, &mut values)
    }

    /// `values` has an empty place for each field.
    #[inline(always)]
    fn members<S: Sink<'py>>(
        &mut self,
        sink: S,
        object: &'a Object,
        values: &mut [Option<S::Value>],
    ) -> Step<S::Value> {
        let (start, fields) = (self.json.pos, &object.fields[..values.len()]);
        let mut rest: Option<Box<Rest<S::Extras<'a>>>> = None;
        let (mut next, mut sent) = (0, 0);
        let mut more = self.json.open(b'}')?;
        while more {
            self.json.peek();
            let key_start = self.json.pos;
            // Keys mostly come in the order that the schema gave them.
            let found = match object.keys.take_key(&mut self.json, next) {
                true => Some(next),
                false => self.find_field(object)?,
            };
            if let Some(index) = found {
                let value_start = self.json.pos;
                match (self.value(sink, fields[index].target), &mut values[index]) {
                    (Ok(value), slot @ None)
                        if rest.as_ref().is_none_or(|rest| !rest.noted.contains(&index)) =>
                    {
                        *slot = Some(value);
                        sent += 1;
                    }
                    (value, slot) => {
                        let (rest, span) = (rest.get_or_insert_default(), (key_start, value_start));
                        self.bad_field(object, index, span, value.is_err(), slot.is_some(), rest)?;
                    }
                }
                next = index + 1;
            } else {
                self.json.pos = key_start;
                self.other_member(sink, object, rest.get_or_insert_default())?;
            }
            more = self.json.more(b'}')?;
        }
        if rest.is_none()
            && !object.has_count_rules
            && (sent == values.len() || has_required(object, values))
        {
            return sink.record(&object.recipe, values, sent);
        }
        self.finish_object(sink, object, start, values, rest.map(|rest| *rest).unwrap_or_default())
    }

    /// Take the key at the cursor, and its colon if it is a field's.
    #[inline(never)]
    fn find_field(&mut self, object: &Object) -> Step<Option<usize>> {
        self.json.at_key()?;
        let found = object.keys.take(&mut self.json)?;
        found.map(|index| self.json.colon().map(|()| index)).transpose()
    }

    #[inline(never)]
    fn other_member<S: Sink<'py>>(
        &mut self,
        sink: S,
        object: &Object,
        rest: &mut Rest<S::Extras<'a>>,
    ) -> Step<()> {
        self.extra(sink, object.extra_key, object.extra, rest)
    }

    /// An object with no fields, which has no need to look its keys up.
    #[inline(never)]
    pub(super) fn mapping<S: Sink<'py>>(&mut self, sink: S, object: &Object) -> Step<S::Value> {
        let (start, mut rest) = (self.json.pos, Rest::default());
        let mut more = self.json.open(b'}')?;
        while more {
            self.json.at_key()?;
            self.other_member(sink, object, &mut rest)?;
            more = self.json.more(b'}')?;
        }
        self.finish_object(sink, object, start, &mut [], rest)
    }

    #[inline(never)]
    pub(super) fn any_object<S: Sink<'py>>(&mut self, sink: S) -> Step<S::Value> {
        let mut rest = Rest::default();
        let mut more = self.json.open(b'}')?;
        while more {
            self.json.at_key()?;
            self.extra(sink, Id::STRING, Id::ANY, &mut rest)?;
            more = self.json.more(b'}')?;
        }
        if rest.unsound { Err(Stop) } else { Ok(sink.mapping(rest.extras)) }
    }

    /// A field's value `failed`, or the field came twice.
    #[cold]
    fn bad_field<E>(
        &mut self,
        object: &Object,
        index: usize,
        (key_start, value_start): (usize, usize),
        failed: bool,
        filled: bool,
        rest: &mut Rest<E>,
    ) -> Step<()> {
        let field = object.fields[index];
        if filled || rest.noted.contains(&index) {
            self.duplicate_key(key_start);
        } else if failed && self.explain && !self.broken() {
            rest.noted.push(index);
            if field.node == Id::NEVER {
                self.notes.forget_from(key_start);
                rest.unknown.push(key_start);
            } else if self.mend && !field.required && self.json.since(value_start).trim() == "null"
            {
                self.leave_out(key_start);
            }
        }
        rest.unsound = true;
        self.go_on_after(key_start, || Segment::key(object.keys.get(index)))
    }

    /// Read a member whose key is not a field's.
    #[inline(always)]
    fn extra<S: Sink<'py>>(
        &mut self,
        sink: S,
        key_node: Id,
        node: Id,
        rest: &mut Rest<S::Extras<'a>>,
    ) -> Step<()> {
        let start = self.json.pos;
        let key = self.json.key()?;
        let known_ascii = self.json.text.known_ascii && matches!(key, Cow::Borrowed(_));
        rest.extra_count += 1;
        let converted = match key_node {
            Id::STRING => Ok(None),
            _ => self.convert_key(sink, key_node, start).map(Some),
        };
        if converted.is_err() && (!self.explain || self.halted()) {
            return self.go_on_after_key(start);
        }
        self.json.colon()?;
        let value = if node != Id::NEVER {
            self.value(sink, node)
        } else {
            // The fault waits for the end of the object, which shows the fields left to suggest.
            rest.unknown.extend((rest.unknown.len() < MAX_FAULTS).then_some(start));
            self.skip_to_explain(self.json.pos);
            Err(Stop)
        };
        if let (Ok(converted), Ok(value)) = (converted, value) {
            if sink.add_extra(&mut rest.extras, (key, known_ascii), converted, value)? {
                return Ok(());
            }
            self.duplicate_key(start);
        }
        rest.unsound = true;
        self.go_on_after_key(start)
    }

    #[cold]
    fn go_on_after_key(&mut self, start: usize) -> Step<()> {
        let key = self.key_at(start);
        self.go_on_after(start, || Segment::key(&key))
    }

    fn convert_key<S: Sink<'py>>(&mut self, sink: S, node: Id, start: usize) -> Step<S::Value> {
        let mend = mem::replace(&mut self.mend, false);
        self.json.pos = start;
        let key = self.any_node(sink, node);
        self.mend = mend;
        self.notes.faults_from(start).for_each(|fault| fault.message.insert_str(0, "bad key: "));
        key
    }

    pub(super) fn key_at(&self, start: usize) -> Cow<'a, str> {
        let mut json = crate::json::Reader::new(self.json.text);
        json.pos = start;
        json.key().unwrap_or_default()
    }

    /// End an object that has more in it, or less, than valid fields.
    #[inline(never)]
    fn finish_object<S: Sink<'py>>(
        &mut self,
        sink: S,
        object: &Object,
        start: usize,
        values: &mut [Option<S::Value>],
        rest: Rest<S::Extras<'a>>,
    ) -> Step<S::Value> {
        let is_sent = |index: usize| values[index].is_some() || rest.noted.contains(&index);
        let mut sound = !rest.unsound;
        for &key_start in &rest.unknown {
            self.unknown_key(object, key_start, &is_sent);
        }
        for (index, field) in object.fields.iter().enumerate() {
            if field.required && !is_sent(index) {
                self.missing(object, index, start, None);
                sound = false;
            }
        }
        for &(present, needed) in &object.dependencies {
            if values[present].is_some() && !is_sent(needed) {
                self.missing(object, needed, start, Some(&quoted(object.keys.get(present))));
                sound = false;
            }
        }
        let sent = values.iter().flatten().count();
        if sound {
            self.require(start, object.length.check(sent + rest.extra_count, "key"))?;
        } else {
            return Err(Stop);
        }
        if values.is_empty() && rest.extra_count > 0 {
            return Ok(sink.mapping(rest.extras));
        }
        let record = sink.record(&object.recipe, values, sent)?;
        sink.extend_record(&record, rest.extras)?;
        Ok(record)
    }
}

#[inline(always)]
pub(super) fn has_required<V>(object: &Object, values: &[Option<V>]) -> bool {
    // No early exit, since which fields are sent is hard to predict.
    let fields = object.fields.iter().zip(values);
    fields.fold(true, |all, (field, value)| all & (!field.required | value.is_some()))
}
