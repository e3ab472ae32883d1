//! Validating Python objects.
//!
//! Whatever plainly fits is taken as it is, and an instance of the wanted class is final. Any
//! other part is written as JSON and read by the text walk, which alone finds faults and mends.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};
use smallvec::SmallVec;

use super::object::has_required;
use super::passes::fits;
use super::sink::{Build, Items, Sink};
use super::wrappers::faults_of;
use super::{ANY_ARRAY, Failure, Fault, Segment, read_at_once, read_with_care};
use crate::cpython::{Handle, Input, Obj, items_of, text_of};
use crate::json::{Kind, Step, Text};
use crate::limits::{MAX_DEPTH, MAX_FAULTS, MAX_INDIRECTION};
use crate::plan::{Array, Hook, Id, Node, NumberRules, Numeric, Object, Plan, Quantity, Union};
use crate::{bridge, write};

type Outcome<'py> = Result<Obj<'py>, Failure>;

struct Adoption<'a, 'py> {
    py: Python<'py>,
    plan: &'a Plan,
    mend: bool,
    depth: u32,
    indirection: u32,
}

pub fn adopt<'py>(plan: &Plan, value: &Obj<'py>, mend: bool) -> Outcome<'py> {
    Adoption { py: value.py(), plan, mend, depth: 0, indirection: 0 }.value(plan.entry, value)
}

fn is_instance(value: &Obj<'_>, class: Option<Handle>) -> bool {
    class.is_some_and(|class| value.is_instance(&class.bind(value.py())).unwrap_or(false))
}

fn admits(rules: Option<&NumberRules>, value: Quantity) -> bool {
    rules.is_none_or(|rules| rules.check(value, None).is_ok())
}

/// The kind of JSON that plain data would be.
fn kind_of(value: &Obj<'_>) -> Option<Kind> {
    Some(match value {
        _ if value.is_exact_instance_of::<PyString>() => Kind::String,
        _ if value.is_exact_instance_of::<PyInt>() || value.is_exact_instance_of::<PyFloat>() => {
            Kind::Number
        }
        _ if value.is_exact_instance_of::<PyDict>() => Kind::Object,
        _ if value.is_exact_instance_of::<PyList>() => Kind::Array,
        _ if value.is_exact_instance_of::<PyBool>() => Kind::Bool,
        _ if value.is_none() => Kind::Null,
        _ => return None,
    })
}

impl<'py> Adoption<'_, 'py> {
    fn value(&mut self, id: Id, value: &Obj<'py>) -> Outcome<'py> {
        let node = &self.plan[id];
        let taken = match (node, kind_of(value)) {
            (Node::Null | Node::Any, Some(Kind::Null))
            | (Node::Bool | Node::Any, Some(Kind::Bool)) => Some(value.clone()),
            (Node::String(_) | Node::Any | Node::Choice(_), Some(Kind::String)) => {
                self.string(node, value)
            }
            (Node::Number(numeric, rules), Some(Kind::Number)) => {
                self.number(*numeric, rules.as_deref(), value)
            }
            (Node::Any, Some(Kind::Number)) => self.number(Numeric::AsSent, None, value),
            (Node::Array(array), _) => self.array(array, value)?,
            (Node::Any, Some(Kind::Array)) => self.array(&ANY_ARRAY, value)?,
            (Node::Object(object), Some(Kind::Object)) => self.object(object, value)?,
            (Node::Any, Some(Kind::Object)) => self.object(&Object::with_extra(Id::ANY), value)?,
            (Node::Object(object), None) => {
                is_instance(value, object.recipe.class()).then(|| value.clone())
            }
            (Node::Union(_) | Node::Alias(_) | Node::Hook(_), kind)
                if self.indirection < MAX_INDIRECTION =>
            {
                self.indirection += 1;
                let taken = match node {
                    Node::Union(union) => self.union(union, kind, value),
                    Node::Hook(hook) => self.hook(hook, value),
                    _ => self.value(self.plan.target(id), value).map(Some),
                };
                self.indirection -= 1;
                taken?
            }
            _ => None,
        };
        taken.map_or_else(|| self.through_text(id, value), Ok)
    }

    #[inline(never)]
    fn through_text(&self, id: Id, value: &Obj<'py>) -> Outcome<'py> {
        let text = write::faithfully(value).map_err(|error| {
            match bridge::get(self.py, "FoomtimeConfigError") {
                Ok(class) if error.is_instance(self.py, &class) => {
                    Failure::Faults(vec![Fault::new(
                        0,
                        "not_json",
                        error.value(self.py).to_string(),
                    )])
                }
                _ => Failure::Raised(error),
            }
        })?;
        // `null` stands for no arguments only at the root.
        let mend = self.mend && (self.depth == 0 || !value.is_none());
        let input = Input::Checked(Text::new(&text));
        match read_at_once(self.py, self.plan, id, input) {
            Some(value) => Ok(value),
            None => Ok(read_with_care(self.py, self.plan, id, input, mend)?.0),
        }
    }

    fn made<T>(&self, step: Step<T>) -> Result<T, Failure> {
        step.map_err(|_| PyErr::fetch(self.py).into())
    }

    fn string(&self, node: &Node, value: &Obj<'py>) -> Option<Obj<'py>> {
        let text = text_of(value.cast().ok()?).ok()?;
        match node {
            Node::Choice(choice) => {
                Some(choice.string_values[choice.strings.find(text.utf8)?].get(self.py))
            }
            Node::String(Some(rules)) if rules.check(text).is_err() => None,
            _ => Some(value.clone()),
        }
    }

    fn number(
        &self,
        numeric: Numeric,
        rules: Option<&NumberRules>,
        value: &Obj<'py>,
    ) -> Option<Obj<'py>> {
        if let Ok(float) = value.cast_exact::<PyFloat>().map(|float| float.value()) {
            let fits = numeric != Numeric::Integer && float.is_finite();
            return (fits && admits(rules, Quantity::Float(float))).then(|| value.clone());
        }
        let integer =
            value.extract::<i64>().ok().filter(|&n| admits(rules, Quantity::Integer(n.into())))?;
        Some(if numeric == Numeric::Float {
            PyFloat::new(self.py, integer as f64).into_any()
        } else {
            value.clone()
        })
    }

    fn union(
        &mut self,
        union: &Union,
        kind: Option<Kind>,
        value: &Obj<'py>,
    ) -> Result<Option<Obj<'py>>, Failure> {
        let Some(member) = self.member(union, kind, value) else { return Ok(None) };
        match self.value(member, value) {
            Err(Failure::Faults(_)) if self.plan.is_narrow(member) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// The one member that could take the value, if that is plain.
    fn member(&self, union: &Union, kind: Option<Kind>, value: &Obj<'py>) -> Option<Id> {
        let Some(kind) = kind else {
            let is_final = |id: &Id| match &self.plan[self.plan.target(*id)] {
                Node::Object(object) => is_instance(value, object.recipe.class()),
                Node::Hook(hook) => is_instance(value, hook.class),
                Node::Choice(choice) => {
                    choice.string_values.iter().any(|known| known.bind(self.py).is(value))
                }
                _ => false,
            };
            return union.members.iter().copied().find(is_final);
        };
        match (&union.by_kind[kind as usize][..], &union.tag) {
            // Mending may change a scalar's kind, and then it could fit a second member.
            _ if union.exclusive && !matches!(kind, Kind::Array | Kind::Object) => None,
            ([only], _) => Some(*only),
            (_, Some(tag)) => {
                let found = value.cast::<PyDict>().ok()?.get_item(&tag.key).ok()??;
                Some(tag.members[tag.values.find(found.cast::<PyString>().ok()?.to_str().ok()?)?])
            }
            _ => None,
        }
    }

    fn hook(&mut self, hook: &Hook, value: &Obj<'py>) -> Result<Option<Obj<'py>>, Failure> {
        if is_instance(value, hook.class) {
            return Ok(Some(value.clone()));
        }
        if hook.takes_text || hook.expects.is_some() {
            return Ok(None);
        }
        match hook.function.bind(self.py).call1((self.value(hook.inner, value)?,)) {
            Ok(value) => Ok(Some(value)),
            Err(error) => Err(Failure::Faults(faults_of(self.py, error)?)),
        }
    }

    /// Adopt a part of a container. Its faults go to `faults`, under `segment`.
    #[inline]
    fn part(
        &mut self,
        id: Id,
        value: &Obj<'py>,
        faults: &mut Vec<Fault>,
        segment: impl Fn() -> Segment,
    ) -> Result<Option<Obj<'py>>, Failure> {
        self.depth += 1;
        let outcome = self.value(id, value);
        self.depth -= 1;
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(Failure::Faults(found)) => {
                let segment = segment();
                for mut fault in found {
                    fault.path.push(segment.clone());
                    faults.push(fault);
                }
                if faults.len() < MAX_FAULTS {
                    Ok(None)
                } else {
                    Err(Failure::Faults(std::mem::take(faults)))
                }
            }
            Err(raised) => Err(raised),
        }
    }

    fn check_depth(&self) -> Result<(), Failure> {
        let message = || format!("nested too deeply; the limit is {MAX_DEPTH} levels");
        match self.depth < MAX_DEPTH {
            true => Ok(()),
            false => Err(Failure::Faults(vec![Fault::new(0, "limit_exceeded", message())])),
        }
    }

    fn array(&mut self, array: &Array, value: &Obj<'py>) -> Result<Option<Obj<'py>>, Failure> {
        let given: Items<_> =
            match (value.cast_exact::<PyList>(), value.cast_exact::<pyo3::types::PyTuple>()) {
                (Ok(list), _) => list.iter().collect(),
                (_, Ok(tuple)) => tuple.iter().collect(),
                _ => return Ok(None),
            };
        if array.unique || !array.length.admits(given.len()) {
            return Ok(None);
        }
        self.check_depth()?;
        let (mut items, mut faults) = (Items::with_capacity(given.len()), Vec::new());
        for (index, item) in given.iter().enumerate() {
            items
                .extend(self.part(array.item(index), item, &mut faults, || Segment::Index(index))?);
        }
        if !faults.is_empty() {
            return Err(Failure::Faults(faults));
        }
        self.made(Build(self.py).collection(array.collection, &mut items))
    }

    fn object(&mut self, object: &Object, value: &Obj<'py>) -> Result<Option<Obj<'py>>, Failure> {
        let mut values: SmallVec<[_; 8]> = object.fields.iter().map(|_| None).collect();
        let (mut extras, mut found) = (Vec::new(), None);
        let Ok(dict) = value.cast::<PyDict>() else { return Ok(None) };
        for (key, value) in items_of(dict)? {
            let Some(name) = key.cast_exact::<PyString>().ok().and_then(|key| text_of(key).ok())
            else {
                return Ok(None);
            };
            found = object.keys.find_from(name.utf8, found.map_or(0, |index| index + 1));
            match found.map(|index| (index, object.fields[index])) {
                Some((_, field)) if field.node == Id::NEVER => return Ok(None),
                Some((index, _)) => values[index] = Some(value),
                None if object.extra == Id::NEVER || object.extra_key != Id::STRING => {
                    return Ok(None);
                }
                None => extras.push((key, value)),
            }
        }
        if object.has_count_rules || !has_required(object, &values) {
            return Ok(None);
        }
        self.check_depth()?;
        let (mut faults, mut sent) = (Vec::new(), 0);
        for (index, slot) in values.iter_mut().enumerate() {
            let Some(given) = slot.take() else { continue };
            let segment = || Segment::key(object.keys.get(index));
            let (field, before) = (object.fields[index], faults.len());
            *slot = self.part(field.target, &given, &mut faults, segment)?;
            let is_slip = slot.is_none() && given.is_none() && self.mend && !field.required;
            // A `None` that only the user's validator refuses is no slip.
            if is_slip && !fits(self.plan, field.target, Text::new("null")) {
                faults.truncate(before);
            }
            sent += usize::from(slot.is_some());
        }
        for (key, value) in &mut extras {
            if let Some(taken) =
                self.part(object.extra, value, &mut faults, || Segment::key(&key.to_string()))?
            {
                *value = taken;
            }
        }
        if !faults.is_empty() {
            return Err(Failure::Faults(faults));
        }
        let record = self.made(object.recipe.make(self.py, &mut values, sent))?;
        extras.into_iter().try_for_each(|(key, value)| record.set_item(key, value))?;
        Ok(Some(record))
    }
}
