//! One walk of JSON text along a plan, with each rule written once.
//!
//! The walk is generic over a `Sink`, which either builds Python objects or builds nothing. It
//! stops at the first fault unless it is asked to `explain`, when it notes every fault and, if it
//! may `mend`, the edits that would make the text valid. All of that is on cold paths.
//! `passes` puts these together.

mod adopt;
mod array;
mod faults;
mod mend;
mod notes;
mod object;
mod passes;
mod scalars;
mod sink;
mod union;
mod wrappers;

use foldhash::HashMap;
use pyo3::prelude::*;

pub use adopt::adopt;
pub use mend::Repairs;
pub use notes::{Fault, Segment, shorten, write_path};
pub use passes::{Failure, is_valid, parse, read_at_once, read_with_care};

use crate::json::{Reader, Step, Syntax, Text};
use crate::limits::{MAX_FAULTS, MAX_INDIRECTION};
use crate::plan::{Array, Id, Node, Numeric, Plan};
use notes::Notes;
use sink::Sink;

/// For a union member and a position, where its match ended, if it matched.
type Tried = HashMap<(Id, usize), Option<usize>>;

static ANY_ARRAY: Array = Array::of(Id::ANY);

struct Walk<'a, 'py> {
    plan: &'a Plan,
    json: Reader<'a>,
    /// Without it the walk gives the specification's verdict, and runs no conversions.
    py: Option<Python<'py>>,
    explain: bool,
    mend: bool,
    notes: Notes,
    /// Unions and wrappers now open.
    indirection: u32,
    /// How many union members are being tried inside each other.
    trials: u32,
    /// This keeps nested unions linear.
    tried: Option<Box<Tried>>,
    /// Bytes read again for a second union member, to explain it or to build it.
    reread: usize,
}

impl<'a, 'py> Walk<'a, 'py> {
    #[inline(always)]
    fn new(plan: &'a Plan, text: Text<'a>, py: Option<Python<'py>>) -> Self {
        Self {
            plan,
            json: Reader::new(text),
            py,
            explain: false,
            mend: false,
            notes: Notes::default(),
            indirection: 0,
            trials: 0,
            tried: None,
            reread: 0,
        }
    }

    /// Read a whole text.
    #[inline(always)]
    fn document<S: Sink<'py>>(&mut self, sink: S, id: Id) -> Step<S::Value> {
        let byte = self.json.peek();
        let value = self.node_at(sink, id, byte);
        if value.is_ok() || (self.explain && !self.halted()) {
            self.json.finish()?;
        }
        value
    }

    /// Read one value. After `Stop`, an explaining walk that has not halted is past the value.
    #[inline(always)]
    fn value<S: Sink<'py>>(&mut self, sink: S, id: Id) -> Step<S::Value> {
        match (id, self.json.peek()) {
            (Id::STRING, b'"') => sink.string(&mut self.json),
            (Id::ANY, b'"') if S::BUILDS => sink.string(&mut self.json),
            (Id::INTEGER, b'0'..=b'9' | b'-') => self.number(sink, id, Numeric::Integer, None),
            (Id::FLOAT, b'0'..=b'9' | b'-') => self.number(sink, id, Numeric::Float, None),
            (Id::BOOL, b't' | b'f') => Ok(sink.bool(self.json.bool()?)),
            (Id::ANY, byte) => self.any_value(sink, byte),
            (_, byte) => self.node_at(sink, id, byte),
        }
    }

    /// `value`, without its inlined short cuts.
    #[inline(never)]
    fn any_node<S: Sink<'py>>(&mut self, sink: S, id: Id) -> Step<S::Value> {
        let byte = self.json.peek();
        self.node_at(sink, id, byte)
    }

    /// `byte` is the one at the cursor.
    #[inline(always)]
    fn node_at<S: Sink<'py>>(&mut self, sink: S, id: Id, byte: u8) -> Step<S::Value> {
        match &self.plan[id] {
            Node::Object(object) if byte == b'{' && !object.is_mapping => self.object(sink, object),
            Node::Array(array) if byte == b'[' => self.array(sink, array),
            Node::Choice(choice) => self.choice(sink, id, choice, byte),
            Node::Union(union) => self.union(sink, id, union, byte),
            node => self.rarer_node(sink, id, node, byte),
        }
    }

    #[inline(never)]
    fn any_value<S: Sink<'py>>(&mut self, sink: S, byte: u8) -> Step<S::Value> {
        match byte {
            b'"' => sink.string(&mut self.json),
            b'0'..=b'9' | b'-' => self.number(sink, Id::ANY, Numeric::AsSent, None),
            b'{' => self.any_object(sink),
            b'[' => self.array(sink, &ANY_ARRAY),
            b't' | b'f' => Ok(sink.bool(self.json.bool()?)),
            b'n' => self.json.null().map(|()| sink.null()),
            _ => Err(self.json.fail(Syntax::Expected("a value"))),
        }
    }

    #[inline(never)]
    fn rarer_node<S: Sink<'py>>(
        &mut self,
        sink: S,
        id: Id,
        node: &'a Node,
        byte: u8,
    ) -> Step<S::Value> {
        match (node, byte) {
            (Node::String(None), b'"') => sink.string(&mut self.json),
            (Node::String(Some(rules)), b'"') => self.string(sink, rules),
            (Node::Number(numeric, rules), b'0'..=b'9' | b'-') => {
                self.number(sink, id, *numeric, rules.as_deref())
            }
            (Node::Bool, b't' | b'f') => Ok(sink.bool(self.json.bool()?)),
            (Node::Null, b'n') => self.json.null().map(|()| sink.null()),
            (Node::Object(object), b'{') => self.mapping(sink, object),
            (Node::Any, _) => self.any_value(sink, byte),
            (Node::Alias(inner), _) => self.indirectly(|walk| walk.any_node(sink, *inner)),
            (Node::Hook(hook), _) => self.indirectly(|walk| walk.hook(sink, id, hook, byte)),
            (Node::Guard(inner, guard), _) => self.guard(sink, *inner, guard),
            (Node::Raw(class), _) => self.raw(sink, *class),
            _ => Err(self.mismatch(id, self.json.pos)),
        }
    }

    /// Go down a level of the plan without going down a level of the text.
    #[inline(always)]
    fn indirectly<T>(&mut self, read: impl FnOnce(&mut Self) -> Step<T>) -> Step<T> {
        if self.indirection >= MAX_INDIRECTION {
            return Err(self.json.fail(Syntax::TooIndirect));
        }
        self.indirection += 1;
        let value = read(self);
        self.indirection -= 1;
        value
    }

    /// The text is malformed, or Python raised.
    fn broken(&self) -> bool {
        self.json.error.is_some() || self.py.is_some_and(PyErr::occurred)
    }

    /// There is no point in reading on.
    fn halted(&self) -> bool {
        self.broken() || self.notes.faults.len() >= MAX_FAULTS
    }
}
