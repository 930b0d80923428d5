//! Label selectors.

use std::{collections::BTreeMap, fmt, sync::Arc};

use super::names;

/// Every key and value has passed Kubernetes' rules, so the text form means just what was written.
/// It is cheap to clone, since one selector may serve hundreds of namespaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selector {
    text: Arc<str>,
    requirements: Arc<[Requirement]>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Requirement {
    pub key: String,
    /// Empty means any value.
    pub values: Vec<String>,
    pub negated: bool,
}

impl Selector {
    /// The keys and values must have passed [`names`].
    pub fn new(mut requirements: Vec<Requirement>) -> Self {
        // Equal selectors share a watch however they were ordered.
        requirements.sort();
        let text = requirements.iter().map(Requirement::text).collect::<Vec<_>>().join(",");
        Self { text: text.into(), requirements: requirements.into() }
    }

    /// As for `kubectl -l`. `None` for what is no selector, or compares numbers.
    pub fn parse(text: &str) -> Option<Self> {
        let mut is_in_a_list = false;
        let terms = text.split(|sign| {
            is_in_a_list = sign == '(' || (is_in_a_list && sign != ')');
            sign == ',' && !is_in_a_list
        });
        terms.filter(|term| !term.trim().is_empty()).map(Requirement::parse).collect::<Option<_>>().map(Self::new)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.requirements.iter().all(|Requirement { key, values, negated }| {
            labels.get(key).is_some_and(|value| values.is_empty() || values.contains(value)) != *negated
        })
    }
}

impl Requirement {
    fn parse(term: &str) -> Option<Self> {
        let term = term.trim();
        let (key, values, negated) = if let Some((start, list)) = term.split_once('(') {
            let (key, operator) = start.trim().split_once(' ')?;
            let negated = ["in", "notin"].iter().position(|it| *it == operator.trim())? == 1;
            (key, list.strip_suffix(')')?.split(',').collect(), negated)
        } else if let Some((key, value)) = term.split_once('=') {
            (key.trim_end_matches('!'), vec![value.trim_start_matches('=')], key.ends_with('!'))
        } else {
            (term.trim_start_matches('!'), Vec::new(), term.starts_with('!'))
        };
        let values = values.iter().map(|value| names::label_value(value.trim()).ok()).collect::<Option<_>>()?;
        Some(Self { key: names::label_key(key.trim()).ok()?, values, negated })
    }

    fn text(&self) -> String {
        let Self { key, values, negated } = self;
        match (&values[..], negated) {
            ([], false) => key.clone(),
            ([], true) => format!("!{key}"),
            ([value], false) => format!("{key}={value}"),
            (_, false) => format!("{key} in ({})", values.join(",")),
            (_, true) => format!("{key} notin ({})", values.join(",")),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_is_read_as_people_type_it() {
        for (typed, read) in [
            ("", Some("")),
            ("a=1, b == 2,c!=3,d=", Some("a=1,b=2,c notin (3),d=")),
            ("a, ! b", Some("a,!b")),
            ("a in (1, 2),b  notin(3),x.io/c=4", Some("a in (1,2),b notin (3),x.io/c=4")),
            ("a>1", None),
            ("a of (1)", None),
        ] {
            assert_eq!(Selector::parse(typed).as_ref().map(Selector::as_str), read, "{typed}");
        }
    }
}
