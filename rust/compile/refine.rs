//! Adding the constraints and descriptions of `Annotated` to a node.

use pyo3::prelude::*;

use super::Compiler;
use crate::bridge::config_error;
use crate::cpython::Obj;
use crate::plan::{Id, Keywords, Label, Node, NumberRules, StringRules, Union};
use crate::write;

impl<'py> Compiler<'py> {
    /// `rules` and `annotations` are dicts of keywords. `minLength` and `maxLength` bound any size.
    #[inline(never)]
    pub(super) fn refine(
        &mut self,
        mut id: Id,
        rules: &Obj<'py>,
        description: &Obj<'py>,
        annotations: &Obj<'py>,
    ) -> PyResult<Id> {
        if rules.is_truthy()? {
            let keywords: Keywords =
                serde_json::from_str(&write::faithfully(rules)?).map_err(|_| {
                    config_error(self.py, format!("the constraints {rules} are not all finite"))
                })?;
            for (keyword, value) in keywords {
                let rule = Keywords::from_iter([(keyword.clone(), value)]);
                id = self.constrain(id, &rule)?.ok_or_else(|| {
                    config_error(
                        self.py,
                        format!("the constraint {keyword} does not apply to this type"),
                    )
                })?;
            }
        }
        let annotations =
            annotations.is_truthy()?.then(|| write::faithfully(annotations)).transpose()?;
        let description = self.keep_unless_none(description);
        if description.is_none() && annotations.is_none() {
            return Ok(id);
        }
        let label =
            Label { description, annotations: Vec::from_iter(annotations), ..Label::default() };
        Ok(self.plan.add_labelled(Node::Alias(id), label))
    }

    /// A copy of the node with one more rule, or `None` if the rule is about another kind of value.
    fn constrain(&mut self, id: Id, rule: &Keywords) -> PyResult<Option<Id>> {
        let is_length = rule.keys().all(|keyword| keyword.ends_with("Length"));
        let is_pattern = rule.contains_key("pattern");
        let node = match self.plan[id].clone() {
            Node::Number(numeric, rules) if !is_length && !is_pattern => {
                Node::Number(numeric, NumberRules::read(rules, rule))
            }
            Node::String(rules) if is_length || is_pattern => Node::String(
                StringRules::read(rules, rule).map_err(|why| config_error(self.py, why))?,
            ),
            Node::Array(mut array) if is_length => {
                array.length = array.length.read(rule, "Length");
                Node::Array(array)
            }
            Node::Object(mut object) if is_length => {
                (object.length, object.has_count_rules) =
                    (object.length.read(rule, "Length"), true);
                Node::Object(object)
            }
            Node::Union(union) => {
                let mut members = union.members.clone();
                for member in &mut members {
                    *member = self
                        .deeper(|compiler| compiler.constrain(*member, rule))?
                        .unwrap_or(*member);
                }
                if members == union.members {
                    return Ok(None);
                }
                Union::node(members, false)
            }
            Node::Alias(inner) => match self.deeper(|compiler| compiler.constrain(inner, rule))? {
                Some(inner) => Node::Alias(inner),
                None => return Ok(None),
            },
            Node::Hook(mut hook) => match self.constrain(hook.inner, rule)? {
                Some(inner) => {
                    // No short cut may pass the inner node now, since it has the rule.
                    (hook.inner, hook.class, hook.format) = (inner, None, None);
                    Node::Hook(hook)
                }
                None => return Ok(None),
            },
            _ => return Ok(None),
        };
        let label = self.plan.label(id).clone();
        if label.document.is_some() {
            return Ok(None);
        }
        Ok(Some(self.plan.add_labelled(node, Label { name: None, ..label })))
    }
}
