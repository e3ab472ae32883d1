//! The cursor over a text, and the grammar of its containers.

use super::Text;
use crate::limits::MAX_DEPTH;

/// Work stopped. The reason is kept elsewhere, so that results fit a register.
pub struct Stop;
pub type Step<T> = Result<T, Stop>;

/// Why a text cannot be read any further.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Expected(&'static str),
    Truncated,
    Trailing,
    ControlCharacter,
    BadEscape,
    LoneSurrogate,
    NumberRange,
    TooManyDigits,
    TooDeep,
    TooIndirect,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Null, Self::Bool, Self::Number, Self::String, Self::Array, Self::Object];

    /// The kind of the value that starts with `byte`.
    #[inline(always)]
    pub fn starting_with(byte: u8) -> Option<Self> {
        const TABLE: [Option<Kind>; 256] = {
            let mut table = [None; 256];
            let mut byte = 0;
            while byte < 256 {
                table[byte] = match byte as u8 {
                    b'n' => Some(Kind::Null),
                    b't' | b'f' => Some(Kind::Bool),
                    b'-' | b'0'..=b'9' => Some(Kind::Number),
                    b'"' => Some(Kind::String),
                    b'[' => Some(Kind::Array),
                    b'{' => Some(Kind::Object),
                    _ => None,
                };
                byte += 1;
            }
            table
        };
        TABLE[byte as usize]
    }

    pub const fn bit(self) -> u8 {
        1 << self as u8
    }
}

pub struct Reader<'t> {
    pub text: Text<'t>,
    pub pos: usize,
    pub depth: u32,
    /// Once set, `pos` is where it happened.
    pub error: Option<Syntax>,
    /// The last string that had escapes.
    pub(super) unescaped: String,
}

impl<'t> Reader<'t> {
    #[inline]
    pub fn new(text: Text<'t>) -> Self {
        Self { text, pos: 0, depth: 0, error: None, unescaped: String::new() }
    }

    #[inline(always)]
    pub fn bytes(&self) -> &'t [u8] {
        self.text.utf8.as_bytes()
    }

    /// The text from `start` to the cursor.
    pub fn since(&self, start: usize) -> &'t str {
        &self.text.utf8[start..self.pos]
    }

    /// The byte at `pos`, or zero past the end.
    #[inline(always)]
    pub fn byte_at(&self, pos: usize) -> u8 {
        self.bytes().get(pos).copied().unwrap_or(0)
    }

    /// Skip white space, and give the next byte without taking it.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            let byte = self.byte_at(self.pos);
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return byte;
            }
            self.pos += 1;
        }
    }

    #[cold]
    pub fn fail(&mut self, error: Syntax) -> Stop {
        let ran_out = self.pos >= self.bytes().len()
            && matches!(error, Syntax::Expected(_) | Syntax::ControlCharacter | Syntax::BadEscape);
        self.pos = self.pos.min(self.bytes().len());
        self.error = Some(if ran_out { Syntax::Truncated } else { error });
        Stop
    }

    #[inline(always)]
    fn word<const N: usize>(&mut self, word: &[u8; N]) -> Step<()> {
        let rest = &self.bytes()[self.pos..];
        if rest.first_chunk() == Some(word) {
            self.pos += N;
            return Ok(());
        }
        let cut_off = rest.len() < N && word.starts_with(rest);
        Err(self.fail(if cut_off { Syntax::Truncated } else { Syntax::Expected("a value") }))
    }

    #[inline(always)]
    pub fn null(&mut self) -> Step<()> {
        self.word(b"null")
    }

    #[inline(always)]
    pub fn bool(&mut self) -> Step<bool> {
        if self.byte_at(self.pos) == b't' {
            self.word(b"true").map(|()| true)
        } else {
            self.word(b"false").map(|()| false)
        }
    }

    /// Take the opening bracket at the cursor. Is there a first item before `close`?
    #[inline(always)]
    pub fn open(&mut self, close: u8) -> Step<bool> {
        if self.depth >= MAX_DEPTH {
            return Err(self.fail(Syntax::TooDeep));
        }
        self.pos += 1;
        let empty = self.peek() == close;
        self.pos += usize::from(empty);
        self.depth += u32::from(!empty);
        Ok(!empty)
    }

    /// Take the comma or the bracket after an item. Is there another item?
    #[inline(always)]
    pub fn more(&mut self, close: u8) -> Step<bool> {
        let byte = self.peek();
        if byte == b',' {
            self.pos += 1;
            Ok(true)
        } else if byte == close {
            self.pos += 1;
            self.depth -= 1;
            Ok(false)
        } else {
            Err(self.fail(Syntax::Expected(if close == b']' {
                "',' or ']'"
            } else {
                "',' or '}'"
            })))
        }
    }

    /// Move to the opening quote of a key.
    #[inline(always)]
    pub fn at_key(&mut self) -> Step<()> {
        if self.peek() == b'"' {
            return Ok(());
        }
        Err(self.fail(Syntax::Expected("a key in double quotes")))
    }

    #[inline(always)]
    pub fn colon(&mut self) -> Step<()> {
        if self.peek() != b':' {
            return Err(self.fail(Syntax::Expected("':'")));
        }
        self.pos += 1;
        Ok(())
    }

    /// Only white space may be left.
    #[inline(always)]
    pub fn finish(&mut self) -> Step<()> {
        self.peek();
        if self.pos == self.bytes().len() { Ok(()) } else { Err(self.fail(Syntax::Trailing)) }
    }
}
