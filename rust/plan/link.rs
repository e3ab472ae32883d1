//! The last step of compiling: work out which members of each union can take which JSON.

use super::{Id, Names, Node, Plan, Tag};
use crate::json::Kind;
use crate::limits::MAX_SCHEMA_DEPTH;

const EVERY_KIND: u8 = (1 << Kind::ALL.len()) - 1;
const UNSEEN: u8 = u8::MAX;

impl Plan {
    /// Fails if a node refers to itself with no array or object in between.
    pub fn link(&mut self, root: Id) -> Result<(), &'static str> {
        self.root = root;
        self.kinds = vec![UNSEEN; self.nodes.len()];
        let ids = (0..self.nodes.len() as u32).map(Id);
        for id in ids.clone() {
            self.find_kinds(id, 0).ok_or("it refers to itself without ever reaching a value")?;
        }
        self.entry = self.target(root);
        for id in ids {
            self.skip_aliases(id);
            let Node::Union(union) = &self[id] else { continue };
            let by_kind = Kind::ALL.map(|kind| {
                let admits = |member: &Id| self.kinds(*member) & kind.bit() != 0;
                union.members.iter().copied().filter(admits).map(|id| self.target(id)).collect()
            });
            let objects: &smallvec::SmallVec<_> = &by_kind[Kind::Object as usize];
            let tag = if objects.len() > 1 { self.find_tag(objects) } else { None };
            if let Node::Union(union) = &mut self.nodes[id.index()] {
                (union.by_kind, union.tag) = (by_kind, tag);
            }
        }
        if let Node::Object(object) = &self[self.entry] {
            let keys = object.keys.iter().next().unwrap_or_default();
            self.first_read = [std::ptr::from_ref(&**object).addr(), keys.as_ptr().addr()];
        }
        Ok(())
    }

    fn skip_aliases(&mut self, id: Id) {
        if !matches!(self[id], Node::Array(_) | Node::Object(_)) {
            return;
        }
        // No alias passes through a container, so it is not missed while it is out.
        let mut node = std::mem::replace(&mut self.nodes[id.index()], Node::Never);
        match &mut node {
            Node::Array(array) => array.rest_target = self.target(array.rest),
            Node::Object(object) => {
                object.fields.iter_mut().for_each(|field| field.target = self.target(field.node));
            }
            _ => {}
        }
        self.replace(id, node);
    }

    fn find_kinds(&mut self, id: Id, depth: u32) -> Option<u8> {
        if self.kinds(id) != UNSEEN {
            return Some(self.kinds(id));
        }
        if depth > 2 * MAX_SCHEMA_DEPTH {
            return None;
        }
        let kinds = match &self[id] {
            Node::Any | Node::Raw(_) => EVERY_KIND,
            Node::Never => 0,
            Node::Null => Kind::Null.bit(),
            Node::Bool => Kind::Bool.bit(),
            Node::Number(..) => Kind::Number.bit(),
            Node::String(_) => Kind::String.bit(),
            Node::Array(_) => Kind::Array.bit(),
            Node::Object(_) => Kind::Object.bit(),
            Node::Choice(choice) => choice.kinds,
            Node::Union(union) => (union.members.clone().into_iter())
                .try_fold(0, |kinds, member| Some(kinds | self.find_kinds(member, depth + 1)?))?,
            wrapper => self.find_kinds(wrapper.wrapped()?, depth + 1)?,
        };
        self.kinds[id.index()] = kinds;
        Some(kinds)
    }

    fn find_tag(&self, members: &[Id]) -> Option<Tag> {
        let Node::Object(first) = self.core(members[0]) else { return None };
        first.keys.iter().find_map(|key| self.tag_by(key, members))
    }

    /// The tag, if every member gives `key` fixed strings that no other member does.
    fn tag_by(&self, key: &str, members: &[Id]) -> Option<Tag> {
        let mut tag = Tag { key: key.to_owned(), values: Names::default(), members: Vec::new() };
        for &member in members {
            let Node::Object(object) = self.core(member) else { return None };
            let field = object.fields[object.keys.find(key)?];
            let Node::Choice(choice) = self.core(field.node) else { return None };
            if !choice.others.is_empty() {
                return None;
            }
            for value in choice.strings.iter() {
                if tag.values.find(value).is_some() {
                    return None;
                }
                tag.values.push(value);
                tag.members.push(member);
            }
        }
        Some(tag)
    }
}
