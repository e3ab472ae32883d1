//! The text that callers pass in.

use pyo3::exceptions::{PyTypeError, PyUnicodeEncodeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};

use super::Obj;
use crate::json::Text;

/// A string's UTF-8, which fails for a lone surrogate.
#[inline(always)]
pub fn text_of<'a>(string: &'a Bound<'_, PyString>) -> PyResult<Text<'a>> {
    #[cfg(not(Py_3_14))]
    // SAFETY: a compact ASCII string has its characters straight after its header.
    unsafe {
        if pyo3::ffi::PyUnicode_IS_COMPACT_ASCII(string.as_ptr()) != 0 {
            let header = string.as_ptr().cast::<pyo3::ffi::PyASCIIObject>();
            let bytes = std::slice::from_raw_parts(header.add(1).cast(), (*header).length as usize);
            return Ok(Text { utf8: str::from_utf8_unchecked(bytes), known_ascii: true });
        }
    }
    let utf8 = string.to_str()?;
    // SAFETY: it is a string, and taking its UTF-8 has made it ready.
    let characters = unsafe { (*string.as_ptr().cast::<pyo3::ffi::PyASCIIObject>()).length };
    Ok(Text { utf8, known_ascii: characters as usize == utf8.len() })
}

/// Text that cannot change, so it may be read while other threads run.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Checked(Text<'a>),
    Bytes(&'a [u8]),
    /// A `str` with a lone surrogate.
    NotUnicode,
}

impl<'a> Input<'a> {
    /// Any other buffer is copied, into `copy`.
    #[inline(always)]
    pub fn new<'py>(object: &'a Obj<'py>, copy: &'a mut Option<Obj<'py>>) -> PyResult<Self> {
        if let Ok(string) = object.cast::<PyString>() {
            return match text_of(string) {
                Ok(text) => Ok(Self::Checked(text)),
                Err(error) if error.is_instance_of::<PyUnicodeEncodeError>(object.py()) => {
                    super::discard(error);
                    Ok(Self::NotUnicode)
                }
                Err(error) => Err(error),
            };
        }
        let bytes = match object.cast::<PyBytes>() {
            Ok(bytes) => bytes,
            Err(_) => copy.insert(copy_buffer(object)?).cast()?,
        };
        Ok(Self::Bytes(bytes.as_bytes()))
    }

    pub fn len(self) -> usize {
        match self {
            Self::Checked(text) => text.utf8.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::NotUnicode => 0,
        }
    }

    #[inline(always)]
    pub fn text(self) -> Option<Text<'a>> {
        match self {
            Self::Checked(text) => Some(text),
            Self::Bytes(bytes) => Text::from_bytes(bytes),
            Self::NotUnicode => None,
        }
    }
}

/// Many texts, kept alive whatever other threads do to the caller's list.
pub struct Batch<'py> {
    /// These borrow from `owners`, for as long as the batch lives.
    texts: Vec<&'py [u8]>,
    owners: Vec<Obj<'py>>,
    pub bytes: usize,
}

impl<'py> Batch<'py> {
    /// One pass, since this part of the work cannot be shared between threads.
    pub fn new(objects: &Obj<'py>) -> PyResult<Self> {
        let count = objects.cast::<PyList>().map_or(0, |list| list.len());
        let mut batch =
            Self { texts: Vec::with_capacity(count), owners: Vec::with_capacity(count), bytes: 0 };
        for object in objects.try_iter()? {
            let (object, mut copy) = (object?, None);
            let text: *const [u8] = match Input::new(&object, &mut copy)? {
                Input::Checked(text) => text.utf8.as_bytes(),
                Input::Bytes(bytes) => bytes,
                // Empty text is just as invalid.
                Input::NotUnicode => &[],
            };
            batch.bytes += text.len();
            // SAFETY: the bytes are inside an immutable object, which `owners` now keeps.
            batch.texts.push(unsafe { &*text });
            batch.owners.push(copy.unwrap_or(object));
        }
        Ok(batch)
    }

    pub fn texts(&self) -> &[&[u8]] {
        &self.texts
    }
}

#[inline(never)]
fn copy_buffer<'py>(object: &Obj<'py>) -> PyResult<Obj<'py>> {
    // SAFETY: both calls take any live object, and the second gives a new reference or null.
    unsafe {
        if pyo3::ffi::PyObject_CheckBuffer(object.as_ptr()) != 0 {
            let bytes = pyo3::ffi::PyBytes_FromObject(object.as_ptr());
            return Bound::from_owned_ptr_or_err(object.py(), bytes);
        }
    }
    Err(PyTypeError::new_err(format!(
        "expected JSON text as str or bytes, not {}; use validate() for a parsed value",
        object.get_type().name()?
    )))
}
