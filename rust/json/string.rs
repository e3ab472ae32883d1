//! Reading and writing strings.

use std::borrow::Cow;

use super::blocks::escape;
use super::scan::{append, is_plain};
use super::{Reader, Step, Text};

impl<'t> Reader<'t> {
    /// Take the string at the cursor if it has no escapes, which is the usual case.
    #[inline(always)]
    fn plain_string(&mut self) -> Option<Text<'t>> {
        let run = self.text.plain_run(self.pos + 1);
        let end = self.pos + 1 + run.utf8.len();
        (self.byte_at(end) == b'"').then(|| {
            self.pos = end + 1;
            run
        })
    }

    /// Take the string whose opening quote is at the cursor.
    #[inline(always)]
    pub fn string(&mut self) -> Step<Text<'_>> {
        match self.plain_string() {
            Some(text) => Ok(text),
            None => self.escaped_string::<true>(),
        }
    }

    /// Like `string`, for a caller that keeps the result while it reads on.
    #[inline(always)]
    pub fn key(&mut self) -> Step<Cow<'t, str>> {
        match self.plain_string() {
            Some(text) => Ok(text.utf8.into()),
            None => Ok(self.escaped_string::<true>()?.utf8.to_owned().into()),
        }
    }

    /// Check the string at the cursor and move past it.
    #[inline(always)]
    pub fn skip_string(&mut self) -> Step<()> {
        match self.plain_string() {
            Some(_) => Ok(()),
            None => self.escaped_string::<false>().map(drop),
        }
    }
}

/// Append `text` as a JSON string.
#[inline(always)]
pub fn write_string(out: &mut String, text: &str) {
    if is_plain(text.as_bytes()) { append(out, ["\"", text, "\""]) } else { escape(text, out) }
}

pub fn quoted(text: &str) -> String {
    let mut out = String::new();
    write_string(&mut out, text);
    out
}
