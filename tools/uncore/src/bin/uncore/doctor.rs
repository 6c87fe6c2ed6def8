// SPDX-License-Identifier: GPL-2.0

//! `uncore doctor`.

use anyhow::{Context, Result};
use std::io::{self, Write};
use std::process::ExitCode;
use uncore::doctor::{Diagnosis, Facts};

pub fn run() -> Result<ExitCode> {
    let diagnosis = Diagnosis::of(Facts::gather());
    conclude(&diagnosis, diagnosis.works())
}

/// Prints a report and returns its status, which a closed pipe must not turn into success.
pub fn conclude(report: &impl std::fmt::Display, good: bool) -> Result<ExitCode> {
    match writeln!(io::stdout(), "{report}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        written => written.context("cannot write to standard output")?,
    }
    Ok(ExitCode::from(u8::from(!good)))
}

/// Follows an error with the diagnosis, if the state of the machine explains it.
pub fn explain(error: &anyhow::Error) {
    if error.chain().any(|cause| cause.is::<uncore::Obstructed>()) {
        let _ = writeln!(io::stderr(), "\n{}", Diagnosis::of(Facts::gather()));
    }
}
