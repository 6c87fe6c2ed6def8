// SPDX-License-Identifier: GPL-2.0

//! Conditions on metrics, as people type them for `--trigger` and `--fail-above`.

use crate::parse;
use anyhow::{anyhow, bail, ensure, Context, Result};
use std::time::Duration;
use uncore_core::catalogue::{self, metrics, Metric};
use uncore_core::{Label, Scope, Selection, User};

const LONGEST: usize = 256;
/// A limit can name a cgroup, whose path has up to 4,096 bytes.
const LONGEST_LIMIT: usize = 8192;
const KINDS: [Label; 12] = [
    Label::SOCKET,
    Label::NUMA,
    Label::CHANNEL,
    Label::L3,
    Label::PORT,
    Label::SOURCE,
    Label::REGION,
    Label::CGROUP,
    Label::POD,
    Label::NAMESPACE,
    Label::JOB,
    Label::UNATTRIBUTED,
];

/// Returns the first word of `text`, and the text from its second word on.
fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

/// A metric, and where.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject<M = &'static Metric> {
    pub metric: M,
    /// One scope's name, or a kind for any of that kind.
    pub scope: Option<String>,
}

impl<M> Subject<M> {
    /// Parses `METRIC`, `SCOPE METRIC` or `METRIC on SCOPE`.
    fn parse(text: &str, parse_metric: fn(&str) -> Result<M>) -> Result<Self> {
        let text = text.trim();
        ensure!(!text.is_empty(), "it names no metric");
        let is_on = |word: &str| word.eq_ignore_ascii_case("on") || word.eq_ignore_ascii_case("in");
        let (first, rest) = first_word(text);
        let (scope, metric) = match first_word(rest) {
            (on, scope) if is_on(on) && !scope.is_empty() && !first.contains(':') => (scope, first),
            _ => text.rsplit_once(char::is_whitespace).unwrap_or(("", text)),
        };
        let (kind, name) = scope.trim_end().split_once(':').unwrap_or_default();
        let scope = match &*kind.to_lowercase() {
            // These names are users' own.
            kind @ ("region" | "cgroup" | "job" | "command") => format!("{kind}:{name}"),
            _ => String::from_iter(scope.split_whitespace()).to_lowercase(),
        };
        parse::refuse_typos(metric)?;
        Ok(Self {
            metric: parse_metric(metric)?,
            scope: Some(scope).filter(|scope| !scope.is_empty()),
        })
    }

    /// Returns the kind of its scope, unless that is the system.
    pub fn label(&self) -> Option<Label> {
        let scope = self.scope.as_ref()?;
        KINDS
            .into_iter()
            .find(|kind| scope.starts_with(kind.name()))
    }

    /// Returns whether it means `scope`. With no scope of its own, it means the system.
    pub fn covers(&self, scope: &Scope) -> bool {
        let own = self.scope.as_deref().unwrap_or("system");
        let is_of_kind = scope.kind().is_some_and(|kind| kind.name() == own);
        is_of_kind && !User::is_outside(scope) || scope.to_string().trim_end() == own
    }
}

fn number(text: &str) -> Option<f64> {
    text.trim()
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

/// Parses a value of a metric with this `unit`.
fn value(text: &str, unit: &str) -> Result<f64> {
    parse::refuse_typos(text)?;
    let text = text.trim();
    let scaled = |suffix, factor: f64| Some(number(text.strip_suffix(suffix)?)? * factor);
    let (found, example) = match unit {
        "bytes/s" => return parse::rate(text),
        "ratio" => (
            scaled("%", 0.01).or(number(text).filter(|share| *share <= 1.0)),
            "80% or 0.8",
        ),
        "ns" => (
            scaled("ns", 1.0)
                .or(scaled("us", 1e3))
                .or(scaled("cycles", 1.0))
                .or(number(text)),
            "300ns",
        ),
        _ => (
            number(text).or(parse_size::parse_size(text).ok().map(|size| size as f64)),
            "5000, 2e6 or 20M",
        ),
    };
    found
        .filter(|value| value.is_finite())
        .with_context(|| format!("'{text}' is no value of that metric; write it like {example}"))
}

/// What makes the flight recorder write a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    pub subject: Subject,
    is_above: bool,
    includes_limit: bool,
    limit: f64,
    /// The unit of a latency, which differs between processors, if one was typed.
    pub unit: Option<&'static str>,
    /// For how long it must hold.
    pub duration: Duration,
}

impl Trigger {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(
            text.len() <= LONGEST,
            "a trigger can have at most {LONGEST} bytes"
        );
        let typed = Vec::from_iter(text.split_whitespace()).join(" ");
        // Only the limit keeps its case, which tells bytes from bits.
        let text = typed.to_ascii_lowercase();
        let (subject, rest) = text.split_once(['>', '<']).ok_or_else(|| {
            anyhow!(
                "it has no > or <; write it in quotes, like 'memory_bandwidth > 300GB/s for 2ms'"
            )
        })?;
        let is_above = text[subject.len()..].starts_with('>');
        let (limit, duration) = rest.split_once(" for ").unwrap_or((rest, "0s"));
        parse::refuse_bits(&typed[subject.len() + 1..][..limit.len()])?;
        let subject: Subject = Subject::parse(subject, str::parse)?;
        if let Some(where_shown) = subject.metric.where_shown() {
            bail!(
                "a trigger can follow only the hardware's metrics, such as {}, and {} is none: \
                 {where_shown}",
                metrics::MEMORY_BANDWIDTH,
                subject.metric
            );
        }
        let unit = match subject.metric.unit {
            "ns" if limit.trim_end().ends_with("cycles") => Some("cycles"),
            "ns" if limit.trim_end().ends_with('s') => Some("ns"),
            _ => None,
        };
        Ok(Self {
            unit,
            is_above,
            includes_limit: limit.starts_with('='),
            limit: value(
                limit.strip_prefix('=').unwrap_or(limit),
                subject.metric.unit,
            )?,
            duration: parse::interval(duration, Duration::ZERO)?,
            subject,
        })
    }

    pub fn holds_for(&self, value: f64) -> bool {
        if value == self.limit {
            self.includes_limit
        } else {
            (value > self.limit) == self.is_above
        }
    }
}

/// Returns the name of a row as it is printed. Only the recordings can tell whether there is one.
fn row_name(text: &str) -> Result<String> {
    match text.parse::<&Metric>() {
        Ok(metric) => Ok(metric.name.into()),
        Err(_) if text.contains('/') => Selection::event(text),
        Err(_) => Ok(text.to_lowercase().replace('-', "_")),
    }
}

/// A change between two recordings that is too much.
#[derive(Clone, Debug, PartialEq)]
pub struct Tolerance {
    pub subject: Subject<String>,
    /// A share of the first value. If it is negative, it is a fall that is too much.
    pub change: f64,
}

impl Tolerance {
    pub fn parse(text: &str) -> Result<Self> {
        const FORM: &str = "write it in quotes, like 'memory_bytes +5%'";
        ensure!(
            text.len() <= LONGEST_LIMIT,
            "a limit can have at most {LONGEST_LIMIT} bytes"
        );
        parse::refuse_typos_in_change(text)?;
        let rest = text
            .trim()
            .strip_suffix('%')
            .with_context(|| format!("it must end with %; {FORM}"))?;
        let rest = rest.trim_end();
        let before = rest.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
        let percent =
            number(&rest[before.len()..]).with_context(|| format!("it has no number; {FORM}"))?;
        let sign = if before.trim_end().ends_with('-') {
            -1.0
        } else {
            1.0
        };
        let subject = before.trim_end_matches([' ', '\t', '+', '-', '>']);
        let mut subject = Subject::parse(subject, row_name)?;
        // The system has no work of its own.
        if catalogue::metric(&subject.metric).is_some_and(Metric::is_of_work) {
            subject.scope.get_or_insert(Label::COMMAND.name().into());
        }
        Ok(Self {
            subject,
            change: sign * percent / 100.0,
        })
    }

    pub fn is_exceeded(&self, first: f64, second: f64) -> bool {
        // So that a change of just the limit passes, whatever the rounding.
        let slack = first * 1e-12;
        let limit = first * (1.0 + self.change);
        if self.change.is_sign_negative() {
            second < limit - slack
        } else {
            second > limit + slack
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trigger_means_the_same_however_it_is_typed() {
        let clean = Trigger::parse("socket1 memory_bandwidth > 300GB/s for 2ms").unwrap();
        assert!(
            clean.holds_for(300.1e9)
                && !clean.holds_for(300e9)
                && clean.duration.as_micros() == 2000
        );
        assert!(
            clean.subject.covers(&Scope::socket(1)) && !clean.subject.covers(&Scope::socket(0))
        );
        for text in [
            "Memory-Bandwidth ON Socket 1>0.3 tb/S\tFOR 2 MS\r\n",
            " socket1  memory_bandwidth >300000MB/s for .002s",
        ] {
            assert_eq!(Trigger::parse(text).unwrap(), clean, "{text}");
        }
        for (text, value) in [
            ("l3 l3_miss_ratio >= 80 %", 0.8),
            ("l3_miss_latency<0.3us", 299.0),
            ("l3_misses > 2M", 2.1e6),
        ] {
            assert!(Trigger::parse(text).unwrap().holds_for(value), "{text}");
        }
    }

    #[test]
    fn a_doubtful_trigger_says_what_to_write() {
        for (text, remedy) in [
            ("memory_bandwidth", "in quotes"),
            ("memory_bandwidth > 300", "needs a unit"),
            ("memory_bandwith > 3GB/s", "the nearest is"),
            ("l3_miss_ratio > 80", "80% or 0.8"),
            ("l3_misses > 5 for 2", "needs a unit"),
            ("l3_misses > nan", "like 5000"),
            ("l3_miss_latency > 1e308us", "like 300ns"),
            ("region_calls > 5", "'uncore report --regions' shows them"),
            ("memory_remote_read_bytes > 5M", "only tasks have it"),
            (&"x".repeat(999), "at most"),
        ] {
            assert!(
                format!("{:#}", Trigger::parse(text).unwrap_err()).contains(remedy),
                "{text}"
            );
        }
    }

    #[test]
    fn a_tolerance_has_a_direction() {
        let more = Tolerance::parse("memory_bytes +5%").unwrap();
        assert!(
            more.is_exceeded(100.0, 105.1)
                && !more.is_exceeded(100.0, 105.0)
                && more.is_exceeded(0.0, 1.0)
        );
        for text in [
            "MEMORY_BYTES+5.0 %",
            "memory_bytes 5%\n",
            "memory_bytes > + 5%",
        ] {
            assert_eq!(Tolerance::parse(text).unwrap(), more, "{text}");
        }
        let less = Tolerance::parse("Region:My Loop memory_bandwidth -10%").unwrap();
        assert!(less.is_exceeded(100.0, 89.0) && !less.is_exceeded(100.0, 200.0));
        assert_eq!(less.subject.scope.unwrap(), "region:My Loop");
    }

    #[test]
    fn a_users_name_stays_as_it_is_typed() {
        for scope in [
            "region:copy in",
            "region:a  b",
            "cgroup:/NetworkManager.service",
        ] {
            for text in [
                format!("{scope}  memory_read_bytes +5%"),
                format!("memory_read_bytes in {scope} +5%"),
            ] {
                let subject = Tolerance::parse(&text).unwrap().subject;
                assert!(subject.scope.as_deref() == Some(scope) && subject.label().is_some());
            }
        }
    }

    #[test]
    fn fuzz_conditions() {
        let seeds = [
            "socket1 memory_bandwidth >= 3 GB/s for 2 ms",
            "l3_miss_ratio on l3 < 8 % for 1min 0.5s 10ns",
            "l3_miss_latency > 0.3us",
            "l3_misses<2M",
            "memory_bandwidth > 1,5 Gbit/sec",
            "region:İé memory_bytes + 5 %",
            "ipc in cgroup:/a \u{2212}1%",
            "amd_l3/event=0x4,umask=1/ -0.5%",
        ];
        fuzzing::run(5000, &seeds, |input| {
            let text = &*String::from_utf8_lossy(input);
            let padded = format!(" {text}\r\n");
            let trigger = Trigger::parse(text);
            if let Ok(trigger) = &trigger {
                assert!(trigger.limit.is_finite() && trigger.limit >= 0.0);
                assert_ne!(trigger.holds_for(-1.0), trigger.holds_for(f64::INFINITY));
                assert_eq!(
                    &Trigger::parse(&text.to_ascii_lowercase()).unwrap(),
                    trigger
                );
                if padded.len() <= LONGEST {
                    assert_eq!(&Trigger::parse(&padded).unwrap(), trigger);
                }
            }
            let tolerance = Tolerance::parse(text);
            if let Ok(tolerance) = &tolerance {
                assert!(tolerance.change.is_finite() && !tolerance.is_exceeded(1.0, 1.0));
                if padded.len() <= LONGEST_LIMIT {
                    assert_eq!(&Tolerance::parse(&padded).unwrap(), tolerance);
                }
            }
            trigger.is_ok() || tolerance.is_ok()
        });
    }
}
