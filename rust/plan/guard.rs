//! The `jsonschema` crate's verdict on a document that has keywords which we do not compile.

use foldhash::HashMap;
use jsonschema::{ValidationError, Validator};
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// The most parts that a document may have, with its references written out, to be explained.
const EXPLAINABLE_SIZE: usize = 20_000;
/// Subschemas open at once that any stack has room for.
const SAFE_RECURSION: u32 = 256;

pub struct Guard {
    validator: Validator,
    /// The crate's verdict remembers where it has been, but its errors do not: through references
    /// that loop or fan out, they can double at each level of a value.
    explainable: bool,
    /// The most subschemas that can be open for one level of a value.
    chain: u32,
}

impl Guard {
    pub fn new(validator: Validator, document: &Value, chain: u32) -> Self {
        let size = written_out_size(document, document, &mut HashMap::default(), 0);
        Self { validator, explainable: size.is_some(), chain }
    }

    pub fn admits(&self, value: &Value) -> bool {
        let check = || self.validator.is_valid(value);
        if self.explainable || self.chain * depth_of(value) <= SAFE_RECURSION {
            return check();
        }
        // The caller's stack may be as small as 512 KiB.
        std::thread::scope(|scope| {
            let thread =
                std::thread::Builder::new().stack_size(128 << 20).spawn_scoped(scope, check);
            thread.is_ok_and(|thread| thread.join().unwrap_or(false))
        })
    }

    /// The first fault, if it can be found in bounded time.
    pub fn explain<'v>(&self, value: &'v Value) -> Option<ValidationError<'v>> {
        self.explainable.then(|| self.validator.validate(value).err())?
    }
}

/// The part of a document that a reference names, if it is a pointer into that document.
pub fn target_of<'d>(root: &'d Value, reference: &str) -> Option<&'d Value> {
    root.pointer(&percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?)
}

fn depth_of(value: &Value) -> u32 {
    let members = value.as_object().into_iter().flat_map(|members| members.values());
    1 + members.chain(value.as_array().into_iter().flatten()).map(depth_of).max().unwrap_or(0)
}

/// `None` if it is too large, or cannot be told.
fn written_out_size<'d>(
    part: &'d Value,
    root: &'d Value,
    known: &mut HashMap<&'d str, usize>,
    depth: u32,
) -> Option<usize> {
    if depth > crate::limits::MAX_SCHEMA_DEPTH {
        return None;
    }
    let mut size = 1;
    for item in part.as_array().into_iter().flatten() {
        size += written_out_size(item, root, known, depth + 1)?;
    }
    for (keyword, member) in part.as_object().into_iter().flatten() {
        size += match (&keyword[..], member.as_str()) {
            ("$ref", Some(reference)) if known.contains_key(reference) => known[reference],
            ("$ref", Some(reference)) => {
                let target = target_of(root, reference)?;
                let size = written_out_size(target, root, known, depth + 1)?;
                *known.entry(reference).or_insert(size)
            }
            ("$dynamicRef" | "$recursiveRef", Some(_)) => return None,
            ("$id", Some(_)) if depth > 0 => return None,
            _ => written_out_size(member, root, known, depth + 1)?,
        };
    }
    (size <= EXPLAINABLE_SIZE).then_some(size)
}
