//! Scalars and sequences.

use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use pyo3::ffi;
use pyo3::prelude::*;

use super::{KNOWN_BUILD, Obj, out_of_memory, owned};
use crate::json::{Step, Text, copy_bytes};

#[inline(always)]
pub fn new_int(py: Python<'_>, value: i64) -> Step<Obj<'_>> {
    // SAFETY: the call gives a new reference or null.
    unsafe { owned(py, ffi::PyLong_FromLongLong(value)) }
}

#[inline(always)]
pub fn new_float(py: Python<'_>, value: f64) -> Step<Obj<'_>> {
    // SAFETY: the call gives a new reference or null.
    unsafe { owned(py, ffi::PyFloat_FromDouble(value)) }
}

/// A string whose header any new ASCII string can start from. It is set once, on import.
static PROTOTYPE: AtomicPtr<ffi::PyASCIIObject> = AtomicPtr::new(std::ptr::null_mut());

pub fn prepare_strings(py: Python<'_>) {
    // It is never hashed, shared or freed, so its header stays that of a new string.
    PROTOTYPE.store(pyo3::types::PyString::new(py, "prototype").into_ptr().cast(), Relaxed);
}

#[inline(always)]
pub fn new_string<'py>(py: Python<'py>, text: Text<'_>) -> Step<Obj<'py>> {
    let (bytes, length) = (text.utf8.as_ptr(), text.utf8.len());
    // SAFETY: an ASCII string is a header, its characters and a zero, from `PyObject_Malloc`.
    unsafe {
        // Python shares its strings of one character.
        if length < 2 {
            return owned(py, ffi::PyUnicode_FromStringAndSize(bytes.cast(), length as isize));
        }
        if !text.is_ascii() {
            return super::wide::new_wide_string(py, text.utf8);
        }
        let header: *mut ffi::PyASCIIObject = match KNOWN_BUILD {
            true => ffi::PyObject_Malloc(size_of::<ffi::PyASCIIObject>() + length + 1).cast(),
            false => ffi::PyUnicode_New(length as isize, 127).cast(),
        };
        if header.is_null() {
            return Err(out_of_memory(py));
        }
        if KNOWN_BUILD {
            header.copy_from_nonoverlapping(PROTOTYPE.load(Relaxed), 1);
            (*header).length = length as isize;
        }
        let characters = header.add(1).cast::<u8>();
        copy_bytes(bytes, characters, length);
        characters.add(length).write(0);
        owned(py, header.cast())
    }
}

/// A key of a free-form object. Such keys repeat, and a shared string has its hash ready.
#[inline(always)]
pub fn new_key<'py>(py: Python<'py>, text: Text<'_>) -> Step<Obj<'py>> {
    #[cfg(not(Py_GIL_DISABLED))]
    if text.utf8.len() <= 32 && text.is_ascii() {
        use std::hash::BuildHasher;

        static RECENT: [AtomicPtr<ffi::PyObject>; 1024] =
            [const { AtomicPtr::new(std::ptr::null_mut()) }; 1024];
        let hash = foldhash::fast::FixedState::default().hash_one(text.utf8);
        let slot = &RECENT[hash as usize % RECENT.len()];
        // SAFETY: a slot owns a reference to an ASCII string or is null, and the GIL guards it.
        unsafe {
            let recent = slot.load(Relaxed).cast::<ffi::PyASCIIObject>();
            if !recent.is_null() && (*recent).length as usize == text.utf8.len() {
                let characters = std::slice::from_raw_parts(recent.add(1).cast(), text.utf8.len());
                if crate::json::same_bytes(characters, text.utf8.as_bytes()) {
                    return Ok(Bound::from_borrowed_ptr(py, recent.cast()));
                }
            }
            let key = new_string(py, text)?;
            ffi::Py_XDECREF(slot.swap(key.clone().into_ptr(), Relaxed));
            return Ok(key);
        }
    }
    new_string(py, text)
}

/// The items are taken.
#[inline(always)]
pub fn new_list<'py>(
    py: Python<'py>,
    items: &mut smallvec::SmallVec<[Obj<'py>; 16]>,
) -> Step<Obj<'py>> {
    // SAFETY: each item's reference moves to a slot of the new list.
    unsafe {
        let list = owned(py, ffi::PyList_New(items.len() as isize))?;
        for (index, item) in items.iter().enumerate() {
            ffi::PyList_SET_ITEM(list.as_ptr(), index as isize, item.as_ptr());
        }
        items.set_len(0);
        Ok(list)
    }
}

/// Whether the cycle collector follows objects of this one's type.
#[inline(always)]
pub(super) fn is_container(object: &Obj<'_>) -> bool {
    // SAFETY: a live object has a live type.
    unsafe { ffi::PyType_IS_GC(ffi::Py_TYPE(object.as_ptr())) != 0 }
}

/// An exception with this message, whose `__init__` has not run.
pub fn new_exception<'py>(
    class: &Bound<'py, pyo3::types::PyType>,
    message: &Obj<'py>,
) -> PyResult<Obj<'py>> {
    let (py, arguments) = (class.py(), pyo3::types::PyTuple::new(class.py(), [message])?);
    // SAFETY: `tp_new` takes its own class and a tuple, and gives a new reference or null.
    unsafe {
        let class = class.as_type_ptr();
        let error = (*class).tp_new.map(|new| new(class, arguments.as_ptr(), std::ptr::null_mut()));
        Bound::from_owned_ptr_or_err(py, error.unwrap_or(std::ptr::null_mut()))
    }
}
