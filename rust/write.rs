//! Python values as JSON text. Plain data and records are written here, and the rest by msgspec.

use std::cell::Cell;
use std::ffi::CStr;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple, PyType,
    PyWeakrefReference,
};
use smallvec::SmallVec;

use crate::bridge::{self, cached};
use crate::cpython::{Attributes, Method, Obj, discard, items_of, new_string, raised, text_of};
use crate::formats::Format;
use crate::json::{Step, Text, append, quoted, write_string};
use crate::limits::MAX_DEPTH;

/// A thread keeps its buffer for the next call, up to this size.
const KEPT_BYTES: usize = 64 << 10;

/// How `dump_json` writes a record class.
#[pyclass(frozen, module = "foomtime._native")]
pub struct Layout {
    attributes: Attributes,
    /// Each with its quotes and its colon.
    keys: Vec<String>,
    /// The brace, and any tag with its comma.
    opening: String,
    /// A field that has this value is left out.
    unset: Py<PyAny>,
}

#[pymethods]
impl Layout {
    #[new]
    #[pyo3(signature = (record, names, keys, opening, unset, /))]
    fn new(
        record: &Bound<'_, PyType>,
        names: Vec<Bound<'_, PyString>>,
        keys: Vec<String>,
        opening: String,
        unset: Py<PyAny>,
    ) -> PyResult<Self> {
        let keys = keys.iter().map(|key| quoted(key) + ":").collect();
        Ok(Self { attributes: Attributes::new(record, names)?, keys, opening, unset })
    }
}

pub struct DumpJson;

impl Method for DumpJson {
    type Class = PyModule;
    const NAME: &CStr = c"dump_json";
    const DOC: &CStr = c"dump_json(value, /)\n--\n\nCompact JSON for a value of any supported type, or a `FoomtimeConfigError`.";

    fn call<'py>(_: &Bound<'py, PyModule>, value: &Obj<'py>) -> PyResult<Obj<'py>> {
        thread_local!(static BUFFER: Cell<String> = const { Cell::new(String::new()) });
        let mut writer =
            Writer::new(value.py(), BUFFER.try_with(Cell::take).unwrap_or_default(), false);
        let text =
            writer.value(value, 0).and_then(|()| new_string(value.py(), Text::new(&writer.out)));
        if writer.out.capacity() <= KEPT_BYTES {
            writer.out.clear();
            _ = BUFFER.try_with(|buffer| buffer.set(writer.out));
        }
        text.map_err(|_| PyErr::fetch(value.py()))
    }
}

/// Text for the reader to judge: NaN and lone surrogates are kept.
pub fn faithfully(value: &Obj<'_>) -> PyResult<String> {
    let mut writer = Writer::new(value.py(), String::with_capacity(512), true);
    writer.value(value, 0).map_err(|_| PyErr::fetch(value.py()))?;
    Ok(writer.out)
}

/// A method that gives `Stop` has left an exception set.
struct Writer<'py> {
    py: Python<'py>,
    out: String,
    /// Write what JSON cannot hold as it is, for the reader to refuse with its path.
    faithful: bool,
    /// What `way_to_write` said of each class met so far.
    ways: SmallVec<[(Bound<'py, PyType>, Obj<'py>); 6]>,
}

impl<'py> Writer<'py> {
    fn new(py: Python<'py>, out: String, faithful: bool) -> Self {
        Self { py, out, faithful, ways: SmallVec::new() }
    }

    #[inline(always)]
    fn value(&mut self, value: &Obj<'py>, depth: u32) -> Step<()> {
        match value.cast_exact::<PyString>() {
            Ok(string) => self.string(string),
            Err(_) => self.any_but_string(value, depth),
        }
    }

    #[inline(never)]
    fn any_but_string(&mut self, value: &Obj<'py>, depth: u32) -> Step<()> {
        if value.is_exact_instance_of::<PyInt>() {
            let Ok(small) = value.extract::<i64>().map_err(discard) else {
                return self.leaf(value);
            };
            append(&mut self.out, [itoa::Buffer::new().format(small)]);
        } else if value.is_none() {
            self.out.push_str("null");
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            append(&mut self.out, [if flag.is_true() { "true" } else { "false" }]);
        } else if let Ok(float) = value.cast_exact::<PyFloat>() {
            self.float(float.value());
        } else if depth >= MAX_DEPTH {
            return self.at_depth_limit(value);
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            return self.object(dict, depth);
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            return self.array(list.iter().map(Ok), depth);
        } else {
            return self.other(value, depth);
        }
        Ok(())
    }

    #[cold]
    fn at_depth_limit(&mut self, value: &Obj<'py>) -> Step<()> {
        let start = self.out.len();
        if self.leaf(value).is_ok() && !self.out[start..].starts_with(['[', '{']) {
            return Ok(());
        }
        PyErr::take(self.py).into_iter().for_each(discard);
        let message = format!("the value contains itself, or is nested more than {MAX_DEPTH} deep");
        raised(self.py, Err(bridge::config_error(self.py, message)))
    }

    fn float(&mut self, value: f64) {
        match value {
            _ if value.is_finite() => {
                append(&mut self.out, [zmij::Buffer::new().format_finite(value)])
            }
            _ if !self.faithful => self.out.push_str("null"),
            _ => self.out.push_str(if value.is_nan() { "NaN" } else { "Infinity" }),
        }
    }

    #[inline(always)]
    fn string(&mut self, string: &Bound<'py, PyString>) -> Step<()> {
        match text_of(string).map_err(discard) {
            Ok(text) => write_string(&mut self.out, text.utf8),
            Err(()) if self.faithful => self.out.push_str("\"\\ud800\""),
            Err(()) => self.leaf(string)?,
        }
        Ok(())
    }

    /// Every item has a comma after it, and the bracket takes the place of the last.
    #[inline(always)]
    fn close(&mut self, bracket: char) -> Step<()> {
        if self.out.ends_with(',') {
            self.out.pop();
        }
        self.out.push(bracket);
        Ok(())
    }

    #[inline(never)]
    fn array(&mut self, items: impl Iterator<Item = PyResult<Obj<'py>>>, depth: u32) -> Step<()> {
        self.out.push('[');
        for item in items {
            self.value(&raised(self.py, item)?, depth + 1)?;
            self.out.push(',');
        }
        self.close(']')
    }

    #[inline(never)]
    fn object(&mut self, dict: &Bound<'py, PyDict>, depth: u32) -> Step<()> {
        self.out.push('{');
        for (key, value) in raised(self.py, items_of(dict))? {
            match key.cast_exact::<PyString>() {
                Ok(key) => self.string(key)?,
                Err(_) => self.other_key(&key, depth)?,
            }
            self.out.push(':');
            self.value(&value, depth + 1)?;
            self.out.push(',');
        }
        self.close('}')
    }

    #[inline(never)]
    fn other_key(&mut self, key: &Obj<'py>, depth: u32) -> Step<()> {
        let start = self.out.len();
        self.any_but_string(key, depth + 1)?;
        if !self.out[start..].starts_with('"') {
            let written = self.out.split_off(start);
            write_string(&mut self.out, &written);
        }
        Ok(())
    }

    #[inline(always)]
    fn record(&mut self, layout: &Layout, record: &Obj<'py>, depth: u32) -> Step<()> {
        append(&mut self.out, [&layout.opening]);
        for (key, value) in layout.keys.iter().zip(layout.attributes.of(record)) {
            let value = raised(self.py, value)?;
            if !value.is(&layout.unset) {
                append(&mut self.out, [key]);
                self.value(&value, depth + 1)?;
                self.out.push(',');
            }
        }
        self.close('}')
    }

    #[inline(never)]
    fn other(&mut self, value: &Obj<'py>, depth: u32) -> Step<()> {
        let py = self.py;
        let way =
            match self.ways.iter().find(|(class, _)| class.as_type_ptr() == value.get_type_ptr()) {
                Some((_, way)) => way.clone(),
                None if value.is_instance_of::<PyTuple>()
                    || value.is_exact_instance_of::<PySet>()
                    || value.is_exact_instance_of::<PyFrozenSet>() =>
                {
                    return self.array(raised(py, value.try_iter())?, depth);
                }
                None => {
                    let class = value.get_type();
                    let way = way_to_write(&class)?;
                    self.ways.push((class, way.clone()));
                    way
                }
            };
        if let Ok(layout) = way.cast_exact::<Layout>() {
            return self.record(layout.get(), value, depth);
        }
        let Ok(name) = way.cast_exact::<PyString>() else {
            return self.through(&way, value, depth);
        };
        match raised(py, text_of(name))?.utf8 {
            "enum" => self.value(&raised(py, value.getattr(intern!(py, "_value_")))?, depth + 1),
            name => match Format::named(name).and_then(|format| format.write(value, &mut self.out))
            {
                Some(()) => Ok(()),
                None => self.leaf(value),
            },
        }
    }

    /// Have msgspec write it.
    #[inline(never)]
    fn leaf(&mut self, value: &Obj<'py>) -> Step<()> {
        self.through(raised(self.py, cached!(self.py, "encode"))?, value, MAX_DEPTH)
    }

    /// `function` gives a plainer value in a tuple, or else the finished JSON.
    #[inline(never)]
    fn through(&mut self, function: &Obj<'py>, value: &Obj<'py>, depth: u32) -> Step<()> {
        let py = self.py;
        let result = raised(py, function.call1((value,)).map_err(|error| refusal(value, error)))?;
        let Ok(json) = result.cast::<PyBytes>() else {
            return self.value(&raised(py, result.get_item(0))?, depth);
        };
        let text = str::from_utf8(json.as_bytes());
        let text = text.map_err(|_| bridge::config_error(py, "a msgspec.Raw is not UTF-8"));
        self.out.push_str(raised(py, text)?);
        Ok(())
    }
}

fn way_to_write<'py>(class: &Bound<'py, PyType>) -> Step<Obj<'py>> {
    let py = class.py();
    let ways = raised(py, cached!(py, "WAYS").and_then(|ways| Ok(ways.cast::<PyDict>()?)))?;
    match raised(py, ways.get_item(raised(py, PyWeakrefReference::new(class))?))? {
        Some(way) => Ok(way),
        None => raised(py, bridge::call(py, "way_to_write", (class,))),
    }
}

/// The error that says why `value` cannot be written.
#[cold]
fn refusal(value: &Obj<'_>, cause: PyErr) -> PyErr {
    bridge::call(value.py(), "refusal", (value, cause.value(value.py())))
        .map_or_else(|error| error, PyErr::from_value)
}
