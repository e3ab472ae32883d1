//! Strings that have escapes.

use super::blocks::unescape;
use super::{Reader, Step, Syntax, Text};

/// What the byte after a backslash stands for, or zero.
pub(super) const SHORT_ESCAPES: [u8; 256] = {
    let mut table = [0; 256];
    let (letters, meanings) = (b"\"\\/bfnrt", b"\"\\/\x08\x0c\n\r\t");
    let mut i = 0;
    while i < letters.len() {
        table[letters[i] as usize] = meanings[i];
        i += 1;
    }
    table
};

impl Reader<'_> {
    /// Take the string at the cursor. Unless `KEEP`, it is only checked, and the result is empty.
    #[inline(never)]
    pub(super) fn escaped_string<const KEEP: bool>(&mut self) -> Step<Text<'_>> {
        let mut known_ascii = self.text.known_ascii;
        self.unescaped.clear();
        if KEEP {
            self.unescaped.reserve(512);
        }
        self.pos += 1;
        loop {
            // Text that is all `\u` escapes would gain nothing.
            if self.byte_at(self.pos) != b'\\' || self.byte_at(self.pos + 1) != b'u' {
                self.pos = unescape::<KEEP>(self.text.utf8, self.pos, &mut self.unescaped);
            }
            let run = self.text.plain_run(self.pos).utf8;
            self.pos += run.len();
            if KEEP {
                self.unescaped.push_str(run);
            }
            match self.byte_at(self.pos) {
                b'"' => break,
                b'\\' => {
                    let character = self.escape()?;
                    if KEEP {
                        known_ascii &= character.is_ascii();
                        self.unescaped.push(character);
                    }
                }
                _ => return Err(self.fail(Syntax::ControlCharacter)),
            }
        }
        self.pos += 1;
        Ok(Text { utf8: &self.unescaped, known_ascii })
    }

    #[inline(always)]
    fn escape(&mut self) -> Step<char> {
        let short = SHORT_ESCAPES[self.byte_at(self.pos + 1) as usize];
        if short != 0 {
            self.pos += 2;
            return Ok(char::from(short & 0x7f));
        }
        let start = self.pos;
        let mut code = self.code_unit()?;
        if (0xd800..0xdc00).contains(&code)
            && matches!(self.bytes()[self.pos..], [] | [b'\\'] | [b'\\', b'u', ..])
        {
            let low = self.code_unit()?;
            if (0xdc00..0xe000).contains(&low) {
                code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
            }
        }
        char::from_u32(code).ok_or_else(|| {
            self.pos = start;
            self.fail(Syntax::LoneSurrogate)
        })
    }

    /// Take `\uXXXX`.
    #[inline(always)]
    fn code_unit(&mut self) -> Step<u32> {
        let rest = &self.bytes()[self.pos..];
        let hex = |code: u32, &digit: &u8| Some(code << 4 | char::from(digit).to_digit(16)?);
        if let Some([_, b'u', digits @ ..]) = rest.first_chunk::<6>()
            && let Some(code) = digits.iter().try_fold(0, hex)
        {
            self.pos += 6;
            return Ok(code);
        }
        let cut_off = match rest {
            [_, b'u', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
            _ => rest.len() < 2,
        };
        Err(self.fail(if cut_off { Syntax::Truncated } else { Syntax::BadEscape }))
    }
}
