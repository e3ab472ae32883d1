//! Numbers, strings and choices.

use super::Walk;
use super::sink::Sink;
use crate::json::{Form, Kind, Number, Step};
use crate::plan::{Broken, Choice, Id, NumberRules, Numeric, Quantity, StringRules};

impl<'py> Walk<'_, 'py> {
    #[inline(always)]
    pub(super) fn number<S: Sink<'py>>(
        &mut self,
        sink: S,
        id: Id,
        numeric: Numeric,
        rules: Option<&NumberRules>,
    ) -> Step<S::Value> {
        let start = self.json.pos;
        let number = self.json.number()?;
        if let Some(rules) = rules
            && let Err(broken) = rules.check(Quantity::of(number), Some(number))
        {
            return Err(self.breaks(start, broken));
        }
        match (numeric, number.form) {
            (Numeric::Integer | Numeric::AsSent, Form::Small(value)) => sink.int(value),
            (Numeric::Integer, _) | (_, Form::Big) => self.unusual_number(sink, id, numeric, start),
            _ => sink.float(|| number.float()),
        }
    }

    /// A very long integer, or a fraction where an integer is wanted.
    #[cold]
    fn unusual_number<S: Sink<'py>>(
        &mut self,
        sink: S,
        id: Id,
        numeric: Numeric,
        start: usize,
    ) -> Step<S::Value> {
        self.json.pos = start;
        let number: Number<'_> = self.json.number()?;
        if numeric == Numeric::Float {
            if self.py.is_some() && number.float().is_infinite() {
                return Err(
                    self.breaks(start, Broken("too_big", "a number that fits a float".into()))
                );
            }
            return sink.float(|| number.float());
        }
        let Some(digits) = number.exact().integer() else { return Err(self.mismatch(id, start)) };
        if self.explain && !S::BUILDS && self.plan.runs_user_code && !number.is_written_whole() {
            // `5.0` is an integer in JSON Schema, but not to a strict pydantic model.
            return Err(self.edit(start, digits, None));
        }
        sink.big_int(digits.as_bytes())
    }

    pub(super) fn string<S: Sink<'py>>(&mut self, sink: S, rules: &StringRules) -> Step<S::Value> {
        let start = self.json.pos;
        let text = self.json.string()?;
        match rules.check(text) {
            Ok(()) => sink.text(text),
            Err(broken) => Err(self.breaks(start, broken)),
        }
    }

    #[inline(never)]
    pub(super) fn choice<S: Sink<'py>>(
        &mut self,
        sink: S,
        id: Id,
        choice: &Choice,
        byte: u8,
    ) -> Step<S::Value> {
        let start = self.json.pos;
        if byte != b'"' {
            return self.other_choice(sink, id, choice, byte);
        }
        match choice.strings.take(&mut self.json)? {
            Some(index) => Ok(sink.constant(choice.string_values[index])),
            None => Err(self.mismatch(id, start)),
        }
    }

    #[inline(never)]
    fn other_choice<S: Sink<'py>>(
        &mut self,
        sink: S,
        id: Id,
        choice: &Choice,
        byte: u8,
    ) -> Step<S::Value> {
        let start = self.json.pos;
        if Kind::starting_with(byte).is_none_or(|kind| choice.kinds & kind.bit() == 0) {
            return Err(self.mismatch(id, start));
        }
        match choice.others.get(&self.json.canonical()?) {
            Some(Some(value)) => Ok(sink.constant(*value)),
            Some(None) => {
                self.json.pos = start;
                self.any_node(sink, Id::ANY)
            }
            None => Err(self.mismatch(id, start)),
        }
    }
}
