//! The usage monoid.

pub const PICOS_PER_USD: u64 = 1_000_000_000_000;

/// Token counts, in the order of [`Tally::tokens`].
pub const TOKEN_NAMES: [&str; 5] = [
    "input_tokens",
    "output_tokens",
    "reasoning_tokens",
    "cached_input_tokens",
    "cache_write_tokens",
];

/// What some requests used. The default is the identity of [`Tally::absorb`].
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Tally {
    pub tokens: [Option<u64>; 5],
    pub picos: Option<u128>,
    pub calls: u64,
    pub depth: u64,
    pub started_at: Option<f64>,
    pub ended_at: Option<f64>,
}

/// Combine two figures, of which either may be unreported.
#[inline]
fn either<T>(a: Option<T>, b: Option<T>, both: impl Fn(T, T) -> T) -> Option<T> {
    match (a, b) {
        (Some(a), Some(b)) => Some(both(a, b)),
        (a, b) => a.or(b),
    }
}

impl Tally {
    /// The cost, which is unknown once a request had no price.
    #[inline]
    pub fn cost(&self) -> Option<u128> {
        self.picos.or((self.calls == 0).then_some(0))
    }

    /// The same figures with a cost of nothing made explicit, so that equal totals compare equal.
    pub fn settled(self) -> Self {
        Self { picos: self.cost(), ..self }
    }

    #[inline]
    pub fn absorb(&mut self, other: &Self) {
        for (mine, theirs) in self.tokens.iter_mut().zip(other.tokens) {
            *mine = either(*mine, theirs, u64::saturating_add);
        }
        self.picos = self.cost().zip(other.cost()).map(|(a, b)| a.saturating_add(b));
        self.calls = self.calls.saturating_add(other.calls);
        self.depth = self.depth.max(other.depth);
        self.started_at = either(self.started_at, other.started_at, f64::min);
        self.ended_at = either(self.ended_at, other.ended_at, f64::max);
    }

    pub fn total_tokens(&self) -> Option<u64> {
        either(self.tokens[0], self.tokens[1], u64::saturating_add)
    }

    pub fn cost_usd(&self) -> Option<f64> {
        self.picos.map(|picos| picos as f64 / PICOS_PER_USD as f64)
    }

    pub fn duration_ms(&self) -> Option<f64> {
        Some((self.ended_at? - self.started_at?) * 1000.0)
    }
}
