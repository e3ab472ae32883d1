//! Methods of one argument, called straight from the interpreter.
//!
//! PyO3's own entry keeps a thread-local count and parses arguments, which for a small text is a
//! fifth of the whole call.

use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use pyo3::{Borrowed, PyClass, ffi};

use super::Obj;

pub trait Method {
    type Class: PyClass<Frozen = True> + Sync;
    const NAME: &'static CStr;
    /// Starts with the signature, in CPython's form.
    const DOC: &'static CStr;

    /// PyO3 does not know that the thread is attached, so it puts off freeing a dropped `Py` or
    /// `PyErr`. Work that drops those belongs in `Python::attach`; see `discard`.
    fn call<'py>(this: &Self::Class, argument: &Obj<'py>) -> PyResult<Obj<'py>>;
}

unsafe extern "C" fn enter<M: Method>(
    this: *mut ffi::PyObject,
    argument: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: the interpreter calls this attached, with two live objects, and the method's
    // descriptor has checked the class of the first.
    let (this, argument) = unsafe {
        let py = Python::assume_attached();
        let borrow = |pointer| Borrowed::from_ptr_or_opt(py, pointer).unwrap_unchecked();
        (borrow(this).cast_unchecked::<M::Class>(), borrow(argument))
    };
    match catch_unwind(AssertUnwindSafe(|| M::call(this.get(), &argument))) {
        Ok(Ok(value)) => return value.into_ptr(),
        Ok(Err(error)) => Python::attach(|py| error.restore(py)),
        Err(_) => PyRuntimeError::new_err("internal error in foomtime; please report it")
            .restore(this.py()),
    }
    std::ptr::null_mut()
}

pub fn add_method<M: Method>(py: Python<'_>) -> PyResult<()> {
    let class = py.get_type::<M::Class>();
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: M::NAME.as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunction: enter::<M> },
        ml_flags: ffi::METH_O,
        ml_doc: M::DOC.as_ptr(),
    }));
    // SAFETY: the definition lives for ever, and the call gives a new reference or null.
    let descriptor = unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyDescr_NewMethod(class.as_type_ptr(), definition))?
    };
    class.setattr(M::NAME.to_string_lossy(), descriptor)
}
