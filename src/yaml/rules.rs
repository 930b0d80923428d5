//! What go-yaml refuses in a text whose grammar is right. It builds no tree, so a large text takes little memory.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use super::{
    Error, Style,
    events::{self, Event, Kind},
    scalar::{self, CORE_TAG},
};
use crate::model::quote;

/// The parser's time for each token grows with the depth.
const MAX_DEPTH: usize = 1000;
/// go-yaml gives up once this share of a document's nodes has come from aliases.
const MAX_ALIASED_FOR_EACH_OWN: u64 = 99;

#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    /// It takes the last of equal keys, and needs what it reads to fit JSON.
    Kubectl,
    /// Such as Prometheus. It refuses equal keys.
    Strict,
}

pub fn check(text: &str, reader: Reader) -> Result<(), Error> {
    let mut rules = Rules { reader, open: Vec::new(), anchors: HashMap::new(), own_nodes: 0, aliased_nodes: 0 };
    events::read(text.strip_prefix('\u{feff}').unwrap_or(text), |event| rules.take(event))
}

#[derive(Clone, PartialEq)]
enum Shape {
    Scalar { text: Rc<str>, is_plain: bool },
    List,
    Map,
}

struct Collection {
    is_map: bool,
    is_flow: bool,
    anchor: Option<String>,
    nodes_before: u64,
    /// What its next child is.
    next: Place,
    keys: HashSet<Rc<str>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Key,
    Value,
    /// The value of `<<`.
    Merged,
    /// An item of that value.
    MergedItem,
}

struct Rules {
    reader: Reader,
    open: Vec<Collection>,
    /// Each with the number of its nodes.
    anchors: HashMap<String, (Shape, u64)>,
    own_nodes: u64,
    aliased_nodes: u64,
}

impl Rules {
    fn take(&mut self, Event { kind, anchor, tag, .. }: Event) -> Result<(), String> {
        let nodes_before = self.own_nodes + self.aliased_nodes;
        self.own_nodes += u64::from(!matches!(kind, Kind::Close));
        match kind {
            Kind::Scalar(text, style) => {
                self.check_scalar(&text, style, tag.as_deref())?;
                let shape = Shape::Scalar { text: text.into(), is_plain: style == Style::Plain && tag.is_none() };
                self.place(&shape, false)?;
                self.anchors.extend(anchor.map(|anchor| (anchor, (shape, 1))));
            }
            Kind::Alias(name) => {
                let (shape, nodes) = self.anchors.get(&name).cloned().ok_or_else(|| super::no_anchor(&name))?;
                self.aliased_nodes += nodes;
                if self.aliased_nodes > (self.own_nodes * MAX_ALIASED_FOR_EACH_OWN).max(1000) {
                    return Err(super::TOO_MANY_ALIASES.into());
                }
                self.place(&shape, true)?;
            }
            Kind::Open { is_map, is_flow } => {
                let place = self.place(&if is_map { Shape::Map } else { Shape::List }, false)?;
                if self.open.len() >= MAX_DEPTH {
                    return Err(format!("nested more than {MAX_DEPTH} deep"));
                }
                anchor.as_ref().map(|anchor| self.anchors.remove(anchor));
                let item = if place == Place::Merged { Place::MergedItem } else { Place::Value };
                let next = if is_map { Place::Key } else { item };
                self.open.push(Collection { is_map, is_flow, anchor, nodes_before, next, keys: HashSet::new() });
            }
            Kind::Close => {
                if let Some(Collection { anchor: Some(anchor), is_map, nodes_before: before, .. }) = self.open.pop() {
                    self.anchors.insert(anchor, (if is_map { Shape::Map } else { Shape::List }, nodes_before - before));
                }
            }
            Kind::EndOfDocument => (self.anchors, self.own_nodes, self.aliased_nodes) = Default::default(),
        }
        Ok(())
    }

    fn check_scalar(&self, text: &str, style: Style, tag: Option<&str>) -> Result<(), String> {
        let is_plain = style == Style::Plain;
        if is_plain && text.contains('?') && self.open.last().is_some_and(|parent| parent.is_flow) {
            return Err("not valid YAML: within brackets, a text with '?' needs quotes".into());
        }
        if is_plain && tag.is_none() && self.reader == Reader::Kubectl && scalar::is_not_finite(text) {
            return Err(format!("{text} is a number that JSON cannot hold; put it in quotes"));
        }
        let fits = match tag.and_then(|tag| tag.strip_prefix(CORE_TAG)) {
            Some("null") => scalar::is_null(text),
            Some("bool") => scalar::boolean(text).is_some(),
            Some("int") => scalar::number(text).is_some_and(|number| !number.is_f64()),
            Some("float") => scalar::number(text).is_some() || scalar::is_not_finite(text),
            _ => true,
        };
        if fits { Ok(()) } else { Err("a value is not of the type that its tag names".into()) }
    }

    /// Gives the place that the node has taken in its parent.
    fn place(&mut self, shape: &Shape, is_alias: bool) -> Result<Place, String> {
        let Some(parent) = self.open.last_mut() else { return Ok(Place::Value) };
        let place = parent.next;
        parent.next = match (place, shape) {
            (Place::Key, Shape::Scalar { text, is_plain: true }) if &**text == "<<" => Place::Merged,
            (Place::Key, Shape::Scalar { text, is_plain }) => match self.reader {
                Reader::Kubectl if *is_plain && scalar::is_null(text) => {
                    return Err("a key is null; put it in quotes".into());
                }
                Reader::Strict if !parent.keys.insert(text.clone()) => {
                    return Err(format!("the key {} is given twice; keep one", quote(text)));
                }
                _ => Place::Value,
            },
            (Place::Key, _) => {
                return Err("a list or a map stands as a key, as in a {{ template }} that was not rendered".into());
            }
            (Place::Merged, Shape::List) if !is_alias => Place::Key,
            (Place::Merged | Place::MergedItem, Shape::List | Shape::Scalar { .. }) => {
                return Err("<< takes a map, or a list of maps".into());
            }
            _ if parent.is_map => Place::Key,
            _ => place,
        };
        Ok(place)
    }
}
