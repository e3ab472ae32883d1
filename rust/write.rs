//! Python values as JSON text. Plain data and records are written here, and the rest by msgspec.

use std::fmt::Write;

use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple, PyType,
};

use crate::bridge;
use crate::cpython::Obj;
use crate::json::write_string;
use crate::limits::MAX_DEPTH;

/// A record class's attributes and their keys, or `None` for any other class.
type Layout<'py> = Option<Bound<'py, PyTuple>>;

struct Writer<'py> {
    out: String,
    /// Write what JSON cannot hold as it is, for the reader to refuse with its path.
    faithful: bool,
    layouts: Vec<(Bound<'py, PyType>, Layout<'py>)>,
}

/// Compact JSON for a value of any supported type, or a `FoomtimeConfigError`.
#[pyfunction]
#[pyo3(signature = (value, /))]
pub fn dump_json(value: &Obj<'_>) -> PyResult<String> {
    Writer::run(value, false)
}

/// Text for the reader to judge: NaN and lone surrogates are kept.
pub fn faithfully(value: &Obj<'_>) -> PyResult<String> {
    Writer::run(value, true)
}

impl<'py> Writer<'py> {
    fn run(value: &Obj<'py>, faithful: bool) -> PyResult<String> {
        let mut writer = Self { out: String::with_capacity(128), faithful, layouts: Vec::new() };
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
            // A copy, since writing a member may run code that changes the dict.
            self.object(dict.copy()?.iter().map(Ok), depth)?;
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.array(list.iter().map(Ok), depth)?;
        } else if value.is_instance_of::<PyTuple>()
            || value.is_instance_of::<PySet>()
            || value.is_instance_of::<PyFrozenSet>()
        {
            self.array(value.try_iter()?, depth)?;
        } else if let Some(layout) = self.layout(value)? {
            let members = layout.iter().map(|entry| {
                let (name, key): (Bound<'py, PyString>, Obj<'py>) = entry.extract()?;
                Ok((key, value.getattr(name)?))
            });
            self.object(members, depth)?;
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

    fn string(&mut self, string: &Bound<'py, PyString>) -> PyResult<()> {
        match string.to_str() {
            Ok(text) => write_string(&mut self.out, text),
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
            self.value(&key, depth + 1)?;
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

    fn layout(&mut self, value: &Obj<'py>) -> PyResult<Layout<'py>> {
        let class = value.get_type();
        if let Some((_, layout)) = self.layouts.iter().find(|(known, _)| known.is(&class)) {
            return Ok(layout.clone());
        }
        let layout = bridge::cached!(value.py(), "layout_of")?.call1((&class,))?.cast_into().ok();
        self.layouts.push((class, layout.clone()));
        Ok(layout)
    }

    /// Python gives either the finished JSON, or a plainer value in a tuple.
    fn other(&mut self, value: &Obj<'py>, depth: u32) -> PyResult<()> {
        let simpler = bridge::cached!(value.py(), "simplify")?.call1((value,))?;
        match simpler.cast::<PyTuple>() {
            Ok(wrapped) => self.value(&wrapped.get_item(0)?, depth),
            Err(_) => self.push_json(&simpler),
        }
    }

    fn leaf(&mut self, value: &Obj<'py>) -> PyResult<()> {
        self.push_json(&bridge::call(value.py(), "encode", (value,))?)
    }

    fn push_json(&mut self, json: &Obj<'py>) -> PyResult<()> {
        let text = str::from_utf8(json.cast::<PyBytes>()?.as_bytes());
        let text =
            text.map_err(|_| bridge::config_error(json.py(), "a msgspec.Raw is not UTF-8"))?;
        self.out.push_str(text);
        Ok(())
    }
}
