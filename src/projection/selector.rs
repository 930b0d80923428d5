//! Label selectors.

use std::{collections::BTreeMap, fmt};

use super::{
    field::{Field, SpecError, unknown},
    names,
};

/// Every key and value has passed Kubernetes' rules, so the text form means just what was written.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Requirement {
    key: String,
    /// Empty means any value.
    values: Vec<String>,
    negated: bool,
}

impl Selector {
    pub(super) fn parse(field: &Field) -> Result<Self, SpecError> {
        let fields = field.fields(&["matchLabels", "matchExpressions"])?;
        let mut requirements = fields.each("matchExpressions", Requirement::parse)?;
        for (key, value) in fields.optional("matchLabels", Field::entries)?.unwrap_or_default() {
            let key = names::label_key(key).map_err(|error| value.error(error))?;
            requirements.push(Requirement { key, values: vec![value.read(names::label_value)?], negated: false });
        }
        // Equal selectors share a watch however they were ordered.
        requirements.sort();
        Ok(Self(requirements))
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Requirement { key, values, negated }| {
            labels.get(key).is_some_and(|value| values.is_empty() || values.contains(value)) != *negated
        })
    }
}

impl Requirement {
    fn parse(field: &Field) -> Result<Self, SpecError> {
        const OPERATORS: &[&str] = &["In", "NotIn", "Exists", "DoesNotExist"];
        let fields = field.fields(&["key", "operator", "values"])?;
        let known = |text| if OPERATORS.contains(&text) { Ok(text) } else { Err(unknown("operator", text, OPERATORS)) };
        let operator = fields.require("operator")?.read(known)?;
        let values = fields.each("values", |value| value.read(names::label_value))?;
        if values.is_empty() == operator.ends_with("In") {
            return Err(field.error("In and NotIn need values; Exists and DoesNotExist take none"));
        }
        Ok(Self { key: fields.require("key")?.read(names::label_key)?, values, negated: operator.contains("Not") })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = |Requirement { key, values, negated }: &Requirement| match (&values[..], negated) {
            ([], false) => key.clone(),
            ([], true) => format!("!{key}"),
            ([value], false) => format!("{key}={value}"),
            (_, false) => format!("{key} in ({})", values.join(",")),
            (_, true) => format!("{key} notin ({})", values.join(",")),
        };
        f.write_str(&self.0.iter().map(text).collect::<Vec<_>>().join(","))
    }
}
