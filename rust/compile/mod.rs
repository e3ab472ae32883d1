//! From a Python type or a JSON Schema document to a plan.

mod chains;
mod docstring;
mod document;
mod refine;
mod shapes;
mod signature;
mod types;

use pyo3::prelude::*;

pub use docstring::parse_docstring;
pub use signature::{make_field, read_parameters};

use crate::bridge::config_error;
use crate::cpython::Obj;
use crate::json::{Kind, Reader, Text, quoted};
use crate::limits::MAX_SCHEMA_DEPTH;
use crate::plan::{Choice, Id, Plan};

struct Compiler<'py> {
    py: Python<'py>,
    plan: Plan,
    /// The classes and aliases met so far, each of which is compiled once.
    named: Vec<(Obj<'py>, Id)>,
    depth: u32,
}

/// `tp` is an annotation, or a shape as `foomtime.schema._shapes` describes them.
pub fn compile(tp: &Obj<'_>) -> PyResult<Plan> {
    let py = tp.py();
    let mut compiler = Compiler { py, plan: Plan::new(), named: Vec::new(), depth: 0 };
    let root = compiler.annotation(tp, &py.None().into_bound(py))?;
    let mut plan = compiler.plan;
    plan.link(root).map_err(|why| config_error(py, format!("the schema cannot be used: {why}")))?;
    Ok(plan)
}

impl<'py> Compiler<'py> {
    fn deeper<T>(&mut self, compile: impl FnOnce(&mut Self) -> PyResult<T>) -> PyResult<T> {
        if self.depth >= MAX_SCHEMA_DEPTH {
            let message = format!("the schema is nested more than {MAX_SCHEMA_DEPTH} levels deep");
            return Err(config_error(self.py, message));
        }
        self.depth += 1;
        let compiled = compile(self);
        self.depth -= 1;
        compiled
    }

    /// Add a string to a choice, with the Python value that stands for it.
    fn add_string_choice(&mut self, choice: &mut Choice, text: &str, value: &Obj<'py>) {
        if choice.strings.find(text).is_none() {
            choice.strings.push(text);
            choice.string_values.push(self.plan.keep(value));
            choice.written.push(quoted(text));
            choice.kinds |= Kind::String.bit();
        }
    }

    /// Add any other JSON value to a choice.
    fn add_other_choice(
        &mut self,
        choice: &mut Choice,
        json: String,
        value: Option<&Obj<'py>>,
    ) -> PyResult<()> {
        let mut reader = Reader::new(Text::new(&json));
        let (kind, canonical) = (Kind::starting_with(reader.peek()), reader.canonical());
        let (Some(kind), Ok(canonical)) = (kind, canonical) else {
            return Err(config_error(self.py, format!("the choice {json} is not JSON")));
        };
        if let std::collections::hash_map::Entry::Vacant(entry) = choice.others.entry(canonical) {
            entry.insert(value.map(|value| self.plan.keep(value)));
            choice.written.push(json);
            choice.kinds |= kind.bit();
        }
        Ok(())
    }
}
