//! What a node expects, in words for a hint.

use super::{Id, Node, Numeric, Plan};

/// A description stops growing at about this many bytes.
const ROOM: usize = 300;

impl Plan {
    pub fn describe(&self, id: Id, out: &mut String) {
        self.describe_within(id, out.len(), out);
    }

    /// `start` is where the whole description begins in `out`.
    fn describe_within(&self, id: Id, start: usize, out: &mut String) {
        let words = match &self[id] {
            Node::Any | Node::Raw(_) => "any value",
            Node::Never => "nothing",
            Node::Null => "null",
            Node::Bool => "true or false",
            Node::Number(Numeric::Integer, _) => "an integer",
            Node::Number(..) => "a number",
            Node::String(_) => "a string",
            Node::Array(_) => "an array",
            Node::Object(_) => "an object",
            Node::Choice(choice) => return Self::describe_choices(&choice.written, out),
            Node::Hook(hook) => match &hook.expects {
                Some(words) => words,
                None => return self.describe_within(hook.inner, start, out),
            },
            Node::Alias(inner) | Node::Guard(inner, _) => {
                return self.describe_within(*inner, start, out);
            }
            Node::Union(union) => {
                let own_start = out.len();
                for &member in &union.members {
                    let before = out.len();
                    // A member that is a union is named by its kinds, which bounds the work.
                    match self.core(member) {
                        _ if before > start + ROOM => return out.push_str(" or ..."),
                        Node::Union(_) => self.describe_kinds(member, out),
                        _ => self.describe_within(member, start, out),
                    }
                    if out[own_start..before].split(" or ").any(|said| said == &out[before..]) {
                        out.truncate(before);
                    } else if before > own_start {
                        out.insert_str(before, " or ");
                    }
                }
                return;
            }
        };
        out.push_str(words);
    }

    fn describe_kinds(&self, id: Id, out: &mut String) {
        let words = ["null", "a boolean", "a number", "a string", "an array", "an object"];
        let admitted = (0..).zip(words).filter(|(bit, _)| self.kinds(id) >> bit & 1 != 0);
        out.push_str(&admitted.map(|(_, words)| words).collect::<Vec<_>>().join(" or "));
    }

    /// List JSON values, as many as there is room for.
    pub fn describe_choices(values: &[String], out: &mut String) {
        let start = out.len();
        out.push_str(if values.len() == 1 { "" } else { "one of " });
        for (index, value) in values.iter().enumerate() {
            if out.len() + value.len() > start + ROOM {
                return out.push_str(&format!(" ... ({} in all)", values.len()));
            }
            out.push_str(if index > 0 { ", " } else { "" });
            out.push_str(value);
        }
    }
}
