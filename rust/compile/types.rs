//! The common type expressions. Python lowers any other annotation to a shape.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use super::Compiler;
use crate::bridge::cached;
use crate::cpython::Obj;
use crate::plan::{Array, Choice, Id, Node, Object, Union};
use crate::write;

impl<'py> Compiler<'py> {
    /// `scope` is where Python looks up the names and type variables that `tp` mentions.
    pub(super) fn annotation(&mut self, tp: &Obj<'py>, scope: &Obj<'py>) -> PyResult<Id> {
        let py = self.py;
        Ok(match tp {
            _ if tp.is(py.get_type::<PyString>()) => Id::STRING,
            _ if tp.is(py.get_type::<PyInt>()) => Id::INTEGER,
            _ if tp.is(py.get_type::<PyFloat>()) => Id::FLOAT,
            _ if tp.is(py.get_type::<PyBool>()) => Id::BOOL,
            _ if tp.is_none() || tp.is(py.None().bind(py).get_type()) => Id::NULL,
            _ if tp.is(cached!(py, "Any")?) => Id::ANY,
            _ => return self.deeper(|compiler| compiler.compound(tp, scope)),
        })
    }

    fn compound(&mut self, tp: &Obj<'py>, scope: &Obj<'py>) -> PyResult<Id> {
        if let Ok(shape) = tp.cast_exact::<PyTuple>() {
            return self.shape(shape, scope);
        }
        if let Some((_, id)) = self.named.iter().find(|(key, _)| key.is(tp)) {
            return Ok(*id);
        }
        let (py, form) = (self.py, tp.get_type());
        let arguments = || -> PyResult<Bound<'py, PyTuple>> {
            Ok(tp.getattr(intern!(py, "__args__"))?.cast_into()?)
        };
        if form.is(cached!(py, "GenericAlias")?) {
            let (origin, arguments) = (tp.getattr(intern!(py, "__origin__"))?, arguments()?);
            match arguments.as_slice() {
                [item] if origin.is(py.get_type::<PyList>()) => {
                    let item = self.annotation(item, scope)?;
                    return Ok(self.plan.add(Node::Array(Box::new(Array::of(item)))));
                }
                [key, value]
                    if origin.is(py.get_type::<PyDict>()) && key.is(py.get_type::<PyString>()) =>
                {
                    return self.mapping(Id::STRING, value, scope);
                }
                _ => {}
            }
        } else if form.is(cached!(py, "UnionType")?) || form.is(cached!(py, "UnionAlias")?) {
            return self.union(arguments()?.as_slice(), scope);
        } else if form.is(cached!(py, "LiteralAlias")?) {
            let values = arguments()?;
            return self.choice(values.iter().map(|value| Ok((value.clone(), value))));
        }
        let shape = cached!(py, "lower")?.call1((tp, scope))?;
        match shape.cast_exact::<PyTuple>() {
            Ok(shape) => self.shape(shape, scope),
            Err(_) => self.annotation(&shape, scope),
        }
    }

    #[inline(never)]
    pub(super) fn mapping(&mut self, key: Id, value: &Obj<'py>, scope: &Obj<'py>) -> PyResult<Id> {
        let object = Object::with_extra(self.annotation(value, scope)?);
        Ok(self.plan.add(Node::Object(Box::new(Object {
            extra_key: key,
            is_mapping: true,
            ..object
        }))))
    }

    pub(super) fn union(&mut self, types: &[Obj<'py>], scope: &Obj<'py>) -> PyResult<Id> {
        let mut members = SmallVec::new();
        for tp in types {
            let member = self.annotation(tp, scope)?;
            if member != Id::NEVER && !members.contains(&member) {
                members.push(member);
            }
        }
        Ok(match members[..] {
            [] => Id::NEVER,
            [only] => only,
            _ => self.plan.add(Union::node(members, false)),
        })
    }

    /// Each pair is what is sent and the value that it gives.
    #[inline(never)]
    pub(super) fn choice(
        &mut self,
        pairs: impl Iterator<Item = PyResult<(Obj<'py>, Obj<'py>)>>,
    ) -> PyResult<Id> {
        let mut choice = Box::<Choice>::default();
        for pair in pairs {
            let (sent, value) = pair?;
            if let Some(text) =
                sent.cast_exact::<PyString>().ok().and_then(|text| text.to_str().ok())
            {
                self.add_string_choice(&mut choice, text, &value);
                continue;
            }
            let json = write::faithfully(&sent)?;
            match serde_json::from_str::<String>(&json) {
                Ok(text) => self.add_string_choice(&mut choice, &text, &value),
                Err(_) => self.add_other_choice(&mut choice, json, Some(&value))?,
            }
        }
        Ok(self.plan.add(Node::Choice(choice)))
    }
}
