//! JSON Schema documents.
//!
//! The keywords that tools use become nodes. Where a document has any other, the nodes leave it
//! out, and so admit more than the document does. They still find and mend the usual slips, and
//! the `jsonschema` crate then gives the verdict.

use std::sync::Arc;

use foldhash::HashMap;
use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, ValidationError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use serde_json::Value;
use smallvec::SmallVec;

use super::Compiler;
use super::chains::longest_chain;
use crate::bridge::config_error;
use crate::cpython::{Fill, Member, Obj, Recipe, Storage, new_key};
use crate::json::{Decimal, Text};
use crate::plan::{
    Array, Choice, Guard, Id, Keywords, Label, Length, Node, NumberRules, Numeric, Object,
    StringRules, Union, target_of,
};
use crate::walk::shorten;
use crate::write;

/// Keywords that say something about one kind of value, and that we compile.
const TYPED: [&str; 21] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
    "items",
    "prefixItems",
    "additionalItems",
    "minItems",
    "maxItems",
    "uniqueItems",
    "properties",
    "required",
    "additionalProperties",
    "propertyNames",
    "minProperties",
    "maxProperties",
    "dependentRequired",
];
/// Keywords that we compile where they stand alone.
const SOLE: [&str; 6] = ["$ref", "anyOf", "oneOf", "allOf", "enum", "const"];
const RARE: [&str; 12] = [
    "not",
    "if",
    "contains",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
    "unevaluatedItems",
    "unevaluatedProperties",
    "$dynamicRef",
    "$recursiveRef",
    "contentMediaType",
    "contentEncoding",
];
/// Signs of a document that draft 7 would misread.
const NEWER: [&str; 6] =
    ["$defs", "prefixItems", "dependent", "unevaluated", "$anchor", "Contains"];
const TYPES: [&str; 6] = ["null", "boolean", "number", "string", "array", "object"];

struct Document<'c, 'd, 'py> {
    compiler: &'c mut Compiler<'py>,
    root: &'d Value,
    draft: Draft,
    floats: bool,
    references: HashMap<&'d str, Id>,
    /// References whose targets are not compiled yet.
    pending: Vec<(&'d Value, Id)>,
    /// The `oneOf` nodes.
    exclusive: Vec<Id>,
    /// Some keyword was left out.
    relaxed: bool,
}

impl<'py> Compiler<'py> {
    /// With `floats`, a `number` stands for a Python float, and so must fit one.
    #[inline(never)]
    pub(super) fn document(&mut self, document: &Obj<'py>, floats: bool) -> PyResult<Id> {
        let py = self.py;
        let refuse =
            |why: String| config_error(py, format!("the JSON Schema cannot be used: {why}"));
        let invalid = |error: ValidationError<'_>| {
            let (place, value) = (error.instance_path().to_string(), error.instance().to_string());
            let value = shorten(&value, 48);
            refuse(match error.kind() {
                // The crate would say only that it fits no part of the meta-schema.
                ValidationErrorKind::AnyOf { .. } if place.ends_with("/type") => format!(
                    "at #{place}: expected integer, {} or a list of those, got {value}",
                    TYPES.join(", ")
                ),
                _ => format!("at #{place}: {}", error.masked_with(value)),
            })
        };
        let text = write::faithfully(document)?;
        let root: Value = serde_json::from_str(&text).map_err(|error| refuse(error.to_string()))?;
        let has_inner_id = has_inner_id(&root, true);
        let chain = longest_chain(&root, !has_inner_id).map_err(refuse)?;
        // The crate checks the document against its draft, and resolves every reference in it.
        let options = || jsonschema::options().offline().should_validate_formats(false);
        let (draft, validator) = match options().build(&root) {
            Ok(validator) => (Draft::Draft202012.detect(&root), validator),
            Err(error) if root.get("$schema").is_some() => return Err(invalid(error)),
            // Many tools write draft 7, such as an array for `items`, and do not say so.
            Err(error) => match options().with_draft(Draft::Draft7).build(&root) {
                Ok(validator) if !NEWER.iter().any(|keyword| text.contains(keyword)) => {
                    (Draft::Draft7, validator)
                }
                _ => return Err(invalid(error)),
            },
        };

        let (references, pending, exclusive) = Default::default();
        let mut document = Document {
            compiler: self,
            root: &root,
            draft,
            floats,
            references,
            pending,
            exclusive,
            relaxed: false,
        };
        let mut id = if has_inner_id || draft == Draft::Draft4 {
            document.relax(Id::ANY)
        } else {
            document.compile()?
        };
        if document.relaxed {
            id = self.plan.add(Node::Guard(id, Arc::new(Guard::new(validator, &root, chain))));
        }
        // A boolean schema is given back as the object that means the same.
        let text = if root.is_object() {
            text
        } else {
            (if root == true { "{}" } else { r#"{"not":{}}"# }).into()
        };
        Ok(self
            .plan
            .add_labelled(Node::Alias(id), Label { document: Some(text), ..Label::default() }))
    }
}

/// Whether a subschema may change the base that references resolve against.
fn has_inner_id(value: &Value, is_root: bool) -> bool {
    match value {
        Value::Object(members) => {
            (!is_root && members.get("$id").is_some_and(Value::is_string))
                || members.values().any(|member| has_inner_id(member, false))
        }
        Value::Array(items) => items.iter().any(|item| has_inner_id(item, false)),
        _ => false,
    }
}

fn strings(value: Option<&Value>) -> impl Iterator<Item = &str> {
    value.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

fn has_type(value: &Value, name: &str) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) if name == "integer" => {
            Decimal::parse(number.to_string().as_bytes()).integer().is_some()
        }
        Value::Number(_) => name == "number",
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

impl<'d> Document<'_, 'd, '_> {
    fn compile(&mut self) -> PyResult<Id> {
        if !matches!(self.draft, Draft::Draft202012 | Draft::Draft7) {
            // Read as draft 7, the drafts on either side of it admit no less than they should.
            (self.draft, self.relaxed) = (Draft::Draft7, true);
        }
        let id = self.schema(self.root)?;
        while let Some((target, alias)) = self.pending.pop() {
            let inner = self.schema(target)?;
            self.compiler.plan.replace(alias, Node::Alias(inner));
        }
        // Members that admit too much could match twice where the document's would not.
        for &union in self.exclusive.iter().filter(|_| self.relaxed) {
            if let Node::Union(members) = &self.compiler.plan[union] {
                self.compiler.plan.replace(union, Union::node(members.members.clone(), false));
            }
        }
        Ok(id)
    }

    fn relax(&mut self, id: Id) -> Id {
        self.relaxed = true;
        id
    }

    fn add(&mut self, node: Node) -> Id {
        self.compiler.plan.add(node)
    }

    fn optional(&mut self, schema: Option<&'d Value>) -> PyResult<Id> {
        schema.map_or(Ok(Id::ANY), |schema| self.schema(schema))
    }

    fn all(&mut self, schemas: Option<&'d Value>) -> PyResult<Vec<Id>> {
        schemas
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .map(|schema| self.schema(schema))
            .collect()
    }

    fn schema(&mut self, schema: &'d Value) -> PyResult<Id> {
        let Value::Object(keywords) = schema else {
            return Ok(if schema == false { Id::NEVER } else { Id::ANY });
        };
        if self.draft == Draft::Draft7
            && let Some(Value::String(reference)) = keywords.get("$ref")
        {
            return Ok(self.reference(reference));
        }
        // From 2019-09 on, the content keywords only annotate.
        let asserts =
            |keyword: &&&str| self.draft == Draft::Draft7 || !keyword.starts_with("content");
        let has = |keyword: &&str| keywords.contains_key(*keyword);
        self.relaxed |= RARE.iter().filter(asserts).any(has);

        let types: SmallVec<[&str; 6]> = match keywords.get("type") {
            Some(Value::String(name)) => [&name[..]].into_iter().collect(),
            names @ Some(_) => strings(names).collect(),
            None => TYPES.into(),
        };
        let mut sole = SOLE.into_iter().filter(has);
        let (first, constrained) = (sole.next(), TYPED.iter().any(has));
        self.relaxed |= sole.next().is_some() || (first.is_some() && constrained);
        match first.map(|keyword| (keyword, &keywords[keyword])) {
            Some(("enum", Value::Array(values))) => self.choice(values, &types),
            Some(("const", value)) => self.choice(std::slice::from_ref(value), &types),
            Some(_) if constrained => self.typed(keywords, &types),
            Some((keyword, value)) => {
                self.relaxed |= has(&"type");
                self.combination(keyword, value)
            }
            None if !constrained && !has(&"type") => Ok(Id::ANY),
            None => self.typed(keywords, &types),
        }
    }

    fn combination(&mut self, keyword: &str, value: &'d Value) -> PyResult<Id> {
        if let Value::String(reference) = value {
            return Ok(self.reference(reference));
        }
        let members = self.all(Some(value))?;
        Ok(match (keyword, &members[..]) {
            (_, [only]) => *only,
            ("allOf", _) => self.relax(members.first().copied().unwrap_or(Id::ANY)),
            _ => {
                let union = self.add(Union::node(members.into(), keyword == "oneOf"));
                self.exclusive.extend((keyword == "oneOf").then_some(union));
                union
            }
        })
    }

    fn reference(&mut self, reference: &'d str) -> Id {
        if let Some(&id) = self.references.get(reference) {
            return id;
        }
        let Some(target) = target_of(self.root, reference) else {
            return self.relax(Id::ANY);
        };
        let id = self.add(Node::Never);
        self.references.insert(reference, id);
        self.pending.push((target, id));
        id
    }

    fn choice(&mut self, values: &[Value], types: &[&str]) -> PyResult<Id> {
        let mut choice = Box::<Choice>::default();
        for value in values.iter().filter(|value| types.iter().any(|name| has_type(value, name))) {
            match value {
                Value::String(text) => {
                    let string = PyString::new(self.compiler.py, text);
                    self.compiler.add_string_choice(&mut choice, text, &string);
                }
                _ => self.compiler.add_other_choice(&mut choice, value.to_string(), None)?,
            }
        }
        Ok(if choice.written.is_empty() { Id::NEVER } else { self.add(Node::Choice(choice)) })
    }

    fn typed(&mut self, keywords: &'d Keywords, types: &[&str]) -> PyResult<Id> {
        let mut members = SmallVec::new();
        for &name in types {
            members.push(match name {
                "null" => Id::NULL,
                "boolean" => Id::BOOL,
                "integer" if types.contains(&"number") => continue,
                "integer" => self.number(keywords, Numeric::Integer, Id::INTEGER),
                "number" if self.floats => self.number(keywords, Numeric::Float, Id::FLOAT),
                "number" => self.number(keywords, Numeric::AsSent, Id::NUMBER),
                "string" => match StringRules::read(None, keywords) {
                    Ok(None) => Id::STRING,
                    Ok(rules) => self.add(Node::String(rules)),
                    Err(_) => self.relax(Id::STRING),
                },
                "array" => self.array(keywords)?,
                _ => self.object(keywords)?,
            });
        }
        Ok(if members.len() == 1 { members[0] } else { self.add(Union::node(members, false)) })
    }

    fn number(&mut self, keywords: &Keywords, numeric: Numeric, plain: Id) -> Id {
        NumberRules::read(None, keywords)
            .map_or(plain, |rules| self.add(Node::Number(numeric, Some(rules))))
    }

    fn array(&mut self, keywords: &'d Keywords) -> PyResult<Id> {
        let (prefix, rest) = match (self.draft, keywords.get("items")) {
            (Draft::Draft7, items @ Some(Value::Array(_))) => {
                (items, keywords.get("additionalItems"))
            }
            (Draft::Draft7, items) => (None, items),
            (_, items) => (keywords.get("prefixItems"), items),
        };
        let mut array = Array { prefix: self.all(prefix)?, ..Array::of(self.optional(rest)?) };
        array.length = Length::ANY.read(keywords, "Items");
        array.unique = keywords.get("uniqueItems").is_some_and(|unique| unique == true);
        Ok(self.add(Node::Array(Box::new(array))))
    }

    fn object(&mut self, keywords: &'d Keywords) -> PyResult<Id> {
        let py = self.compiler.py;
        let extra = keywords
            .get("additionalProperties")
            .filter(|_| !keywords.contains_key("patternProperties"));
        let mut object = Box::new(Object::with_extra(self.optional(extra)?));
        for (key, schema) in
            keywords.get("properties").and_then(Value::as_object).into_iter().flatten()
        {
            object.add_field(key, self.schema(schema)?, false);
        }
        // A key that is named without being described is a field like any other key's.
        let field = |object: &mut Object, key: &str| {
            object.keys.find(key).unwrap_or_else(|| {
                object.add_field(key, object.extra, false);
                object.fields.len() - 1
            })
        };
        for key in strings(keywords.get("required")) {
            let index = field(&mut object, key);
            object.fields[index].required = true;
        }
        let dependencies =
            keywords.get("dependentRequired").filter(|_| self.draft != Draft::Draft7);
        for (key, needed) in dependencies.and_then(Value::as_object).into_iter().flatten() {
            for needed in strings(Some(needed)) {
                let pair = (field(&mut object, key), field(&mut object, needed));
                object.dependencies.push(pair);
            }
        }
        match self.optional(keywords.get("propertyNames"))? {
            Id::ANY | Id::STRING => {}
            names if object.fields.is_empty() => object.extra_key = names,
            _ => self.relaxed = true,
        }
        object.length = Length::ANY.read(keywords, "Properties");
        object.has_count_rules = object.length != Length::ANY || !object.dependencies.is_empty();

        let plan = &mut self.compiler.plan;
        let member = |key| {
            let key = new_key(py, Text::new(key)).map_err(|_| PyErr::fetch(py))?;
            Ok(Member::new(Some(plan.keep(&key)), Fill::Nothing))
        };
        let members = object.keys.iter().map(member).collect::<PyResult<_>>()?;
        object.recipe = Recipe::new(py, Storage::Dict, members, false)?;
        Ok(self.add(Node::Object(object)))
    }
}
