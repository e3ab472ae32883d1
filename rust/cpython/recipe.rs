//! Turning the values of an object's fields into a dict or an instance.

use std::ptr::null_mut;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyNone, PySet, PyType};
use pyo3::{ffi, intern};

use super::dict::{Template, insert};
use super::{Handle, Obj, is_container, owned, raised};
use crate::json::{Step, Stop};

/// What a field gets when it was not sent.
#[derive(Clone, Copy)]
pub enum Fill {
    Nothing,
    Value(Handle),
    Factory(Handle),
}

#[derive(Clone, Copy)]
pub struct Member {
    /// `None` for a field that is checked but not stored, such as a Struct's tag.
    pub name: Option<Handle>,
    pub fill: Fill,
    /// Where an instance has a slot for it, or else zero.
    slot: usize,
}

impl Member {
    pub fn new(name: Option<Handle>, fill: Fill) -> Self {
        Self { name, fill, slot: 0 }
    }
}

/// A few are held inline, which spares a cache miss when many schemas take turns.
pub type Members = smallvec::SmallVec<[Member; 5]>;

/// Where the fields go. A class is named only if calling it would do no more than store them.
#[derive(Clone, Copy, Default)]
pub enum Storage {
    #[default]
    Dict,
    Instance(Handle),
    /// A msgspec Struct, which stays out of the collector's sight until it holds a container.
    Struct(Handle),
    /// A pydantic model, which also records the fields that were sent.
    Model(Handle),
}

#[derive(Clone, Default)]
pub struct Recipe {
    template: Option<Template>,
    storage: Storage,
    members: Members,
    /// The instance is nothing but a slot for each member.
    only_slots: bool,
}

/// The offset of the slot that `class` has for `name`, or else zero.
pub(super) fn slot_of(class: &Bound<'_, PyType>, name: &Obj<'_>) -> PyResult<usize> {
    let Some(descriptor) = class.getattr_opt(name.cast()?)? else { return Ok(0) };
    // SAFETY: the descriptor's fields are read only once its type is known.
    unsafe {
        if ffi::Py_TYPE(descriptor.as_ptr()) != &raw mut ffi::PyMemberDescr_Type {
            return Ok(0);
        }
        let descriptor = &*descriptor.as_ptr().cast::<ffi::PyMemberDescrObject>();
        let member = &*descriptor.d_member.cast::<ffi::PyMemberDef>();
        let applies = ffi::PyType_IsSubtype(class.as_type_ptr(), descriptor.d_common.d_type) != 0;
        Ok(if applies && member.type_code == ffi::Py_T_OBJECT_EX {
            member.offset as usize
        } else {
            0
        })
    }
}

impl Recipe {
    /// Only if the class is `slotted` can any member have a slot.
    pub fn new(
        py: Python<'_>,
        storage: Storage,
        members: Members,
        slotted: bool,
    ) -> PyResult<Self> {
        let mut recipe = Self { template: None, storage, members, only_slots: false };
        if let Some(class) = recipe.class() {
            let class = class.bind(py).cast::<PyType>()?;
            for member in recipe.members.iter_mut().filter(|_| slotted) {
                member.slot = member.name.map_or(Ok(0), |name| slot_of(&class, &name.bind(py)))?;
            }
            let slots = recipe.members.iter().filter(|member| member.slot != 0).count();
            // SAFETY: it is a live class.
            let class = unsafe { &*class.as_type_ptr() };
            recipe.only_slots = slots
                == recipe.members.iter().filter_map(|member| member.name).count()
                && class.tp_basicsize as usize
                    == size_of::<ffi::PyObject>() + slots * size_of::<usize>()
                && class.tp_dictoffset == 0;
        }
        // From 3.13 on an instance holds its attributes inline, which is cheaper than any dict.
        let has_dict = match storage {
            Storage::Dict | Storage::Model(_) => true,
            Storage::Instance(_) => !slotted && cfg!(not(Py_3_13)),
            Storage::Struct(_) => false,
        };
        if has_dict {
            recipe.template = Template::new(py, &recipe.members)?;
        }
        Ok(recipe)
    }

    pub fn class(&self) -> Option<Handle> {
        match self.storage {
            Storage::Dict => None,
            Storage::Instance(class) | Storage::Struct(class) | Storage::Model(class) => {
                Some(class)
            }
        }
    }

    /// `values` has a place for each field, of which `sent` are filled. They are all taken.
    #[inline(always)]
    pub fn make<'py>(
        &self,
        py: Python<'py>,
        values: &mut [Option<Obj<'py>>],
        sent: usize,
    ) -> Step<Obj<'py>> {
        assert_eq!(values.len(), self.members.len());
        let class = match self.storage {
            Storage::Dict => return self.dict(py, values, sent),
            Storage::Model(class) => return self.model(py, class, values, sent),
            Storage::Instance(class) | Storage::Struct(class) => class,
        };
        if sent < values.len() {
            self.fill_defaults(py, values)?;
        }
        match self.template {
            _ if self.only_slots => self.slotted(py, class, values),
            Some(_) => self.with_dict(py, class, values),
            None => self.with_attributes(py, class, values),
        }
    }

    #[inline(never)]
    fn dict<'py>(
        &self,
        py: Python<'py>,
        values: &mut [Option<Obj<'py>>],
        sent: usize,
    ) -> Step<Obj<'py>> {
        if let Some(template) = self.template.as_ref().filter(|template| template.suits(sent)) {
            return template.fill(py, &self.members, values, sent);
        }
        let dict = PyDict::new(py);
        for (member, value) in self.members.iter().zip(values) {
            if let (Some(value), Some(name)) = (value.take(), member.name) {
                insert(&dict, &name.bind(py), &value)?;
            }
        }
        Ok(dict.into_any())
    }

    /// Give a value to every field that was not sent.
    fn fill_defaults<'py>(&self, py: Python<'py>, values: &mut [Option<Obj<'py>>]) -> Step<()> {
        for (member, value) in self.members.iter().zip(values).filter(|(_, value)| value.is_none())
        {
            *value = match member.fill {
                Fill::Nothing => unreachable!("a field with no default is required"),
                Fill::Value(default) => Some(default.get(py)),
                Fill::Factory(factory) => Some(raised(py, factory.bind(py).call0())?),
            };
        }
        Ok(())
    }

    /// Every value is present.
    #[inline(always)]
    fn slotted<'py>(
        &self,
        py: Python<'py>,
        class: Handle,
        values: &mut [Option<Obj<'py>>],
    ) -> Step<Obj<'py>> {
        // SAFETY: `new` found that the instance is a header and these slots. Each is written
        // before the collector or any other code can see the instance.
        unsafe {
            let class = class.0.as_ptr().cast();
            let collected = ffi::PyType_IS_GC(class) != 0;
            let instance =
                if collected { ffi::PyObject_GC_New(class) } else { ffi::PyObject_New(class) };
            let instance = owned(py, instance)?;
            let mut tracked = !matches!(self.storage, Storage::Struct(_));
            for (member, value) in self.members.iter().zip(values) {
                if let Some(value) = value.take().filter(|_| member.slot != 0) {
                    tracked |= is_container(&value);
                    fill_slot(&instance, member.slot, value);
                }
            }
            if tracked && collected {
                ffi::PyObject_GC_Track(instance.as_ptr().cast());
            }
            Ok(instance)
        }
    }

    /// Every value is present.
    #[inline(never)]
    fn with_dict<'py>(
        &self,
        py: Python<'py>,
        class: Handle,
        values: &mut [Option<Obj<'py>>],
    ) -> Step<Obj<'py>> {
        let dict = self.dict(py, values, values.len())?;
        // SAFETY: it is a class whose instances have a `__dict__`, and need nothing else set up.
        unsafe {
            let instance = owned(py, ffi::PyType_GenericAlloc(class.0.as_ptr().cast(), 0))?;
            match ffi::PyObject_GenericSetDict(instance.as_ptr(), dict.as_ptr(), null_mut()) {
                0 => Ok(instance),
                _ => Err(Stop),
            }
        }
    }

    #[inline(never)]
    fn with_attributes<'py>(
        &self,
        py: Python<'py>,
        class: Handle,
        values: &mut [Option<Obj<'py>>],
    ) -> Step<Obj<'py>> {
        // SAFETY: it is a class whose instances need nothing but their attributes set.
        let instance = unsafe { owned(py, ffi::PyType_GenericAlloc(class.0.as_ptr().cast(), 0))? };
        for (member, value) in self.members.iter().zip(values) {
            match (value.take(), member.name) {
                // SAFETY: the instance is new, so the slot is empty.
                (Some(value), _) if member.slot != 0 => unsafe {
                    fill_slot(&instance, member.slot, value)
                },
                (Some(value), Some(name)) => store(&instance, &name.bind(py), &value)?,
                _ => {}
            }
        }
        Ok(instance)
    }

    #[inline(never)]
    fn model<'py>(
        &self,
        py: Python<'py>,
        class: Handle,
        values: &mut [Option<Obj<'py>>],
        sent: usize,
    ) -> Step<Obj<'py>> {
        let given = self.members.iter().zip(&*values).filter(|(_, value)| value.is_some());
        let names = given.filter_map(|(member, _)| Some(member.name?.bind(py)));
        let names = raised(py, PySet::new(py, names))?;
        if sent < values.len() {
            self.fill_defaults(py, values)?;
        }
        let (model, none) = (self.with_dict(py, class, values)?, PyNone::get(py));
        store(&model, intern!(py, "__pydantic_fields_set__"), &names)?;
        store(&model, intern!(py, "__pydantic_extra__"), &none)?;
        store(&model, intern!(py, "__pydantic_private__"), &none)?;
        Ok(model)
    }
}

/// # Safety
/// `instance` has a slot at this offset, which owns nothing yet.
#[inline(always)]
unsafe fn fill_slot(instance: &Obj<'_>, slot: usize, value: Obj<'_>) {
    // SAFETY: the caller's promise.
    unsafe { instance.as_ptr().byte_add(slot).cast::<*mut ffi::PyObject>().write(value.into_ptr()) }
}

/// `object.__setattr__`, which a frozen class does not stop.
#[inline(always)]
fn store(instance: &Obj<'_>, name: &Obj<'_>, value: &Obj<'_>) -> Step<()> {
    // SAFETY: all three are live objects.
    match unsafe { ffi::PyObject_GenericSetAttr(instance.as_ptr(), name.as_ptr(), value.as_ptr()) }
    {
        0 => Ok(()),
        _ => Err(Stop),
    }
}
