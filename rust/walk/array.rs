//! Arrays.

use foldhash::{HashMap, HashSet};

use super::sink::{Items, Sink};
use super::{Segment, Walk};
use crate::json::{Step, Stop};
use crate::plan::{Array, Broken, Id};

impl<'py> Walk<'_, 'py> {
    #[inline(never)]
    pub(super) fn array<S: Sink<'py>>(&mut self, sink: S, array: &Array) -> Step<S::Value> {
        let start = self.json.pos;
        let mut items = Items::new();
        let (mut count, mut sound) = (0, true);
        let mut more = self.json.open(b']')?;
        while more {
            let item_start = self.json.pos;
            // Items past the end of a tuple get one fault between them, for its length.
            let node = if count < array.length.max { array.item(count) } else { Id::ANY };
            match self.value(sink, node) {
                Ok(item) if S::BUILDS => items.push(item),
                Ok(_) => {}
                Err(Stop) => {
                    self.go_on_after(item_start, || Segment::Index(count))?;
                    sound = false;
                }
            }
            count += 1;
            more = self.json.more(b']')?;
        }
        if !array.length.admits(count) {
            self.require(start, array.length.check(count, "item"))?;
        }
        if array.unique && count > 1 && !self.has_unique_items(start)? {
            return Err(
                self.breaks(start, Broken("duplicate_item", "no item to appear twice".into()))
            );
        }
        if !sound {
            return Err(Stop);
        }
        sink.collection(array.collection, &mut items)?.ok_or_else(|| {
            self.breaks(
                start,
                Broken("duplicate_item", "distinct items that a set can hold".into()),
            )
        })
    }

    /// Read again the array that ends at the cursor.
    #[inline(never)]
    fn has_unique_items(&mut self, start: usize) -> Step<bool> {
        let (mut seen, mut unique) = (HashSet::default(), true);
        let mut long = HashMap::default();
        let mut abridge = |text: String| {
            if text.len() < 256 {
                return text;
            }
            let count = long.len();
            format!("#{}", long.entry(text).or_insert(count))
        };
        self.json.pos = start;
        let mut more = self.json.open(b']')?;
        while more {
            unique &= seen.insert(self.json.abridged(&mut abridge)?);
            more = self.json.more(b']')?;
        }
        Ok(unique)
    }
}
