//! The Python classes of the usage fold.

mod tally;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat};

pub use tally::PICOS_PER_USD;
use tally::{TOKEN_NAMES, Tally};

type Object<'py> = Bound<'py, PyAny>;

fn picos_of(usd: &Object<'_>) -> PyResult<u128> {
    let amount: f64 = usd.extract()?;
    if !(0.0..1e24).contains(&amount) {
        let message = format!("cost_usd must be finite and not negative, not {usd}");
        return Err(PyValueError::new_err(message));
    }
    if usd.is_instance_of::<PyFloat>() {
        return Ok((amount * PICOS_PER_USD as f64).round() as u128);
    }
    usd.mul(PICOS_PER_USD)?.call_method0("__round__")?.extract()
}

fn finite(time: Option<f64>) -> PyResult<Option<f64>> {
    match time {
        Some(seconds) if !seconds.is_finite() => {
            Err(PyValueError::new_err("a time must be a finite number of seconds since the epoch"))
        }
        _ => Ok(time),
    }
}

/// The keyword arguments that would make `tally` again.
fn arguments<'py>(py: Python<'py>, tally: &Tally, depth: &str) -> PyResult<Bound<'py, PyDict>> {
    let fields = PyDict::new(py);
    for (name, count) in TOKEN_NAMES.iter().zip(tally.tokens) {
        fields.set_item(name, count)?;
    }
    fields.set_item("cost_picos", tally.picos)?;
    fields.set_item("calls", tally.calls)?;
    fields.set_item(depth, tally.depth)?;
    fields.set_item("started_at", tally.started_at)?;
    fields.set_item("ended_at", tally.ended_at)?;
    Ok(fields)
}

/// The reported counts and the cost. Times would drown them.
fn represent(class: &str, tally: &Tally, depth: &str) -> String {
    let counts = TOKEN_NAMES.iter().zip(tally.tokens);
    let mut parts: Vec<_> =
        counts.filter_map(|(name, count)| Some(format!("{name}={}", count?))).collect();
    let cost = tally.cost_usd().map_or("None".to_owned(), |usd| format!("{usd:?}"));
    parts.push(format!("cost_usd={cost}, calls={}", tally.calls));
    if tally.depth > 0 {
        parts.push(format!("{depth}={}", tally.depth));
    }
    format!("{class}({})", parts.join(", "))
}

/// Defines a frozen class round a `Tally`, with the members that both such classes have.
macro_rules! tally_class {
    ($(#[$doc:meta])* $class:ident, $depth:ident, { $($members:tt)* }) => {
        $(#[$doc])*
        #[pyclass(frozen, eq, module = "foomtime.usage")]
        #[derive(PartialEq)]
        pub struct $class(Tally);

        #[pymethods]
        impl $class {
            $($members)*

            #[getter]
            fn input_tokens(&self) -> Option<u64> { self.0.tokens[0] }
            #[getter]
            fn output_tokens(&self) -> Option<u64> { self.0.tokens[1] }
            #[getter]
            fn reasoning_tokens(&self) -> Option<u64> { self.0.tokens[2] }
            #[getter]
            fn cached_input_tokens(&self) -> Option<u64> { self.0.tokens[3] }
            #[getter]
            fn cache_write_tokens(&self) -> Option<u64> { self.0.tokens[4] }
            #[getter]
            fn total_tokens(&self) -> Option<u64> { self.0.total_tokens() }
            #[getter]
            fn cost_usd(&self) -> Option<f64> { self.0.cost_usd() }
            #[getter]
            fn cost_picos(&self) -> Option<u128> { self.0.picos }
            #[getter]
            fn calls(&self) -> u64 { self.0.calls }
            #[getter]
            fn $depth(&self) -> u64 { self.0.depth }
            #[getter]
            fn started_at(&self) -> Option<f64> { self.0.started_at }
            #[getter]
            fn ended_at(&self) -> Option<f64> { self.0.ended_at }
            #[getter]
            fn duration_ms(&self) -> Option<f64> { self.0.duration_ms() }

            fn __repr__(&self) -> String {
                represent(stringify!($class), &self.0, stringify!($depth))
            }

            fn __hash__(&self) -> u64 {
                let mut hasher = DefaultHasher::new();
                (self.0.tokens, self.0.picos, self.0.calls).hash(&mut hasher);
                hasher.finish()
            }

            fn __getnewargs_ex__<'py>(
                &self,
                py: Python<'py>,
            ) -> PyResult<(Bound<'py, pyo3::types::PyTuple>, Bound<'py, PyDict>)> {
                Ok((pyo3::types::PyTuple::empty(py), arguments(py, &self.0, stringify!($depth))?))
            }
        }
    };
}

tally_class!(
    /// What one request used. A figure that the provider did not report is `None`.
    UsageDelta, call_depth, {
    #[new]
    #[pyo3(signature = (
        *, input_tokens=None, output_tokens=None, reasoning_tokens=None, cached_input_tokens=None,
        cache_write_tokens=None, cost_usd=None, cost_picos=None, calls=1, call_depth=0,
        started_at=None, ended_at=None,
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        input_tokens: Option<u64>,
        output_tokens: Option<u64>,
        reasoning_tokens: Option<u64>,
        cached_input_tokens: Option<u64>,
        cache_write_tokens: Option<u64>,
        cost_usd: Option<Object<'_>>,
        cost_picos: Option<u128>,
        calls: u64,
        call_depth: u64,
        started_at: Option<f64>,
        ended_at: Option<f64>,
    ) -> PyResult<Self> {
        if cost_usd.is_some() && cost_picos.is_some() {
            return Err(PyValueError::new_err("give cost_usd or cost_picos, not both"));
        }
        let tokens =
            [input_tokens, output_tokens, reasoning_tokens, cached_input_tokens, cache_write_tokens];
        let picos = cost_usd.as_ref().map(picos_of).transpose()?.or(cost_picos);
        let unstamped = Self(Tally { tokens, picos, calls, ..Tally::default() });
        unstamped.stamped(call_depth, started_at, ended_at)
    }

    /// A copy that says where and when the request ran.
    fn stamped(
        &self,
        call_depth: u64,
        started_at: Option<f64>,
        ended_at: Option<f64>,
    ) -> PyResult<Self> {
        let (started_at, ended_at) = (finite(started_at)?, finite(ended_at)?);
        Ok(Self(Tally { depth: call_depth, started_at, ended_at, ..self.0 }))
    }

    /// The keyword arguments that make an equal delta.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        arguments(py, &self.0, "call_depth")
    }
});

tally_class!(
    /// What any number of requests used. One unpriced request makes the cost `None`.
    AgentUsage, max_call_depth, {
    #[new]
    #[pyo3(signature = (
        *, input_tokens=None, output_tokens=None, reasoning_tokens=None, cached_input_tokens=None,
        cache_write_tokens=None, total_tokens=None, cost_usd=None, cost_picos=None, calls=0,
        max_call_depth=0, started_at=None, ended_at=None, duration_ms=None,
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        input_tokens: Option<u64>,
        output_tokens: Option<u64>,
        reasoning_tokens: Option<u64>,
        cached_input_tokens: Option<u64>,
        cache_write_tokens: Option<u64>,
        total_tokens: Option<u64>,
        cost_usd: Option<Object<'_>>,
        cost_picos: Option<u128>,
        calls: u64,
        max_call_depth: u64,
        started_at: Option<f64>,
        ended_at: Option<f64>,
        duration_ms: Option<f64>,
    ) -> PyResult<Self> {
        // `to_dict` gives the cost both ways, and the integer is the exact one.
        let cost_usd = cost_usd.filter(|_| cost_picos.is_none());
        let UsageDelta(tally) = UsageDelta::new(
            input_tokens, output_tokens, reasoning_tokens, cached_input_tokens, cache_write_tokens,
            cost_usd, cost_picos, calls, max_call_depth, started_at, ended_at,
        )?;
        if total_tokens.is_some() && total_tokens != tally.total_tokens() {
            return Err(PyValueError::new_err("total_tokens must be input_tokens + output_tokens"));
        }
        if duration_ms.is_some() && duration_ms != tally.duration_ms() {
            return Err(PyValueError::new_err("duration_ms must follow from started_at and ended_at"));
        }
        Ok(Self(tally.settled()))
    }

    fn __add__(&self, other: Addend<'_>) -> Self {
        let mut sum = self.0;
        sum.absorb(&match other {
            Addend::Usage(usage) => usage.get().0,
            Addend::Delta(delta) => delta.get().0,
        });
        Self(sum)
    }

    /// Every field by name, ready for JSON.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let fields = arguments(py, &self.0, "max_call_depth")?;
        fields.set_item("total_tokens", self.0.total_tokens())?;
        fields.set_item("cost_usd", self.0.cost_usd())?;
        fields.set_item("duration_ms", self.0.duration_ms())?;
        Ok(fields)
    }
});

#[derive(FromPyObject)]
enum Addend<'py> {
    Usage(Bound<'py, AgentUsage>),
    Delta(Bound<'py, UsageDelta>),
}

/// A running total, which threads may share.
#[pyclass(frozen, module = "foomtime.usage")]
#[derive(Default)]
pub struct UsageAccount(Mutex<Tally>);

impl UsageAccount {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl UsageAccount {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Add a `UsageDelta`, an `AgentUsage` or another account.
    #[pyo3(signature = (delta, /))]
    fn add(&self, delta: &Object<'_>) -> PyResult<()> {
        if let Ok(delta) = delta.cast_exact::<UsageDelta>() {
            self.tally().absorb(&delta.get().0);
        } else if let Ok(usage) = delta.cast_exact::<AgentUsage>() {
            self.tally().absorb(&usage.get().0);
        } else if let Ok(account) = delta.cast_exact::<Self>() {
            let theirs = *account.get().tally();
            self.tally().absorb(&theirs);
        } else {
            let class = delta.get_type().name()?;
            return Err(PyTypeError::new_err(format!(
                "add takes a UsageDelta, an AgentUsage or a UsageAccount, not {class}"
            )));
        }
        Ok(())
    }

    /// The total so far.
    #[getter]
    fn usage(&self) -> AgentUsage {
        AgentUsage(self.tally().settled())
    }

    fn __repr__(&self) -> String {
        format!("UsageAccount({})", self.usage().__repr__())
    }
}
