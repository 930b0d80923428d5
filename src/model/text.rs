//! Users' text in messages.

/// A user's text for a message: quoted, escaped and short.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Escapes control characters, which could drive a terminal or forge a line of a log.
pub fn tame(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\t' { c.escape_debug().to_string() } else { c.into() }).collect()
}

/// What a program printed, on one line. Of a long text the start and the end are kept.
pub fn excerpt(output: &[u8]) -> String {
    const HALF: usize = 400;
    let line = |bytes| {
        let text = String::from_utf8_lossy(bytes);
        tame(&text.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" | "))
    };
    if output.len() <= 2 * HALF {
        return line(output);
    }
    format!("{} … {}", line(&output[..HALF]), line(&output[output.len() - HALF..]))
}

/// Eight characters that tell texts apart.
pub fn short_digest(text: &str) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
    digest.as_ref()[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}
