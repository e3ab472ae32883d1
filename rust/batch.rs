//! Verdicts on many texts at once, on every core.

use std::sync::{Mutex, PoisonError};
use std::thread;

use crate::cpython::Input;
use crate::plan::Plan;
use crate::walk::is_valid;

/// A thread is worth starting for about this many bytes.
const BYTES_PER_THREAD: usize = 128 << 10;

/// `bytes` is the size of all the inputs together.
pub fn verdicts(plan: &Plan, inputs: &[&[u8]], bytes: usize) -> Vec<bool> {
    let mut verdicts = vec![false; inputs.len()];
    let threads = match (bytes / BYTES_PER_THREAD).min(inputs.len()) {
        ..2 => 1,
        useful => useful.min(thread::available_parallelism().map_or(1, usize::from)),
    };
    // Small shares, so that a thread that starts late or meets long texts holds no one up.
    let share = inputs.len().div_ceil(threads * 32).max(1);
    let shares = Mutex::new(inputs.chunks(share).zip(verdicts.chunks_mut(share)));
    let work = || {
        while let Some((inputs, verdicts)) =
            { shares.lock().unwrap_or_else(PoisonError::into_inner).next() }
        {
            for (input, verdict) in inputs.iter().zip(verdicts) {
                *verdict = is_valid(plan, Input::Bytes(input));
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // If the system has no thread to spare, this one does the work.
            _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    verdicts
}
