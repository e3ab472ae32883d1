use pyo3::prelude::*;
mod usage;
#[pymodule(gil_used = false)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("PICOS_PER_USD", usage::PICOS_PER_USD)?;
    module.add_class::<usage::UsageDelta>()?;
    module.add_class::<usage::AgentUsage>()?;
    module.add_class::<usage::UsageAccount>()
}
