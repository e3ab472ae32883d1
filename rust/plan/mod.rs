//! The compiled form of a schema: a table of nodes that refer to each other by index.

mod describe;
mod emit;
mod guard;
mod link;
mod names;
mod node;
mod rules;

use std::ops::Index;

use pyo3::prelude::*;

pub use guard::{Guard, target_of};
pub use names::Names;
pub use node::*;
pub use rules::{Broken, Keywords, Length, NumberRules, Quantity, StringRules};

use crate::cpython::Handle;
use crate::json::Kind;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id(u32);

/// Every plan starts with the same few nodes, so a walk knows them without looking.
impl Id {
    pub const STRING: Self = Self(0);
    pub const INTEGER: Self = Self(1);
    pub const FLOAT: Self = Self(2);
    pub const NUMBER: Self = Self(3);
    pub const BOOL: Self = Self(4);
    pub const NULL: Self = Self(5);
    pub const ANY: Self = Self(6);
    pub const NEVER: Self = Self(7);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What only the emitted JSON Schema says about a node.
#[derive(Clone, Default)]
pub struct Label {
    /// The name under `$defs`, should the node be used twice.
    pub name: Option<Handle>,
    pub description: Option<Handle>,
    /// JSON objects of further keywords that assert nothing.
    pub annotations: Vec<String>,
    /// The JSON Schema that the node was compiled from.
    pub document: Option<String>,
}

pub struct Plan {
    pub root: Id,
    /// The root under any aliases, where a walk starts.
    pub entry: Id,
    /// The addresses of the entry, if it is an object, and of its keys.
    first_read: [usize; 2],
    /// Building a value may run the user's code, so it must be tried only once.
    pub runs_user_code: bool,
    /// Building a value may run Python code of any kind.
    pub runs_python: bool,
    nodes: Vec<Node>,
    labels: Vec<Option<Box<Label>>>,
    /// The JSON kinds that each node may admit, as `Kind::bit`s.
    kinds: Vec<u8>,
    /// Owns every object that a `Handle` in the plan points to.
    pub kept: Vec<Py<PyAny>>,
}

impl Plan {
    /// A plan that admits anything, to which nodes can be added.
    pub fn new() -> Self {
        let mut nodes = Vec::with_capacity(24);
        nodes.extend([
            Node::String(None),
            Node::Number(Numeric::Integer, None),
            Node::Number(Numeric::Float, None),
            Node::Number(Numeric::AsSent, None),
            Node::Bool,
            Node::Null,
            Node::Any,
            Node::Never,
        ]);
        let mut labels = Vec::with_capacity(nodes.capacity());
        labels.resize_with(nodes.len(), || None);
        let (kinds, kept) = (Vec::new(), Vec::with_capacity(40));
        Self {
            root: Id::ANY,
            entry: Id::ANY,
            first_read: [0; 2],
            runs_user_code: false,
            runs_python: false,
            nodes,
            labels,
            kinds,
            kept,
        }
    }

    /// Start loading what a walk reads first. When many schemas take turns it is not in the cache,
    /// and this overlaps waits that would otherwise follow one another.
    #[inline(always)]
    pub fn warm_up(&self) {
        let [object, keys] = self.first_read;
        if object != 0 {
            crate::json::prefetch(keys);
            // Its fields' nodes come just before it.
            let node = self.nodes.as_ptr().wrapping_add(self.entry.index()).addr();
            (0..2).for_each(|line| crate::json::prefetch(node - 64 * line));
            (0..6).for_each(|line| crate::json::prefetch(object + 64 * line));
        }
    }

    pub fn add(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        self.labels.push(None);
        Id(self.nodes.len() as u32 - 1)
    }

    pub fn add_labelled(&mut self, node: Node, label: Label) -> Id {
        let id = self.add(node);
        self.labels[id.index()] = Some(Box::new(label));
        id
    }

    /// Fill in a node that was added early, so that its own parts could refer to it.
    pub fn replace(&mut self, id: Id, node: Node) {
        self.nodes[id.index()] = node;
    }

    pub fn label(&self, id: Id) -> &Label {
        static BLANK: Label =
            Label { name: None, description: None, annotations: Vec::new(), document: None };
        self.labels[id.index()].as_deref().unwrap_or(&BLANK)
    }

    pub fn keep(&mut self, object: &Bound<'_, PyAny>) -> Handle {
        Handle::kept_in(&mut self.kept, object)
    }

    pub fn kinds(&self, id: Id) -> u8 {
        self.kinds[id.index()]
    }

    /// The node under any aliases.
    pub fn target(&self, mut id: Id) -> Id {
        while let Node::Alias(inner) = self[id] {
            id = inner;
        }
        id
    }

    /// Whether the node takes only listed values, or only those of one format.
    pub fn is_narrow(&self, id: Id) -> bool {
        match &self[id] {
            Node::Choice(_) => true,
            Node::Hook(hook) => hook.expects.is_some() && self.kinds(id) == Kind::String.bit(),
            _ => false,
        }
    }

    /// The node under any wrappers, which says what the JSON looks like.
    pub fn core(&self, mut id: Id) -> &Node {
        while let Some(inner) = self[id].wrapped() {
            id = inner;
        }
        &self[id]
    }
}

impl Index<Id> for Plan {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: Id) -> &Node {
        &self.nodes[id.index()]
    }
}
