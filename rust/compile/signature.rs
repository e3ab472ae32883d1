//! The steps of reading a signature that run for every parameter, and so are too slow in Python.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, intern};

use crate::bridge::cached;
use crate::cpython::Obj;

const VAR_POSITIONAL: u32 = 0x04;
const VAR_KEYWORD: u32 = 0x08;

/// The names, how many are positional and positional-only, the defaults by name, and the names of
/// `*args` and `**kwargs`.
type Parameters<'py> =
    (Bound<'py, PyTuple>, usize, usize, Bound<'py, PyDict>, Option<Obj<'py>>, Option<Obj<'py>>);

#[pyfunction]
#[pyo3(signature = (function, /))]
pub fn read_parameters<'py>(function: &Obj<'py>) -> PyResult<Parameters<'py>> {
    let py = function.py();
    let code = function.getattr(intern!(py, "__code__"))?;
    let number = |name| code.getattr(name)?.extract::<usize>();
    let names = code.getattr(intern!(py, "co_varnames"))?.cast_into::<PyTuple>()?;
    let positional = number(intern!(py, "co_argcount"))?;
    let count = positional + number(intern!(py, "co_kwonlyargcount"))?;

    let defaults = PyDict::new(py);
    if let Ok(values) = function.getattr(intern!(py, "__defaults__"))?.cast::<PyTuple>() {
        for (name, value) in names.iter().take(positional).rev().zip(values.iter().rev()) {
            defaults.set_item(name, value)?;
        }
    }
    if let Ok(values) = function.getattr(intern!(py, "__kwdefaults__"))?.cast::<PyDict>() {
        defaults.update(values.as_mapping())?;
    }

    let flags = number(intern!(py, "co_flags"))? as u32;
    let mut later = names.iter().skip(count);
    let mut variadic = |flag| if flags & flag != 0 { later.next() } else { None };
    let (args, kwargs) = (variadic(VAR_POSITIONAL), variadic(VAR_KEYWORD));
    let positional_only = number(intern!(py, "co_posonlyargcount"))?;
    Ok((names.get_slice(0, count), positional, positional_only, defaults, args, kwargs))
}

/// A field in the form of `foomtime.schema._shapes.Field`. Where the annotation or the default
/// could say more about it, Python's `enrich_field` has the last word.
#[pyfunction]
#[pyo3(signature = (name, tp, scope, description, default, factory, /))]
pub fn make_field<'py>(
    name: &Obj<'py>,
    tp: &Obj<'py>,
    scope: &Obj<'py>,
    description: &Obj<'py>,
    default: &Obj<'py>,
    factory: &Obj<'py>,
) -> PyResult<Obj<'py>> {
    let py = name.py();
    let has_default = !default.is(cached!(py, "NOTHING")?);
    let plain_default = !has_default
        || default.is_none()
        || default.is_instance_of::<PyString>()
        || default.is_instance_of::<PyInt>();
    let form = tp.get_type();
    let plain_type = !tp.is_instance_of::<PyString>()
        && !form.is(cached!(py, "AnnotatedAlias")?)
        && !form.is(cached!(py, "ForwardRef")?);
    if plain_default && plain_type {
        let required = !has_default && factory.is_none();
        return (name, name, tp, required, default, factory, description).into_bound_py_any(py);
    }
    cached!(py, "enrich_field")?.call1((name, tp, scope, description, default, factory))
}
