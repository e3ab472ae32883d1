//! A set of strings known at compile time, matched against text without unescaping or hashing.

use foldhash::HashMap;

use crate::json::{Reader, Step, same_bytes};

/// Up to this many names are searched one by one.
const FEW: usize = 12;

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
            self.joined.reserve(56);
        }
        let start = self.joined.len() as u32;
        self.joined.push_str(name);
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
        &self.joined[start as usize..end as usize]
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
            None => self.spans.iter().position(|&span| {
                (span.end - span.start) as usize == name.len()
                    && same_bytes(self.bytes(span), name.as_bytes())
            }),
        }
    }

    /// Take the string at the cursor if it is the name at `index`, written plainly.
    #[inline(always)]
    pub fn take_expected(&self, json: &mut Reader<'_>, index: usize) -> bool {
        let Some(&span) = self.spans.get(index) else { return false };
        let (name, start) = (self.bytes(span), json.pos + 1);
        let end = start + name.len();
        let found = json.byte_at(end) == b'"'
            && same_bytes(name, &json.bytes()[start..end])
            && !self.needs_escapes;
        if found {
            json.pos = end + 1;
        }
        found
    }

    /// Take the string at the cursor, and say which name it is.
    #[inline]
    pub fn take(&self, json: &mut Reader<'_>) -> Step<Option<usize>> {
        Ok(self.find(json.string()?.utf8))
    }
}
