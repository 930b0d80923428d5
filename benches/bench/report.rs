//! The figures, held against their targets, as a table, JSON or a chart.

use std::time::Duration;

use serde::Serialize;

pub const OURS: &str = "ConfigMap, csi-projector";
pub const FLOOR: &str = "ConfigMap, the floor";
pub const NUDGED: &str = "ConfigMap, built-in, nudged";
pub const LEFT_ALONE: &str = "ConfigMap, built-in, left alone";

pub const PAIRS: usize = 10;
/// For 95% and that many pairs.
const STUDENTS_T: f64 = 2.262;

/// In milliseconds.
#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub p50: f64,
    pub p99: f64,
    samples: usize,
}

impl Spread {
    pub fn of(samples: &[Duration]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort();
        let percentile = |p: usize| sorted[(sorted.len() * p).div_ceil(100) - 1].as_secs_f64() * 1000.0;
        Self { p50: percentile(50), p99: percentile(99), samples: sorted.len() }
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

#[derive(Serialize)]
struct Timing {
    name: String,
    #[serde(flatten)]
    milliseconds: Spread,
}

#[derive(Serialize)]
struct Measure {
    name: String,
    value: f64,
    unit: &'static str,
    target: Target,
    met: Option<bool>,
}

#[derive(Default, Serialize)]
pub struct Report {
    timings: Vec<Timing>,
    measures: Vec<Measure>,
    /// The parts that did not finish.
    pub failed: Vec<String>,
}

fn short(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().position(|&bound| value >= bound || value.fract() == 0.0).unwrap_or(3);
    format!("{value:.decimals$}")
}

impl Report {
    pub fn timing(&mut self, name: &str, samples: &[Duration]) -> Spread {
        let milliseconds = Spread::of(samples);
        eprintln!("{name}: {} ms", short(milliseconds.p50));
        self.timings.push(Timing { name: name.into(), milliseconds });
        milliseconds
    }

    pub fn measure(&mut self, name: &str, value: f64, unit: &'static str, target: Target) {
        let met = match target {
            Target::AtMost(most) => Some(value <= most),
            Target::AtLeast(least) => Some(value >= least),
            Target::None => None,
        };
        eprintln!("{name}: {} {unit}", short(value));
        self.measures.push(Measure { name: name.into(), value, unit, target, met });
    }

    /// The geometric mean of ratios from paired runs, and its 95% confidence interval.
    pub fn ratio_of_pairs(&mut self, name: &str, ratios: &[f64; PAIRS], target: Target) {
        let logarithms = ratios.map(f64::ln);
        let mean = logarithms.iter().sum::<f64>() / PAIRS as f64;
        let variance = logarithms.iter().map(|each| (each - mean).powi(2)).sum::<f64>() / (PAIRS - 1) as f64;
        let margin = STUDENTS_T * (variance / PAIRS as f64).sqrt();
        self.measure(&format!("{name}, mean of {PAIRS} pairs"), mean.exp(), "×", target);
        self.measure("… with 95% confidence at least", (mean - margin).exp(), "×", Target::None);
        self.measure("… and at most", (mean + margin).exp(), "×", target);
    }

    fn spread(&self, name: &str) -> Option<Spread> {
        self.timings.iter().find(|timing| timing.name == name).map(|timing| timing.milliseconds)
    }

    /// In Markdown, with the columns lined up.
    pub fn table(&self) -> String {
        let timing =
            |cells: [&str; 4]| format!("| {:<54} | {:>8} | {:>8} | {:>7} |\n", cells[0], cells[1], cells[2], cells[3]);
        let measure =
            |cells: [&str; 4]| format!("| {:<72} | {:>10} | {:<8} | {:<6} |\n", cells[0], cells[1], cells[2], cells[3]);
        let mut table = timing(["time", "p50 ms", "p99 ms", "samples"]) + &timing(["---", "---:", "---:", "---:"]);
        for Timing { name, milliseconds: Spread { p50, p99, samples } } in &self.timings {
            table += &timing([name, &short(*p50), &short(*p99), &samples.to_string()]);
        }
        table +=
            &format!("\n{}{}", measure(["measure", "result", "target", ""]), measure(["---", "---:", "---", "---"]));
        for Measure { name, value, unit, target, met } in &self.measures {
            let target = match target {
                Target::AtMost(most) => format!("≤ {most}"),
                Target::AtLeast(least) => format!("≥ {least}"),
                Target::None => String::new(),
            };
            let verdict = met.map_or("", |met| if met { "met" } else { "missed" });
            table += &measure([name, format!("{} {unit}", short(*value)).trim_end(), &target, verdict]);
        }
        for part in &self.failed {
            table += &format!("\nThe part {part} did not finish; its error is above.");
        }
        table
    }

    /// A dot at p50 and a line out to p99, on a logarithmic axis.
    pub fn chart(&self) -> String {
        let x = |milliseconds: f64| 170.0 + milliseconds.max(1.0).log10() * 100.0;
        let mut svg = String::from(concat!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 230" font-family="sans-serif" font-size="13">"#,
            "\n<rect width=\"720\" height=\"230\" fill=\"white\"/>\n",
            "<text x=\"12\" y=\"22\" font-weight=\"bold\">From a ConfigMap edit to the new file: median, and a line to p99</text>\n",
        ));
        for (power, label) in (0..).zip(["1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s"]) {
            let x = x(10_f64.powi(power));
            svg += &format!(
                "<path d=\"M{x} 40V200\" stroke=\"#ddd\"/><text x=\"{x}\" y=\"218\" text-anchor=\"middle\" fill=\"#555\">{label}</text>\n"
            );
        }
        for (row, name) in (0..).zip([FLOOR, OURS, NUDGED, LEFT_ALONE]) {
            let Some(Spread { p50, p99, .. }) = self.spread(name) else { continue };
            let y = 68 + row * 38;
            let from = x(p50);
            let to = x(p99);
            let colour = if name == OURS { "#0b63c5" } else { "#666" };
            let label = name.trim_start_matches("ConfigMap, ");
            let value = if p50 < 1000.0 { short(p50) + " ms" } else { short(p50 / 1000.0) + " s" };
            svg += &format!(
                "<g fill=\"{colour}\"><text x=\"12\" y=\"{}\">{label}</text><path d=\"M{from:.0} {y}H{to:.0}\" stroke=\"{colour}\" stroke-width=\"2\"/>\
                 <circle cx=\"{from:.0}\" cy=\"{y}\" r=\"5\"/><text x=\"{from:.0}\" y=\"{}\" text-anchor=\"middle\">{value}</text></g>\n",
                y + 4,
                y - 10,
            );
        }
        svg + "</svg>\n"
    }
}
