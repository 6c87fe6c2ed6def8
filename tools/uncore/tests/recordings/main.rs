// SPDX-License-Identifier: GPL-2.0

//! Reading recordings: made up, released, cut short and damaged.

mod damage;
mod jobs;
mod made_up;
mod reports;
mod summaries;
mod version_1;

use anyhow::Result;
use std::process::{Command, Output};
use uncore_core::analysis::Summary;
use uncore_core::source::Recording;
use uncore_core::Intervals;

/// Made on the model's `genoa`, cut down to two CPUs, under `--accel icount`, with:
/// `uncore record -- sh -c 'model burst 2000 dram-read 1000000 --cpu 1 --channel 3;
/// model inject l3-miss 4242'`. Never regenerate it: it stands for files that users have.
const VERSION_1: &[u8] = include_bytes!("../fixtures/version-1.data");

fn intervals(file: &[u8]) -> Result<Intervals<Recording<&[u8]>>> {
    Intervals::new(Recording::new(file)?)
}

fn summary(file: &[u8]) -> Result<Summary> {
    Summary::of(&mut intervals(file)?)
}

/// The outcome of `uncore report`.
struct Report {
    status: Option<i32>,
    stdout: Vec<u8>,
    stderr: String,
}

impl From<Output> for Report {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code(),
            stdout: output.stdout,
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Report {
    fn of(file: &[u8], options: &[&str]) -> Self {
        let input = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&input, file).unwrap();
        let output = Command::new(env!("CARGO_BIN_EXE_uncore"))
            .arg("report")
            .arg(input.path())
            .args(options)
            .output()
            .unwrap();
        Self::from(output)
    }

    /// Returns all that it printed.
    fn text(&self) -> String {
        format!("{}{}", String::from_utf8_lossy(&self.stdout), self.stderr)
    }

    #[track_caller]
    fn expect(&self, status: i32, words: &str) {
        let text = self.text();
        assert_eq!(self.status, Some(status), "{text}");
        assert!(text.contains(words), "no '{words}' in: {text}");
    }
}
