//! Python values as JSON text. Plain data and records are written here, and the rest by msgspec.

use std::fmt::Write;

use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple, PyType,
};

use crate::bridge;
use crate::cpython::{Obj, items_of, new_string, text_of};
use crate::json::{Text, write_string};
use crate::limits::MAX_DEPTH;

struct Writer<'py> {
    out: String,
    /// Write what JSON cannot hold as it is, for the reader to refuse with its path.
    faithful: bool,
    /// What `way_to_write` said of each class met so far.
    ways: Vec<(Bound<'py, PyType>, Obj<'py>)>,
}

/// Compact JSON for a value of any supported type, or a `FoomtimeConfigError`.
#[pyfunction]
#[pyo3(signature = (value, /))]
pub fn dump_json<'py>(value: &Obj<'py>) -> PyResult<Obj<'py>> {
    new_string(value.py(), Text::new(&Writer::run(value, false)?))
        .map_err(|_| PyErr::fetch(value.py()))
}

/// Text for the reader to judge: NaN and lone surrogates are kept.
pub fn faithfully(value: &Obj<'_>) -> PyResult<String> {
    Writer::run(value, true)
}

impl<'py> Writer<'py> {
    fn run(value: &Obj<'py>, faithful: bool) -> PyResult<String> {
        let mut writer = Self { out: String::with_capacity(512), faithful, ways: Vec::new() };
        writer.value(value, 0)?;
        Ok(writer.out)
    }

    fn value(&mut self, value: &Obj<'py>, depth: u32) -> PyResult<()> {
        if let Ok(string) = value.cast_exact::<PyString>() {
            self.string(string)?;
        } else if value.is_exact_instance_of::<PyInt>() {
            match value.extract::<i64>() {
                Ok(small) => self.out.push_str(itoa::Buffer::new().format(small)),
                Err(_) => self.leaf(value)?,
            }
        } else if value.is_none() {
            self.out.push_str("null");
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.out.push_str(if flag.is_true() { "true" } else { "false" });
        } else if let Ok(float) = value.cast_exact::<PyFloat>() {
            self.float(float.value());
        } else if depth >= MAX_DEPTH {
            self.at_depth_limit(value)?;
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.object(items_of(dict)?.map(Ok), depth)?;
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.array(list.iter().map(Ok), depth)?;
        } else if value.is_instance_of::<PyTuple>()
            || value.is_instance_of::<PySet>()
            || value.is_instance_of::<PyFrozenSet>()
        {
            self.array(value.try_iter()?, depth)?;
        } else {
            self.other(value, depth)?;
        }
        Ok(())
    }

    fn at_depth_limit(&mut self, value: &Obj<'py>) -> PyResult<()> {
        let start = self.out.len();
        if self.leaf(value).is_ok() && !self.out[start..].starts_with(['[', '{']) {
            return Ok(());
        }
        let message = format!("the value contains itself, or is nested more than {MAX_DEPTH} deep");
        Err(bridge::config_error(value.py(), message))
    }

    fn float(&mut self, value: f64) {
        match value {
            _ if value.is_finite() => self.out.push_str(zmij::Buffer::new().format_finite(value)),
            _ if !self.faithful => self.out.push_str("null"),
            _ => self.out.push_str(if value.is_nan() { "NaN" } else { "Infinity" }),
        }
    }

    #[inline]
    fn string(&mut self, string: &Bound<'py, PyString>) -> PyResult<()> {
        match text_of(string) {
            Ok(text) => write_string(&mut self.out, text.utf8),
            Err(_) if self.faithful => _ = write!(self.out, "\"\\ud800\""),
            Err(_) => self.leaf(string)?,
        }
        Ok(())
    }

    fn array(
        &mut self,
        items: impl Iterator<Item = PyResult<Obj<'py>>>,
        depth: u32,
    ) -> PyResult<()> {
        self.out.push('[');
        for (index, item) in items.enumerate() {
            if index > 0 {
                self.out.push(',');
            }
            self.value(&item?, depth + 1)?;
        }
        self.out.push(']');
        Ok(())
    }

    fn object(
        &mut self,
        members: impl Iterator<Item = PyResult<(Obj<'py>, Obj<'py>)>>,
        depth: u32,
    ) -> PyResult<()> {
        self.out.push('{');
        for (index, member) in members.enumerate() {
            let (key, value) = member?;
            if index > 0 {
                self.out.push(',');
            }
            let start = self.out.len();
            match key.cast_exact::<PyString>() {
                Ok(key) => self.string(key)?,
                Err(_) => self.value(&key, depth + 1)?,
            }
            if !self.out[start..].starts_with('"') {
                let written = self.out.split_off(start);
                write_string(&mut self.out, &written);
            }
            self.out.push(':');
            self.value(&value, depth + 1)?;
        }
        self.out.push('}');
        Ok(())
    }

    fn way_to_write(&mut self, class: Bound<'py, PyType>) -> PyResult<Obj<'py>> {
        if let Some((_, way)) = self.ways.iter().find(|(known, _)| known.is(&class)) {
            return Ok(way.clone());
        }
        let way = bridge::cached!(class.py(), "way_to_write")?.call1((&class,))?;
        self.ways.push((class, way.clone()));
        Ok(way)
    }

    fn other(&mut self, value: &Obj<'py>, depth: u32) -> PyResult<()> {
        let way = self.way_to_write(value.get_type())?;
        if let Ok(layout) = way.cast::<PyTuple>() {
            let members = layout.iter_borrowed().map(|entry| {
                let entry = entry.cast::<PyTuple>()?;
                Ok((
                    entry.get_item(1)?,
                    value.getattr(entry.get_borrowed_item(0)?.cast::<PyString>()?)?,
                ))
            });
            return self.object(members, depth);
        }
        let result = way.call1((value,)).map_err(|error| refusal(value, error))?;
        match result.cast::<PyTuple>() {
            Ok(plainer) => self.value(&plainer.get_item(0)?, depth),
            Err(_) => self.push_json(&result),
        }
    }

    fn leaf(&mut self, value: &Obj<'py>) -> PyResult<()> {
        let json = bridge::call(value.py(), "encode", (value,));
        self.push_json(&json.map_err(|error| refusal(value, error))?)
    }

    fn push_json(&mut self, json: &Obj<'py>) -> PyResult<()> {
        let text = str::from_utf8(json.cast::<PyBytes>()?.as_bytes());
        let text =
            text.map_err(|_| bridge::config_error(json.py(), "a msgspec.Raw is not UTF-8"))?;
        self.out.push_str(text);
        Ok(())
    }
}

/// The error that says why `value` cannot be written.
#[cold]
fn refusal(value: &Obj<'_>, cause: PyErr) -> PyErr {
    bridge::call(value.py(), "refusal", (value, cause.value(value.py())))
        .map_or_else(|error| error, PyErr::from_value)
}
