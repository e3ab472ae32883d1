//! Dates and UUIDs in their usual spellings, without a call into Python.
//!
//! `None` is never a verdict: msgspec then reads or writes the value, or says why it cannot.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDate, PyDateAccess, PyDateTime, PyTimeAccess, PyTzInfo, PyTzInfoAccess};
use pyo3::{IntoPyObjectExt, intern};
use uuid_simd::{AsOut, AsciiCase};

use crate::cpython::{Attributes, Fill, Handle, Member, Obj, Recipe, Storage, discard};
use crate::json::{Text, append};

#[derive(Clone, Copy)]
pub enum Format {
    Date,
    DateTime,
    Uuid,
}

impl Format {
    /// By its name in JSON Schema.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "date" => Some(Self::Date),
            "date-time" => Some(Self::DateTime),
            "uuid" => Some(Self::Uuid),
            _ => None,
        }
    }

    pub fn read<'py>(self, py: Python<'py>, text: &[u8]) -> Option<Obj<'py>> {
        let value = match self {
            Self::Date => {
                let (year, month, day) = date(text)?;
                PyDate::new(py, year, month, day).map(Bound::into_any)
            }
            Self::DateTime => read_date_time(py, text)?,
            Self::Uuid => {
                let mut bytes = [0; 16];
                uuid_simd::parse_hyphenated(text, bytes.as_out()).ok()?;
                new_uuid(py, u128::from_be_bytes(bytes))
            }
        };
        value.map_err(discard).ok()
    }

    /// Append the value as a JSON string.
    pub fn write(self, value: &Obj<'_>, out: &mut String) -> Option<()> {
        let mut text = [0; 36];
        let length = match self {
            Self::Date => write_date(value.cast::<PyDate>().ok()?, &mut text),
            Self::DateTime => write_date_time(value.cast().ok()?, &mut text)?,
            Self::Uuid => {
                let bytes = number_of_uuid(value).map_err(discard).ok()?.to_be_bytes();
                uuid_simd::format_hyphenated(&bytes, text.as_out(), AsciiCase::Lower).len()
            }
        };
        append(out, ["\"", Text::from_bytes(&text[..length])?.utf8, "\""]);
        Some(())
    }
}

fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |value, &digit| Some(value * 10 + char::from(digit).to_digit(10)?))
}

fn date(text: &[u8]) -> Option<(i32, u8, u8)> {
    let [a, b, c, d, b'-', e, f, b'-', g, h] = *text else { return None };
    Some((number(&[a, b, c, d])? as i32, number(&[e, f])? as u8, number(&[g, h])? as u8))
}

fn read_date_time<'py>(py: Python<'py>, text: &[u8]) -> Option<PyResult<Obj<'py>>> {
    let (day, time) = text.split_at_checked(10)?;
    let (year, month, day) = date(day)?;
    let (time, in_utc) = time.strip_suffix(b"Z").map_or((time, false), |time| (time, true));
    let [b'T', a, b, b':', c, d, b':', e, f, ref fraction @ ..] = *time else { return None };
    let [hour, minute, second] = [number(&[a, b])?, number(&[c, d])?, number(&[e, f])?];
    let micros = match fraction {
        [] => 0,
        [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => {
            number(digits)? * 10_u32.pow(6 - digits.len() as u32)
        }
        _ => return None,
    };
    Some(PyTzInfo::utc(py).and_then(|utc| {
        let (zone, [hour, minute, second]) =
            (in_utc.then_some(&*utc), [hour, minute, second].map(|n| n as u8));
        PyDateTime::new(py, year, month, day, hour, minute, second, micros, zone)
            .map(Bound::into_any)
    }))
}

/// As `pickle` restores one: the constructor would only check what is known already.
fn new_uuid(py: Python<'_>, number: u128) -> PyResult<Obj<'_>> {
    static RECIPE: PyOnceLock<(Recipe, Vec<Py<PyAny>>)> = PyOnceLock::new();
    let (recipe, _) = RECIPE.get_or_try_init(py, || {
        let (module, mut kept) = (py.import("uuid")?, Vec::new());
        let mut keep = |object: &Obj<'_>| Handle::kept_in(&mut kept, object);
        let unknown = Fill::Value(keep(&module.getattr("SafeUUID")?.getattr("unknown")?));
        let members = [(intern!(py, "int"), Fill::Nothing), (intern!(py, "is_safe"), unknown)];
        let members = members.map(|(name, fill)| Member::new(Some(keep(name)), fill));
        let storage = Storage::Instance(keep(&module.getattr("UUID")?));
        PyResult::Ok((Recipe::new(py, storage, members[..].into(), true)?, kept))
    })?;
    let mut values = [Some(number.into_bound_py_any(py)?), None];
    recipe.make(py, &mut values, 1).map_err(|_| PyErr::fetch(py))
}

fn number_of_uuid(uuid: &Obj<'_>) -> PyResult<u128> {
    static NUMBER: PyOnceLock<Attributes> = PyOnceLock::new();
    let find = || Attributes::new(&uuid.get_type(), vec![intern!(uuid.py(), "int").clone()]);
    let number = NUMBER.get_or_try_init(uuid.py(), find)?.of(uuid).next();
    number.expect("there is one attribute")?.extract()
}

fn write_digits(digits: &mut [u8], number: impl Into<u32>) {
    let mut number = number.into();
    for digit in digits.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
}

/// Gives the length.
fn write_date(date: &impl PyDateAccess, text: &mut [u8; 36]) -> usize {
    text[..26].copy_from_slice(b"YYYY-MM-DDThh:mm:ss.ffffff");
    write_digits(&mut text[..4], date.get_year().unsigned_abs());
    write_digits(&mut text[5..7], date.get_month());
    write_digits(&mut text[8..10], date.get_day());
    10
}

/// Gives the length.
fn write_date_time(time: &Bound<'_, PyDateTime>, text: &mut [u8; 36]) -> Option<usize> {
    write_date(time, text);
    write_digits(&mut text[11..13], time.get_hour());
    write_digits(&mut text[14..16], time.get_minute());
    write_digits(&mut text[17..19], time.get_second());
    write_digits(&mut text[20..26], time.get_microsecond());
    let length = if time.get_microsecond() == 0 { 19 } else { 26 };
    let Some(zone) = time.get_tzinfo() else { return Some(length) };
    text[length] = b'Z';
    zone.is(PyTzInfo::utc(time.py()).map_err(discard).ok()?).then_some(length + 1)
}
