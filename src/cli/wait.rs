//! `wait`: ends when a workload's pods are Ready with what their sources held at the call, or when one cannot be.

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
    time::Duration,
};

use tokio::time::{error::Elapsed, timeout};

use crate::{
    inspect::{Ending, PodChoice, Tally, Waiter},
    model::{duration, names, tame},
};

/// Of the pods that failed or are still waited for.
const PODS_NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pods: PodChoice,
    /// When to give up
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    timeout: Duration,
    /// How long each pod must stay Ready; by default as long as its probes take to fail, from 5s to 1m
    #[arg(long, value_name = "TIME", value_parser = duration)]
    settle: Option<Duration>,
    /// Also wait until each pod with a git source has this commit. May be repeated
    #[arg(long = "commit", value_name = "ID", value_parser = commit)]
    commits: Vec<String>,
    /// The chart's driverName
    #[arg(long, value_name = "NAME", default_value = names::DRIVER, value_parser = names::driver)]
    driver_name: String,
}

fn commit(text: &str) -> Result<String, &'static str> {
    let is_id = (7..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_hexdigit());
    if is_id { Ok(text.to_lowercase()) } else { Err("give a commit's id, or at least its first 7 digits") }
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(args.pods.is_given(), "say what to wait for, such as deployment/web, pod/NAME or -l app=web");
    let mut screen = Screen { is_terminal: std::io::stdout().is_terminal(), last: None };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async { timeout(args.timeout, wait(args, &mut screen)).await });
    screen.clear()?;
    let outcome = outcome.or_else(|late| {
        let summary = screen.last.as_mut().and_then(|tally| tally.summary_so_far.take()).ok_or(late)?;
        eprintln!("note: the pods are Ready, but --timeout ended before their probes had time to fail");
        Ok::<_, Elapsed>(Ok(Ending::Passed(summary)))
    });
    match outcome {
        Ok(Ok(Ending::Passed(summary))) => {
            writeln!(std::io::stdout(), "{summary}")?;
            return Ok(ExitCode::SUCCESS);
        }
        Ok(Ok(Ending::Failed(causes))) => complain("failed", &causes),
        Ok(Err(error)) => return Err(error),
        Err(_) => {
            let causes =
                screen.last.map_or_else(|| vec!["the API server did not answer".into()], |tally| tally.waiting);
            complain(&format!("timed out after {:?}", args.timeout), &causes);
        }
    }
    Ok(ExitCode::FAILURE)
}

async fn wait(args: &Args, screen: &mut Screen) -> anyhow::Result<Ending> {
    let mut waiter = Waiter::start(&args.pods, &args.driver_name, &args.commits, args.settle).await?;
    loop {
        let mut tally = waiter.next().await?;
        for note in waiter.take_notes() {
            screen.clear()?;
            eprintln!("note: {}", tame(&note));
        }
        match tally.ending.take() {
            Some(ending) => return Ok(ending),
            None => screen.show(tally)?,
        }
    }
}

fn complain(what: &str, causes: &[String]) {
    eprintln!("csi-projector: {what}:");
    causes.iter().take(PODS_NAMED).for_each(|cause| eprintln!("  {}", tame(cause)));
    if causes.len() > PODS_NAMED {
        eprintln!("  and {} more", causes.len() - PODS_NAMED);
    }
}

/// On a terminal one line is written over and over. Elsewhere each change gets a line.
struct Screen {
    is_terminal: bool,
    last: Option<Tally>,
}

impl Screen {
    fn show(&mut self, tally: Tally) -> std::io::Result<()> {
        let line = |tally: &Tally| {
            let first = tally.waiting.first().map(String::as_str).unwrap_or_default();
            match tally.awaited {
                0 => tame(first),
                awaited => tame(&format!("{} of {awaited} pods are current; {first}", tally.current)),
            }
        };
        let mut out = std::io::stdout();
        if self.is_terminal {
            // With wrapping off, a long line stays one line.
            write!(out, "\r\x1b[K\x1b[?7l{}\x1b[?7h", line(&tally))?;
            out.flush()?;
        } else if self.last.as_ref().map(line) != Some(line(&tally)) {
            writeln!(out, "{}", line(&tally))?;
        }
        self.last = Some(tally);
        Ok(())
    }

    fn clear(&self) -> std::io::Result<()> {
        if self.is_terminal {
            write!(std::io::stdout(), "\r\x1b[K")?;
        }
        std::io::stdout().flush()
    }
}
