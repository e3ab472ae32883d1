//! Local repair: edits for slips that have exactly one reading, made to text that is not valid.

use super::notes::{Edit, Fault, Notes, Path};
use super::sink::Check;
use super::{Walk, write_path};
use crate::json::{Kind, Stop, Syntax, Text, escape_line_breaks};
use crate::limits::MAX_DESCRIBED_REPAIRS;
use crate::plan::{Id, Node};

/// What a look over a whole text found.
pub(super) struct Survey {
    pub faults: Vec<Fault>,
    /// The text to build from, if it has no faults and is not the one that was sent.
    pub mended: Option<String>,
    pub repairs: Repairs,
    malformed: bool,
}

/// What was mended. Most callers never ask, so it is put into words late.
#[derive(Default)]
pub struct Repairs {
    of_whole_text: Vec<&'static str>,
    edits: Vec<Edit>,
}

impl Walk<'_, '_> {
    /// Note a replacement for the text from `start` to the cursor.
    pub(super) fn edit(
        &mut self,
        start: usize,
        replacement: String,
        why: Option<&'static str>,
    ) -> Stop {
        let repair = why.map(|why| (why, Path::new()));
        self.notes.edits.push(Edit { at: start, end: self.json.pos, replacement, repair });
        Stop
    }

    /// Remove the member from `start` to the cursor, an optional one whose `null` does not fit.
    pub(super) fn leave_out(&mut self, start: usize) {
        self.notes.forget_from(start);
        self.edit(start, String::new(), Some("took null as left out"));
    }

    /// If the value from `start` to the cursor is a string with JSON in it of a kind that `id`
    /// admits, note the edit that unwraps it or the faults of what is inside.
    pub(super) fn unwrap_string(&mut self, id: Id, start: usize) -> bool {
        if self.json.byte_at(start) != b'"' {
            return false;
        }
        let content = self.key_at(start);
        let first = content.trim_ascii_start().bytes().next().and_then(Kind::starting_with);
        if first.is_none_or(|kind| kind == Kind::String || self.plan.kinds(id) & kind.bit() == 0) {
            return false;
        }
        let survey = self.survey_of(Text::new(&content), id);
        if survey.malformed {
            return false;
        }
        if survey.faults.is_empty() {
            let json = survey.mended.unwrap_or_else(|| content.into_owned());
            self.edit(start, json, Some("read the JSON inside a string"));
        }
        self.notes
            .faults
            .extend(survey.faults.into_iter().map(|fault| Fault { at: start, ..fault }));
        true
    }

    /// Survey another text that stands where the cursor is.
    fn survey_of(&mut self, text: Text<'_>, id: Id) -> Survey {
        let mut inner = Walk::new(self.plan, text, self.py);
        (inner.json.depth, inner.indirection) = (self.json.depth, self.indirection + 1);
        (inner.mend, inner.reread) = (self.mend, self.reread);
        let survey = inner.survey(id);
        self.reread = inner.reread;
        survey
    }

    /// Find every fault in the text, and if all of them are slips, mend them.
    pub(super) fn survey(&mut self, id: Id) -> Survey {
        let (text, depth) = (self.json.text.utf8, self.json.depth);
        self.explain = true;
        _ = self.document(Check, id);
        if self.mend
            && self.json.error == Some(Syntax::ControlCharacter)
            && let Some(escaped) = escape_line_breaks(text)
        {
            self.json.depth = depth;
            return self.survey_instead(
                escaped,
                id,
                "kept a raw line break or tab inside a string",
            );
        }
        if self.mend
            && depth == 0
            && (self.json.error.is_some() || !self.notes.faults.is_empty())
            && matches!(text.trim_ascii(), "" | "null")
            && let Node::Object(object) = self.plan.core(id)
            && !object.is_mapping
        {
            // Where fields are required, the hint then names them.
            return self.survey_instead("{}".into(), id, "took empty arguments as {}");
        }
        self.note_syntax_error();
        let Notes { faults, edits } = std::mem::take(&mut self.notes);
        let mendable = faults.is_empty() && !edits.is_empty();
        Survey {
            mended: mendable.then(|| apply(text, &edits)),
            repairs: Repairs { of_whole_text: Vec::new(), edits },
            faults,
            malformed: self.json.error.is_some(),
        }
    }

    fn survey_instead(&mut self, text: String, id: Id, why: &'static str) -> Survey {
        let mut survey = self.survey_of(Text::new(&text), id);
        survey.mended.get_or_insert(text);
        survey.repairs.of_whole_text.insert(0, why);
        survey
    }
}

fn apply(text: &str, edits: &[Edit]) -> String {
    let (mut out, mut pos) = (String::with_capacity(text.len()), 0);
    for edit in edits {
        out.extend([&text[pos.min(edit.at)..edit.at], &edit.replacement]);
        pos = edit.end;
        if edit.replacement.is_empty() {
            // A member goes with the comma before it, or else the one after.
            out.truncate(out.trim_ascii_end().len());
            if out.ends_with(',') {
                out.pop();
            } else if let Some(rest) = text[pos..].trim_ascii_start().strip_prefix(',') {
                pos = text.len() - rest.len();
            }
        }
    }
    out + &text[pos..]
}

impl Repairs {
    pub fn describe(&self) -> Vec<String> {
        let (first, rest) = self.edits.split_at(self.edits.len().min(MAX_DESCRIBED_REPAIRS));
        let line = |(why, path): &(&str, Path)| {
            let mut line = String::new();
            write_path(&mut line, path);
            line + if path.is_empty() { "" } else { ": " } + why
        };
        let mut lines: Vec<_> = self.of_whole_text.iter().map(|&why| why.to_owned()).collect();
        lines.extend(first.iter().filter_map(|edit| edit.repair.as_ref()).map(line));
        match rest.iter().filter(|edit| edit.repair.is_some()).count() {
            0 => {}
            more => lines.push(format!("{more} more repairs")),
        }
        lines
    }
}
