//! Numbers, read quickly in the usual forms and exactly in all of them.

use super::{Reader, Step, Syntax};
use crate::limits::MAX_DIGITS;

#[derive(Clone, Copy)]
pub enum Form {
    Small(i64),
    /// An integer of more than 18 digits.
    Big,
    /// A fraction of at most 18 digits: these, over ten to that power.
    Short(i64, u8),
    /// Any other number with a fraction or an exponent. It is finite as a float.
    Long,
}

#[derive(Clone, Copy)]
pub struct Number<'t> {
    pub written: &'t [u8],
    pub form: Form,
}

const POWERS_OF_TEN: [i64; 19] = {
    let (mut powers, mut exponent) = ([1; 19], 0);
    while exponent < powers.len() {
        powers[exponent] = 10_i64.pow(exponent as u32);
        exponent += 1;
    }
    powers
};

/// The float nearest to `digits` over ten to the power of `scale`.
#[inline(always)]
fn nearest_float(digits: i64, scale: u8) -> f64 {
    let (dividend, divisor) = (digits.unsigned_abs(), POWERS_OF_TEN[scale as usize]);
    if dividend <= 1 << 53 {
        // Both operands are exact, so the quotient is rounded correctly.
        return digits as f64 / divisor as f64;
    }
    // The quotient has 62 or 63 bits. With a remainder noted in the last, it rounds as if exact.
    let shift = 62 + dividend.leading_zeros() - divisor.leading_zeros();
    let (dividend, divisor) = (u128::from(dividend) << shift, u128::from(divisor as u64));
    let quotient = (dividend / divisor) as i64 | i64::from(dividend % divisor != 0);
    (quotient * digits.signum()) as f64 * f64::from_bits(u64::from(1023 - shift) << 52)
}

impl Number<'_> {
    #[inline(always)]
    pub fn is_written_whole(self) -> bool {
        matches!(self.form, Form::Small(_) | Form::Big)
    }

    /// The nearest float. Only a huge integer gives infinity.
    #[inline(always)]
    pub fn float(self) -> f64 {
        match self.form {
            Form::Small(value) => value as f64,
            Form::Short(digits, scale) => nearest_float(digits, scale),
            Form::Big | Form::Long => fast_float2::parse(self.written).unwrap_or(f64::INFINITY),
        }
    }

    pub fn exact(self) -> Decimal {
        Decimal::parse(self.written)
    }
}

impl<'t> Reader<'t> {
    /// Take one or more digits, folding them into `value`.
    #[inline(always)]
    fn digits(&mut self, value: &mut i64) -> Step<usize> {
        let start = self.pos;
        let mut pos = start;
        while let digit @ 0..=9 = self.byte_at(pos).wrapping_sub(b'0') {
            *value = value.wrapping_mul(10).wrapping_add(digit.into());
            pos += 1;
        }
        self.pos = pos;
        if pos == start { Err(self.fail(Syntax::Expected("a digit"))) } else { Ok(pos - start) }
    }

    /// `digits`, for a run that is often long.
    #[inline(always)]
    fn fraction(&mut self, value: &mut i64) -> Step<usize> {
        const ONES: u64 = u64::MAX / 255;
        let start = self.pos;
        while let Some(&bytes) = self.bytes()[self.pos..].first_chunk() {
            let word = u64::from_le_bytes(bytes) ^ (ONES * 0x30);
            let others = (word | word.wrapping_add(ONES * 0x76)) & (ONES * 0x80);
            if others != 0 {
                break;
            }
            // Digits to pairs, to fours, to one number.
            let pairs = (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
            let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
            let eight = (fours & 0xffff) * 10_000 + (fours >> 32);
            *value = value.wrapping_mul(100_000_000).wrapping_add(eight as i64);
            self.pos += 8;
        }
        if self.pos == start || self.byte_at(self.pos).is_ascii_digit() {
            self.digits(value)?;
        }
        Ok(self.pos - start)
    }

    /// Take the number at the cursor.
    #[inline(always)]
    pub fn number(&mut self) -> Step<Number<'t>> {
        let start = self.pos;
        let negative = self.byte_at(start) == b'-';
        self.pos += usize::from(negative);
        let mut value = 0;
        let whole = if self.byte_at(self.pos) == b'0' {
            self.pos += 1;
            0
        } else {
            self.digits(&mut value)?
        };
        let mut scale = 0;
        if self.byte_at(self.pos) == b'.' {
            self.pos += 1;
            scale = self.fraction(&mut value)?;
        }
        let signed = if negative { value.wrapping_neg() } else { value };
        let form = if self.byte_at(self.pos) | 0x20 == b'e' || whole + scale > 300 {
            self.unusual_number(start, scale)?
        } else if scale == 0 {
            if whole <= 18 { Form::Small(signed) } else { Form::Big }
        } else if whole + scale <= 18 && (value != 0 || !negative) {
            Form::Short(signed, scale as u8)
        } else {
            Form::Long
        };
        Ok(Number { written: &self.bytes()[start..self.pos], form })
    }

    /// Finish a number that has an exponent or very many digits, and so may be past a limit.
    #[cold]
    fn unusual_number(&mut self, start: usize, scale: usize) -> Step<Form> {
        let mut form = if scale == 0 { Form::Big } else { Form::Long };
        if self.byte_at(self.pos) | 0x20 == b'e' {
            self.pos += 1 + usize::from(matches!(self.byte_at(self.pos + 1), b'+' | b'-'));
            self.digits(&mut 0)?;
            form = Form::Long;
        }
        let number = Number { written: &self.bytes()[start..self.pos], form };
        let error = if number.written.len() - usize::from(number.written[0] == b'-') > MAX_DIGITS {
            Syntax::TooManyDigits
        } else if !number.is_written_whole() && !number.float().is_finite() {
            Syntax::NumberRange
        } else {
            return Ok(form);
        };
        self.pos = start;
        Err(self.fail(error))
    }
}

/// A number's exact value, `digits` times ten to the `exponent`. Equal values have equal fields.
#[derive(Clone, Default)]
pub struct Decimal {
    negative: bool,
    /// No zero at either end, so zero itself is empty.
    digits: String,
    exponent: i64,
}

impl Decimal {
    /// `written` must be a JSON number.
    pub fn parse(written: &[u8]) -> Self {
        let written = String::from_utf8_lossy(written);
        let (mantissa, exponent) = written.split_once(['e', 'E']).unwrap_or((&written, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole.trim_start_matches('-'), fraction].concat();
        let kept = all.trim_end_matches('0');
        if kept.is_empty() {
            return Self::default();
        }
        // An exponent that overflows is negative, or the reader would have refused the number.
        let exponent = i64::from(exponent.parse().unwrap_or(i32::MIN));
        Self {
            negative: whole.starts_with('-'),
            digits: kept.trim_start_matches('0').to_owned(),
            exponent: exponent + (all.len() - kept.len()) as i64 - fraction.len() as i64,
        }
    }

    /// The same number written as an integer, if it is one.
    pub fn integer(&self) -> Option<String> {
        let zeros = usize::try_from(self.exponent).ok()? + usize::from(self.digits.is_empty());
        Some([if self.negative { "-" } else { "" }, &self.digits, &"0".repeat(zeros)].concat())
    }

    /// `divisor` must have at most 36 digits, as any 64-bit number has.
    pub fn is_multiple_of(&self, divisor: &Self) -> bool {
        let Ok(modulus @ 1..) = divisor.digits.parse::<u128>() else { return false };
        let Ok(zeros) = usize::try_from(self.exponent - divisor.exponent) else {
            return self.digits.is_empty();
        };
        let digits = self.digits.bytes().map(|digit| digit - b'0').chain((0..zeros).map(|_| 0));
        digits.fold(0, |rest, digit| (rest * 10 + u128::from(digit)) % modulus) == 0
    }

    pub fn write_canonical(&self, out: &mut String) {
        let sign = if self.negative { "-" } else { "" };
        out.extend([sign, &self.digits, "e", itoa::Buffer::new().format(self.exponent)]);
    }
}
