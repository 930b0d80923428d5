//! What a scalar without quotes stands for in YAML 1.1, as go-yaml reads it, and how a string is quoted.

use serde_json::{Number, Value as Json};

use super::events::is_printable;

/// How the parser spells the `!!` of a tag.
pub const CORE_TAG: &str = "tag:yaml.org,2002:";

pub fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Some(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// Only a finite one.
pub fn number(text: &str) -> Option<Number> {
    let text =
        Some(text).filter(|text| text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)))?.replace('_', "");
    let (sign, digits) = text.strip_prefix('-').map_or((1, text.strip_prefix('+').unwrap_or(&text)), |rest| (-1, rest));
    let based = [("0x", 16), ("0X", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let integer = based.iter().find_map(|(prefix, radix)| {
        let digits = digits.strip_prefix(prefix).filter(|digits| !digits.starts_with(['+', '-']))?;
        Number::from_i128(sign * i128::from_str_radix(digits, *radix).ok()?)
    });
    integer.or_else(|| Number::from_f64(text.parse().ok()?))
}

/// An infinity, or "not a number".
pub fn is_not_finite(text: &str) -> bool {
    matches!(text.strip_prefix(['+', '-']).unwrap_or(text), ".inf" | ".Inf" | ".INF")
        || matches!(text, ".nan" | ".NaN" | ".NAN")
}

/// A string that is both JSON and YAML.
pub fn quote(text: &str) -> String {
    escape_for_yaml(&Json::from(text).to_string())
}

/// Escapes the characters that JSON leaves as they are, but YAML forbids or takes for line breaks.
pub fn escape_for_yaml(json: &str) -> String {
    let is_special = |c| !is_printable(c) || matches!(c, '\u{85}' | '\u{2028}' | '\u{2029}' | '\u{feff}');
    json.chars().map(|c| if is_special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }).collect()
}

/// As it is written before its value.
pub fn spell_tag(tag: &str) -> String {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b':');
    let escape = |name| utf8_percent_encode(name, ESCAPED);
    match (tag.strip_prefix(CORE_TAG), tag.strip_prefix('!')) {
        (Some(name), _) => format!("!!{}", escape(name)),
        (None, Some(name)) => format!("!{}", escape(name)),
        (None, None) => format!("!<{}>", escape(tag)),
    }
}
