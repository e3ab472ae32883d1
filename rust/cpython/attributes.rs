//! Reading the same attributes from many instances of a class.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyType, PyWeakrefReference};

use super::Obj;
use super::recipe::slot_of;

pub struct Attributes {
    /// Weak, so that a cache of these keeps no class alive.
    class: Py<PyWeakrefReference>,
    /// Each name, and where an instance has a slot for it, or else zero.
    places: Vec<(Py<PyString>, usize)>,
}

impl Attributes {
    pub fn new(class: &Bound<'_, PyType>, names: Vec<Bound<'_, PyString>>) -> PyResult<Self> {
        // SAFETY: it is a live class.
        let getter = unsafe { (*class.as_type_ptr()).tp_getattro };
        let usual: ffi::getattrofunc = ffi::PyObject_GenericGetAttr;
        let direct = cfg!(not(Py_GIL_DISABLED))
            && getter.is_some_and(|getter| std::ptr::fn_addr_eq(getter, usual));
        let place = |name: Bound<'_, PyString>| {
            let slot = if direct { slot_of(class, &name)? } else { 0 };
            Ok((name.unbind(), slot))
        };
        let places = names.into_iter().map(place).collect::<PyResult<_>>()?;
        Ok(Self { class: PyWeakrefReference::new(class)?.unbind(), places })
    }

    #[inline(always)]
    pub fn of<'py>(&self, instance: &Obj<'py>) -> impl Iterator<Item = PyResult<Obj<'py>>> {
        let py = instance.py();
        let class = self.class.bind(py).upgrade();
        let laid_out = class.is_some_and(|class| class.as_ptr() == instance.get_type_ptr().cast());
        self.places.iter().map(move |(name, slot)| {
            // SAFETY: the class has this slot, as has any that `__class__` could be set to. It holds
            // an object or null, and the GIL keeps other threads from changing it.
            let held = (laid_out && *slot != 0).then(|| unsafe {
                Bound::from_borrowed_ptr_or_opt(
                    py,
                    instance.as_ptr().byte_add(*slot).cast::<*mut ffi::PyObject>().read(),
                )
            });
            held.flatten().map_or_else(|| instance.getattr(name.bind(py)), Ok)
        })
    }
}
