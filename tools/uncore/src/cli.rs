// SPDX-License-Identifier: GPL-2.0

//! The commands, each with its options.

mod calibrate;
mod compare;
mod doctor;
mod export;
mod help;
mod limit;
mod list;
mod manual;
mod options;
mod profile;
mod record;
mod region;
mod report;
mod save_slots;
mod selftest;
mod stat;
#[cfg(test)]
mod tests;
mod top;
mod typos;

pub use doctor::explain;

use crate::run::host::Host;
use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use std::ffi::OsString;
use std::process::ExitCode;

/// Memory bandwidth and L3 behaviour from AMD's uncore counters
#[derive(Parser)]
#[command(name = "uncore", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Count while a command runs, or until Ctrl-C
    Stat(stat::Arguments),
    /// Serve Prometheus metrics over HTTP
    Export(export::Arguments),
    /// Watch bandwidth and its users, live or from a recording
    Top(top::Arguments),
    /// Show this machine's domains, events and metrics
    List(list::Arguments),
    /// Say whether counting works, and what lowers the ceiling
    Doctor(doctor::Arguments),
    /// Check the metrics against known loads, and write a report
    Selftest(selftest::Arguments),
    /// Measure the memory's real ceiling, for later findings
    Calibrate(calibrate::Arguments),
    /// Write the manual page; read it with 'uncore man | man -l -'
    Man,
    /// Write a shell's completion script
    Completions(manual::Completions),
    /// Record at up to 10 kHz into a file
    Record(record::Arguments),
    /// Summarise a recording, or convert it
    Report(report::Arguments),
    /// Mark a command's run as a region of any recording
    Region(region::Arguments),
    /// Set two recordings side by side
    Compare(compare::Arguments),
    /// Draw a flame graph of the code that reads; needs perf
    Profile(profile::Arguments),
    /// Cap the bandwidth of a cgroup, a pod, a job or a command
    Limit(limit::Arguments),
    /// Save the firmware's memory slots for a confined service
    SaveMemorySlots(save_slots::Arguments),
}

/// Returns the definitions of all arguments, with the help that goes beyond them.
fn command() -> clap::Command {
    help::complete(Cli::command())
}

/// Parses the `words` of a command line. A request for help is an error too, as it is for clap.
pub fn parse(words: Vec<OsString>) -> Result<Cli, clap::Error> {
    let mut uncore = command();
    let matches = uncore.try_get_matches_from_mut(&words);
    let matches = matches.map_err(|error| typos::explain(error, &words))?;
    typos::check_operands(&uncore, &matches)?;
    Cli::from_arg_matches(&matches)
}

impl Cli {
    pub fn run(self, host: &impl Host) -> Result<ExitCode> {
        match self.command {
            Command::Stat(arguments) => stat::run(arguments, host),
            Command::Export(arguments) => export::run(arguments, host),
            Command::Top(arguments) => top::run(arguments, host),
            Command::List(arguments) => list::run(arguments),
            Command::Doctor(arguments) => doctor::run(arguments),
            Command::Selftest(arguments) => selftest::run(arguments),
            Command::Calibrate(arguments) => calibrate::run(arguments),
            Command::Man => manual::man(command()),
            Command::Completions(arguments) => manual::completions(arguments, command()),
            Command::Record(arguments) => record::run(arguments, host),
            Command::Report(arguments) => report::run(arguments),
            Command::Region(arguments) => region::run(arguments),
            Command::Compare(arguments) => compare::run(arguments),
            Command::Profile(arguments) => profile::run(arguments),
            Command::Limit(arguments) => limit::run(arguments),
            Command::SaveMemorySlots(arguments) => save_slots::run(arguments),
        }
    }
}
