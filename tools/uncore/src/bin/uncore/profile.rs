// SPDX-License-Identifier: GPL-2.0

//! `uncore profile`.

mod flame;
mod fold;
mod perf;

use crate::destination::Destination;
use crate::table::{align, bytes, thousands};
use crate::workload::Workload;
use crate::{is_closed_pipe, output, say};
use anyhow::{bail, ensure, Context, Result};
use fold::Profile;
use perf::Recorder;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use uncore::pmu;

const PMU: &str = "amd_uncore_profile";
const CAVEAT: &str = "This is correlation: a domain's traffic is shared among all its busy CPUs.";
const TABLE_ROWS: usize = 10;
/// The most characters of a function's name that the table shows.
const NAME_WIDTH: usize = 40;

#[derive(clap::Args)]
pub struct Arguments {
    /// The flame graph to write
    #[arg(short, long, value_name = "FILE", default_value = "uncore-profile.svg")]
    output: PathBuf,

    /// Replace the file if it exists
    #[arg(short, long)]
    force: bool,

    /// What to weigh the samples by
    #[arg(short, long, default_value = "memory_bytes", ignore_case = true)]
    event: Event,

    /// Samples a second on each CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value = "999")]
    #[arg(value_parser = frequency)]
    frequency: u32,

    /// Keep only the moments when a domain's traffic is above this, such as 500MB/s
    #[arg(long, value_name = "RATE", value_parser = megabytes_per_second)]
    min_rate: Option<u32>,

    /// How to find callers; dwarf works without frame pointers, but records far more
    #[arg(long, value_name = "METHOD", default_value = "fp", ignore_case = true)]
    #[arg(value_parser = ["fp", "dwarf"])]
    call_graph: String,

    /// The command to run; its status becomes ours. Without one, sample until Ctrl-C
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Event {
    #[value(alias = "memory-bytes")]
    MemoryBytes,
    #[value(alias = "l3-misses")]
    L3Misses,
}

impl Event {
    fn name(self) -> &'static str {
        match self {
            Self::MemoryBytes => "memory_bytes",
            Self::L3Misses => "l3_misses",
        }
    }

    /// Writes a weight with its unit.
    fn amount(self, weight: u128) -> String {
        match self {
            Self::MemoryBytes => bytes(weight as f64),
            Self::L3Misses => thousands(weight) + " misses",
        }
    }
}

fn frequency(text: &str) -> Result<u32> {
    let text = text.trim().to_lowercase();
    let number = text.strip_suffix("hz").unwrap_or(&text);
    let (number, scale) = number.strip_suffix('k').map_or((number, 1.0), |n| (n, 1e3));
    match number.trim().parse::<f64>().map(|n| n * scale) {
        Ok(hertz) if (1.0..=1e4).contains(&hertz) => Ok(hertz.round() as u32),
        _ => bail!("use a frequency from 1 to 10000, like 999 or 2kHz"),
    }
}

fn megabytes_per_second(text: &str) -> Result<u32> {
    let text = text.trim().to_lowercase();
    let size = text.strip_suffix("/s").unwrap_or(&text).trim();
    ensure!(
        size.parse::<f64>().is_err(),
        "'{text}' needs a unit, as in {size}MB/s"
    );
    let rate = parse_size::parse_size(size).ok();
    let rate = rate.context("write the rate like 500MB/s or 1.5GB/s")?;
    ensure!(
        (1_000_000..=1_000_000_000_000).contains(&rate),
        "the rate must be from 1MB/s to 1TB/s"
    );
    Ok((rate as f64 / 1e6).round() as u32)
}

fn share(part: u128, whole: u128) -> String {
    format!("{:.1}%", part as f64 * 100.0 / whole as f64)
}

/// Cuts `name` to `width` characters, marking the cut.
fn shorten(name: &str, width: usize) -> String {
    match name.chars().count() <= width {
        true => name.into(),
        false => name.chars().take(width - 1).chain(['…']).collect(),
    }
}

fn top_table(profile: &Profile, event: Event) -> String {
    let mut numbers = vec![vec![String::new(), "self".into(), "share".into()]];
    let mut names = vec![format!("{:NAME_WIDTH$}  process", "function")];
    for (weight, process, function) in profile.heaviest().into_iter().take(TABLE_ROWS) {
        numbers.push(vec![
            numbers.len().to_string(),
            event.amount(weight),
            share(weight, profile.root.weight),
        ]);
        let function = shorten(function, NAME_WIDTH);
        names.push(format!("{function:NAME_WIDTH$}  {process}"));
    }
    let numbers = align(&numbers);
    let lines = numbers.lines().zip(names);
    lines
        .map(|(left, right)| left.to_owned() + "  " + &right + "\n")
        .collect()
}

fn present(profile: &Profile, arguments: &Arguments, mut destination: Destination) -> Result<()> {
    if profile.lost > 0 {
        say(format_args!(
            "perf lost {} records, whose traffic is missing here; a lower -F avoids that",
            profile.lost
        ));
    }
    if profile.root.weight == 0 {
        let remedy = match arguments.min_rate {
            Some(_) => "lower --min-rate",
            None => "run for longer, or raise -F",
        };
        say(format_args!(
            "nothing was sampled, so there is no flame graph; {remedy}"
        ));
        return Ok(());
    }
    let event = arguments.event;
    let filter = arguments.min_rate.map(|rate| format!(" above {rate} MB/s"));
    let title = format!(
        "{}{}: {} in {} samples, {} lost",
        event.name(),
        filter.unwrap_or_default(),
        event.amount(profile.root.weight),
        profile.samples,
        profile.lost
    );
    let written = destination.write_all(flame::draw(&profile.root, &title, event).as_bytes());
    written.with_context(|| format!("cannot write to {}", destination.name))?;
    destination.keep()?;
    say(format_args!("wrote {}", arguments.output.display()));
    match output::print(format!("{title}\n{}{CAVEAT}\n", top_table(profile, event))) {
        // A reader that has gone must not hide the command's own failure.
        Err(error) if is_closed_pipe(&error) => Ok(()),
        printed => printed,
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let mut workload = Workload::new()?;
    pmu::of_module(Path::new("/sys"), PMU, "profiling")?;
    let destination = Destination::create(&arguments.output, arguments.force)?;
    let term = arguments.min_rate.map(|rate| format!(",min_rate={rate}"));
    let event = format!(
        "{PMU}/{}{}/",
        arguments.event.name(),
        term.unwrap_or_default()
    );
    let call_graph = arguments.call_graph.to_lowercase();
    let mut recorder = Recorder::start(&event, arguments.frequency, &call_graph, &mut workload)?;
    workload.spawn(&arguments.command)?;
    let outcome = recorder.follow(&mut workload);
    let status = workload.finish(outcome)?;
    present(&recorder.fold()?, &arguments, destination)?;
    Ok(status)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_and_frequencies_are_read_as_people_type_them() {
        for text in ["500MB/s", " 500 mb/S", "0.5GB/s", "500M"] {
            assert_eq!(megabytes_per_second(text).unwrap(), 500, "{text}");
        }
        for text in ["500", "", "fast", "1kB/s", "-1MB/s", "2TB/s"] {
            assert!(megabytes_per_second(text).is_err(), "{text}");
        }
        for text in ["2000", "2000 Hz", "2kHz", "2K"] {
            assert_eq!(frequency(text).unwrap(), 2000, "{text}");
        }
        for text in ["0", "nan", "10001", ""] {
            assert!(frequency(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_table_has_the_ten_heaviest_with_shares_of_everything() {
        let sample = |n| format!("job {:10} \n\t1 f{n} (/job)\n\n", n * 1000);
        let text: String = (1..=12).map(sample).collect();
        let table = top_table(&fold::tests::fold(&text), Event::L3Misses);
        let rows: Vec<Vec<_>> = table
            .lines()
            .map(|l| l.split_whitespace().collect())
            .collect();
        assert_eq!(rows.len(), 11);
        assert_eq!(rows[1], ["1", "12,000", "misses", "15.4%", "f12", "job"]);
        assert_eq!(rows[10], ["10", "3,000", "misses", "3.8%", "f3", "job"]);
    }
}
