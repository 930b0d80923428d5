//! `check`: says what is wrong with this driver's volumes, which the API server cannot.

use std::{io::Write, path::PathBuf, process::ExitCode};

use super::input_file::InputFile;
use crate::{
    config::Limits,
    manifest::{self, Checker, Finding, Severity},
    model::names,
};

#[derive(clap::Args)]
pub struct Args {
    /// Manifests, or - for standard input
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Fail on warnings too, though not on advice
    #[arg(long)]
    strict: bool,
    /// Take it that the namespace has the label that trusts annotations
    #[arg(long)]
    trust_annotations: bool,
    /// The chart's driverName
    #[arg(long, value_name = "NAME", default_value = names::DRIVER, value_parser = names::driver)]
    driver_name: String,
    #[command(flatten)]
    limits: Limits,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut out = std::io::stdout();
    let read = |path: &PathBuf| InputFile::read(path).and_then(|file| Ok((file.documents()?, file.name)));
    let files: Vec<_> = args.files.iter().map(read).collect();
    let driver = &args.driver_name;
    let trusting = files.iter().flatten().flat_map(|(documents, _)| manifest::trusting_namespaces(documents, driver));
    let trusting: Vec<_> = trusting.collect();
    let checker = Checker { driver, limits: &args.limits, trusting: (!args.trust_annotations).then_some(&trusting) };
    let [mut volumes, mut errors, mut warnings, mut advice] = [0; 4];
    for file in files {
        match file {
            Ok((documents, name)) => {
                let (findings, count) = checker.check(&documents);
                volumes += count;
                for Finding { line, severity, message } in findings {
                    let (word, tally) = match severity {
                        Severity::Error => ("error", &mut errors),
                        Severity::Warning => ("warning", &mut warnings),
                        Severity::Advice => ("advice", &mut advice),
                    };
                    *tally += 1;
                    writeln!(out, "{name}:{line}: {word}: {message}")?;
                }
            }
            Err(error) => {
                errors += 1;
                writeln!(out, "{error:#}")?;
            }
        }
    }
    let advice = if advice > 0 { format!(", advice: {advice}") } else { String::new() };
    writeln!(out, "volumes checked: {volumes}, errors: {errors}, warnings: {warnings}{advice}")?;
    Ok(ExitCode::from(u8::from(errors > 0 || args.strict && warnings > 0)))
}
