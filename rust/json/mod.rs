//! JSON text: a pull reader that builds no tree, and the pieces for writing it.

mod blocks;
mod canonical;
mod escapes;
mod lenient;
mod number;
mod reader;
mod scan;
mod string;

pub use lenient::escape_line_breaks;
pub use number::{Decimal, Form, Number};
pub use reader::{Kind, Reader, Step, Stop, Syntax};
pub use scan::{Text, append, copy_bytes, prefetch, same_bytes};
pub use string::{quoted, write_string};
