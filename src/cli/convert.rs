//! `convert`: a manifest in, and the same manifest with this driver's volumes out.

use std::{io::Write, path::PathBuf, process::ExitCode};

use super::input_file::InputFile;
use crate::manifest;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A manifest, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    options: manifest::Options,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let file = InputFile::read(&args.file)?;
    let converted = manifest::convert(&file.text, &args.options).map_err(|error| file.locate(&error))?;
    converted.notes.iter().for_each(|note| eprintln!("{}: {note}", file.name));
    std::io::stdout().write_all(converted.text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
