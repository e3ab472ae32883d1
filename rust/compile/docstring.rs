//! Descriptions from a docstring in the Google, NumPy or Sphinx style.

use pyo3::prelude::*;
use pyo3::types::PyDict;

#[derive(Clone, Copy)]
struct Line<'t> {
    indent: usize,
    /// Without the space at either end.
    text: &'t str,
}

/// Headings of sections that describe parameters or fields.
const PARAMETERS: [&str; 10] = [
    "args",
    "arguments",
    "parameters",
    "params",
    "keyword args",
    "keyword arguments",
    "kwargs",
    "other parameters",
    "attributes",
    "fields",
];
/// Headings of sections that are about the code, and of no use to a model.
const DROPPED: [&str; 6] = ["returns", "return", "yields", "yield", "raises", "throws"];
const SPHINX_PARAMETERS: [&str; 8] =
    ["param", "parameter", "arg", "argument", "key", "keyword", "ivar", "var"];
const SPHINX_DROPPED: [&str; 9] =
    ["type", "vartype", "rtype", "return", "returns", "yield", "yields", "raise", "raises"];

fn is_among(word: &str, words: &[&str]) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

fn is_underline(line: Option<&Line<'_>>) -> bool {
    line.is_some_and(|line| line.text.len() >= 3 && line.text.bytes().all(|byte| byte == b'-'))
}

/// The lines, with the first, which follows the quotes, at the margin of the others.
fn lines_of(text: &str) -> Vec<Line<'_>> {
    let line = |line| Line { indent: str::len(line) - line.trim_start().len(), text: line.trim() };
    let mut lines: Vec<_> = text.lines().map(line).collect();
    let margin =
        lines.iter().skip(1).filter(|line| !line.text.is_empty()).map(|line| line.indent).min();
    for line in lines.iter_mut().skip(1) {
        line.indent = line.indent.saturating_sub(margin.unwrap_or(0));
    }
    lines.iter_mut().take(1).for_each(|first| first.indent = 0);
    lines
}

/// How many of `lines` are blank or indented more than `indent`.
fn indented(lines: &[Line<'_>], indent: usize) -> usize {
    lines.iter().take_while(|line| line.text.is_empty() || line.indent > indent).count()
}

fn joined(first: &str, rest: &[Line<'_>]) -> String {
    let mut text = first.trim().to_owned();
    for line in rest.iter().filter(|line| !line.text.is_empty()) {
        text.extend([if text.is_empty() { "" } else { " " }, line.text]);
    }
    text
}

/// Split `name (type): text` at the colon that is outside any brackets.
fn split_entry(entry: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    let colon = entry.find(|c| {
        depth += i32::from(matches!(c, '(' | '[')) - i32::from(matches!(c, ')' | ']'));
        c == ':' && depth == 0
    })?;
    Some((entry[..colon].split('(').next()?, &entry[colon + 1..]))
}

/// The text without its parameter and result sections, and the description of each parameter.
#[pyfunction]
pub fn parse_docstring<'py>(py: Python<'py>, text: &str) -> PyResult<(String, Bound<'py, PyDict>)> {
    let (lines, described) = (lines_of(text), PyDict::new(py));
    let describe = |names: &str, description: String| {
        let mut names = names.split(',').filter(|_| !description.is_empty());
        names.try_for_each(|name| {
            described.set_item(name.trim().trim_matches(['*', '`', '\\']), &description)
        })
    };
    let (mut summary, mut rest) = (String::with_capacity(text.len()), &lines[..]);
    while let [line, after @ ..] = rest {
        let numpy = is_underline(after.first());
        let heading =
            if numpy { line.text } else { line.text.strip_suffix(':').unwrap_or_default() };
        let sphinx = line.text.strip_prefix(':').and_then(|field| field.split_once(':'));
        let role = sphinx.and_then(|(head, _)| head.split(' ').next()).unwrap_or_default();
        if is_among(heading, &PARAMETERS) || is_among(heading, &DROPPED) {
            let after = &after[usize::from(numpy)..];
            let (mut body, tail) = after.split_at(section_length(after, line.indent, numpy));
            while let [entry, others @ ..] = body
                && is_among(heading, &PARAMETERS)
            {
                let length = if entry.text.is_empty() { 0 } else { indented(others, entry.indent) };
                if let Some((names, first)) =
                    split_entry(entry.text).or(numpy.then_some((entry.text, "")))
                {
                    describe(names, joined(if numpy { "" } else { first }, &others[..length]))?;
                }
                body = &others[length..];
            }
            rest = tail;
        } else if is_among(role, &SPHINX_PARAMETERS) || is_among(role, &SPHINX_DROPPED) {
            let (continued, tail) = after.split_at(indented(after, line.indent));
            if let Some((head, first)) = sphinx.filter(|_| is_among(role, &SPHINX_PARAMETERS)) {
                describe(head.rsplit(' ').next().unwrap_or_default(), joined(first, continued))?;
            }
            rest = tail;
        } else {
            if !line.text.is_empty() {
                summary.extend(std::iter::repeat_n(' ', line.indent));
            }
            summary.extend([line.text, "\n"]);
            rest = after;
        }
    }
    Ok((summary.trim().to_owned(), described))
}

/// How many of the lines after a heading belong to its section.
fn section_length(lines: &[Line<'_>], indent: usize, numpy: bool) -> usize {
    if numpy {
        return (0..lines.len())
            .find(|&index| is_underline(lines.get(index + 1)))
            .unwrap_or(lines.len());
    }
    let first = lines.iter().position(|line| !line.text.is_empty()).unwrap_or(lines.len());
    if lines.get(first).is_none_or(|line| line.indent > indent) {
        return indented(lines, indent);
    }
    // The entries are level with their heading, as when it follows the opening quotes.
    let is_heading =
        |line: &Line<'_>| line.text.strip_suffix(':').is_some_and(|word| is_among(word, &DROPPED));
    first
        + lines[first..]
            .iter()
            .take_while(|line| !line.text.is_empty() && !is_heading(line))
            .count()
}
