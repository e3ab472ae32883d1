//! A set of strings known at compile time, matched against text without unescaping or hashing.

use foldhash::HashMap;

use crate::json::{Reader, Step, same_bytes};

/// Up to this many names are searched one by one.
const FEW: usize = 12;
/// Each name is stored as a key is written: a quote, the name and this.
const AFTER: &str = "\":";

#[derive(Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
}

#[derive(Clone, Default)]
pub struct Names {
    joined: String,
    spans: smallvec::SmallVec<[Span; 6]>,
    /// Some name is not written in JSON as itself.
    needs_escapes: bool,
    index: Option<Box<HashMap<Box<str>, usize>>>,
}

impl Names {
    pub fn push(&mut self, name: &str) {
        if self.joined.is_empty() {
            self.joined.reserve(88);
        }
        let start = self.joined.len() as u32;
        self.joined.extend(["\"", name, AFTER]);
        self.spans.push(Span { start, end: self.joined.len() as u32 });
        self.needs_escapes |= name.bytes().any(|byte| matches!(byte, ..0x20 | b'"' | b'\\'));
        if let Some(index) = &mut self.index {
            index.insert(name.into(), self.spans.len() - 1);
        } else if self.spans.len() > FEW {
            self.index = Some(Box::new(self.iter().map(Box::from).zip(0..).collect()));
        }
    }

    pub fn get(&self, index: usize) -> &str {
        let Span { start, end } = self.spans[index];
        &self.joined[start as usize + 1..end as usize - AFTER.len()]
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.spans.len()).map(|index| self.get(index))
    }

    #[inline(always)]
    fn bytes(&self, span: Span) -> &[u8] {
        &self.joined.as_bytes()[span.start as usize..span.end as usize]
    }

    #[inline]
    pub fn find(&self, name: &str) -> Option<usize> {
        match &self.index {
            Some(index) => index.get(name).copied(),
            None => self.spans.iter().position(|&span| self.is(span, name)),
        }
    }

    /// `find`, for a name that is likely to be at `guess`.
    #[inline]
    pub fn find_from(&self, name: &str, guess: usize) -> Option<usize> {
        if self.spans.get(guess).is_some_and(|&span| self.is(span, name)) {
            Some(guess)
        } else {
            self.find(name)
        }
    }

    #[inline(always)]
    fn is(&self, span: Span, name: &str) -> bool {
        let written = self.bytes(span);
        written.len() == 1 + name.len() + AFTER.len()
            && same_bytes(&written[1..=name.len()], name.as_bytes())
    }

    /// If the name at `index` is at the cursor, written plainly, take it and its colon.
    #[inline(always)]
    pub fn take_key(&self, json: &mut Reader<'_>, index: usize) -> bool {
        let Some(&span) = self.spans.get(index) else { return false };
        let written = self.bytes(span);
        let ahead = json.bytes().get(json.pos..json.pos + written.len());
        let found = ahead.is_some_and(|ahead| same_bytes(written, ahead)) && !self.needs_escapes;
        if found {
            json.pos += written.len();
        }
        found
    }

    /// Take the string at the cursor, and say which name it is.
    #[inline]
    pub fn take(&self, json: &mut Reader<'_>) -> Step<Option<usize>> {
        Ok(self.find(json.string()?.utf8))
    }
}
