//! The bulk of a long string with escapes, 64 bytes at a time.

use super::escapes::SHORT_ESCAPES;
use super::scan::specials;

const BLOCK: usize = 64;
/// A block, an escape across its end, and a whole block copied from there.
const WINDOW: usize = 2 * BLOCK + 2;

/// Pass over characters and short escapes from `start`, a character boundary inside a string.
/// If `KEEP`, what they stand for is appended to `out`. This stops at anything else, or near the
/// end of the text, and gives that position.
#[inline]
pub(super) fn unescape<const KEEP: bool>(text: &str, start: usize, out: &mut String) -> usize {
    if text.len() - start < WINDOW {
        return start;
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") {
        // SAFETY: this processor has the features.
        return unsafe { unescape_with_avx2::<KEEP>(text, start, out) };
    }
    unescape_anywhere::<KEEP>(text, start, out)
}

fn unescape_anywhere<const KEEP: bool>(text: &str, start: usize, out: &mut String) -> usize {
    run::<KEEP>(text, start, out, block_specials)
}

#[inline(always)]
fn block_specials(block: &[u8; BLOCK]) -> u64 {
    let lanes = block.as_chunks().0.iter().enumerate();
    lanes.fold(0, |mask, (index, lane)| mask | u64::from(specials(lane)) << (16 * index))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,bmi1")]
fn unescape_with_avx2<const KEEP: bool>(text: &str, start: usize, out: &mut String) -> usize {
    use std::arch::x86_64::*;
    let half = |bytes: &[u8; 32]| {
        // SAFETY: the load covers exactly `bytes`.
        let bytes = unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) };
        let flipped = _mm256_xor_si256(bytes, _mm256_set1_epi8(2));
        let low = _mm256_cmpeq_epi8(_mm256_min_epu8(flipped, _mm256_set1_epi8(0x20)), flipped);
        let backslash = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(b'\\' as i8));
        u64::from(_mm256_movemask_epi8(_mm256_or_si256(low, backslash)) as u32)
    };
    run::<KEEP>(text, start, out, |block| {
        let halves = block.as_chunks().0;
        half(&halves[0]) | half(&halves[1]) << 32
    })
}

#[inline(always)]
fn run<const KEEP: bool>(
    text: &str,
    start: usize,
    out: &mut String,
    specials: impl Fn(&[u8; BLOCK]) -> u64,
) -> usize {
    // SAFETY: only whole characters of `text` and ASCII bytes are left in it, as the end sees to.
    let out = unsafe { out.as_mut_vec() };
    let (mut base, mut length) = (start, out.len());
    // The offset in the block of the first byte that is not yet dealt with.
    let mut from = 0;
    'blocks: while let Some(window) = text.as_bytes()[base..].first_chunk::<WINDOW>() {
        if KEEP && out.capacity() - length < WINDOW {
            // SAFETY: `length` bytes have been written.
            unsafe { out.set_len(length) };
            out.reserve((text.len() - base).min(16 << 10));
        }
        let target = out.as_mut_ptr();
        // Copy a whole block, whatever is needed of it: a fixed size is a few vector moves.
        let copy = |from: usize, length: usize| {
            // SAFETY: `from` is at most `BLOCK + 1`, and a block adds at most `BLOCK` to `length`,
            // so both ranges lie within the `WINDOW` bytes that were checked above.
            unsafe { target.add(length).copy_from_nonoverlapping(window.as_ptr().add(from), BLOCK) }
        };
        let mut mask = specials(&window.as_chunks().0[0]) & !(from as u64);
        while mask != 0 {
            let at = mask.trailing_zeros() as usize % BLOCK;
            let meaning = SHORT_ESCAPES[window[at + 1] as usize];
            if KEEP {
                copy(from, length);
                length += at - from;
            }
            if window[at] != b'\\' || meaning == 0 {
                from = at;
                break 'blocks;
            }
            if KEEP {
                // SAFETY: as for `copy`.
                unsafe { target.add(length).write(meaning) };
                length += 1;
            }
            from = at + 2;
            // The escaped byte may be special itself.
            mask &= !((mask & mask.wrapping_neg()).wrapping_mul(3));
        }
        if KEEP {
            copy(from, length);
            length += BLOCK.saturating_sub(from);
        }
        (base, from) = (base + BLOCK, from.saturating_sub(BLOCK));
    }
    let mut end = base + from;
    while !text.is_char_boundary(end) {
        (end, length) = (end - 1, length - usize::from(KEEP));
    }
    // SAFETY: `length` bytes have been written, and they end with a whole character.
    unsafe { out.set_len(length) };
    end
}

/// How each special byte is written in a string, and in how many bytes.
const SPELLINGS: [([u8; 6], u8); 128] = {
    let (mut table, hex) = ([([0; 6], 0); 128], b"0123456789abcdef");
    let mut byte = 0;
    while byte < table.len() {
        table[byte] = match byte as u8 {
            b'"' => (*b"\\\"    ", 2),
            b'\\' => (*b"\\\\    ", 2),
            b'\n' => (*b"\\n    ", 2),
            b'\r' => (*b"\\r    ", 2),
            b'\t' => (*b"\\t    ", 2),
            _ => ([b'\\', b'u', b'0', b'0', hex[byte / 16], hex[byte % 16]], 6),
        };
        byte += 1;
    }
    table
};

/// Append `text` as a JSON string.
#[inline(never)]
pub(super) fn escape(text: &str, out: &mut String) {
    out.reserve(text.len() + text.len() / 8);
    out.push('"');
    // SAFETY: all of `text` is copied in order, but for ASCII bytes that become other ASCII bytes.
    let bytes = unsafe { out.as_mut_vec() };
    let mut rest = text.as_bytes();
    while let Some(window) = rest.first_chunk() {
        escape_block(window, BLOCK, bytes);
        rest = &rest[BLOCK..];
    }
    for block in rest.chunks(BLOCK) {
        let mut window = [b' '; 2 * BLOCK];
        window[..block.len()].copy_from_slice(block);
        escape_block(&window, block.len(), bytes);
    }
    out.push('"');
}

/// Escape the first `length` bytes. The rest of the first block must be plain.
#[inline(always)]
fn escape_block(window: &[u8; 2 * BLOCK], length: usize, out: &mut Vec<u8>) {
    out.reserve(7 * BLOCK);
    let (target, mut end) = (out.as_mut_ptr(), out.len());
    let (mut mask, mut from) = (block_specials(&window.as_chunks().0[0]), 0);
    // SAFETY: each byte becomes at most six, and a copy goes at most a block beyond those. `from`
    // is at most `BLOCK`. What is kept of a copy is what comes before the next special byte.
    unsafe {
        loop {
            target.add(end).copy_from_nonoverlapping(window.as_ptr().add(from), BLOCK);
            if mask == 0 {
                return out.set_len(end + length - from);
            }
            let at = mask.trailing_zeros() as usize;
            let (spelling, size) = SPELLINGS[window[at] as usize % SPELLINGS.len()];
            target.add(end + at - from).cast::<[u8; 6]>().write(spelling);
            (end, from, mask) = (end + at - from + size as usize, at + 1, mask & (mask - 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_processor_unescapes_alike() {
        for padding in 0..2 * BLOCK {
            let meant = "x".repeat(padding) + &"é\\\"\n東".repeat(40);
            let written = crate::json::quoted(&meant) + &" ".repeat(WINDOW);
            for unescape in [unescape::<true>, unescape_anywhere::<true>] {
                let mut out = String::new();
                assert_eq!(unescape(&written, 1, &mut out), written.trim_end().len() - 1);
                assert_eq!(out, meant);
            }
        }
    }
}
