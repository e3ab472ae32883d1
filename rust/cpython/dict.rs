//! Dicts whose keys are known at compile time: copy a template, then put the values in place.
//!
//! This relies on CPython's private layout of a dict's keys. Each template is checked against
//! that layout when it is made, and on a build where the check fails, dicts are filled key by key.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::{Handle, Obj, is_container, owned};
use crate::json::Step;

#[repr(C)]
struct Keys {
    references: isize,
    log2_size: u8,
    log2_index_bytes: u8,
    kind: u8,
    version: u32,
    usable: isize,
    entries: isize,
}

#[repr(C)]
struct Entry {
    key: *mut ffi::PyObject,
    value: *mut ffi::PyObject,
}

/// The kind of table whose keys are all exact strings, and whose entries hold no hash.
const STRING_KEYS: u8 = 1;

/// # Safety
/// `dict` is a dict.
#[inline(always)]
unsafe fn table(dict: *mut ffi::PyObject) -> *mut Keys {
    // SAFETY: the caller's promise.
    unsafe { (*dict.cast::<ffi::PyDictObject>()).ma_keys.cast() }
}

/// # Safety
/// `keys` has the layout above.
#[inline(always)]
unsafe fn entries(keys: *mut Keys) -> *mut Entry {
    // SAFETY: the entries follow the header and the hash index.
    unsafe { keys.add(1).byte_add(1 << (*keys).log2_index_bytes).cast() }
}

#[derive(Clone, Copy)]
pub struct Template(Handle);

impl Template {
    pub fn new<'py>(
        py: Python<'py>,
        names: impl ExactSizeIterator<Item = Handle> + Clone,
        kept: &mut Vec<Py<PyAny>>,
    ) -> PyResult<Option<Self>> {
        if cfg!(Py_GIL_DISABLED) || py.version_info() >= (3, 16) || names.len() == 0 {
            return Ok(None);
        }
        let dict = PyDict::new(py);
        for name in names.clone() {
            dict.set_item(name.bind(py), py.None())?;
        }
        // SAFETY: the entries are read only once the header has been found as expected.
        let as_expected = unsafe {
            let keys = table(dict.as_ptr());
            (*keys).kind == STRING_KEYS
                && (*keys).entries as usize == names.len()
                && names.enumerate().all(|(index, name)| {
                    let entry = &*entries(keys).add(index);
                    entry.key == name.0.as_ptr() && entry.value == ffi::Py_None()
                })
        };
        Ok(as_expected.then(|| Self(Handle::kept_in(kept, &dict))))
    }

    /// `values` has one value for each of the template's names, and is left empty.
    #[inline(always)]
    pub fn fill<'py>(self, py: Python<'py>, values: &mut [Option<Obj<'py>>]) -> Step<Obj<'py>> {
        // SAFETY: the copy has the template's entries in order, each owning a reference to `None`,
        // and nothing else has seen it yet.
        unsafe {
            let dict = owned(py, ffi::PyDict_Copy(self.0.0.as_ptr()))?;
            let entries = entries(table(dict.as_ptr()));
            let mut holds_container = false;
            for (index, value) in values.iter_mut().enumerate() {
                let Some(value) = value.take() else { continue };
                holds_container |= is_container(&value);
                ffi::Py_DECREF(std::mem::replace(
                    &mut (*entries.add(index)).value,
                    value.into_ptr(),
                ));
            }
            // Before 3.14, the collector is told of a dict only when it gets a container.
            if cfg!(not(Py_3_14))
                && holds_container
                && ffi::PyObject_GC_IsTracked(dict.as_ptr()) == 0
            {
                ffi::PyObject_GC_Track(dict.as_ptr().cast());
            }
            Ok(dict)
        }
    }
}
