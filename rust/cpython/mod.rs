//! Making Python objects cheaply. Apart from two modules in `json`, all `unsafe` code is here.
//!
//! A function here that gives `Stop` has left an exception set in the interpreter.

mod attributes;
mod dict;
mod input;
mod method;
mod recipe;
mod values;
mod wide;

use std::ptr::NonNull;

use pyo3::prelude::*;
use pyo3::{Borrowed, ffi};

pub use attributes::Attributes;
pub use dict::{insert, items_of};
pub use input::{Batch, Input, text_of};
pub use method::{Method, add_function, add_method};
pub use recipe::{Fill, Member, Members, Recipe, Storage};
pub use values::*;

use crate::json::{Step, Stop};

pub type Obj<'py> = Bound<'py, PyAny>;

/// Whether this CPython's strings and dicts are laid out as this module knows. On any other,
/// objects are made through the public interface alone.
const KNOWN_BUILD: bool = cfg!(all(
    target_pointer_width = "64",
    not(any(
        Py_3_16,
        Py_GIL_DISABLED,
        py_sys_config = "Py_REF_DEBUG",
        py_sys_config = "Py_TRACE_REFS"
    )),
));

#[cold]
fn out_of_memory(py: Python<'_>) -> Stop {
    pyo3::exceptions::PyMemoryError::new_err(()).restore(py);
    Stop
}

/// A pointer to an object that its plan keeps alive. Unlike `Py`, it is freely copied.
#[derive(Clone, Copy)]
pub struct Handle(NonNull<ffi::PyObject>);

// SAFETY: the pointer is only followed in `bind`, which needs an attached thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// The handle must be stored only in the plan that `kept` belongs to.
    pub fn kept_in(kept: &mut Vec<Py<PyAny>>, object: &Obj<'_>) -> Self {
        kept.push(object.clone().unbind());
        // SAFETY: a `Bound` is never null.
        Self(unsafe { NonNull::new_unchecked(object.as_ptr()) })
    }

    #[inline(always)]
    pub fn bind<'py>(self, py: Python<'py>) -> Borrowed<'py, 'py, PyAny> {
        // SAFETY: the plan that this handle was read from owns a reference.
        unsafe { Borrowed::from_ptr_or_opt(py, self.0.as_ptr()).unwrap_unchecked() }
    }

    #[inline(always)]
    pub fn get(self, py: Python<'_>) -> Obj<'_> {
        self.bind(py).to_owned()
    }
}

/// # Safety
/// `pointer` is a new reference, or null with an exception set.
#[inline(always)]
unsafe fn owned(py: Python<'_>, pointer: *mut ffi::PyObject) -> Step<Obj<'_>> {
    // SAFETY: the caller's promise.
    unsafe { Bound::from_owned_ptr_or_opt(py, pointer).ok_or(Stop) }
}

/// Leave an error in the interpreter, for the top of the walk to pick up.
#[inline]
pub fn raised<T>(py: Python<'_>, result: PyResult<T>) -> Step<T> {
    result.map_err(|error| {
        error.restore(py);
        Stop
    })
}

/// Free an error now, even inside a `Method`.
#[cold]
pub fn discard(error: PyErr) {
    Python::attach(|_| drop(error));
}

/// While this lives, allocating does not start the cycle collector, which would only find
/// that everything new is in use. From 3.12 on it never does.
/// No Python code may run in that time, or another thread could see the collector off.
pub struct CollectorPause<'py>(Option<Python<'py>>);

impl<'py> CollectorPause<'py> {
    pub fn new(py: Python<'py>) -> Self {
        // SAFETY: the thread is attached.
        let was_on = cfg!(not(Py_3_12)) && unsafe { ffi::PyGC_Disable() } != 0;
        Self(was_on.then_some(py))
    }
}

impl Drop for CollectorPause<'_> {
    fn drop(&mut self) {
        if self.0.is_some() {
            // SAFETY: the token shows that the thread is still attached.
            unsafe { ffi::PyGC_Enable() };
        }
    }
}
