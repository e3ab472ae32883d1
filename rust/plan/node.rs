//! The kinds of node.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Guard, Id, Length, Names, NumberRules, StringRules};
use crate::cpython::{Handle, Recipe};
use crate::formats::Format;

#[derive(Clone)]
pub enum Node {
    Any,
    Never,
    Null,
    Bool,
    Number(Numeric, Option<Box<NumberRules>>),
    String(Option<Box<StringRules>>),
    Choice(Box<Choice>),
    Array(Box<Array>),
    Object(Box<Object>),
    Union(Box<Union>),
    /// Another node under a name or a description of its own.
    Alias(Id),
    Hook(Box<Hook>),
    /// The inner node has the common keywords of a document, and the guard has all of them.
    Guard(Id, Arc<Guard>),
    /// Any value, handed unread to this class.
    Raw(Handle),
}

impl Node {
    /// The node that reads the same JSON on this one's behalf.
    pub fn wrapped(&self) -> Option<Id> {
        match self {
            Self::Alias(inner) | Self::Guard(inner, _) => Some(*inner),
            Self::Hook(hook) => Some(hook.inner),
            _ => None,
        }
    }
}

/// The Python type of a number.
#[derive(Clone, Copy, PartialEq)]
pub enum Numeric {
    Integer,
    Float,
    AsSent,
}

/// One of a fixed set of values.
#[derive(Clone, Default)]
pub struct Choice {
    pub strings: Names,
    /// The Python value of each of `strings`.
    pub string_values: Vec<Handle>,
    /// The other values by canonical text. One without a Python value is built as it was sent.
    pub others: HashMap<String, Option<Handle>>,
    /// Every value as JSON, in order.
    pub written: Vec<String>,
    pub kinds: u8,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Collection {
    List,
    Tuple,
    Set,
    FrozenSet,
}

#[derive(Clone)]
pub struct Array {
    pub prefix: Vec<Id>,
    pub rest: Id,
    /// `rest` under any aliases, once the plan is linked.
    pub rest_target: Id,
    pub length: Length,
    pub unique: bool,
    pub collection: Collection,
}

impl Array {
    pub const fn of(rest: Id) -> Self {
        let collection = Collection::List;
        Self {
            prefix: Vec::new(),
            rest,
            rest_target: rest,
            length: Length::ANY,
            unique: false,
            collection,
        }
    }

    #[inline(always)]
    pub fn item(&self, index: usize) -> Id {
        self.prefix.get(index).copied().unwrap_or(self.rest_target)
    }
}

#[derive(Clone, Copy)]
pub struct Field {
    pub node: Id,
    /// The node under any aliases, once the plan is linked.
    pub target: Id,
    pub required: bool,
}

/// What only the emitted JSON Schema says about a field.
#[derive(Clone, Copy, Default)]
pub struct FieldLabel {
    pub key: Option<Handle>,
    pub description: Option<Handle>,
    pub default: Option<Handle>,
}

/// In the order of use, so that a valid object touches few cache lines.
#[derive(Clone)]
#[repr(C)]
pub struct Object {
    /// A `dict[K, V]`, rather than a set of arguments that may all be left out.
    pub is_mapping: bool,
    /// `length` or `dependencies` has something to check.
    pub has_count_rules: bool,
    pub keys: Names,
    /// A field whose node is `NEVER` is a reserved name, which is refused and not advertised.
    pub fields: SmallVec<[Field; 6]>,
    pub recipe: Recipe,
    /// The values of all other keys.
    pub extra: Id,
    /// Those keys themselves.
    pub extra_key: Id,
    pub length: Length,
    /// If the first field is present, the second must be.
    pub dependencies: Vec<(usize, usize)>,
    pub labels: Vec<FieldLabel>,
}

impl Object {
    pub fn with_extra(extra: Id) -> Self {
        Self {
            keys: Names::default(),
            fields: SmallVec::new(),
            has_count_rules: false,
            extra,
            extra_key: Id::STRING,
            length: Length::ANY,
            dependencies: Vec::new(),
            is_mapping: false,
            recipe: Recipe::default(),
            labels: Vec::new(),
        }
    }

    pub fn add_field(&mut self, key: &str, node: Id, required: bool) {
        self.keys.push(key);
        self.fields.push(Field { node, target: node, required });
    }
}

#[derive(Clone)]
pub struct Union {
    pub members: SmallVec<[Id; 4]>,
    /// `oneOf`: a second match is a fault.
    pub exclusive: bool,
    /// The members that may admit each `Kind`.
    pub by_kind: [SmallVec<[Id; 2]>; 6],
    pub tag: Option<Tag>,
}

impl Union {
    pub fn node(members: SmallVec<[Id; 4]>, exclusive: bool) -> Node {
        Node::Union(Box::new(Self { members, exclusive, by_kind: Default::default(), tag: None }))
    }
}

/// A key whose string value tells the object members of a union apart.
#[derive(Clone)]
pub struct Tag {
    pub key: String,
    pub values: Names,
    pub members: Vec<Id>,
}

/// A Python function that turns what the inner node admits into the final value.
#[derive(Clone)]
pub struct Hook {
    pub inner: Id,
    pub function: Handle,
    /// It takes the JSON as bytes, instead of the inner node's value.
    pub takes_text: bool,
    /// Set for a conversion of our own, which is safe to repeat: what it wants, in words.
    pub expects: Option<String>,
    /// An instance of this class is final already.
    pub class: Option<Handle>,
    /// The usual spellings of this format give the same value without the function.
    pub format: Option<Format>,
}
