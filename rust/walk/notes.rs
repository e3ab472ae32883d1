//! What an explaining walk writes down: faults, and edits that would mend the text.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::json::write_string;

#[derive(Clone)]
pub enum Segment {
    /// Shared, since a key may be most of the text and have a hundred faults under it.
    Key(Arc<str>),
    Index(usize),
}

impl Segment {
    pub fn key(key: &str) -> Self {
        Self::Key(key.into())
    }
}

/// Innermost first: each container adds its segment as the walk unwinds.
pub type Path = SmallVec<[Segment; 3]>;

#[derive(Clone)]
pub struct Fault {
    /// The position in the text, by which a container knows the notes of its item.
    pub at: usize,
    pub path: Path,
    pub code: Cow<'static, str>,
    pub message: String,
}

impl Fault {
    pub fn new(at: usize, code: &'static str, message: String) -> Self {
        Self { at, path: Path::new(), code: code.into(), message }
    }
}

pub struct Edit {
    pub at: usize,
    pub end: usize,
    /// Empty to remove a whole member.
    pub replacement: String,
    /// What was wrong and where. An edit that changes no meaning has none.
    pub repair: Option<(&'static str, Path)>,
}

/// Both lists are in the order of the text, container by container.
#[derive(Default)]
pub struct Notes {
    pub faults: Vec<Fault>,
    pub edits: Vec<Edit>,
}

impl Notes {
    pub fn faults_from(&mut self, start: usize) -> impl Iterator<Item = &mut Fault> {
        self.faults.iter_mut().rev().take_while(move |fault| fault.at >= start)
    }

    pub fn forget_from(&mut self, start: usize) {
        while self.faults.pop_if(|fault| fault.at >= start).is_some() {}
        while self.edits.pop_if(|edit| edit.at >= start).is_some() {}
    }

    /// Put everything noted from `start` on under one more segment.
    pub fn place(&mut self, start: usize, segment: impl Fn() -> Segment) {
        let segment = LazyCell::new(segment);
        self.faults_from(start).for_each(|fault| fault.path.push(segment.clone()));
        let described = self.edits.iter_mut().take(crate::limits::MAX_DESCRIBED_REPAIRS);
        let repairs =
            described.filter(|edit| edit.at >= start).filter_map(|edit| edit.repair.as_mut());
        repairs.for_each(|(_, path)| path.push(segment.clone()));
    }

    pub fn append(&mut self, mut other: Self) {
        self.faults.append(&mut other.faults);
        self.edits.append(&mut other.edits);
    }

    pub fn has_edits_of(&self, other: &Self) -> bool {
        fn repairs(notes: &Notes) -> impl Iterator<Item = (usize, &str)> {
            let repairs = notes.edits.iter().filter(|edit| edit.repair.is_some());
            repairs.map(|edit| (edit.at, &edit.replacement[..]))
        }
        repairs(self).eq(repairs(other))
    }
}

/// The start of `text`, marked if it is cut.
pub fn shorten(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let end = (0..=bytes).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    [&text[..end], "..."].concat().into()
}

/// Write a path as `items[0].name`.
pub fn write_path(out: &mut String, path: &[Segment]) {
    let is_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '$');
    for (position, segment) in path.iter().rev().enumerate() {
        match segment {
            // The middle of a very deep path says little.
            _ if position > 6 && position + 6 < path.len() => {
                out.push_str(if position == 7 { "[...]" } else { "" });
            }
            Segment::Index(index) => out.extend(["[", itoa::Buffer::new().format(*index), "]"]),
            Segment::Key(key) if (1..=60).contains(&key.len()) && key.chars().all(is_word) => {
                out.extend([if position > 0 { "." } else { "" }, key]);
            }
            Segment::Key(key) => {
                out.push('[');
                write_string(out, &shorten(key, 60));
                out.push(']');
            }
        }
    }
}
