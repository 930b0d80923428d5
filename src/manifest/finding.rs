//! What `check` and the webhook have to say about one place.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    Error,
    /// It is probably not what was meant.
    Warning,
    /// It works as written, and could be safer.
    Advice,
}

#[derive(Debug, PartialEq)]
pub struct Finding {
    pub line: usize,
    pub severity: Severity,
    pub message: String,
}

impl Finding {
    pub(super) fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}
