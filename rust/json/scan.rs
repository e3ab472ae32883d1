//! The byte-level loops. Only this module and `blocks` touch text with `unsafe` code.

/// UTF-8, with a note of whether it is known to be ASCII.
#[derive(Clone, Copy)]
pub struct Text<'t> {
    pub utf8: &'t str,
    pub known_ascii: bool,
}

impl<'t> Text<'t> {
    pub fn new(utf8: &'t str) -> Self {
        Self { utf8, known_ascii: false }
    }

    /// `None` unless the bytes are UTF-8.
    #[inline]
    pub fn from_bytes(bytes: &'t [u8]) -> Option<Self> {
        if bytes.is_ascii() {
            // SAFETY: ASCII is UTF-8.
            let utf8 = unsafe { str::from_utf8_unchecked(bytes) };
            return Some(Self { utf8, known_ascii: true });
        }
        simdutf8::basic::from_utf8(bytes).ok().map(Self::new)
    }

    #[inline]
    pub fn is_ascii(self) -> bool {
        self.known_ascii || self.utf8.is_ascii()
    }

    /// The characters from `start` up to the next quote, backslash or control character.
    /// `start` must be a character boundary.
    #[inline(always)]
    pub(super) fn plain_run(self, start: usize) -> Self {
        let bytes = self.utf8.as_bytes();
        debug_assert!(self.utf8.is_char_boundary(start));
        let end = find_special(bytes, start);
        // SAFETY: the run starts at a boundary, and ends at an ASCII byte or the end of the text.
        Self { utf8: unsafe { self.utf8.get_unchecked(start..end) }, ..self }
    }
}

#[inline(always)]
fn is_special(byte: u8) -> bool {
    byte == b'"' || byte == b'\\' || byte < 0x20
}

const LANES: usize = 16;

/// A bit for each byte that cannot stand for itself in a string.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn specials(chunk: &[u8; LANES]) -> u32 {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 has SSE2, and the load covers exactly `chunk`.
    unsafe {
        let bytes = _mm_loadu_si128(chunk.as_ptr().cast());
        // Flipping bit 1 puts the quote just above the control characters, and keeps those below.
        let flipped = _mm_xor_si128(bytes, _mm_set1_epi8(2));
        let low = _mm_cmpeq_epi8(_mm_min_epu8(flipped, _mm_set1_epi8(0x20)), flipped);
        let backslash = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
        _mm_movemask_epi8(_mm_or_si128(low, backslash)) as u32
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) use portable_specials as specials;

/// `specials` by word arithmetic, eight bytes at a time.
#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
pub(super) fn portable_specials(chunk: &[u8; LANES]) -> u32 {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, limit: u64| !(((word & (ONES * 0x7f)) + ONES * (0x80 - limit)) | word);
    let half = |word: u64| {
        let hits = below(word ^ (ONES * 2), 0x21) | below(word ^ (ONES * 0x5c), 1);
        (((hits >> 7) & ONES).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32
    };
    let both = u128::from_le_bytes(*chunk);
    half(both as u64) | half((both >> 64) as u64) << 8
}

/// The position of the first quote, backslash or control character from `pos`, or else the length.
#[inline(always)]
pub(super) fn find_special(bytes: &[u8], mut pos: usize) -> usize {
    while let Some(chunk) = bytes[pos..].first_chunk() {
        let mask = specials(chunk);
        if mask != 0 {
            return pos + mask.trailing_zeros() as usize;
        }
        pos += LANES;
    }
    let left = bytes.len() - pos;
    match bytes.last_chunk() {
        Some(chunk) => {
            let mask = (specials(chunk) | 1 << LANES) >> (LANES - left);
            pos + mask.trailing_zeros() as usize
        }
        None => pos + bytes[pos..].iter().position(|&byte| is_special(byte)).unwrap_or(left),
    }
}

/// Whether every byte can stand for itself in a string.
#[inline(always)]
pub(super) fn is_plain(bytes: &[u8]) -> bool {
    /// Both ends, which overlap, as often as they fit.
    #[inline(always)]
    fn ends<const N: usize>(bytes: &[u8]) -> [u8; LANES] {
        let (first, last) = (&bytes[..N], &bytes[bytes.len() - N..]);
        std::array::from_fn(|lane| [first, last][lane / N % 2][lane % N])
    }
    match bytes.len() {
        0..4 => !bytes.iter().any(|&byte| is_special(byte)),
        4..8 => specials(&ends::<4>(bytes)) == 0,
        8..LANES => specials(&ends::<8>(bytes)) == 0,
        length => find_special(bytes, 0) == length,
    }
}

/// `memcpy`, without the call where `length` is short.
///
/// # Safety
/// As for `memcpy`.
#[inline(always)]
pub unsafe fn copy_bytes(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: each arm copies both ends in pieces of no more than `length` bytes.
    unsafe {
        let ends = |size: usize| {
            to.copy_from_nonoverlapping(from, size);
            to.add(length - size).copy_from_nonoverlapping(from.add(length - size), size);
        };
        match length {
            8..16 => ends(8),
            4..8 => ends(4),
            16..=32 => ends(16),
            2..4 => ends(2),
            1 => ends(1),
            _ => to.copy_from_nonoverlapping(from, length),
        }
    }
}

/// `push_str`, for pieces that are mostly short.
#[inline(always)]
pub fn append<const N: usize>(out: &mut String, pieces: [&str; N]) {
    out.reserve(pieces.iter().map(|piece| piece.len()).sum());
    // SAFETY: there is room for all the pieces, each of which is UTF-8.
    unsafe {
        let out = out.as_mut_vec();
        let (start, mut length) = (out.as_mut_ptr(), out.len());
        for piece in pieces {
            copy_bytes(piece.as_ptr(), start.add(length), piece.len());
            length += piece.len();
        }
        out.set_len(length);
    }
}

/// Hint that the memory at `address` will soon be read.
#[inline(always)]
#[allow(unused_variables, unused_unsafe)]
pub fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
}

/// Equality of two short slices of one length, without a call to `memcmp`.
#[inline(always)]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends_match<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    match a.len() {
        0 => true,
        1..4 => ends_match::<1>(a, b) & (a[a.len() / 2] == b[a.len() / 2]),
        4..8 => ends_match::<4>(a, b),
        8..16 => ends_match::<8>(a, b),
        16..=32 => ends_match::<16>(a, b),
        _ => a == b,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_scanners_find_every_special_byte() {
        for (byte, filler, lane) in (0..=255).flat_map(|byte| {
            (0..=255).flat_map(move |filler| (0..LANES).map(move |lane| (byte, filler, lane)))
        }) {
            let mut chunk = [filler; LANES];
            chunk[lane] = byte;
            let expected = (0..LANES).map(|i| u32::from(is_special(chunk[i])) << i).sum::<u32>();
            assert_eq!((specials(&chunk), portable_specials(&chunk)), (expected, expected));
        }
    }
}
