//! Turning the values of an object's fields into a dict or an instance.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};

use super::dict::Template;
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

/// Where the fields go. A class is named only if calling it would do no more than store them.
#[derive(Clone, Copy, Default)]
pub enum Storage {
    #[default]
    Dict,
    Instance(Handle),
    /// A msgspec Struct, which stays out of the collector's sight until it holds a container.
    Struct(Handle),
}

#[derive(Clone, Default)]
pub struct Recipe {
    template: Option<Template>,
    storage: Storage,
    members: Vec<Member>,
}

/// The offset of the slot that `class` has for `name`, or else zero.
fn slot_of(class: &Bound<'_, PyType>, name: &Obj<'_>) -> PyResult<usize> {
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
    pub fn new(
        py: Python<'_>,
        storage: Storage,
        mut members: Vec<Member>,
        slotted: bool,
        kept: &mut Vec<Py<PyAny>>,
    ) -> PyResult<Self> {
        let mut template = None;
        match storage {
            Storage::Instance(class) | Storage::Struct(class) => {
                let class = class.bind(py).cast::<PyType>()?;
                for member in members.iter_mut().filter(|_| slotted) {
                    if let Some(name) = member.name {
                        member.slot = slot_of(&class, &name.bind(py))?;
                    }
                }
            }
            Storage::Dict => {
                let names: Option<Vec<_>> = members.iter().map(|member| member.name).collect();
                template = Template::new(py, names.unwrap_or_default().into_iter(), kept)?;
            }
        }
        Ok(Self { template, storage, members })
    }

    pub fn class(&self) -> Option<Handle> {
        match self.storage {
            Storage::Dict => None,
            Storage::Instance(class) | Storage::Struct(class) => Some(class),
        }
    }

    /// `values` has a place for each field, of which `sent` are filled. They are taken.
    #[inline(always)]
    pub fn make<'py>(
        &self,
        py: Python<'py>,
        values: &mut [Option<Obj<'py>>],
        sent: usize,
    ) -> Step<Obj<'py>> {
        assert_eq!(values.len(), self.members.len());
        match (self.storage, self.template) {
            (Storage::Dict, Some(template)) if sent == values.len() => template.fill(py, values),
            (Storage::Dict, _) => self.dict(py, values),
            (Storage::Instance(class) | Storage::Struct(class), _) => {
                if sent < values.len() {
                    self.fill_defaults(py, values)?;
                }
                self.instance(py, class, values)
            }
        }
    }

    fn dict<'py>(&self, py: Python<'py>, values: &mut [Option<Obj<'py>>]) -> Step<Obj<'py>> {
        let dict = PyDict::new(py);
        for (member, value) in self.members.iter().zip(values) {
            if let (Some(name), Some(value)) = (member.name, value.take()) {
                raised(py, dict.set_item(name.bind(py), value))?;
            }
        }
        Ok(dict.into_any())
    }

    fn fill_defaults<'py>(&self, py: Python<'py>, values: &mut [Option<Obj<'py>>]) -> Step<()> {
        for (member, value) in self.members.iter().zip(values).filter(|(_, value)| value.is_none())
        {
            *value = match member.fill {
                Fill::Nothing => None,
                Fill::Value(default) => Some(default.get(py)),
                Fill::Factory(factory) => Some(raised(py, factory.bind(py).call0())?),
            };
        }
        Ok(())
    }

    #[inline(always)]
    fn instance<'py>(
        &self,
        py: Python<'py>,
        class: Handle,
        values: &mut [Option<Obj<'py>>],
    ) -> Step<Obj<'py>> {
        let class = class.0.as_ptr().cast::<ffi::PyTypeObject>();
        let is_struct = matches!(self.storage, Storage::Struct(_));
        // SAFETY: `new` checked that this is a class and found its slots, which start out null.
        unsafe {
            let instance = match (*class).tp_new {
                Some(new) if !is_struct => {
                    new(class, PyTuple::empty(py).as_ptr(), std::ptr::null_mut())
                }
                _ => ffi::PyType_GenericAlloc(class, 0),
            };
            let instance = owned(py, instance)?;
            let mut holds_container = false;
            for (member, value) in self.members.iter().zip(values) {
                let (Some(name), Some(value)) = (member.name, value.take()) else { continue };
                holds_container |= is_container(&value);
                if member.slot != 0 {
                    let slot = instance.as_ptr().byte_add(member.slot).cast::<*mut ffi::PyObject>();
                    ffi::Py_XDECREF(slot.replace(value.into_ptr()));
                } else if ffi::PyObject_GenericSetAttr(
                    instance.as_ptr(),
                    name.0.as_ptr(),
                    value.as_ptr(),
                ) != 0
                {
                    return Err(Stop);
                }
            }
            if is_struct && !holds_container && is_container(&instance) {
                ffi::PyObject_GC_UnTrack(instance.as_ptr().cast());
            }
            Ok(instance)
        }
    }
}
