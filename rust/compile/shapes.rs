//! Shapes: the tuples in which Python describes a class, a signature or a rarer annotation.
//! `foomtime.schema._shapes` makes them, and documents each.

use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple};

use super::Compiler;
use crate::bridge::{self, cached, config_error};
use crate::cpython::{Fill, Handle, Member, Members, Obj, Recipe, Storage};
use crate::formats::Format;
use crate::json::Kind;
use crate::plan::{Array, Collection, FieldLabel, Hook, Id, Label, Length, Node, Object};

impl<'py> Compiler<'py> {
    /// This recurses for each level of a type, so the larger cases stay out of its stack frame.
    pub(super) fn shape(&mut self, shape: &Bound<'py, PyTuple>, scope: &Obj<'py>) -> PyResult<Id> {
        let (tag, parts) = shape.as_slice().split_first().unzip();
        let tag = tag.and_then(|tag| tag.cast::<PyString>().ok()?.to_str().ok());
        match (tag.unwrap_or_default(), parts.unwrap_or_default()) {
            ("object", [fields, extra, storage, class, owner]) => {
                let object = self.object(
                    fields.cast()?,
                    extra,
                    (storage.cast::<PyString>()?.to_str()?, class),
                    owner,
                    scope,
                )?;
                Ok(self.plan.add(Node::Object(object)))
            }
            ("named", [key, name, description, tp, scope]) => {
                self.named(key, name, description, tp, scope)
            }
            ("scoped", [tp, scope]) => self.annotation(tp, scope),
            ("union", [members]) => self.union(members.cast::<PyTuple>()?.as_slice(), scope),
            ("choice", [pairs]) => self.choice(pairs.try_iter()?.map(|pair| pair?.extract())),
            ("array", [prefix, rest, min, collection]) => self.array(
                prefix,
                rest,
                min.extract()?,
                collection.cast::<PyString>()?.to_str()?,
                scope,
            ),
            ("mapping", [key, quoted_key, value]) => {
                let mut key = self.annotation(key, scope)?;
                if key == Id::ANY {
                    key = Id::STRING;
                } else if !self.may_be_string(key, 0) {
                    key = self.annotation(&quoted_key.call0()?, scope)?;
                }
                // An enum's members are hashed in Python.
                self.plan.runs_python |= key != Id::STRING;
                self.mapping(key, value, scope)
            }
            ("hook", [tp, function, takes_text, expects, class, format]) => {
                let hook = Hook {
                    inner: self.annotation(tp, scope)?,
                    function: self.plan.keep(function),
                    takes_text: takes_text.is_truthy()?,
                    expects: expects.extract()?,
                    class: self.keep_unless_none(class),
                    format: Format::named(format.extract()?),
                };
                self.plan.runs_python = true;
                self.plan.runs_user_code |= hook.expects.is_none();
                Ok(self.plan.add(Node::Hook(Box::new(hook))))
            }
            ("refined", [tp, rules, description, annotations]) => {
                let id = self.annotation(tp, scope)?;
                self.refine(id, rules, description, annotations)
            }
            ("document", [document, floats]) => self.document(document, floats.is_truthy()?),
            ("raw", [class]) => {
                let class = self.plan.keep(class);
                self.plan.runs_python = true;
                Ok(self.plan.add(Node::Raw(class)))
            }
            _ => Err(config_error(
                self.py,
                format!("{shape} is not a type; write tuple[...] for a tuple"),
            )),
        }
    }

    pub(super) fn keep_unless_none(&mut self, object: &Obj<'py>) -> Option<Handle> {
        (!object.is_none()).then(|| self.plan.keep(object))
    }

    /// The plan is not linked yet, so it does not know the kinds of its nodes.
    fn may_be_string(&self, id: Id, depth: u32) -> bool {
        match &self.plan[id] {
            _ if depth > 8 => false,
            Node::String(_) => true,
            Node::Choice(choice) => choice.kinds & Kind::String.bit() != 0,
            Node::Union(union) => union.members.iter().any(|&id| self.may_be_string(id, depth + 1)),
            other => other.wrapped().is_some_and(|id| self.may_be_string(id, depth + 1)),
        }
    }

    fn named(
        &mut self,
        key: &Obj<'py>,
        name: &Obj<'py>,
        description: &Obj<'py>,
        tp: &Obj<'py>,
        scope: &Obj<'py>,
    ) -> PyResult<Id> {
        for (known, id) in self.named.iter().filter(|_| key.is_exact_instance_of::<PyTuple>()) {
            if known.eq(key)? {
                return Ok(*id);
            }
        }
        if let Some((_, id)) = self.named.iter().find(|(known, _)| known.is(key)) {
            return Ok(*id);
        }
        let (name, description) = (self.keep_unless_none(name), self.keep_unless_none(description));
        let id =
            self.plan.add_labelled(Node::Never, Label { name, description, ..Label::default() });
        self.named.push((key.clone(), id));
        let inner = self.annotation(tp, scope)?;
        self.plan.replace(id, Node::Alias(inner));
        Ok(id)
    }

    #[inline(never)]
    fn array(
        &mut self,
        prefix: &Obj<'py>,
        rest: &Obj<'py>,
        min: usize,
        collection: &str,
        scope: &Obj<'py>,
    ) -> PyResult<Id> {
        let prefix = prefix.try_iter()?.map(|tp| self.annotation(&tp?, scope));
        let prefix = prefix.collect::<PyResult<Vec<_>>>()?;
        let rest = self.unless_closed(rest, scope)?;
        let max = if rest == Id::NEVER { prefix.len() } else { usize::MAX };
        let collection = match collection {
            "tuple" => Collection::Tuple,
            "set" => Collection::Set,
            "frozenset" => Collection::FrozenSet,
            _ => Collection::List,
        };
        let unique = matches!(collection, Collection::Set | Collection::FrozenSet);
        self.plan.runs_python |= unique;
        let array =
            Array { prefix, length: Length { min, max }, unique, collection, ..Array::of(rest) };
        Ok(self.plan.add(Node::Array(Box::new(array))))
    }

    fn unless_closed(&mut self, tp: &Obj<'py>, scope: &Obj<'py>) -> PyResult<Id> {
        if tp.is(cached!(self.py, "NOTHING")?) { Ok(Id::NEVER) } else { self.annotation(tp, scope) }
    }

    #[inline(never)]
    fn object(
        &mut self,
        fields: &Bound<'py, PyList>,
        extra: &Obj<'py>,
        (storage, class): (&str, &Obj<'py>),
        owner: &Obj<'py>,
        scope: &Obj<'py>,
    ) -> PyResult<Box<Object>> {
        let (py, nothing) = (self.py, cached!(self.py, "NOTHING")?);
        let mut object = Box::new(Object::with_extra(self.unless_closed(extra, scope)?));
        let mut members = Members::with_capacity(fields.len());
        object.labels.reserve(fields.len());
        for field in fields {
            let [name, key, tp, required, default, factory, description] =
                field.cast::<PyTuple>()?.as_slice()
            else {
                return Err(config_error(py, "a field must have seven parts"));
            };
            let located = |error: PyErr| {
                let error = bridge::call(py, "locate", (error.value(py), owner, name));
                error.map_or_else(|other| other, PyErr::from_value)
            };
            let node = self.unless_closed(tp, scope).map_err(located)?;
            let text = key.cast::<PyString>()?.to_str()?;
            if object.keys.find(text).is_some() {
                return Err(located(config_error(
                    py,
                    format!("another field is also sent as {text:?}"),
                )));
            }
            let required = required.is_truthy()?;
            if required && node == Id::NEVER {
                return Err(located(config_error(py, "no value fits its type; give it a default")));
            }
            object.add_field(text, node, required);
            let default = (!default.is(nothing)).then(|| self.plan.keep(default));
            let fill = match (self.keep_unless_none(factory), default) {
                (Some(factory), _) => Fill::Factory(factory),
                (None, default) => default.map_or(Fill::Nothing, Fill::Value),
            };
            self.plan.runs_python |= !factory.is_none() && !factory.is(py.get_type::<PyList>());
            members.push(Member::new(self.keep_unless_none(name), fill));
            let (key, description) =
                (Some(self.plan.keep(key)), self.keep_unless_none(description));
            object.labels.push(FieldLabel { key, description, default });
        }
        let slotted = matches!(storage, "slots" | "struct");
        let storage = match storage {
            "attributes" | "slots" => Storage::Instance(self.plan.keep(class)),
            "struct" => Storage::Struct(self.plan.keep(class)),
            "model" => Storage::Model(self.plan.keep(class)),
            _ => Storage::Dict,
        };
        object.recipe = Recipe::new(py, storage, members, slotted)?;
        Ok(object)
    }
}
