//! How many subschemas of a document may be open at once for a single value. The `jsonschema`
//! crate recurses once for each, so this bounds its stack.

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use crate::limits::{MAX_REFERENCES, MAX_SCHEMA_DEPTH};
use crate::plan::target_of;

/// Keywords whose subschemas apply to the same value as the schema that has them.
const IN_PLACE: [&str; 9] =
    ["allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"];
const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];

struct Chains<'d> {
    root: &'d Value,
    known: HashMap<*const Value, u32>,
    /// An inner `$id` changes what a pointer means.
    follows_pointers: bool,
    /// References that were not followed. Any of them might join two chains.
    unfollowed: u32,
    targets: HashSet<&'d str>,
}

/// Fails if the chain is too long, as one that loops is, or if there are too many references.
pub fn longest_chain(root: &Value, follows_pointers: bool) -> Result<u32, String> {
    let too_long = || {
        format!(
            "it refers to itself without ever reaching a value, or through more than {MAX_SCHEMA_DEPTH} steps"
        )
    };
    let mut chains = Chains {
        root,
        known: HashMap::default(),
        follows_pointers,
        unfollowed: 0,
        targets: HashSet::default(),
    };
    let (mut pending, mut longest) = (vec![root], 0);
    while let Some(part) = pending.pop() {
        longest = longest.max(chains.from(part, 0).ok_or_else(too_long)?);
        pending.extend(part.as_array().into_iter().flatten());
        pending.extend(part.as_object().into_iter().flat_map(|members| members.values()));
    }
    if chains.targets.len() > MAX_REFERENCES {
        return Err(format!("it refers to more than {MAX_REFERENCES} definitions"));
    }
    match longest + chains.unfollowed {
        length @ ..=MAX_SCHEMA_DEPTH => Ok(length),
        _ if longest > MAX_SCHEMA_DEPTH => Err(too_long()),
        _ => Err("too many of its references go by an anchor or an $id; use #/$defs/NAME".into()),
    }
}

impl<'d> Chains<'d> {
    fn from(&mut self, part: &'d Value, depth: u32) -> Option<u32> {
        let Value::Object(keywords) = part else { return Some(0) };
        if let Some(&length) = self.known.get(&std::ptr::from_ref(part)) {
            return Some(length);
        }
        if depth > MAX_SCHEMA_DEPTH {
            return None;
        }
        let mut next = Vec::new();
        for (keyword, value) in keywords {
            match value {
                Value::String(reference) if REFERENCES.contains(&&keyword[..]) => {
                    let target = target_of(self.root, reference).filter(|_| self.follows_pointers);
                    self.unfollowed += u32::from(self.targets.insert(reference) & target.is_none());
                    next.extend(target);
                }
                _ if !IN_PLACE.contains(&&keyword[..]) => {}
                Value::Array(members) => next.extend(members),
                Value::Object(members) if keyword.starts_with("dependen") => {
                    next.extend(members.values())
                }
                _ => next.push(value),
            }
        }
        let longest = next
            .into_iter()
            .try_fold(0, |longest, part| Some(self.from(part, depth + 1)?.max(longest)))?;
        self.known.insert(part, longest + 1);
        Some(longest + 1)
    }
}
