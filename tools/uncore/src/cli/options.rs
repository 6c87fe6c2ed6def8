// SPDX-License-Identifier: GPL-2.0

//! Options that several commands share.

use crate::parse::{self, rate, size};
use anyhow::{ensure, Result};
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use std::ffi::OsStr;
use std::time::Duration;
use uncore_core::catalogue::{metrics, Group, Metric, GROUPS};
use uncore_core::{Label, Mode, Request, Selection, SourceKind};
use uncore_ring::record::{LEAST_PERIOD, MOST_PERIOD};

/// Where a recording goes, and is looked for, unless a file is named.
pub const DEFAULT_FILE: &str = "uncore.data";

/// The shortest interval at which counters are read with system calls.
pub const LEAST_POLLED: Duration = Duration::from_millis(1);

/// Parses the interval of a command that may have to poll.
pub fn interval(text: &str) -> Result<Duration> {
    parse::interval(text, LEAST_POLLED)
}

/// Parses the time between the kernel's samples.
pub fn period(text: &str) -> Result<Duration> {
    let period = parse::duration(text)?;
    let allowed = LEAST_PERIOD.into()..=MOST_PERIOD.into();
    ensure!(
        allowed.contains(&period.as_nanos()),
        "the interval must be from 100us to 60s"
    );
    Ok(period)
}

/// Parses the limit of a file's size.
pub fn max_size(text: &str) -> Result<u64> {
    let size = size(text)?;
    ensure!(size >= 64 << 10, "the size must be 64K or more, as in 512M");
    Ok(size)
}

/// Parses the time after which a run stops by itself.
pub fn duration(text: &str) -> Result<Duration> {
    let duration = parse::duration(text)?;
    ensure!(
        !duration.is_zero(),
        "the time must be more than 0, as in 30s or 2h"
    );
    Ok(duration)
}

fn peak(text: &str) -> Result<f64> {
    let peak = rate(text)?;
    ensure!(
        (1e6..=1e14).contains(&peak),
        "the peak must be from 1MB/s to 100TB/s"
    );
    Ok(peak)
}

/// The limit that bandwidth is compared with.
#[derive(clap::Args)]
pub struct Limit {
    /// The whole machine's peak bandwidth, such as 409.6GB/s [default: from the memory clock, or
    /// the firmware]
    #[arg(long, value_name = "RATE", value_parser = peak)]
    pub peak: Option<f64>,
}

/// What `--metric` takes.
#[derive(Clone)]
enum Choice {
    Metric(&'static Metric),
    Group(&'static Group),
}

fn choice(text: &str) -> Result<Choice> {
    parse::refuse_dashes(text)?;
    match GROUPS
        .iter()
        .find(|group| group.name.eq_ignore_ascii_case(text.trim()))
    {
        Some(group) => Ok(Choice::Group(group)),
        None => text.parse().map(Choice::Metric),
    }
}

fn event(text: &str) -> Result<String> {
    parse::refuse_typos(text.trim_end().trim_end_matches('/'))?;
    Selection::event(text)
}

/// What to measure.
#[derive(clap::Args)]
pub struct Selecting {
    /// Measure only these metrics, or the groups memory, numa, io, cache and all; 'uncore list'
    /// names them. Those of tasks' work, such as ipc and flops, add to the rest
    #[arg(short, long, alias = "metrics", short_alias = 'M', value_name = "NAME")]
    #[arg(value_delimiter = ',', value_parser = choice)]
    metric: Vec<Choice>,

    /// Count a raw or named event, such as amd_l3/event=0x4,umask=0xff/; may be repeated
    #[arg(short, long, value_name = "PMU/TERMS/", value_parser = event)]
    event: Vec<String>,

    /// Also measure the heaviest cgroups' writes and L3 occupancy; it changes what resctrl counts
    /// for other tools meanwhile
    #[arg(long)]
    pub resctrl: bool,

    #[command(flatten)]
    pub limit: Limit,
}

impl Selecting {
    /// Returns the request for what the user has chosen, once in each `period`.
    pub fn request(&self, breakdown: &Breakdown, period: Duration) -> Request {
        let mut request = Request::new(period);
        for choice in &self.metric {
            match *choice {
                Choice::Metric(metric) if metric.is_of_work() => request.work.push(metric),
                Choice::Metric(metric) => request.metrics.push(metric),
                Choice::Group(group) => request.groups.push(group),
            }
        }
        request.events.clone_from(&self.event);
        request.per = breakdown.labels();
        request.peak = self.limit.peak;
        if self.resctrl {
            request.has_resctrl = true;
            // It takes no uncore counter, and comes with the option.
            request
                .metrics
                .retain(|&metric| *metric != metrics::L3_OCCUPANCY_BYTES);
            if !request.per.iter().any(Label::lists_cgroups) {
                request.per.push(Label::CGROUP);
            }
        }
        request
    }
}

/// A kind of scope, as `--per` names it.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Per {
    Socket,
    Numa,
    Channel,
    L3,
    Port,
    Source,
    Process,
    Cgroup,
    Pod,
    Namespace,
    Job,
    Owner,
}

/// Reads a [`Per`] as clap does, but allows the spaces that people put in a list.
#[derive(Clone)]
struct PerParser(EnumValueParser<Per>);

impl TypedValueParser for PerParser {
    type Value = Per;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Per, clap::Error> {
        let trimmed = value.to_str().map_or(value, |text| text.trim().as_ref());
        self.0.parse_ref(command, argument, trimmed)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

/// Which scopes get rows.
#[derive(clap::Args)]
pub struct Breakdown {
    /// Break figures down further; totals always have the system and the sockets
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = PerParser(EnumValueParser::new()))]
    per: Vec<Per>,
}

impl Breakdown {
    pub fn labels(&self) -> Vec<Label> {
        let label = |per: &Per| match per {
            Per::Socket => Label::SOCKET,
            Per::Numa => Label::NUMA,
            Per::Channel => Label::CHANNEL,
            Per::L3 => Label::L3,
            Per::Port => Label::PORT,
            Per::Source => Label::SOURCE,
            Per::Process => Label::PROCESS,
            Per::Cgroup => Label::CGROUP,
            Per::Pod => Label::POD,
            Per::Namespace => Label::NAMESPACE,
            Per::Job => Label::JOB,
            Per::Owner => Label::OWNER,
        };
        self.per.iter().map(label).collect()
    }

    pub fn has_tasks(&self) -> bool {
        self.labels().iter().any(Label::is_of_tasks)
    }
}

/// How to read the counters.
#[derive(clap::Args)]
pub struct Reading {
    /// Read with a pinned thread for each domain (on), or one thread that moves (off)
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    threads: Option<bool>,
}

impl Reading {
    /// Has `request` poll the counters in the way that the user has chosen, if any.
    pub fn apply(&self, request: &mut Request) {
        if let Some(has_threads) = self.threads {
            request.source = Some(SourceKind::Poll);
            request.mode = Some(if has_threads {
                Mode::Threaded
            } else {
                Mode::Single
            });
        }
    }
}
