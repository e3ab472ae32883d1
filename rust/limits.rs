//! The stated limits. `docs/schema.md` lists them for users.

/// Arrays and objects inside each other.
pub const MAX_DEPTH: u32 = 128;
/// Bytes of one JSON text.
pub const MAX_TEXT: usize = 64 << 20;
/// Characters of one number, which is Python's own limit for integers.
pub const MAX_DIGITS: usize = 4300;
/// Levels of a type or a schema, references included.
pub const MAX_SCHEMA_DEPTH: u32 = 200;
/// Distinct references in a JSON Schema. The `jsonschema` crate is quadratic in a chain of them.
pub const MAX_REFERENCES: usize = 5000;
/// Unions and wrappers that are open at once, over all levels of a value.
pub const MAX_INDIRECTION: u32 = 512;
/// Faults gathered before the search for more stops.
pub const MAX_FAULTS: usize = 100;
/// Bytes of a hint.
pub const MAX_HINT: usize = 4000;
/// Repairs that are described one by one.
pub const MAX_DESCRIBED_REPAIRS: usize = 20;
