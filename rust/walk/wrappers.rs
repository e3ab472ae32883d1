//! Nodes that hand a value on: to a Python function, to the `jsonschema` crate, or unread.

use jsonschema::paths::LocationSegment;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde_json::Value;

use super::notes::{Fault, shorten};
use super::sink::{Build, Check, Sink};
use super::{Segment, Walk};
use crate::bridge;
use crate::cpython::{Handle, Obj, discard, raised};
use crate::json::{Kind, Step, Stop};
use crate::plan::{Broken, Guard, Hook, Id};

impl<'py> Walk<'_, 'py> {
    pub(super) fn hook<S: Sink<'py>>(
        &mut self,
        sink: S,
        id: Id,
        hook: &Hook,
        byte: u8,
    ) -> Step<S::Value> {
        let start = self.json.pos;
        let Some(py) = self.py.filter(|_| S::BUILDS || hook.expects.is_some()) else {
            return self.any_node(sink, hook.inner);
        };
        if let (Some(format), b'"') = (hook.format, byte) {
            if let Some(value) = format.read(py, self.json.string()?.utf8.as_bytes()) {
                return Ok(sink.finished(value));
            }
            self.json.pos = start;
        }
        let admitted =
            Kind::starting_with(byte).is_some_and(|kind| self.plan.kinds(id) & kind.bit() != 0);
        if !admitted {
            return Err(self.mismatch(id, start));
        }
        let argument = if hook.takes_text {
            match hook.expects {
                Some(_) => self.any_node(Check, hook.inner)?,
                // The user's code runs only on text that has passed a whole check.
                None if self.json.depth == 0 => {
                    self.json.pos = self.json.bytes().trim_ascii_end().len()
                }
                None => self.json.skip_leniently()?,
            }
            PyBytes::new(py, self.json.since(start).as_bytes()).into_any()
        } else {
            self.any_node(Build(py), hook.inner)?
        };
        let error = match hook.function.bind(py).call1((argument,)) {
            Ok(value) => return Ok(sink.finished(value)),
            Err(error) => error,
        };
        Err(match &hook.expects {
            Some(expected) if error.is_instance_of::<PyValueError>(py) => {
                discard(error);
                self.breaks(start, Broken("bad_format", expected.clone()))
            }
            _ => {
                let faults = raised(py, faults_of(py, error))?;
                self.notes
                    .faults
                    .extend(faults.into_iter().map(|fault| Fault { at: start, ..fault }));
                Stop
            }
        })
    }

    pub(super) fn guard<S: Sink<'py>>(
        &mut self,
        sink: S,
        inner: Id,
        guard: &Guard,
    ) -> Step<S::Value> {
        let start = self.json.pos;
        let value = self.any_node(sink, inner)?;
        let mut reader = serde_json::Deserializer::from_str(self.json.since(start));
        // Our own reader has held it to the depth limit.
        reader.disable_recursion_limit();
        let Some(Ok(tree)) = reader.into_iter::<Value>().next() else {
            return Err(self.breaks(start, Broken("too_big", "numbers that fit a float".into())));
        };
        if guard.admits(&tree) {
            return Ok(value);
        }
        let Some(error) = self.explain.then(|| guard.explain(&tree)).flatten() else {
            return Err(self.breaks(
                start,
                Broken("rule_broken", "a value that meets every rule of the schema".into()),
            ));
        };
        let message = shorten(&error.masked_with("the value").to_string(), 300).into_owned();
        let path = error.instance_path().iter().rev().map(|segment| match segment {
            LocationSegment::Property(key) => Segment::key(&key),
            LocationSegment::Index(index) => Segment::Index(index),
        });
        self.notes
            .faults
            .push(Fault { path: path.collect(), ..Fault::new(start, "rule_broken", message) });
        Err(Stop)
    }

    pub(super) fn raw<S: Sink<'py>>(&mut self, sink: S, class: Handle) -> Step<S::Value> {
        let Some(py) = self.py else { return self.any_node(sink, Id::ANY) };
        let start = self.json.pos;
        self.json.skip_leniently()?;
        let text = PyBytes::new(py, self.json.since(start).as_bytes());
        Ok(sink.finished(raised(py, class.bind(py).call1((text,)))?))
    }
}

/// What an exception from the user's validator says about the value. Any other is raised again.
pub(super) fn faults_of(py: Python<'_>, error: PyErr) -> PyResult<Vec<Fault>> {
    let issues = bridge::call(py, "issues_of", (error.value(py),))?;
    let issues: Vec<(Vec<Obj<'_>>, String, String)> = issues.extract()?;
    if issues.is_empty() {
        return Err(error);
    }
    let segment = |part: &Obj<'_>| {
        part.extract().map_or_else(|_| Segment::key(&part.to_string()), Segment::Index)
    };
    let fault = |(path, code, message): (Vec<Obj<'_>>, String, String)| Fault {
        at: 0,
        path: path.iter().rev().map(segment).collect(),
        code: code.into(),
        message: shorten(&message, 400).into_owned(),
    };
    Ok(issues.into_iter().map(fault).collect())
}
