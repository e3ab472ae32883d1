//! A plan's JSON Schema.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyInt, PyList, PyString};

use super::rules::Keywords;
use super::{Array, Choice, Id, Length, Node, Numeric, Object, Plan};
use crate::cpython::Handle;
use crate::json::Kind;
use crate::limits::MAX_SCHEMA_DEPTH;
use crate::walk::parse;
use crate::{bridge, write};

type Dict<'py> = Bound<'py, PyDict>;

struct Emitter<'p, 'py> {
    py: Python<'py>,
    plan: &'p Plan,
    /// How many places refer to each node, up to two.
    uses: Vec<u8>,
    references: Vec<(Id, String)>,
    definitions: Dict<'py>,
}

impl Plan {
    pub fn json_schema<'py>(&self, py: Python<'py>) -> PyResult<Dict<'py>> {
        // The root is always written out, since providers want to see its `type`.
        let mut root = self.root;
        while let Node::Hook(hook) = &self[root]
            && self.label(root).description.is_none()
            && self.label(root).annotations.is_empty()
        {
            root = hook.inner;
        }
        if let Some(document) = &self.label(root).document {
            return Ok(parse(py, document)?.cast_into()?);
        }
        let (uses, definitions) = (vec![0; self.nodes.len()], PyDict::new(py));
        let mut emitter = Emitter { py, plan: self, uses, references: Vec::new(), definitions };
        emitter.count_uses(root);
        let schema = emitter.write_out(root, true, 0)?;
        if !emitter.definitions.is_empty() {
            schema.set_item("$defs", emitter.definitions)?;
        }
        Ok(schema)
    }
}

impl<'py> Emitter<'_, 'py> {
    fn count_uses(&mut self, root: Id) {
        let mut pending = Vec::with_capacity(16);
        pending.push(root);
        while let Some(id) = pending.pop() {
            let (uses, label) = (&mut self.uses[id.index()], self.plan.label(id));
            *uses = (*uses + 1).min(2);
            if (*uses > 1 && label.name.is_some()) || label.document.is_some() {
                continue;
            }
            match &self.plan[id] {
                Node::Array(array) => pending.extend(array.prefix.iter().chain([&array.rest])),
                Node::Object(object) => {
                    let fields = object.fields.iter().map(|field| field.node);
                    pending.extend(fields.chain([object.extra, object.extra_key]));
                }
                Node::Union(union) => pending.extend(&union.members),
                other => pending.extend(other.wrapped()),
            }
        }
    }

    /// A node's schema where it is used: in place, or as a reference if it has several uses.
    fn schema(&mut self, id: Id, depth: u32) -> PyResult<Dict<'py>> {
        let Some(name) = self.plan.label(id).name.filter(|_| self.uses[id.index()] > 1) else {
            return self.write_out(id, false, depth);
        };
        let known = self.references.iter().position(|(other, _)| *other == id);
        let index = known.unwrap_or(self.references.len());
        if known.is_none() {
            let name =
                bridge::call(self.py, "reserve_name", (name.bind(self.py), &self.definitions))?;
            self.references.push((id, format!("#/$defs/{name}")));
            let definition = self.write_out(id, false, depth)?;
            self.definitions.set_item(name, definition)?;
        }
        let reference = PyDict::new(self.py);
        reference.set_item("$ref", &self.references[index].1)?;
        Ok(reference)
    }

    fn write_out(&mut self, id: Id, is_root: bool, depth: u32) -> PyResult<Dict<'py>> {
        let (py, label, depth) = (self.py, self.plan.label(id), depth + 1);
        if depth > 4 * MAX_SCHEMA_DEPTH {
            return Err(bridge::config_error(py, "the type is nested too deeply"));
        }
        let schema = match (&label.document, self.plan[id].wrapped()) {
            (Some(document), _) => {
                bridge::call(py, "embed", (parse(py, document)?, &self.definitions))?.cast_into()?
            }
            (None, Some(inner)) if is_root => self.write_out(inner, true, depth)?,
            (None, Some(inner)) => self.schema(inner, depth)?,
            (None, None) => self.assertions(id, depth)?,
        };
        for annotations in &label.annotations {
            schema.update(parse(py, annotations)?.cast::<PyDict>()?.as_mapping())?;
        }
        self.set_description(&schema, label.description)?;
        Ok(schema)
    }

    fn set_description(&self, schema: &Dict<'py>, description: Option<Handle>) -> PyResult<()> {
        let Some(text) = description else { return Ok(()) };
        schema.set_item(intern!(self.py, "description"), text.bind(self.py))
    }

    fn assertions(&mut self, id: Id, depth: u32) -> PyResult<Dict<'py>> {
        let (py, schema, mut rules) = (self.py, PyDict::new(self.py), Keywords::new());
        let set_type = |name| schema.set_item(intern!(py, "type"), name);
        match &self.plan[id] {
            Node::Never => schema.set_item("not", PyDict::new(py))?,
            Node::Null => set_type(intern!(py, "null"))?,
            Node::Bool => set_type(intern!(py, "boolean"))?,
            Node::Number(numeric, number_rules) => {
                let whole = *numeric == Numeric::Integer;
                set_type(if whole { intern!(py, "integer") } else { intern!(py, "number") })?;
                number_rules.iter().for_each(|them| them.write(&mut rules));
            }
            Node::String(string_rules) => {
                set_type(intern!(py, "string"))?;
                string_rules.iter().for_each(|them| them.write(&mut rules));
            }
            Node::Choice(choice) => self.choice(&schema, choice)?,
            Node::Array(array) => {
                set_type(intern!(py, "array"))?;
                self.array(&schema, array, depth)?;
                array.length.write(&mut rules, "Items");
            }
            Node::Object(object) => {
                set_type(intern!(py, "object"))?;
                self.object(&schema, object, depth)?;
                object.length.write(&mut rules, "Properties");
            }
            Node::Union(union) => {
                schema.set_item(intern!(py, "anyOf"), self.schemas(&union.members, depth)?)?;
            }
            Node::Any | Node::Raw(_) | Node::Alias(_) | Node::Hook(_) | Node::Guard(..) => {}
        }
        for (keyword, value) in rules {
            schema.set_item(keyword, parse(py, &value.to_string())?)?;
        }
        Ok(schema)
    }

    fn schemas(&mut self, ids: &[Id], depth: u32) -> PyResult<Vec<Dict<'py>>> {
        ids.iter().map(|&id| self.schema(id, depth)).collect()
    }

    fn choice(&self, schema: &Dict<'py>, choice: &Choice) -> PyResult<()> {
        let (py, values) = (self.py, PyList::empty(self.py));
        for written in &choice.written {
            values.append(parse(py, written)?)?;
        }
        if choice.kinds == Kind::String.bit() {
            schema.set_item(intern!(py, "type"), intern!(py, "string"))?;
        } else if values.iter().all(|value| value.is_exact_instance_of::<PyInt>()) {
            schema.set_item(intern!(py, "type"), intern!(py, "integer"))?;
        }
        schema.set_item(intern!(py, "enum"), values)
    }

    fn array(&mut self, schema: &Dict<'py>, array: &Array, depth: u32) -> PyResult<()> {
        if !array.prefix.is_empty() {
            schema.set_item("prefixItems", self.schemas(&array.prefix, depth)?)?;
        }
        // `maxItems` closes a tuple already.
        if array.rest != Id::NEVER || array.length == Length::ANY {
            schema.set_item(intern!(self.py, "items"), self.schema(array.rest, depth)?)?;
        }
        if array.unique {
            schema.set_item("uniqueItems", true)?;
        }
        Ok(())
    }

    fn object(&mut self, schema: &Dict<'py>, object: &Object, depth: u32) -> PyResult<()> {
        let (py, properties, required) = (self.py, PyDict::new(self.py), PyList::empty(self.py));
        for (field, label) in object.fields.iter().zip(&object.labels) {
            let Some(key) = label.key.filter(|_| field.node != Id::NEVER) else { continue };
            let property = self.schema(field.node, depth)?;
            self.set_description(&property, label.description)?;
            if let Some(default) = label.default.and_then(|value| as_json(&value.bind(py))) {
                property.set_item(intern!(py, "default"), default)?;
            }
            properties.set_item(key.bind(py), property)?;
            if field.required {
                required.append(key.bind(py))?;
            }
        }
        if !object.is_mapping {
            schema.set_item(intern!(py, "properties"), properties)?;
        }
        if !required.is_empty() {
            schema.set_item(intern!(py, "required"), required)?;
        }
        if object.extra_key != Id::STRING {
            schema.set_item("propertyNames", self.schema(object.extra_key, depth)?)?;
        }
        let keyword = intern!(py, "additionalProperties");
        match object.extra {
            Id::NEVER => schema.set_item(keyword, false),
            Id::ANY => schema.set_item(keyword, true),
            extra => schema.set_item(keyword, self.schema(extra, depth)?),
        }
    }
}

/// A default as plain JSON data, if it has such a form.
fn as_json<'py>(value: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
    let plain = value.is_none()
        || value.is_exact_instance_of::<PyBool>()
        || value.is_exact_instance_of::<PyInt>()
        || value.cast_exact::<PyString>().is_ok_and(|text| text.to_str().is_ok());
    if plain {
        return Some(value.clone());
    }
    parse(value.py(), &write::faithfully(value).ok()?).ok()
}
