//! What a walk makes of the values that it reads: Python objects, or nothing.

use std::borrow::Cow;

use foldhash::HashSet;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFrozenSet, PyInt, PySet, PyTuple};
use smallvec::SmallVec;

use crate::cpython::{self, Handle, Obj, Recipe, raised};
use crate::json::{Reader, Step, Text};
use crate::plan::Collection;

pub type Items<V> = SmallVec<[V; 16]>;

/// A key, and whether it is known to be ASCII.
type Key<'t> = (Cow<'t, str>, bool);

pub trait Sink<'py>: Copy {
    type Value;
    /// The members of an object whose keys the plan does not list.
    type Extras<'t>: Default;
    const BUILDS: bool;

    /// The value of anything at all, for a sink that builds nothing.
    fn unbuilt(self) -> Option<Self::Value> {
        None
    }
    fn null(self) -> Self::Value;
    fn bool(self, value: bool) -> Self::Value;
    fn int(self, value: i64) -> Step<Self::Value>;
    fn big_int(self, digits: &[u8]) -> Step<Self::Value>;
    fn float(self, value: impl FnOnce() -> f64) -> Step<Self::Value>;
    /// Take the string at the cursor.
    fn string(self, json: &mut Reader<'_>) -> Step<Self::Value>;
    fn text(self, text: Text<'_>) -> Step<Self::Value>;
    fn constant(self, value: Handle) -> Self::Value;
    fn finished(self, value: Obj<'py>) -> Self::Value;
    /// `None` if a set would lose an item, or cannot hold one.
    fn collection(
        self,
        kind: Collection,
        items: &mut Items<Self::Value>,
    ) -> Step<Option<Self::Value>>;
    /// Add a member, under `converted` if there is one. Is its key new?
    fn add_extra<'t>(
        self,
        extras: &mut Self::Extras<'t>,
        key: Key<'t>,
        converted: Option<Self::Value>,
        value: Self::Value,
    ) -> Step<bool>;
    fn mapping(self, extras: Self::Extras<'_>) -> Self::Value;
    fn record(
        self,
        recipe: &Recipe,
        values: &mut [Option<Self::Value>],
        sent: usize,
    ) -> Step<Self::Value>;
    fn extend_record(self, record: &Self::Value, extras: Self::Extras<'_>) -> Step<()>;
}

#[derive(Clone, Copy)]
pub struct Build<'py>(pub Python<'py>);

impl<'py> Sink<'py> for Build<'py> {
    type Value = Obj<'py>;
    type Extras<'t> = Option<Bound<'py, PyDict>>;
    const BUILDS: bool = true;

    #[inline(always)]
    fn null(self) -> Obj<'py> {
        self.0.None().into_bound(self.0)
    }

    #[inline(always)]
    fn bool(self, value: bool) -> Obj<'py> {
        PyBool::new(self.0, value).to_owned().into_any()
    }

    #[inline(always)]
    fn int(self, value: i64) -> Step<Obj<'py>> {
        cpython::new_int(self.0, value)
    }

    #[cold]
    fn big_int(self, digits: &[u8]) -> Step<Obj<'py>> {
        raised(self.0, self.0.get_type::<PyInt>().call1((digits,)))
    }

    #[inline(always)]
    fn float(self, value: impl FnOnce() -> f64) -> Step<Obj<'py>> {
        cpython::new_float(self.0, value())
    }

    #[inline(always)]
    fn string(self, json: &mut Reader<'_>) -> Step<Obj<'py>> {
        self.text(json.string()?)
    }

    #[inline(always)]
    fn text(self, text: Text<'_>) -> Step<Obj<'py>> {
        cpython::new_string(self.0, text)
    }

    #[inline(always)]
    fn constant(self, value: Handle) -> Obj<'py> {
        value.get(self.0)
    }

    fn finished(self, value: Obj<'py>) -> Obj<'py> {
        value
    }

    #[inline(always)]
    fn collection(self, kind: Collection, items: &mut Items<Obj<'py>>) -> Step<Option<Obj<'py>>> {
        let (py, count) = (self.0, items.len());
        let collection = match kind {
            Collection::List => return cpython::new_list(py, items).map(Some),
            Collection::Tuple => PyTuple::new(py, items.drain(..)).map(Bound::into_any),
            Collection::Set => PySet::new(py, items.drain(..)).map(Bound::into_any),
            Collection::FrozenSet => PyFrozenSet::new(py, items.drain(..)).map(Bound::into_any),
        };
        let collection = match collection {
            Err(error) if error.is_instance_of::<PyTypeError>(py) => {
                cpython::discard(error);
                return Ok(None);
            }
            other => raised(py, other)?,
        };
        Ok((raised(py, collection.len())? == count).then_some(collection))
    }

    #[inline(always)]
    fn add_extra<'t>(
        self,
        extras: &mut Self::Extras<'t>,
        (key, known_ascii): Key<'t>,
        converted: Option<Obj<'py>>,
        value: Obj<'py>,
    ) -> Step<bool> {
        let key = match converted {
            Some(key) => key,
            None => cpython::new_key(self.0, Text { utf8: &key, known_ascii })?,
        };
        cpython::insert(extras.get_or_insert_with(|| PyDict::new(self.0)), &key, &value)
    }

    #[inline(always)]
    fn mapping(self, extras: Self::Extras<'_>) -> Obj<'py> {
        extras.unwrap_or_else(|| PyDict::new(self.0)).into_any()
    }

    #[inline(always)]
    fn record(
        self,
        recipe: &Recipe,
        values: &mut [Option<Obj<'py>>],
        sent: usize,
    ) -> Step<Obj<'py>> {
        recipe.make(self.0, values, sent)
    }

    fn extend_record(self, record: &Obj<'py>, extras: Self::Extras<'_>) -> Step<()> {
        let extend =
            |extras: Bound<'py, PyDict>| record.cast::<PyDict>()?.update(extras.as_mapping());
        raised(self.0, extras.map_or(Ok(()), extend))
    }
}

/// The keys seen in one object.
#[derive(Default)]
pub struct SeenKeys<'t> {
    first: SmallVec<[Cow<'t, str>; 12]>,
    later: Option<Box<HashSet<Cow<'t, str>>>>,
}

#[derive(Clone, Copy)]
pub struct Check;

impl<'py> Sink<'py> for Check {
    type Value = ();
    type Extras<'t> = SeenKeys<'t>;
    const BUILDS: bool = false;

    fn unbuilt(self) -> Option<()> {
        Some(())
    }

    fn null(self) {}
    fn bool(self, _: bool) {}
    fn constant(self, _: Handle) {}
    fn finished(self, _: Obj<'py>) {}
    fn mapping(self, _: SeenKeys<'_>) {}

    fn int(self, _: i64) -> Step<()> {
        Ok(())
    }

    fn big_int(self, _: &[u8]) -> Step<()> {
        Ok(())
    }

    fn float(self, _: impl FnOnce() -> f64) -> Step<()> {
        Ok(())
    }

    #[inline(always)]
    fn string(self, json: &mut Reader<'_>) -> Step<()> {
        json.skip_string()
    }

    fn text(self, _: Text<'_>) -> Step<()> {
        Ok(())
    }

    fn collection(self, _: Collection, _: &mut Items<()>) -> Step<Option<()>> {
        Ok(Some(()))
    }

    #[inline]
    fn add_extra<'t>(
        self,
        seen: &mut SeenKeys<'t>,
        (key, _): Key<'t>,
        _: Option<()>,
        (): (),
    ) -> Step<bool> {
        if seen.first.contains(&key) {
            return Ok(false);
        }
        if seen.first.len() < seen.first.inline_size() {
            seen.first.push(key);
            return Ok(true);
        }
        Ok(seen.later.get_or_insert_default().insert(key))
    }

    fn record(self, _: &Recipe, _: &mut [Option<()>], _: usize) -> Step<()> {
        Ok(())
    }

    fn extend_record(self, (): &(), _: SeenKeys<'_>) -> Step<()> {
        Ok(())
    }
}
