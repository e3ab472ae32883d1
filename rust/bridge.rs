//! Calls into the Python half of the schema layer, which knows the many kinds of class.

use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyType};

use crate::cpython::Obj;

/// A name that `foomtime.schema._bridge` exports.
pub fn get<'py>(py: Python<'py>, name: &str) -> PyResult<Obj<'py>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let import = || py.import("foomtime.schema._bridge").map(Bound::unbind);
    MODULE.get_or_try_init(py, import)?.bind(py).getattr(PyString::intern(py, name))
}

pub fn call<'py>(py: Python<'py>, name: &str, args: impl PyCallArgs<'py>) -> PyResult<Obj<'py>> {
    get(py, name)?.call1(args)
}

/// Like `get`, looked up only once.
macro_rules! cached {
    ($py:expr, $name:literal) => {{
        static CELL: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
        CELL.get_or_try_init($py, || crate::bridge::get($py, $name).map(Bound::unbind))
            .map(|object| object.bind($py))
    }};
}
pub(crate) use cached;

pub fn config_error(py: Python<'_>, message: impl Into<String>) -> PyErr {
    let class = get(py, "FoomtimeConfigError").and_then(|class| Ok(class.cast_into::<PyType>()?));
    class.map_or_else(|error| error, |class| PyErr::from_type(class, message.into()))
}
