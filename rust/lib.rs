//! `foomtime._native`: the schema layer and the usage fold.
//!
//! `compile` turns a type or a JSON Schema into a `plan`. `walk` reads `json` text along a plan,
//! and makes the final objects through `cpython`. `schema` is the class that Python sees.

mod batch;
mod bridge;
mod compile;
mod cpython;
mod error;
mod formats;
mod json;
mod limits;
mod plan;
mod schema;
mod usage;
mod walk;
mod write;

use pyo3::prelude::*;

#[pymodule(gil_used = false)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    cpython::prepare_strings(module.py());
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("PICOS_PER_USD", usage::PICOS_PER_USD)?;
    module.add_class::<usage::UsageDelta>()?;
    module.add_class::<usage::AgentUsage>()?;
    module.add_class::<usage::UsageAccount>()?;
    module.add_class::<schema::Schema>()?;
    schema::Schema::add_quick_methods(module.py())?;
    module.add_function(wrap_pyfunction!(schema::compile_shape, module)?)?;
    module.add_function(wrap_pyfunction!(compile::parse_docstring, module)?)?;
    module.add_function(wrap_pyfunction!(compile::read_parameters, module)?)?;
    module.add_function(wrap_pyfunction!(compile::make_field, module)?)?;
    module.add_class::<write::Layout>()?;
    cpython::add_function::<write::DumpJson>(module)
}
