//! Builds the tree from events, and bounds its depth and what aliases add to it.

use std::collections::{HashMap, HashSet};

use super::{
    Style, Value, Yaml,
    events::{Event, Kind},
    scalar::CORE_TAG,
};

/// Aliases may add this many times the text's own length, plus a little for short texts.
const ALIAS_FACTOR: usize = 4;
const ALIAS_ALLOWANCE: usize = 256 << 10;

/// Which wins where a map has a key, and a `<<` further down brings the same one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Merge {
    Own,
    /// As with kubectl.
    Later,
}

pub(super) struct Builder {
    /// Collections not yet closed, each with its children so far.
    open: Vec<(Event, Vec<Yaml>)>,
    anchors: HashMap<String, Yaml>,
    pub documents: Vec<Yaml>,
    allowance: usize,
    max_depth: usize,
    merge: Merge,
}

impl Builder {
    pub fn new(text: &str, max_depth: usize, merge: Merge) -> Self {
        let allowance = text.len() * ALIAS_FACTOR + ALIAS_ALLOWANCE;
        Self { open: Vec::new(), anchors: HashMap::new(), documents: Vec::new(), allowance, max_depth, merge }
    }

    pub fn take(&mut self, mut event: Event) -> Result<(), String> {
        // A directive can make each tag far longer than it is written.
        self.spend(event.tag.as_ref().map_or(0, String::len))?;
        let value = match &mut event.kind {
            Kind::Open { .. } => {
                self.check_depth(1)?;
                event.anchor.as_ref().map(|anchor| self.anchors.remove(anchor));
                self.open.push((event, Vec::new()));
                return Ok(());
            }
            Kind::Close => {
                let (first, children) = self.open.pop().ok_or("unbalanced brackets")?;
                // A block has no closing mark: it ends with its last child.
                let end =
                    children.last().filter(|_| event.span.is_empty()).map_or(event.span.end, |last| last.span.end);
                event = Event { span: first.span.start..end, ..first };
                let is_map = matches!(event.kind, Kind::Open { is_map: true, .. });
                if is_map { pair_up(children, self.merge) } else { Value::List(children) }
            }
            Kind::Scalar(text, style) => Value::Scalar(std::mem::take(text), *style),
            Kind::Alias(name) => {
                let node = self.anchors.get(name).ok_or_else(|| super::no_anchor(name))?;
                let (size, depth) = measure(node);
                let value = node.value.clone();
                event.tag = node.tag.as_deref().map(String::from);
                self.spend(size)?;
                self.check_depth(depth)?;
                value
            }
            Kind::EndOfDocument => {
                self.anchors = HashMap::new();
                return Ok(());
            }
        };
        let Event { anchor, tag, line, column, span, .. } = event;
        let node = with_core_tag_applied(Yaml { value, tag: tag.map(Into::into), line, column, span });
        if let Some(anchor) = anchor {
            self.spend(measure(&node).0)?;
            self.anchors.insert(anchor, node.clone());
        }
        self.open.last_mut().map_or(&mut self.documents, |(_, children)| children).push(node);
        Ok(())
    }

    fn check_depth(&self, more: usize) -> Result<(), String> {
        if self.open.len() + more > self.max_depth {
            return Err(format!("nested more than {} deep (--max-depth)", self.max_depth));
        }
        Ok(())
    }

    fn spend(&mut self, size: usize) -> Result<(), String> {
        self.allowance = self.allowance.checked_sub(size).ok_or(super::TOO_MANY_ALIASES)?;
        Ok(())
    }
}

/// Roughly the bytes that a copy takes, and how many levels it has.
fn measure(node: &Yaml) -> (usize, usize) {
    let pairs = node.entries().iter().flat_map(|(key, value)| [key, value]);
    let own = size_of::<Yaml>() + node.text().map_or(0, str::len) + node.tag.as_deref().map_or(0, str::len);
    let level = usize::from(!matches!(node.value, Value::Scalar(..)));
    let children = node.items().iter().chain(pairs).map(measure);
    children.fold((own, level), |sum, child| (sum.0 + child.0, sum.1.max(child.1 + 1)))
}

/// A tag that says no more than quotes or their absence can is replaced by that.
fn with_core_tag_applied(mut node: Yaml) -> Yaml {
    match (node.tag.as_deref().and_then(|tag| tag.strip_prefix(CORE_TAG)), &mut node.value) {
        (Some("str"), Value::Scalar(_, style @ Style::Plain)) => *style = Style::Quoted,
        (Some("int" | "float" | "bool" | "null" | "merge"), Value::Scalar(_, style)) => *style = Style::Plain,
        (Some("str"), Value::Scalar(..)) | (Some("seq"), Value::List(_)) | (Some("map"), Value::Map(_)) => {}
        _ => return node,
    }
    Yaml { tag: None, ..node }
}

/// Keys and values in turn become entries. Those that `<<` brings come after the map's own.
fn pair_up(children: Vec<Yaml>, merge: Merge) -> Value {
    let name = |(key, _): &(Yaml, Yaml)| key.text().map(str::to_owned);
    let mut own = Vec::new();
    // Each with the number of own entries before it.
    let mut merges = Vec::new();
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        let is_merge = matches!(&key.value, Value::Scalar(text, Style::Plain) if text == "<<");
        match value.value {
            Value::Map(entries) if is_merge => merges.push((own.len(), entries)),
            Value::List(maps) if is_merge => {
                merges.push((own.len(), maps.iter().flat_map(Yaml::entries).cloned().collect()));
            }
            _ => own.push((key, value)),
        }
    }
    if merges.is_empty() {
        return Value::Map(own);
    }
    let place_of_own: HashMap<_, _> = own.iter().map(name).zip(0..).collect();
    let mut seen = HashSet::new();
    let mut merged = Vec::new();
    for (place, entries) in merges.into_iter().rev() {
        let wins = |key: &_| place_of_own.get(key).is_none_or(|own| merge == Merge::Later && *own < place);
        merged.extend(entries.into_iter().filter(|entry| wins(&name(entry)) && seen.insert(name(entry))));
    }
    own.retain(|entry| !seen.contains(&name(entry)));
    own.extend(merged);
    Value::Map(own)
}
