//! A manifest that was named on the command line.

use std::{
    io::{self, Read},
    path::Path,
};

use anyhow::Context;

use crate::{
    manifest,
    model::decode,
    yaml::{self, Yaml},
};

const MAX_BYTES: u64 = 256 << 20;

pub struct InputFile {
    pub name: String,
    pub text: String,
}

impl InputFile {
    /// `-` is standard input.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "<stdin>".into() } else { path.display().to_string() };
        let mut bytes = Vec::new();
        let mut read = |source: &mut dyn Read| source.take(MAX_BYTES + 1).read_to_end(&mut bytes);
        let outcome = if is_stdin {
            read(&mut io::stdin())
        } else {
            std::fs::File::open(path).and_then(|mut file| read(&mut file))
        };
        outcome.with_context(|| format!("cannot read {name}"))?;
        anyhow::ensure!(bytes.len() as u64 <= MAX_BYTES, "{name} is larger than 256 MiB; split it");
        let text = decode(&bytes).with_context(|| format!("{name} is neither UTF-8 nor UTF-16; save it as UTF-8"))?;
        // Each of several files that were joined may have had its own mark.
        Ok(Self { name, text: text.replace("\n\u{feff}", "\n") })
    }

    pub fn documents(&self) -> anyhow::Result<Vec<Yaml>> {
        manifest::parse(&self.text).map_err(|error| self.locate(&error))
    }

    pub fn locate(&self, error: &yaml::Error) -> anyhow::Error {
        let hint = if self.text.contains("{{") {
            ". If this is a chart's template, pass the output of helm template"
        } else {
            ""
        };
        anyhow::anyhow!("{}:{}: error: {}{hint}", self.name, error.line, error.message)
    }
}
