//! Strings that are not ASCII. CPython's decoder must check its input and guess the size and the
//! width of the result. Ours is known to be UTF-8, so one count gives both.

use pyo3::ffi;
use pyo3::prelude::*;

use super::{Obj, owned};
use crate::json::Step;

#[inline(never)]
pub fn new_wide_string<'py>(py: Python<'py>, text: &str) -> Step<Obj<'py>> {
    let characters = text.chars().count();
    // The largest byte is the first of the largest character. Python needs the narrowest width.
    let largest = match text.bytes().fold(0, u8::max) {
        ..0x80 => 0x7f,
        0x80..0xc4 => 0xff,
        0xc4..0xf0 => 0xffff,
        0xf0.. => 0x10_ffff,
    };
    // SAFETY: the new string has room for `characters` units of the width that `largest` asks for.
    unsafe {
        let string = owned(py, ffi::PyUnicode_New(characters as isize, largest))?;
        let data = ffi::PyUnicode_DATA(string.as_ptr());
        match largest {
            ..=0xff => decode(text, data.cast(), |code| code as u8),
            0x100..=0xffff => decode(text, data.cast(), |code| code as u16),
            _ => decode(text, data.cast(), |code| code),
        }
        Ok(string)
    }
}

/// # Safety
/// `out` has room for a unit for each character of `text`.
#[inline(always)]
unsafe fn decode<Unit>(text: &str, mut out: *mut Unit, unit: impl Fn(u32) -> Unit) {
    const RUN: usize = 16;
    let mut rest = text;
    // SAFETY: one unit is written for each character that is taken from `rest`.
    unsafe {
        while !rest.is_empty() {
            let runs = rest.as_bytes().as_chunks::<RUN>().0.iter();
            let is_ascii =
                |run: &&[u8; RUN]| u128::from_ne_bytes(**run) & (u128::MAX / 255 * 0x80) == 0;
            let ascii;
            (ascii, rest) = rest.split_at(RUN * runs.take_while(is_ascii).count());
            // A loop of its own, which the compiler turns into vector instructions.
            for (index, &byte) in ascii.as_bytes().iter().enumerate() {
                out.add(index).write(unit(byte.into()));
            }
            out = out.add(ascii.len());
            let mut characters = rest.chars();
            for character in characters.by_ref().take(RUN) {
                out.write(unit(character.into()));
                out = out.add(1);
            }
            rest = characters.as_str();
        }
    }
}
