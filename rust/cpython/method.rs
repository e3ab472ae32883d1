//! Methods and functions of one argument, called straight from the interpreter.
//!
//! PyO3's own entry keeps a thread-local count and parses arguments, which for a small text is a
//! fifth of the whole call.

use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::{Borrowed, PyTypeInfo, ffi};

use super::Obj;

pub trait Method {
    /// `PyModule`, for a function.
    type Class: PyTypeInfo;
    const NAME: &'static CStr;
    /// Starts with the signature, in CPython's form.
    const DOC: &'static CStr;

    /// PyO3 does not know that the thread is attached, so it puts off freeing a dropped `Py` or
    /// `PyErr`. Work that drops those belongs in `Python::attach`; see `discard`.
    fn call<'py>(this: &Bound<'py, Self::Class>, argument: &Obj<'py>) -> PyResult<Obj<'py>>;
}

unsafe extern "C" fn enter<M: Method>(
    this: *mut ffi::PyObject,
    argument: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: the interpreter calls this attached, with two live objects, of which the first is
    // the function's module, or of the class that the method's descriptor has checked.
    let (this, argument) = unsafe {
        let py = Python::assume_attached();
        let borrow = |pointer| Borrowed::from_ptr_or_opt(py, pointer).unwrap_unchecked();
        (borrow(this).cast_unchecked::<M::Class>(), borrow(argument))
    };
    match catch_unwind(AssertUnwindSafe(|| M::call(&this, &argument))) {
        Ok(Ok(value)) => return value.into_ptr(),
        Ok(Err(error)) => Python::attach(|py| error.restore(py)),
        Err(_) => PyRuntimeError::new_err("internal error in foomtime; please report it")
            .restore(this.py()),
    }
    std::ptr::null_mut()
}

fn definition<M: Method>() -> &'static mut ffi::PyMethodDef {
    Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: M::NAME.as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunction: enter::<M> },
        ml_flags: ffi::METH_O,
        ml_doc: M::DOC.as_ptr(),
    }))
}

pub fn add_method<M: Method>(py: Python<'_>) -> PyResult<()> {
    let class = py.get_type::<M::Class>();
    // SAFETY: the definition lives for ever, and the call gives a new reference or null.
    let descriptor = unsafe {
        let descriptor = ffi::PyDescr_NewMethod(class.as_type_ptr(), definition::<M>());
        Bound::from_owned_ptr_or_err(py, descriptor)?
    };
    class.setattr(M::NAME.to_string_lossy(), descriptor)
}

pub fn add_function<M: Method<Class = PyModule>>(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let name = module.name()?;
    // SAFETY: as for a method.
    let function = unsafe {
        let function = ffi::PyCFunction_NewEx(definition::<M>(), module.as_ptr(), name.as_ptr());
        Bound::from_owned_ptr_or_err(module.py(), function)?
    };
    module.add(M::NAME.to_string_lossy(), function)
}
