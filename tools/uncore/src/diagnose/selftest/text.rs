// SPDX-License-Identifier: GPL-2.0

//! The output of `uncore selftest`.

use super::check::{Check, Expected, Verdict, TOLERANCE};
use super::report::Report;
use super::results::Outcome;
use crate::sink::table::{align, bytes};
use std::collections::BTreeSet;
use std::fmt::{self, Formatter};
use uncore_core::text::printable;
use uncore_hw::part::PERFMON_LEAF;

const WIDTH: usize = 80;

/// Writes a paragraph, and indents all but its first line.
fn paragraph(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    let mut column = 0;
    for word in printable(text).split(' ') {
        if column + 1 + word.len() > WIDTH && column > 2 {
            f.write_str("\n  ")?;
            column = 2;
        } else if column > 0 {
            f.write_str(" ")?;
            column += 1;
        }
        f.write_str(word)?;
        column += word.len();
    }
    writeln!(f)
}

fn percent(share: Option<f64>) -> String {
    share.map_or("-".into(), |share| format!("{:.1}%", share * 100.0))
}

fn line(check: &Check) -> Vec<String> {
    let expected = match check.expected {
        Expected::Exactly(share) => format!("{:.0}%", share * 100.0),
        Expected::Between(least, most) => format!("{:.0}-{:.0}%", least * 100.0, most * 100.0),
    };
    let verdict = match check.verdict {
        Verdict::Pass => "ok",
        Verdict::Untested | Verdict::Inconclusive => "inconclusive",
        Verdict::Biased => "BIAS",
        Verdict::Wrong => "WRONG",
    };
    let spread = check
        .spread
        .map_or("-".into(), |spread| format!("±{}", percent(Some(spread))));
    vec![
        check.name.clone(),
        expected,
        percent(check.ratio),
        spread,
        verdict.into(),
    ]
}

impl Report {
    fn describe_machine(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let machine = &self.machine;
        let generation = machine.part().generation();
        writeln!(
            f,
            "Processor: {}, family {:#x}, model {:#x}, stepping {}{}",
            machine.vendor,
            machine.family,
            machine.model,
            machine.stepping,
            generation.map_or(String::new(), |generation| format!(" ({generation:?})"))
        )?;
        writeln!(f, "Brand:     {}", printable(&machine.brand))?;
        writeln!(
            f,
            "Microcode: {}",
            machine.microcode.as_deref().unwrap_or("unknown")
        )?;
        for node in machine.nodes.iter().filter(|node| node.perfmon_ebx != 0) {
            writeln!(
                f,
                "CPUID:     {PERFMON_LEAF:#x} EBX={:#010x} ECX={:#x} on socket{}",
                node.perfmon_ebx, node.perfmon_ecx, node.socket
            )?;
        }
        let caches = || machine.caches.iter();
        writeln!(
            f,
            "Topology:  sockets {}, L3s {}, cores {}, threads {}; {}",
            machine.sockets().len(),
            machine.caches.len(),
            caches().map(|cache| cache.cores as u128).sum::<u128>(),
            caches().map(|cache| cache.threads as u128).sum::<u128>(),
            machine.numa_mode
        )?;
        writeln!(f, "Kernel:    {}", machine.kernel)?;
        writeln!(f, "Driver:    {}", machine.driver)?;
        writeln!(f, "Version:   {}", self.tool)?;
        writeln!(f, "Buffer:    {} MiB", self.observations.buffer_bytes >> 20)
    }

    fn describe_checks(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for checks in self
            .results
            .checks
            .chunk_by(|one, next| one.load == next.load)
        {
            let headings = [checks[0].load.title(), "expected", "ratio", "spread"];
            lines.extend([Vec::new(), headings.map(String::from).into()]);
            lines.extend(checks.iter().map(line));
        }
        f.write_str(&align(&lines))
    }

    fn describe_memory(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let results = &self.results;
        let headings = ["Memory clock, MT/s", "idle", "loaded", "firmware"];
        let mut lines = vec![headings.map(String::from).to_vec()];
        for clock in &results.clocks {
            let speeds = [clock.idle, clock.loaded, clock.firmware];
            if speeds.iter().any(Option::is_some) {
                let speeds =
                    speeds.map(|speed| speed.map_or("-".into(), |speed| format!("{speed:.0}")));
                lines.push([&[format!("socket{}", clock.socket)][..], &speeds].concat());
            }
        }
        if lines.len() > 1 {
            write!(f, "\n{}", align(&lines))?;
        }
        if let Some(rate) = results.full_load {
            let peak = results
                .peak
                .map_or("unknown".into(), |peak| bytes(peak) + "/s");
            writeln!(f, "\nAll cores read {}/s. The peak is {peak}.", bytes(rate))?;
        }
        for (socket, channels) in &results.channels {
            let share = |(channel, &share)| format!("{channel}:{}", percent(Some(share)));
            let shares = Vec::from_iter(channels.iter().map(share));
            paragraph(
                f,
                &format!("Channels of socket{socket}: {}", shares.join(" ")),
            )?;
        }
        let ports = self.machine.caches.iter().filter_map(|cache| {
            let port = results.ports.get(&cache.name)?;
            Some(format!("{}={}.die{port}", cache.name, cache.socket))
        });
        let ports = Vec::from_iter(ports);
        if !ports.is_empty() {
            paragraph(f, &format!("Port of each L3: {}", ports.join(" ")))?;
        }
        Ok(())
    }

    fn describe_disputes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.results.disputes.is_empty() {
            writeln!(f, "\nWhere the sources disagree")?;
        }
        for dispute in &self.results.disputes {
            let readings = dispute
                .readings
                .iter()
                .filter(|reading| reading.ratio.is_some());
            let readings =
                readings.map(|reading| format!("{} {}", reading.name, percent(reading.ratio)));
            let readings = Vec::from_iter(readings).join(", ");
            let answer = match &dispute.held {
                Some(held) => held.clone(),
                None => format!(
                    "inconclusive: {}",
                    dispute.note.as_deref().unwrap_or_default()
                ),
            };
            paragraph(f, &format!("{}: {answer}", dispute.name))?;
            if !readings.is_empty() {
                writeln!(f, "  {readings}")?;
            }
        }
        Ok(())
    }

    fn describe_registers(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nTime to read one register, for information")?;
        for time in &self.observations.register_times {
            write!(f, "{} ({} on CPU {}): ", time.kind, time.pmu, time.cpu)?;
            match time.nanoseconds {
                Some(nanoseconds) => writeln!(f, "{nanoseconds:.0} ns")?,
                None => writeln!(
                    f,
                    "not measured: {}",
                    time.note.as_deref().unwrap_or_default()
                )?,
            }
        }
        if self.machine.hypervisor {
            writeln!(
                f,
                "This is a virtual machine: the times are emulated, not the hardware's."
            )?;
        }
        Ok(())
    }

    fn describe_gaps(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let results = &self.results;
        for skipped in &self.observations.skipped {
            paragraph(f, &format!("Not tested: {skipped}."))?;
        }
        let untested = results.metrics_with(|verdict| verdict == Verdict::Untested);
        if !untested.is_empty() {
            paragraph(
                f,
                &format!(
                    "Not tested, for want of a known load: {}.",
                    untested.join(", ")
                ),
            )?;
        }
        let notes = results
            .checks
            .iter()
            .filter_map(|check| check.note.as_deref());
        for note in BTreeSet::from_iter(notes) {
            let has_it = |check: &&Check| check.note.as_deref() == Some(note);
            let count = results.checks.iter().filter(has_it).count();
            paragraph(f, &format!("Inconclusive ({count}): {note}."))?;
        }
        Ok(())
    }

    fn conclusion(&self) -> String {
        let results = &self.results;
        let count = |is_wanted: fn(Verdict) -> bool| {
            results
                .checks
                .iter()
                .filter(|check| is_wanted(check.verdict))
                .count()
        };
        let all = results.checks.len();
        let open = count(|verdict| verdict == Verdict::Inconclusive);
        match results.outcome {
            Outcome::Fail => {
                let mut metrics = results.metrics_with(Verdict::has_failed).join(", ");
                if metrics.is_empty() {
                    metrics = "no metric, but two kinds of counter disagree".into();
                }
                format!(
                    "FAIL: {} of {all} checks failed. They concern {metrics}.",
                    count(Verdict::has_failed)
                )
            }
            Outcome::Pass => {
                let mut text = format!(
                    "PASS: {} of {all} checks held, with no steady bias over {:.0}%.",
                    all - open,
                    TOLERANCE * 100.0
                );
                let unproven = results.metrics_with(|verdict| verdict == Verdict::Inconclusive);
                if !unproven.is_empty() {
                    text += &format!(
                        " The inconclusive ones leave unproven: {}.",
                        unproven.join(", ")
                    );
                }
                text
            }
            Outcome::Inconclusive if self.observations.is_cut_short => {
                "INCONCLUSIVE: there was no time for every load; pass a smaller --size.".into()
            }
            Outcome::Inconclusive if results.clocks.is_empty() => {
                "INCONCLUSIVE: no socket could be tested.".into()
            }
            Outcome::Inconclusive if !self.observations.skipped.is_empty() => {
                "INCONCLUSIVE: no check failed, but the loads that are named above were not tested."
                    .into()
            }
            Outcome::Inconclusive => {
                format!("INCONCLUSIVE: no check failed, but {open} of {all} could not decide.")
            }
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.describe_machine(f)?;
        self.describe_checks(f)?;
        self.describe_memory(f)?;
        self.describe_disputes(f)?;
        self.describe_registers(f)?;
        writeln!(f)?;
        self.describe_gaps(f)?;
        paragraph(f, &self.conclusion())
    }
}
