//! YAML's grammar, by a port of libyaml. go-yaml is another, so the two agree on layout.

use std::io::Read;

use libyaml_safer::{EventData, MappingStyle, Mark, Parser, ScalarStyle, SequenceStyle};

use super::{Error, Style};
use crate::panics;

/// The parser compares each with all before it.
const MAX_TAG_DIRECTIVES: usize = 100;
const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

pub(super) struct Event {
    pub kind: Kind,
    pub anchor: Option<String>,
    pub tag: Option<String>,
    /// Counted from 1.
    pub line: usize,
    pub column: usize,
    /// In bytes. A block has no mark that opens or closes it, and so an empty one.
    pub span: std::ops::Range<usize>,
}

pub(super) enum Kind {
    Scalar(String, Style),
    Alias(String),
    Open { is_map: bool, is_flow: bool },
    Close,
    EndOfDocument,
}

/// Gives each event to `take`, whose error is about that event's line.
pub(super) fn read(text: &str, mut take: impl FnMut(Event) -> Result<(), String>) -> Result<(), Error> {
    check_characters(text)?;
    let mut parser = Parser::new();
    // As kubectl does, it ends the last line. The parser would panic if a block of text ended without that.
    parser.set_input(text.as_bytes().chain(if text.ends_with('\n') { &b""[..] } else { b"\n" }));
    let mut line = 1;
    loop {
        // It also panics on a comma straight after a tag.
        let event = panics::catch(|| parser.parse());
        let event = event.ok_or_else(|| invalid(text, line, "a tag needs a space after it"))?;
        let event = event.map_err(|error| describe(text, &error))?;
        if event.data == EventData::StreamEnd {
            return Ok(());
        }
        if let Some(event) = convert(text, event) {
            line = event.line;
            take(event).map_err(|message| Error { line, message })?;
        }
    }
}

fn convert(text: &str, event: libyaml_safer::Event) -> Option<Event> {
    let (mut start, end) = (event.start_mark, event.end_mark);
    let (kind, anchor, tag) = match event.data {
        EventData::Scalar { anchor, tag, value, style, .. } => {
            let style = match style {
                ScalarStyle::Plain => Style::Plain,
                ScalarStyle::Literal => Style::Literal,
                _ => Style::Quoted,
            };
            (Kind::Scalar(value, style), anchor, tag)
        }
        EventData::Alias { anchor } => (Kind::Alias(anchor), None, None),
        EventData::SequenceStart { anchor, tag, style, .. } => {
            (Kind::Open { is_map: false, is_flow: style == SequenceStyle::Flow }, anchor, tag)
        }
        EventData::MappingStart { anchor, tag, style, .. } => {
            (Kind::Open { is_map: true, is_flow: style == MappingStyle::Flow }, anchor, tag)
        }
        EventData::SequenceEnd | EventData::MappingEnd => (Kind::Close, None, None),
        EventData::DocumentEnd { .. } => (Kind::EndOfDocument, None, None),
        _ => return None,
    };
    let index = |mark: Mark| (mark.index as usize).min(text.len());
    // A collection starts after its anchor and tag.
    if matches!(kind, Kind::Open { .. }) && start != end {
        let sign = u64::from(matches!(text.as_bytes()[..index(end)], [.., b'[' | b'{' | b'-']));
        start = end;
        start.index -= sign;
        start.column = start.column.saturating_sub(sign);
    }
    let (line, column) = (start.line as usize + 1, start.column as usize);
    Some(Event { kind, anchor, tag, line, column, span: index(start)..index(end) })
}

/// Whether YAML lets it stand in a text as it is.
pub(super) fn is_printable(c: char) -> bool {
    matches!(c, '\t' | '\n' | '\r' | '\u{85}') || !(c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'))
}

fn check_characters(text: &str) -> Result<(), Error> {
    if let Some((at, c)) = text.char_indices().find(|(_, c)| !is_printable(*c)) {
        let message = match c {
            '\0' => "the text holds a NUL byte; save it as UTF-8".into(),
            _ => format!("the text holds the control character U+{:04X}; remove it, or use an escape", u32::from(c)),
        };
        return Err(Error { line: text[..at].matches('\n').count() + 1, message });
    }
    let directives = text.match_indices("%TAG").filter(|(at, _)| text[..*at].ends_with(LINE_BREAKS));
    if directives.count() > MAX_TAG_DIRECTIVES {
        return Err(Error { line: 1, message: format!("more than {MAX_TAG_DIRECTIVES} %TAG directives; use fewer") });
    }
    Ok(())
}

fn describe(text: &str, error: &libyaml_safer::Error) -> Error {
    let problem = error.problem();
    // These are noticed far from their cause.
    let is_late = problem.starts_with("could not find") || problem.starts_with("found unexpected end");
    let mark = error.context_mark().filter(|_| is_late).or(error.problem_mark());
    let line = mark.map_or(0, |mark| mark.line as usize) + 1;
    let problem = match problem {
        "found unexpected ':'" => "within brackets, a ':' needs a space after it, or quotes around its text".into(),
        _ => [Some(problem), error.context()].into_iter().flatten().collect::<Vec<_>>().join(" "),
    };
    invalid(text, line.min(text.lines().count()).max(1), &problem)
}

fn invalid(text: &str, line: usize, problem: &str) -> Error {
    let hint = |line: &str| match line.trim_start_matches(' ') {
        line if line.starts_with('\t') => Some("; indent with spaces, not tabs"),
        line if line.starts_with("```") => Some("; remove the Markdown fence"),
        line if line.contains(r"\'") && problem.contains("escape") => Some(r"; write ' without the \"),
        line => line.contains('\u{a0}').then_some("; replace the no-break spaces with plain ones"),
    };
    let hint = text.lines().skip(line.saturating_sub(2)).take(3).find_map(hint).unwrap_or_default();
    Error { line, message: format!("not valid YAML: {problem}{hint}") }
}
