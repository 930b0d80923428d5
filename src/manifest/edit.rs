//! Changes entries of a manifest where they stand, so that its comments and layout survive.

use std::ops::Range;

use serde_json::{Value as Json, json};

use super::{Step, below, emit, node_at, parse, workload::Workload};
use crate::yaml::{self, Style, Value, Yaml};

pub(super) enum Edit {
    /// In the map at `path`, puts an entry in the place of the key `replaces`, or first if there is none.
    Put { path: Vec<Step>, replaces: String, key: String, value: Yaml },
    /// Adds to the end of the list at `path`, which is not empty.
    Append { path: Vec<Step>, items: Vec<Yaml> },
}

/// The text with each document's edits made, and `more` documents after them.
/// `None` if that text would not read back as intended, which is a bug here.
pub(super) fn apply(text: &str, documents: &[(&Yaml, Vec<Edit>)], more: &[Yaml]) -> Option<String> {
    let is_json = yaml::is_json(text);
    let mut splices = Vec::new();
    let mut intended = Vec::new();
    for (document, edits) in documents {
        let mut edited = (*document).clone();
        edits.iter().try_for_each(|edit| edit.make(&mut edited))?;
        if !edits.is_empty() {
            let in_place = edits.iter().map(|edit| edit.splice(document, text)).collect::<Option<Vec<_>>>();
            let mut range = trimmed(text, document.span.clone());
            // An item may go after a comment on the document's last line.
            range.end = in_place.iter().flatten().map(|(splice, _)| splice.end).fold(range.end, usize::max);
            let in_place = in_place.and_then(|splices| splice(text, range.clone(), splices));
            let reads_back = |text: &String| {
                reads_as(&format!("{}{text}\n", " ".repeat(document.column)), std::slice::from_ref(&edited))
            };
            // Anchors can tie an entry to others. The document is then written anew, without them.
            splices.push((
                range,
                in_place.filter(reads_back).unwrap_or_else(|| lines(emit::block(&edited), document.column)),
            ));
        }
        intended.push(edited);
    }
    let mut output = splice(text, 0..text.len(), splices)?;
    // kubectl takes a file that starts like this for JSON alone.
    if !is_json && !more.is_empty() && output.trim_start().starts_with('{') {
        output.insert_str(0, "---\n");
    }
    for document in more {
        output += if output.ends_with('\n') { "" } else { "\n" };
        output +=
            &if is_json { emit::flow(document, true) } else { format!("---\n{}", emit::block(document).join("\n")) };
        output += "\n";
    }
    if text.contains("\r\n") && output != text {
        output = output.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    reads_as(&output, &[&intended, more].concat()).then_some(output)
}

impl Edit {
    pub fn set(path: Vec<Step>, key: &str, value: Yaml) -> Self {
        Self::Put { path, replaces: key.into(), key: key.into(), value }
    }

    /// Sets one of the pod's annotations, removes others, and adds a label that it lacks.
    pub fn metadata(
        workload: &Workload,
        set: Option<(&str, Yaml)>,
        remove: &[&str],
        label: Option<(&str, Yaml)>,
    ) -> Vec<Self> {
        let path = |keys| below(&workload.template_path, keys);
        let entries = |keys| node_at(workload.template, keys).map_or(&[][..], Yaml::entries);
        let mut edits = Vec::new();
        // Maps that are written whole.
        let mut maps = Vec::new();
        if remove.is_empty() && (set.is_none() || !workload.annotations().is_empty()) {
            edits.extend(set.map(|(key, value)| Self::set(path(&["metadata", "annotations"]), key, value)));
        } else {
            let stays = |key: &str| !remove.contains(&key) && set.as_ref().is_none_or(|(new, _)| *new != key);
            let old = workload.annotations().iter().filter_map(|(key, value)| Some((key.text()?, value.clone())));
            maps.push(("annotations", emit::map(set.clone().into_iter().chain(old.filter(|(key, _)| stays(key))))));
        }
        let labels = entries(&["metadata", "labels"]);
        match label.filter(|(key, _)| labels.iter().all(|(own, _)| own.text() != Some(*key))) {
            Some(label) if labels.is_empty() => maps.push(("labels", emit::map([label]))),
            Some((key, value)) => edits.push(Self::set(path(&["metadata", "labels"]), key, value)),
            None => {}
        }
        if entries(&["metadata"]).is_empty() && !maps.is_empty() {
            edits.push(Self::set(path(&[]), "metadata", emit::map(maps)));
        } else {
            edits.extend(maps.into_iter().map(|(key, map)| Self::set(path(&["metadata"]), key, map)));
        }
        edits
    }

    fn path(&self) -> &[Step] {
        let (Self::Put { path, .. } | Self::Append { path, .. }) = self;
        path
    }

    /// As operations of a JSON patch.
    pub fn operations(&self) -> Vec<Json> {
        let escape = |key: &str| format!("/{}", key.replace('~', "~0").replace('/', "~1"));
        let step = |step: &Step| match step {
            Step::Key(key) => escape(key),
            Step::Index(i) => format!("/{i}"),
        };
        let pointer: String = self.path().iter().map(step).collect();
        let add =
            |key, value| json!({"op": "add", "path": pointer.clone() + &escape(key), "value": emit::to_json(value)});
        match self {
            Self::Put { replaces, key, value, .. } if replaces == key => vec![add(key, value)],
            Self::Put { replaces, key, value, .. } => {
                vec![json!({"op": "remove", "path": pointer.clone() + &escape(replaces)}), add(key, value)]
            }
            Self::Append { items, .. } => items.iter().map(|item| add("-", item)).collect(),
        }
    }

    fn make(&self, document: &mut Yaml) -> Option<()> {
        let node = self.path().iter().try_fold(document, |node, step| match (step, &mut node.value) {
            (Step::Index(i), Value::List(items)) => items.get_mut(*i),
            (Step::Key(key), Value::Map(entries)) => {
                entries.iter_mut().rfind(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
            }
            _ => None,
        })?;
        match (self, &mut node.value) {
            (Self::Put { replaces, key, value, .. }, Value::Map(entries)) => {
                let entry = (emit::string(key), value.clone());
                match entries.iter().rposition(|(name, _)| name.text() == Some(replaces)) {
                    Some(i) => entries[i] = entry,
                    None => entries.insert(0, entry),
                }
            }
            (Self::Append { items, .. }, Value::List(list)) => list.extend_from_slice(items),
            _ => return None,
        }
        Some(())
    }

    fn splice(&self, document: &Yaml, source: &str) -> Option<(Range<usize>, String)> {
        let node = self.path().iter().try_fold(document, |node, step| match step {
            Step::Index(i) => node.items().get(*i),
            Step::Key(key) => node.get(key),
        })?;
        match self {
            Self::Put { replaces, key, value, .. } => {
                splice_entry(node, replaces, &emit::map([(key.as_str(), value.clone())]), source)
            }
            Self::Append { items, .. } => splice_items(node, items, source),
        }
    }
}

fn splice_entry(map: &Yaml, replaces: &str, entry: &Yaml, source: &str) -> Option<(Range<usize>, String)> {
    let (key, value) = map.entry(replaces).or(map.entries().first())?;
    let (text, separator) = if starts_with(map, '{', source) {
        let text = emit::flow(entry, starts_with(key, '"', source));
        (text[1..text.len() - 1].to_owned(), ", ".to_owned())
    } else {
        (lines(emit::block(entry), key.column), format!("\n{}", " ".repeat(key.column)))
    };
    Some(match map.entry(replaces) {
        Some(_) => (trimmed(source, key.span.start..value.span.end), text),
        None => (key.span.start..key.span.start, text + &separator),
    })
}

fn splice_items(list: &Yaml, items: &[Yaml], source: &str) -> Option<(Range<usize>, String)> {
    let last = list.items().last()?;
    let end = trimmed(source, last.span.clone()).end;
    if starts_with(list, '[', source) {
        let is_json = starts_with(&last.entries().first()?.0, '"', source);
        return Some((end..end, items.iter().map(|item| format!(", {}", emit::flow(item, is_json))).collect()));
    }
    let before = source.get(..last.span.start)?;
    let dash = before.rfind('-')?;
    let column = before[..dash].bytes().rev().take_while(|c| *c == b' ').count();
    let end_of_line = end + source.get(end..)?.bytes().take_while(|c| !matches!(c, b'\r' | b'\n')).count();
    let text = lines(emit::block(&emit::list(items.to_vec())), column);
    Some((end_of_line..end_of_line, format!("\n{}{text}", " ".repeat(column))))
}

fn starts_with(node: &Yaml, sign: char, source: &str) -> bool {
    source.get(node.span.start..).is_some_and(|rest| rest.starts_with(sign))
}

fn lines(lines: Vec<String>, column: usize) -> String {
    lines.join(&format!("\n{}", " ".repeat(column)))
}

/// A block of text ends only where the next line's content starts.
fn trimmed(source: &str, range: Range<usize>) -> Range<usize> {
    let blank = source.get(range.clone()).unwrap_or_default().bytes().rev().take_while(u8::is_ascii_whitespace).count();
    range.start..range.end - blank
}

/// `None` if the splices overlap, or leave `range`.
fn splice(source: &str, range: Range<usize>, mut splices: Vec<(Range<usize>, String)>) -> Option<String> {
    // Of two insertions at one place the later goes first, as it does in the tree.
    splices.reverse();
    splices.sort_by_key(|(range, _)| (range.start, range.end));
    let mut text = String::new();
    let mut at = range.start;
    for (range, new) in splices {
        text += source.get(at..range.start)?;
        text += &new;
        at = range.end;
    }
    text += source.get(at..range.end)?;
    Some(text)
}

fn reads_as(text: &str, intended: &[Yaml]) -> bool {
    parse(text).is_ok_and(|documents| all_same(documents.iter(), intended.iter()))
}

fn all_same<'a>(mut a: impl Iterator<Item = &'a Yaml>, mut b: impl Iterator<Item = &'a Yaml>) -> bool {
    a.all(|a| b.next().is_some_and(|b| same(a, b))) && b.next().is_none()
}

fn same(a: &Yaml, b: &Yaml) -> bool {
    a.tag == b.tag
        && match (&a.value, &b.value) {
            (Value::Scalar(_, x), Value::Scalar(_, y)) => {
                a.text() == b.text()
                    && ((*x == Style::Plain) == (*y == Style::Plain) || emit::to_json(a) == emit::to_json(b))
            }
            (Value::List(a), Value::List(b)) => all_same(a.iter(), b.iter()),
            (Value::Map(a), Value::Map(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|((a_key, a), (b_key, b))| same(a_key, b_key) && same(a, b))
            }
            _ => false,
        }
}
