// SPDX-License-Identifier: GPL-2.0

//! The `uncore` command.

mod destination;
mod doctor;
mod export;
mod list;
mod manual;
mod options;
mod output;
mod profile;
mod record;
mod report;
mod selftest;
mod stat;
mod table;
mod top;
mod workload;

use anyhow::Result;
use clap::{Parser, Subcommand};
use std::io;
use std::process::ExitCode;

/// Memory bandwidth and L3 behaviour from AMD's uncore counters
#[derive(Parser)]
#[command(name = "uncore", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Count while a command runs, or until Ctrl-C
    Stat(stat::Arguments),
    /// Serve Prometheus metrics over HTTP
    Export(export::Arguments),
    /// Watch bandwidth and the L3 caches live in the terminal
    Top(top::Arguments),
    /// Show this machine's domains, events and metrics, with formulas
    List(list::Arguments),
    /// Say whether counting works, and how to remove each obstacle
    Doctor,
    /// Check the counters against a known amount of memory traffic
    Selftest(selftest::Arguments),
    /// Write the manual page; read it with 'uncore man | man -l -'
    Man,
    /// Write a shell's completion script
    Completions(manual::Completions),
    /// Record at up to 10 kHz into a file; needs amd_uncore_rs
    Record(record::Arguments),
    /// Summarise a recording, or convert it
    Report(report::Arguments),
    /// Draw a flame graph of what ran while memory was busy; needs amd_uncore_rs and perf
    Profile(profile::Arguments),
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Stat(arguments) => stat::run(arguments),
        Command::Export(arguments) => export::run(arguments),
        Command::Top(arguments) => top::run(arguments),
        Command::List(arguments) => list::run(arguments),
        Command::Doctor => doctor::run(),
        Command::Selftest(arguments) => selftest::run(arguments),
        Command::Man => manual::man(),
        Command::Completions(arguments) => manual::completions(arguments),
        Command::Record(arguments) => record::run(arguments),
        Command::Report(arguments) => report::run(arguments),
        Command::Profile(arguments) => profile::run(arguments),
    }
}

/// Returns whether the reader of our output has gone, which is no failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|e| e.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Writes a line to standard error, which unlike `eprintln!` survives its being closed.
fn say(message: impl std::fmt::Display) {
    use io::Write;
    let _ = writeln!(io::stderr(), "uncore: {message}");
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!("{error:#}"));
            doctor::explain(&error);
            error
                .downcast_ref::<workload::CannotRun>()
                .map_or(ExitCode::FAILURE, workload::CannotRun::status)
        }
    }
}
