//! Dicts whose keys are known at compile time, made without hashing or probing.
//!
//! A template is the hash index of a real dict with those keys. A new dict gets a copy of it, and
//! its entries written in place. This relies on CPython's private layout, so it is used only on the
//! builds in `KNOWN_BUILD`, and only where the real dict was found to have that layout.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use smallvec::SmallVec;

use super::recipe::Member;
use super::{KNOWN_BUILD, Obj, is_container, out_of_memory, owned};
use crate::json::{Step, Stop};

/// The head of a table. The hash index follows it, and then the entries.
#[repr(C)]
#[derive(Clone, Copy)]
struct Head {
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
/// In the index: a key was here, so a search must go on.
const DELETED: u8 = -2_i8 as u8;
/// A larger template would waste room on a dict that has only some of its keys.
const FEW_KEYS: usize = 21;

#[derive(Clone)]
pub struct Template {
    head: Head,
    index: SmallVec<[u64; 2]>,
}

impl Template {
    pub fn new(py: Python<'_>, members: &[Member]) -> PyResult<Option<Self>> {
        if !KNOWN_BUILD || members.is_empty() {
            return Ok(None);
        }
        let dict = PyDict::new(py);
        for name in members.iter().filter_map(|member| member.name) {
            dict.set_item(name.bind(py), py.None())?;
        }
        // SAFETY: what follows the head is read only once the head has been found as expected.
        unsafe {
            let table = (*dict.as_ptr().cast::<ffi::PyDictObject>()).ma_keys.cast::<Head>();
            let head = *table;
            if head.kind != STRING_KEYS || head.entries as usize != members.len() {
                return Ok(None);
            }
            let words = (1 << head.log2_index_bytes) / size_of::<u64>();
            let index = std::slice::from_raw_parts(table.add(1).cast::<u64>(), words);
            let entries = index.as_ptr_range().end.cast::<Entry>();
            let as_expected = members.iter().enumerate().all(|(position, member)| {
                let Entry { key, value } = entries.add(position).read();
                member.name.is_some_and(|name| name.0.as_ptr() == key) && value == ffi::Py_None()
            });
            Ok(as_expected.then(|| Self { head, index: index.into() }))
        }
    }

    /// Whether `fill` can make a dict that has only `sent` of the keys.
    #[inline(always)]
    pub fn suits(&self, sent: usize) -> bool {
        sent == self.head.entries as usize || (sent > 0 && self.head.entries as usize <= FEW_KEYS)
    }

    /// `members` are those that the template was made from, and it `suits` the values, which are taken.
    #[inline(always)]
    pub fn fill<'py>(
        &self,
        py: Python<'py>,
        members: &[Member],
        values: &mut [Option<Obj<'py>>],
        sent: usize,
    ) -> Step<Obj<'py>> {
        let capacity = (self.head.usable + self.head.entries) as usize;
        let size = size_of::<Head>() + size_of_val(&self.index[..]) + capacity * size_of::<Entry>();
        // SAFETY: the table is allocated and laid out as CPython's own, which will free it. Each
        // entry owns its key and value. Nothing sees the dict before it is whole.
        unsafe {
            let dict = owned(py, ffi::PyDict_New())?;
            let table =
                if cfg!(Py_3_13) { ffi::PyMem_Malloc(size) } else { ffi::PyObject_Malloc(size) };
            let table = table.cast::<Head>();
            if table.is_null() {
                return Err(out_of_memory(py));
            }
            let index =
                std::ptr::slice_from_raw_parts_mut(table.add(1).cast::<u64>(), self.index.len());
            match self.index[..] {
                [word] => index.cast::<u64>().write(word),
                [first, second] => index.cast::<[u64; 2]>().write([first, second]),
                _ => index.cast::<u64>().copy_from_nonoverlapping(self.index.as_ptr(), index.len()),
            }
            if sent < values.len() {
                renumber(&mut *index, values);
            }
            let entries = index.cast::<u64>().add(index.len()).cast::<Entry>();
            match capacity {
                // The smallest table, without a call to `memset`.
                5 => entries.cast::<[usize; 10]>().write([0; 10]),
                _ => entries.write_bytes(0, capacity),
            }
            let (mut count, mut holds_container) = (0, false);
            for (member, value) in members.iter().zip(values) {
                let (Some(value), Some(name)) = (value.take(), member.name) else { continue };
                holds_container |= is_container(&value);
                entries
                    .add(count)
                    .write(Entry { key: name.get(py).into_ptr(), value: value.into_ptr() });
                count += 1;
            }
            table.write(Head { entries: count as isize, ..self.head });

            let object = dict.as_ptr().cast::<ffi::PyDictObject>();
            if cfg!(not(Py_3_12)) {
                // The shared empty table, which later versions do not count references to.
                (*(*object).ma_keys.cast::<Head>()).references -= 1;
            }
            ((*object).ma_keys, (*object).ma_used) = (table.cast(), count as isize);
            // Before 3.14, the collector is told of a dict only when it gets a container.
            if cfg!(not(Py_3_14)) && holds_container {
                ffi::PyObject_GC_Track(dict.as_ptr().cast());
            }
            Ok(dict)
        }
    }
}

/// Make an index of single bytes fit entries from which the absent values are left out.
#[inline]
fn renumber(index: &mut [u64], values: &[Option<Obj<'_>>]) {
    // An empty place, -1, falls on the last of these and so stays as it is.
    let mut positions = [u8::MAX; 32];
    let mut next = 0;
    for (position, value) in positions.iter_mut().zip(values) {
        *position = if value.is_some() { next } else { DELETED };
        next += u8::from(value.is_some());
    }
    for word in index {
        *word = u64::from_ne_bytes(word.to_ne_bytes().map(|old| positions[old as usize % 32]));
    }
}

/// Is the key new?
#[inline(always)]
pub fn insert(dict: &Bound<'_, PyDict>, key: &Obj<'_>, value: &Obj<'_>) -> Step<bool> {
    let before = dict.len();
    // SAFETY: all three are live objects.
    match unsafe { ffi::PyDict_SetItem(dict.as_ptr(), key.as_ptr(), value.as_ptr()) } {
        0 => Ok(dict.len() > before),
        _ => Err(Stop),
    }
}

/// A dict's items. Unlike PyO3's iterator, this does not panic if the dict changes meanwhile.
pub fn items_of<'py>(
    dict: &Bound<'py, PyDict>,
) -> PyResult<impl Iterator<Item = (Obj<'py>, Obj<'py>)> + use<'py>> {
    let dict = if cfg!(Py_GIL_DISABLED) { dict.copy()? } else { dict.clone() };
    let (mut position, mut key, mut value) = (0, std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: each step checks its position, and no other thread can run during one or reach a copy.
    Ok(std::iter::from_fn(move || unsafe {
        let found = ffi::PyDict_Next(dict.as_ptr(), &mut position, &mut key, &mut value) != 0;
        found.then(|| {
            (Bound::from_borrowed_ptr(dict.py(), key), Bound::from_borrowed_ptr(dict.py(), value))
        })
    }))
}
