//! Passes that follow only quotes and brackets, for text that is checked elsewhere.

use super::scan::find_special;
use super::{Reader, Step, Syntax};

/// The position after the string that opens at `start`, or `None` if it never closes.
fn string_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut pos = start + 1;
    while pos < bytes.len() {
        pos = find_special(bytes, pos);
        match bytes.get(pos)? {
            b'"' => return Some(pos + 1),
            b'\\' => pos += 2,
            _ => pos += 1,
        }
    }
    None
}

impl Reader<'_> {
    /// Move past one value without judging what is in it.
    pub fn skip_leniently(&mut self) -> Step<()> {
        let ends_word = |byte: &u8| b",]} \n\r\t".contains(byte);
        if !matches!(self.peek(), b'"' | b'[' | b'{') {
            let length = self.bytes()[self.pos..].iter().take_while(|b| !ends_word(b)).count();
            self.pos += length;
            return if length > 0 { Ok(()) } else { Err(self.fail(Syntax::Expected("a value"))) };
        }
        let (bytes, mut open) = (self.bytes(), 0_usize);
        while let Some(&byte) = bytes.get(self.pos) {
            match byte {
                b'"' => self.pos = string_end(bytes, self.pos).map_or(bytes.len(), |end| end - 1),
                b'[' | b'{' => open += 1,
                b']' | b'}' => open -= 1,
                _ => {}
            }
            self.pos += 1;
            if open == 0 && self.pos <= bytes.len() {
                return Ok(());
            }
        }
        Err(self.fail(Syntax::Truncated))
    }
}

/// The text with the raw line breaks and tabs in its strings escaped, if it has any.
pub fn escape_line_breaks(text: &str) -> Option<String> {
    let mut out = String::with_capacity(text.len() + 16);
    let mut pos = 0;
    while let Some(offset) = text[pos..].find('"') {
        let start = pos + offset;
        out.push_str(&text[pos..start]);
        pos = string_end(text.as_bytes(), start).unwrap_or(text.len());
        let mut escaped = false;
        for character in text[start..pos].chars() {
            match character {
                // After a backslash it could be a line continuation, which is a second reading.
                _ if escaped => out.push(character),
                '\n' => out.push_str("\\n"),
                '\r' => out.push_str("\\r"),
                '\t' => out.push_str("\\t"),
                _ => out.push(character),
            }
            escaped = !escaped && character == '\\';
        }
    }
    out.push_str(&text[pos..]);
    (out.len() > text.len()).then_some(out)
}
