//! The `Schema` class.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::bridge::{self, cached};
use crate::compile::compile;
use crate::cpython::{Input, Obj};
use crate::plan::Plan;
use crate::{batch, walk};

/// From this many bytes on, a check takes longer than letting other threads run costs.
const DETACH_FROM: usize = 32 << 10;

/// A type, a signature or a JSON Schema, compiled once. Immutable, and safe to share.
#[pyclass(frozen, generic, weakref, module = "foomtime.schema")]
pub struct Schema {
    plan: Plan,
    strict: bool,
    /// The name of the function that made it and its arguments, to make it again after pickling.
    origin: Py<PyTuple>,
}

/// Compile a shape. `origin` is how `foomtime.schema._bridge.remake` would get the same schema.
#[pyfunction]
pub fn compile_shape(
    shape: &Obj<'_>,
    origin: Bound<'_, PyTuple>,
    strict: bool,
) -> PyResult<Schema> {
    Ok(Schema { plan: compile(shape)?, strict, origin: origin.unbind() })
}

impl Schema {
    #[inline(always)]
    fn read<'py>(&self, text: &Obj<'py>, repairs: Option<&mut Vec<String>>) -> PyResult<Obj<'py>> {
        let (py, mut copy) = (text.py(), None);
        let input = Input::new(text, &mut copy)?;
        walk::read(py, &self.plan, self.plan.root, input, !self.strict, repairs)
            .map_err(|failure| failure.into_error(py))
    }
}

#[pymethods]
impl Schema {
    #[new]
    #[pyo3(signature = (tp, *, strict = false))]
    fn new(tp: &Obj<'_>, strict: bool) -> PyResult<Self> {
        compile_shape(tp, ("type", tp).into_pyobject(tp.py())?, strict)
    }

    /// The schema of a function's arguments.
    #[staticmethod]
    #[pyo3(signature = (r#fn, *, strict = false))]
    fn from_function(r#fn: &Obj<'_>, strict: bool) -> PyResult<Self> {
        let py = r#fn.py();
        let shape = cached!(py, "arguments_shape")?.call1((r#fn,))?;
        compile_shape(
            &shape,
            (pyo3::intern!(py, "function"), r#fn, false).into_pyobject(py)?,
            strict,
        )
    }

    /// Compile a JSON Schema document, of draft 2020-12 unless `$schema` names another.
    #[staticmethod]
    #[pyo3(signature = (doc, *, strict = false))]
    fn from_json_schema(doc: &Obj<'_>, strict: bool) -> PyResult<Self> {
        let py = doc.py();
        let shape = ("document", doc).into_pyobject(py)?;
        compile_shape(&shape, ("document",).into_pyobject(py)?, strict)
    }

    /// The JSON Schema, as a new dict each time.
    #[getter]
    fn json_schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.plan.json_schema(py)
    }

    /// Whether local repair is off.
    #[getter]
    fn strict(&self) -> bool {
        self.strict
    }

    /// The typed value of JSON text, or a `SchemaError`.
    #[pyo3(signature = (text, /))]
    fn validate_json<'py>(&self, text: &Obj<'py>) -> PyResult<Obj<'py>> {
        self.read(text, None)
    }

    /// Like `validate_json`, with a description of each local repair.
    #[pyo3(signature = (text, /))]
    fn read_json<'py>(&self, text: &Obj<'py>) -> PyResult<(Obj<'py>, Bound<'py, PyTuple>)> {
        let mut repairs = Vec::new();
        Ok((self.read(text, Some(&mut repairs))?, PyTuple::new(text.py(), repairs)?))
    }

    /// The typed value of parsed JSON, any part of which may have its final type already.
    #[pyo3(signature = (obj, /))]
    fn validate<'py>(&self, obj: &Obj<'py>) -> PyResult<Obj<'py>> {
        walk::adopt(&self.plan, obj, !self.strict).map_err(|failure| failure.into_error(obj.py()))
    }

    /// The specification's verdict: no objects, no repairs, no user code.
    #[pyo3(signature = (text, /))]
    fn is_valid_json(&self, text: &Obj<'_>) -> PyResult<bool> {
        let mut copy = None;
        let input = Input::new(text, &mut copy)?;
        if input.len() < DETACH_FROM {
            return Ok(walk::is_valid(&self.plan, input));
        }
        Ok(text.py().detach(|| walk::is_valid(&self.plan, input)))
    }

    /// `is_valid_json` for each text. A large batch runs on every core.
    #[pyo3(signature = (texts, /))]
    fn is_valid_many(&self, texts: &Obj<'_>) -> PyResult<Vec<bool>> {
        if texts.is_instance_of::<PyString>() || texts.is_instance_of::<PyBytes>() {
            return Err(PyTypeError::new_err("expected many texts; use is_valid_json() for one"));
        }
        let py = texts.py();
        // The tuple keeps each text alive, whatever other threads do to the caller's list.
        let texts = py.get_type::<PyTuple>().call1((texts,))?.cast_into::<PyTuple>()?;
        let mut copies = vec![None; texts.len()];
        let (mut inputs, mut bytes) = (Vec::with_capacity(texts.len()), 0);
        for (text, copy) in texts.as_slice().iter().zip(&mut copies) {
            let input = Input::new(text, copy)?;
            bytes += input.len();
            inputs.push(input);
        }
        let run = || batch::verdicts(&self.plan, &inputs, bytes);
        Ok(if bytes < DETACH_FROM { run() } else { py.detach(run) })
    }

    fn __reduce__<'py>(slf: &Bound<'py, Self>) -> PyResult<Obj<'py>> {
        bridge::call(slf.py(), "reduce", (slf, &slf.get().origin))
    }

    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        bridge::call(slf.py(), "represent", (slf, &slf.get().origin))?.extract()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.origin)?;
        self.plan.kept.iter().try_for_each(|object| visit.call(object))
    }
}
