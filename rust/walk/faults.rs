//! Noting a fault, in the words that the model will read.

use super::notes::{Fault, shorten};
use super::sink::Check;
use super::{Segment, Walk};
use crate::json::{Kind, Step, Stop, Syntax};
use crate::limits::{MAX_DEPTH, MAX_DIGITS, MAX_FAULTS};
use crate::plan::{Broken, Id, Node, Object};

/// Append a short piece of JSON, on one line.
fn write_excerpt(out: &mut String, json: &str) {
    let piece = shorten(json, 48);
    if piece.bytes().any(|byte| byte < b' ') {
        out.extend(piece.chars().map(|c| if c < ' ' { ' ' } else { c }));
    } else {
        out.push_str(&piece);
    }
}

impl Walk<'_, '_> {
    pub(super) fn fault(&mut self, at: usize, code: &'static str, message: String) -> Stop {
        self.notes.faults.push(Fault::new(at, code, message));
        Stop
    }

    /// Note that the value from `start` to the cursor is not what `expected` writes.
    fn unexpected(
        &mut self,
        start: usize,
        code: &'static str,
        expected: impl FnOnce(&mut String),
    ) -> Stop {
        let mut message = String::with_capacity(120);
        message.push_str("expected ");
        expected(&mut message);
        message.push_str(", got ");
        write_excerpt(&mut message, self.json.since(start));
        self.fault(start, code, message)
    }

    /// The value from `start` to the cursor breaks a rule.
    #[cold]
    pub(super) fn breaks(&mut self, start: usize, Broken(code, expected): Broken) -> Stop {
        if self.explain {
            self.unexpected(start, code, |out| out.push_str(&expected))
        } else {
            Stop
        }
    }

    pub(super) fn require(&mut self, start: usize, verdict: Result<(), Broken>) -> Step<()> {
        verdict.map_err(|broken| self.breaks(start, broken))
    }

    /// In an explaining walk, move past the value at `start`. Is there more to say about it?
    pub(super) fn skip_to_explain(&mut self, start: usize) -> bool {
        if !self.explain {
            return false;
        }
        self.json.pos = start;
        self.any_node(Check, Id::ANY).is_ok() || !self.halted()
    }

    /// The value at `start` is not of a kind, or not one of the choices, that `id` admits.
    #[cold]
    #[inline(never)]
    pub(super) fn mismatch(&mut self, id: Id, start: usize) -> Stop {
        let Some(kind) = Kind::starting_with(self.json.byte_at(start)) else {
            return self.json.fail(Syntax::Expected("a value"));
        };
        if !self.skip_to_explain(start) || (self.mend && self.unwrap_string(id, start)) {
            return Stop;
        }
        let plan = self.plan;
        let admitted = kind.bit() & plan.kinds(id) != 0;
        let code = match plan[id] {
            Node::Choice(_) => "not_a_choice",
            Node::Union(_) if admitted => "no_match",
            _ => "wrong_type",
        };
        self.unexpected(start, code, |out| plan.describe(id, out))
    }

    /// The item from `start` has stopped. Place its notes, and say whether to read on.
    #[cold]
    pub(super) fn go_on_after(&mut self, start: usize, segment: impl Fn() -> Segment) -> Step<()> {
        if !self.explain {
            return Err(Stop);
        }
        self.note_syntax_error();
        self.notes.place(start, segment);
        if self.halted() { Err(Stop) } else { Ok(()) }
    }

    #[cold]
    pub(super) fn duplicate_key(&mut self, start: usize) {
        if self.explain && !self.broken() {
            self.notes.forget_from(start);
            self.fault(start, "duplicate_key", "this key appears twice; send it once".into());
        }
    }

    #[cold]
    pub(super) fn unknown_key(
        &mut self,
        object: &Object,
        start: usize,
        is_sent: &dyn Fn(usize) -> bool,
    ) {
        if self.notes.faults.len() >= MAX_FAULTS {
            return;
        }
        let key = self.key_at(start);
        let offered = || {
            object
                .keys
                .iter()
                .enumerate()
                .filter(|(index, _)| object.fields[*index].node != Id::NEVER)
        };
        let unsent = offered().filter(|(index, _)| !is_sent(*index)).map(|(_, name)| name);
        let mut message = String::with_capacity(120);
        if let Some(name) = nearest(&key, unsent) {
            message.extend(["unknown key; did you mean \"", name, "\"?"]);
        } else if offered().next().is_none() {
            message.push_str("unknown key; this object takes none");
        } else {
            message.push_str("unknown key; the keys are ");
            for (position, (_, name)) in offered().enumerate() {
                message.push_str(if position > 0 { ", " } else { "" });
                if message.len() > 300 {
                    message.push_str("...");
                    break;
                }
                message.push_str(name);
            }
        }
        self.keyed_fault(start, &key, "unknown_key", message);
    }

    /// A field is missing from the object at `start`. It may be needed only `because` of another.
    #[cold]
    pub(super) fn missing(
        &mut self,
        object: &Object,
        index: usize,
        start: usize,
        because: Option<&str>,
    ) {
        if !self.explain || self.notes.faults.len() >= MAX_FAULTS {
            return;
        }
        let mut message = String::with_capacity(120);
        message.push_str("missing; expected ");
        self.plan.describe(object.fields[index].node, &mut message);
        if let Some(other) = because {
            message.extend([", since ", other, " is given"]);
        }
        self.keyed_fault(start, object.keys.get(index), "missing", message);
    }

    fn keyed_fault(&mut self, at: usize, key: &str, code: &'static str, message: String) {
        let mut fault = Fault::new(at, code, message);
        fault.path.push(Segment::key(key));
        self.notes.faults.push(fault);
    }

    /// If the text is malformed, make that a fault, once.
    pub(super) fn note_syntax_error(&mut self) {
        let Some(error) = self.json.error else { return };
        if self.notes.faults.last().is_some_and(|fault| fault.at == usize::MAX) {
            return;
        }
        let rest = self.json.text.utf8.get(self.json.pos..).unwrap_or_default();
        let not_finite = ["NaN", "Infinity"].iter().any(|word| rest.starts_with(word));
        let (code, mut message) = match error {
            Syntax::Truncated if self.json.text.utf8.trim().is_empty() => {
                ("invalid_json", "expected JSON, got empty text".into())
            }
            Syntax::Truncated => ("truncated", "the JSON is cut off; send all of it".into()),
            Syntax::Expected(_) if not_finite => {
                ("invalid_json", "JSON has only finite numbers".into())
            }
            Syntax::Expected(what) => ("invalid_json", format!("invalid JSON: expected {what}")),
            Syntax::Trailing => {
                ("invalid_json", "expected one JSON value and nothing after it".into())
            }
            Syntax::ControlCharacter => {
                ("invalid_json", "a control character in a string must be escaped".into())
            }
            Syntax::BadEscape => {
                ("invalid_json", "invalid escape; write a backslash as \\\\".into())
            }
            Syntax::LoneSurrogate => {
                ("invalid_json", "half of a surrogate pair is not a character".into())
            }
            Syntax::NumberRange => ("too_big", "expected a number that fits a float".into()),
            Syntax::TooManyDigits => {
                ("limit_exceeded", format!("a number may have at most {MAX_DIGITS} digits"))
            }
            Syntax::TooIndirect => ("limit_exceeded", "nested too deeply for this schema".into()),
            Syntax::TooDeep => {
                ("limit_exceeded", format!("nested too deeply; the limit is {MAX_DEPTH} levels"))
            }
        };
        if error != Syntax::Truncated {
            message.push_str(", at: ");
            write_excerpt(&mut message, rest);
        }
        // Every container that is still open holds it.
        self.fault(usize::MAX, code, message);
    }
}

/// The name that `key` is most likely a slip for.
fn nearest<'n>(key: &str, names: impl Iterator<Item = &'n str>) -> Option<&'n str> {
    let letters = |text: &str| -> smallvec::SmallVec<[u8; 32]> {
        text.bytes()
            .filter(|byte| !b"_- ".contains(byte))
            .map(|byte| byte.to_ascii_lowercase())
            .take(64)
            .collect()
    };
    let key = letters(key);
    let scored = names.filter_map(|name| {
        let other = letters(name);
        let (short, long) = if key.len() < other.len() { (&key, &other) } else { (&other, &key) };
        let allowed = long.len().div_ceil(4);
        if short.len() >= 3 && (long.starts_with(short) || long.ends_with(short)) {
            return Some((allowed.min(long.len() - short.len()), name));
        }
        if long.len() - short.len() > allowed || long.len() < 3 && short != long {
            return None;
        }
        let distance = strsim::generic_damerau_levenshtein(short, long);
        (distance <= allowed).then_some((distance, name))
    });
    scored.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}
