//! From faults to a `SchemaError`.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

use crate::bridge::cached;
use crate::cpython::Obj;
use crate::limits::{MAX_FAULTS, MAX_HINT};
use crate::walk::{Failure, Fault, Segment, shorten, write_path};

/// The faults behind a `SchemaError`. Most callers want only the hint, so `Issue`s are made late.
#[pyclass(frozen, module = "foomtime._native")]
struct Faults(Vec<Fault>);

#[pymethods]
impl Faults {
    fn __call__<'py>(&self, py: Python<'py>) -> PyResult<Vec<Obj<'py>>> {
        // Faults share their keys, and so do issues.
        let mut keys = foldhash::HashMap::default();
        let issue = |fault: &Fault| {
            let segments = fault.path.iter().rev().map(|segment| match segment {
                Segment::Key(key) => {
                    let new = || PyString::new(py, key).into_any();
                    keys.entry(key.as_ptr()).or_insert_with(new).clone()
                }
                Segment::Index(index) => pyo3::types::PyInt::new(py, *index).into_any(),
            });
            cached!(py, "Issue")?.call1((PyTuple::new(py, segments)?, &fault.code, &fault.message))
        };
        self.0.iter().map(issue).collect()
    }
}

/// One line for each fault, as far as there is room.
fn hint(faults: &[Fault]) -> String {
    // The rest is for the last line.
    const ROOM: usize = MAX_HINT - 40;
    let mut hint = String::with_capacity(faults.len().min(16) * 100);
    for (index, fault) in faults.iter().enumerate() {
        let start = hint.len();
        hint.push_str(if index > 0 { "\n" } else { "" });
        write_path(&mut hint, &fault.path);
        hint.extend([if fault.path.is_empty() { "" } else { ": " }, &fault.message]);
        if index == 0 && hint.len() > ROOM {
            hint = shorten(&hint, ROOM - "...".len()).into_owned();
        } else if hint.len() > ROOM {
            hint.truncate(start);
            let at_least = if faults.len() >= MAX_FAULTS { "at least " } else { "" };
            return hint + &format!("\n... and {at_least}{} more faults", faults.len() - index);
        }
    }
    hint + if faults.len() >= MAX_FAULTS { "\n... and perhaps more faults" } else { "" }
}

fn schema_error(py: Python<'_>, mut faults: Vec<Fault>) -> PyResult<Obj<'_>> {
    faults.truncate(MAX_FAULTS);
    let hint = PyString::new(py, &hint(&faults));
    let error = crate::cpython::new_exception(cached!(py, "SchemaError")?.cast()?, &hint)?;
    error.setattr(intern!(py, "hint"), hint)?;
    error.setattr(intern!(py, "_issues"), Faults(faults))?;
    Ok(error)
}

impl Failure {
    #[cold]
    pub fn into_error(self, py: Python<'_>) -> PyErr {
        match self {
            Self::Raised(error) => error,
            Self::Faults(faults) => {
                schema_error(py, faults).map_or_else(|error| error, PyErr::from_value)
            }
        }
    }
}
