//! One spelling for each value, so that `enum` and `uniqueItems` can compare by hashing.

use super::{Kind, Reader, Step, Syntax, write_string};

impl Reader<'_> {
    /// Take a value, and give a text that equals another's exactly when the values are equal.
    pub fn canonical(&mut self) -> Step<String> {
        self.abridged(&mut |text| text)
    }

    /// `canonical`, with the text of the value and of each part put through `abridge`, which must
    /// keep different texts different. That spares copying a long part again at each level.
    pub fn abridged(&mut self, abridge: &mut impl FnMut(String) -> String) -> Step<String> {
        let mut out = String::new();
        match Kind::starting_with(self.peek()) {
            None => return Err(self.fail(Syntax::Expected("a value"))),
            Some(Kind::Null) => self.null().map(|()| out.push('n'))?,
            Some(Kind::Bool) => out.push(if self.bool()? { 't' } else { 'f' }),
            Some(Kind::Number) => self.number()?.exact().write_canonical(&mut out),
            Some(Kind::String) => write_string(&mut out, self.string()?.utf8),
            Some(Kind::Array) => {
                out.push('[');
                let mut more = self.open(b']')?;
                while more {
                    out.extend([&self.abridged(abridge)?, ","]);
                    more = self.more(b']')?;
                }
                out.push(']');
            }
            Some(Kind::Object) => {
                let mut members = Vec::new();
                let mut more = self.open(b'}')?;
                while more {
                    self.at_key()?;
                    let key = self.abridged(abridge)?;
                    self.colon()?;
                    members.push(key + ":" + &self.abridged(abridge)?);
                    more = self.more(b'}')?;
                }
                members.sort_unstable();
                out.extend(["{", &members.join(","), "}"]);
            }
        }
        Ok(abridge(out))
    }
}
