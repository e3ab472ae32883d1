//! Constraints on numbers, strings and sizes: how each is read, checked and written.

use std::cmp::Ordering;
use std::sync::Arc;

use fancy_regex::Regex;
use serde_json::{Map, Value};

use crate::json::{Decimal, Form, Number, Text};

pub type Keywords = Map<String, Value>;

/// A rule that a value breaks: the code, and what was expected.
pub struct Broken(pub &'static str, pub String);

/// A number that compares exactly across integers and floats.
#[derive(Clone, Copy)]
pub enum Quantity {
    Integer(i128),
    Float(f64),
}

impl Quantity {
    #[inline]
    pub fn of(number: Number<'_>) -> Self {
        let float = match number.form {
            Form::Small(value) => return Self::Integer(value.into()),
            _ => number.float(),
        };
        // Past 2^53 the float may be a neighbour of the integer that was written.
        let exact = (float.abs() > 9e15).then(|| number.exact().integer()?.parse().ok());
        exact.flatten().map_or(Self::Float(float), Self::Integer)
    }

    #[inline]
    fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Some(a.cmp(&b)),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(&b),
            (Self::Integer(a), Self::Float(b)) => {
                Some((a as f64).partial_cmp(&b)?.then_with(|| a.cmp(&(b as i128))))
            }
            (Self::Float(_), Self::Integer(_)) => other.compare(self).map(Ordering::reverse),
        }
    }

    fn exact(self) -> Decimal {
        Decimal::parse(
            match self {
                Self::Integer(value) => value.to_string(),
                Self::Float(value) if value.is_finite() => format!("{value:e}"),
                Self::Float(_) => "1e-999".to_owned(),
            }
            .as_bytes(),
        )
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Test {
    AtLeast,
    Above,
    AtMost,
    Below,
    MultipleOf,
}

impl Test {
    const ALL: [Self; 5] =
        [Self::AtLeast, Self::Above, Self::AtMost, Self::Below, Self::MultipleOf];

    /// Its keyword, its issue code and its wording.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::AtLeast => ["minimum", "too_small", "at least"],
            Self::Above => ["exclusiveMinimum", "too_small", "more than"],
            Self::AtMost => ["maximum", "too_big", "at most"],
            Self::Below => ["exclusiveMaximum", "too_big", "less than"],
            Self::MultipleOf => ["multipleOf", "not_multiple", "a multiple of"],
        }
    }
}

#[derive(Clone, Default)]
pub struct NumberRules(Vec<(Test, Quantity, serde_json::Number)>);

impl NumberRules {
    /// `rules`, with those of `keywords` in place of any of the same name.
    pub fn read(rules: Option<Box<Self>>, keywords: &Keywords) -> Option<Box<Self>> {
        let mut rules = rules.unwrap_or_default();
        for test in Test::ALL {
            if let Some(Value::Number(written)) = keywords.get(test.names()[0]) {
                let float = Quantity::Float(written.as_f64().unwrap_or_default());
                let operand = written.as_i128().map_or(float, Quantity::Integer);
                rules.0.retain(|rule| rule.0 != test);
                rules.0.push((test, operand, written.clone()));
            }
        }
        (!rules.0.is_empty()).then_some(rules)
    }

    pub fn write(&self, keywords: &mut Keywords) {
        for (test, _, written) in &self.0 {
            keywords.insert(test.names()[0].into(), written.clone().into());
        }
    }

    /// `written` is the number's text, where there is one, which is more exact than a float.
    #[inline]
    pub fn check(&self, value: Quantity, written: Option<Number<'_>>) -> Result<(), Broken> {
        let holds = |test, operand: Quantity| match (test, value, operand) {
            (Test::AtLeast, ..) => value.compare(operand).is_some_and(Ordering::is_ge),
            (Test::Above, ..) => value.compare(operand).is_some_and(Ordering::is_gt),
            (Test::AtMost, ..) => value.compare(operand).is_some_and(Ordering::is_le),
            (Test::Below, ..) => value.compare(operand).is_some_and(Ordering::is_lt),
            (_, Quantity::Integer(a), Quantity::Integer(b)) => a.checked_rem(b) == Some(0),
            _ => written
                .map_or_else(|| value.exact(), Number::exact)
                .is_multiple_of(&operand.exact()),
        };
        match self.0.iter().find(|(test, operand, _)| !holds(*test, *operand)) {
            None => Ok(()),
            Some((test, _, operand)) => {
                let [_, code, wording] = test.names();
                let mut digits = itoa::Buffer::new();
                Err(Broken(
                    code,
                    match operand.as_i64() {
                        Some(integer) => [wording, " ", digits.format(integer)].concat(),
                        None => format!("{wording} {operand}"),
                    },
                ))
            }
        }
    }
}

/// Bounds on a count of characters, items or properties.
#[derive(Clone, Copy, PartialEq)]
pub struct Length {
    pub min: usize,
    pub max: usize,
}

impl Length {
    pub const ANY: Self = Self { min: 0, max: usize::MAX };

    /// These bounds, narrowed by the keywords `min<of>` and `max<of>`.
    pub fn read(self, keywords: &Keywords, of: &str) -> Self {
        let count = |end: &str| Some(keywords.get(&[end, of].concat())?.as_f64()? as usize);
        let min = count("min").map_or(self.min, |min| min.max(self.min));
        Self { min, max: count("max").map_or(self.max, |max| max.min(self.max)) }
    }

    pub fn write(self, keywords: &mut Keywords, of: &str) {
        if self.min > 0 {
            keywords.insert(["min", of].concat(), self.min.into());
        }
        if self.max < usize::MAX {
            keywords.insert(["max", of].concat(), self.max.into());
        }
    }

    #[inline(always)]
    pub fn admits(self, count: usize) -> bool {
        self.min <= count && count <= self.max
    }

    /// `unit` is the singular of what is counted.
    #[inline]
    pub fn check(self, count: usize, unit: &str) -> Result<(), Broken> {
        if self.admits(count) {
            return Ok(());
        }
        let (code, wording, bound) = match count < self.min {
            true => ("too_short", "at least", self.min),
            false => ("too_long", "at most", self.max),
        };
        let wording = if self.min == self.max { "exactly" } else { wording };
        let plural = if bound == 1 { "" } else { "s" };
        Err(Broken(code, format!("{wording} {bound} {unit}{plural} (not {count})")))
    }
}

#[derive(Clone)]
pub struct StringRules {
    length: Length,
    pattern: Option<(String, Arc<Regex>)>,
}

impl StringRules {
    /// `rules` with those of `keywords` added, or why the pattern cannot be used.
    pub fn read(
        rules: Option<Box<Self>>,
        keywords: &Keywords,
    ) -> Result<Option<Box<Self>>, String> {
        let mut rules = rules.unwrap_or(Box::new(Self { length: Length::ANY, pattern: None }));
        rules.length = rules.length.read(keywords, "Length");
        if let Some(Value::String(pattern)) = keywords.get("pattern") {
            let translated = jsonschema_regex::to_rust_regex(pattern);
            let regex = Regex::new(translated.as_deref().unwrap_or(pattern))
                .map_err(|error| format!("the pattern {pattern:?} cannot be used: {error}"))?;
            rules.pattern = Some((pattern.clone(), Arc::new(regex)));
        }
        Ok((rules.length != Length::ANY || rules.pattern.is_some()).then_some(rules))
    }

    pub fn write(&self, keywords: &mut Keywords) {
        self.length.write(keywords, "Length");
        if let Some((pattern, _)) = &self.pattern {
            keywords.insert("pattern".into(), pattern.as_str().into());
        }
    }

    #[inline]
    pub fn check(&self, text: Text<'_>) -> Result<(), Broken> {
        if self.length != Length::ANY {
            let count = if text.known_ascii { text.utf8.len() } else { text.utf8.chars().count() };
            self.length.check(count, "character")?;
        }
        match &self.pattern {
            // A match that runs into the engine's backtracking limit counts as a miss.
            Some((pattern, regex)) if !regex.is_match(text.utf8).unwrap_or(false) => {
                Err(Broken("pattern_mismatch", format!("a string that matches /{pattern}/")))
            }
            _ => Ok(()),
        }
    }
}
