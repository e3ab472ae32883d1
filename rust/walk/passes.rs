//! From text to a value or a verdict.
//!
//! Valid text is read once, straight into objects. Only if that fails is it surveyed for faults
//! and slips, and then built from the mended text. A plan with the user's validators in it is
//! surveyed first, so that they run once, and only on sound input.

use std::sync::LazyLock;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::sink::{Build, Check};
use super::{Fault, Repairs, Walk};
use crate::cpython::{CollectorPause, Input, Obj};
use crate::json::Text;
use crate::limits::MAX_TEXT;
use crate::plan::{Id, Plan};

pub enum Failure {
    Faults(Vec<Fault>),
    Raised(PyErr),
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Raised(error)
    }
}

#[inline(always)]
fn readable(input: Input<'_>) -> Option<Text<'_>> {
    if input.len() <= MAX_TEXT { input.text() } else { None }
}

#[inline(always)]
pub fn is_valid(plan: &Plan, input: Input<'_>) -> bool {
    readable(input).is_some_and(|text| fits(plan, plan.entry, text))
}

#[inline(always)]
pub(super) fn fits(plan: &Plan, id: Id, text: Text<'_>) -> bool {
    Walk::new(plan, text, None).document(Check, id).is_ok()
}

/// The value of `input` under the node `id`, if one quick pass gives it. Otherwise `read_with_care`
/// must follow, since an exception may be waiting.
#[inline(always)]
pub fn read_at_once<'py>(
    py: Python<'py>,
    plan: &Plan,
    id: Id,
    input: Input<'_>,
) -> Option<Obj<'py>> {
    let text = readable(input).filter(|_| !plan.runs_user_code)?;
    let _pause = (input.len() > 2048 && !plan.runs_python).then(|| CollectorPause::new(py));
    Walk::new(plan, text, Some(py)).document(Build(py), id).ok()
}

/// The value of `input` under the node `id`, and the local repairs that it took.
#[inline(never)]
pub fn read_with_care<'py>(
    py: Python<'py>,
    plan: &Plan,
    id: Id,
    input: Input<'_>,
    mend: bool,
) -> Result<(Obj<'py>, Repairs), Failure> {
    let Some(text) = readable(input) else { return Err(unreadable(input)) };
    let nothing_raised = || PyErr::take(py).map_or(Ok(()), Err);
    let survey = |text: Text<'_>, mend| {
        nothing_raised()?;
        let survey = Walk { mend, ..Walk::new(plan, text, Some(py)) }.survey(id);
        nothing_raised()?;
        match survey.faults.is_empty() {
            true => Ok((survey.mended, survey.repairs)),
            false => Err(Failure::Faults(survey.faults)),
        }
    };
    let (mut mended, repairs) = survey(text, mend)?;
    // Mending can break a rule, as `["1", 1]` does a set's, and the user's code gets text unchecked.
    while plan.runs_user_code
        && let Some(text) = &mended
        && let (Some(again), _) = survey(Text::new(text), false)?
    {
        mended = Some(again);
    }
    let text = mended.as_deref().map_or(text, Text::new);
    let mut walk = Walk { explain: true, ..Walk::new(plan, text, Some(py)) };
    if let Ok(value) = walk.document(Build(py), id) {
        return Ok((value, repairs));
    }
    nothing_raised()?;
    walk.note_syntax_error();
    Err(Failure::Faults(walk.notes.faults))
}

#[cold]
fn unreadable(input: Input<'_>) -> Failure {
    let (code, message) = match input {
        Input::NotUnicode => ("invalid_json", "half of a surrogate pair is not a character".into()),
        _ if input.len() <= MAX_TEXT => ("invalid_json", "the text is not UTF-8".into()),
        _ => ("limit_exceeded", format!("the text is longer than {} MiB", MAX_TEXT >> 20)),
    };
    Failure::Faults(vec![Fault::new(0, code, message)])
}

/// Plain Python data from JSON text.
pub fn parse<'py>(py: Python<'py>, text: &str) -> PyResult<Obj<'py>> {
    static ANYTHING: LazyLock<Plan> = LazyLock::new(Plan::new);
    let value = Walk::new(&ANYTHING, Text::new(text), Some(py)).document(Build(py), Id::ANY);
    value.map_err(|_| PyErr::take(py).unwrap_or_else(|| PyValueError::new_err("not valid JSON")))
}
