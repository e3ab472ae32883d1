//! The `Schema` class.

use std::ffi::CStr;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};

use crate::bridge::{self, cached};
use crate::compile::compile;
use crate::cpython::{Batch, Input, Method, Obj, add_method};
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
    /// The methods that are called most, which `#[pymethods]` would make slower.
    pub fn add_quick_methods(py: Python<'_>) -> PyResult<()> {
        add_method::<ValidateJson>(py)?;
        add_method::<ReadJson>(py)?;
        add_method::<IsValidJson>(py)
    }

    /// `mended` gets the value and its repairs if the text took more than one pass.
    #[inline(always)]
    fn read<'py, T>(
        &self,
        text: &Obj<'py>,
        as_sent: impl FnOnce(Obj<'py>) -> T,
        mended: impl FnOnce(Obj<'py>, walk::Repairs) -> T,
    ) -> PyResult<T> {
        let (py, plan, mut copy) = (text.py(), &self.plan, None);
        plan.warm_up();
        let input = Input::new(text, &mut copy)?;
        if let Some(value) = walk::read_at_once(py, plan, plan.entry, input) {
            return Ok(as_sent(value));
        }
        let (value, repairs) = self.read_with_care(py, input)?;
        Ok(mended(value, repairs))
    }

    #[inline(never)]
    fn read_with_care<'py>(
        &self,
        py: Python<'py>,
        input: Input<'_>,
    ) -> PyResult<(Obj<'py>, walk::Repairs)> {
        // Freeing what PyO3 has put off may run Python code, which must find no exception set.
        if let Some(error) = PyErr::take(py) {
            return Err(error);
        }
        Python::attach(|_| {
            let read = walk::read_with_care(py, &self.plan, self.plan.entry, input, !self.strict);
            read.map_err(|failure| failure.into_error(py))
        })
    }
}

struct ValidateJson;

impl Method for ValidateJson {
    type Class = Schema;
    const NAME: &CStr = c"validate_json";
    const DOC: &CStr =
        c"validate_json($self, text, /)\n--\n\nThe typed value of JSON text, or a `SchemaError`.";

    #[inline(always)]
    fn call<'py>(schema: &Bound<'py, Schema>, text: &Obj<'py>) -> PyResult<Obj<'py>> {
        schema.get().read(text, |value| value, |value, _| value)
    }
}

struct ReadJson;

impl Method for ReadJson {
    type Class = Schema;
    const NAME: &CStr = c"read_json";
    const DOC: &CStr = c"read_json($self, text, /)\n--\n\nThe typed value, and a description of each local repair.";

    #[inline(always)]
    fn call<'py>(schema: &Bound<'py, Schema>, text: &Obj<'py>) -> PyResult<Obj<'py>> {
        let py = text.py();
        let as_sent = |value| (value, ()).into_bound_py_any(py);
        schema.get().read(text, as_sent, |value, repairs| {
            (value, PyTuple::new(py, repairs.describe())?).into_bound_py_any(py)
        })?
    }
}

struct IsValidJson;

impl Method for IsValidJson {
    type Class = Schema;
    const NAME: &CStr = c"is_valid_json";
    const DOC: &CStr = c"is_valid_json($self, text, /)\n--\n\nThe verdict alone: no objects, repairs or user code.";

    #[inline(always)]
    fn call<'py>(schema: &Bound<'py, Schema>, text: &Obj<'py>) -> PyResult<Obj<'py>> {
        let (py, mut copy) = (text.py(), None);
        let input = Input::new(text, &mut copy)?;
        let plan = &schema.get().plan;
        let check = || walk::is_valid(plan, input);
        let verdict =
            if input.len() < DETACH_FROM { check() } else { Python::attach(|py| py.detach(check)) };
        verdict.into_bound_py_any(py)
    }
}

#[pymethods]
impl Schema {
    #[new]
    #[pyo3(signature = (tp, *, strict = false))]
    fn new<'py>(tp: &Obj<'py>, strict: bool) -> PyResult<Bound<'py, Self>> {
        let py = tp.py();
        if tp.is_exact_instance_of::<Self>() {
            return Ok(bridge::call(py, "recompile", (tp, strict))?.cast_into()?);
        }
        Bound::new(py, compile_shape(tp, ("type", tp).into_pyobject(py)?, strict)?)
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
        let shape = ("document", doc, false).into_pyobject(py)?;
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

    /// The typed value of parsed JSON, any part of which may have its final type already.
    #[pyo3(signature = (obj, /))]
    fn validate<'py>(&self, obj: &Obj<'py>) -> PyResult<Obj<'py>> {
        walk::adopt(&self.plan, obj, !self.strict).map_err(|failure| failure.into_error(obj.py()))
    }

    /// `is_valid_json` for each text. A large batch runs on every core.
    #[pyo3(signature = (texts, /))]
    fn is_valid_many(&self, texts: &Obj<'_>) -> PyResult<Vec<bool>> {
        if texts.is_instance_of::<PyString>() || texts.is_instance_of::<PyBytes>() {
            return Err(PyTypeError::new_err("expected many texts; use is_valid_json() for one"));
        }
        let py = texts.py();
        let batch = Batch::new(texts)?;
        let (texts, bytes) = (batch.texts(), batch.bytes);
        let run = || batch::verdicts(&self.plan, texts, bytes);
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
