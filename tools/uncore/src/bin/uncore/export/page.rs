// SPDX-License-Identifier: GPL-2.0

//! The ledger in Prometheus's text format.

use super::ledger::{Account, Ledger};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{text, DescriptorEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use std::collections::BTreeMap;
use std::fmt;
use uncore::plan::{Probe, Quantity, Quantity::*};
use uncore::Scope;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A counter's name, between `uncore_` and `_total`, and its help.
type Family = (&'static str, &'static str);
type Labels = Vec<(&'static str, String)>;

const MEMORY: Family = ("memory_bytes", "Data read from and written to DRAM.");
const RUNNING: Family = (
    "running_seconds",
    "Time for which a quantity had a counter.",
);
const ENABLED: Family = ("enabled_seconds", "Time that a quantity is scaled up to.");
const GAP: Family = ("gap_seconds", "Time that a quantity leaves out.");

#[rustfmt::skip]
fn family(quantity: &Quantity) -> Family {
    match quantity {
        ReadBytes => ("memory_read_bytes", "Data read from DRAM."),
        WriteBytes => ("memory_write_bytes", "Data written to DRAM."),
        MemoryBytes => MEMORY,
        DataSlots => ("memory_data_slots", "Data-bus slots in use; a memory clock has two."),
        MemoryClocks => ("memory_clocks", "Memory clock cycles."),
        L3Accesses => ("l3_accesses", "L3 lookups."),
        L3Misses => ("l3_misses", "L3 lookups that missed."),
        LatencyNanoseconds => ("l3_miss_latency_seconds", "Time to serve the timed L3 misses."),
        LatencyCycles => ("l3_miss_latency_cycles", "Core cycles to serve the timed L3 misses."),
        LatencyRequests => ("l3_miss_latency_requests", "L3 misses that were timed."),
        LinkOutBytes => ("link_out_bytes", "Data sent to other sockets."),
        LinkInBytes => ("link_in_bytes", "Data received from other sockets."),
        Raw(_) => ("raw_events", "Occurrences of an event given with --event."),
    }
}

/// Only the narrowest scope is given, so that a sum over series counts nothing twice.
fn labels(probe: &Probe) -> Labels {
    let mut labels = vec![("socket", probe.domain.socket().to_string())];
    match probe.scope {
        Scope::Channel(_, channel) => labels.push(("channel", channel.to_string())),
        Scope::L3(number) => labels.push(("l3", number.to_string())),
        Scope::System | Scope::Socket(_) => {}
    }
    if let Raw(event) = &probe.quantity {
        // The encoder does not escape. An event has no white space.
        labels.push(("event", event.replace('\\', r"\\").replace('"', "\\\"")));
    }
    labels
}

fn amount(probe: &Probe, account: &Account) -> Option<f64> {
    let amount = account.total()? as f64 * probe.factor as f64;
    Some(match probe.quantity {
        LatencyNanoseconds => amount / 1e9,
        _ => amount,
    })
}

#[derive(Debug, Default)]
struct Page(BTreeMap<Family, BTreeMap<Labels, f64>>);

impl Page {
    fn set(&mut self, family: Family, labels: Labels, value: f64) {
        self.0.entry(family).or_default().insert(labels, value);
    }

    /// Adds a series that is the sum of `events`, and the times that tell how far to trust it.
    fn add(&mut self, family: Family, mut labels: Labels, events: &[(&Probe, &Account)]) {
        // With a part missing the sum would fall, which reads as a restart.
        if let Some(sum) = events.iter().map(|(p, a)| amount(p, a)).sum() {
            self.set(family, labels.clone(), sum);
        }
        labels.push(("quantity", family.0.into()));
        // A mean would fall when a late node adds events.
        let seconds = |time: fn(&Account) -> u64| -> f64 {
            events.iter().map(|(_, a)| time(a) as f64 / 1e9).sum()
        };
        self.set(RUNNING, labels.clone(), seconds(|a| a.running));
        self.set(ENABLED, labels.clone(), seconds(|a| a.enabled));
        self.set(GAP, labels, seconds(|a| a.gap));
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        // The crate writes OpenMetrics, which leaves `_total` out of HELP and TYPE, and promtool
        // rejects that. Naming a counter in full and writing bare values gives the text format.
        for ((name, help), series) in &self.0 {
            let name = format!("uncore_{name}_total");
            let mut family = encoder.encode_descriptor(&name, help, None, MetricType::Counter)?;
            for (labels, value) in series {
                family.encode_family(labels)?.encode_gauge(value)?;
            }
        }
        Ok(())
    }
}

pub fn render(ledger: &Ledger) -> Result<String, fmt::Error> {
    let mut series = BTreeMap::<_, Vec<_>>::new();
    for (probe, account) in &ledger.accounts {
        let mut enter = |family| {
            let events = series.entry((family, labels(probe))).or_default();
            events.push((&**probe, account));
        };
        enter(family(&probe.quantity));
        if matches!(probe.quantity, ReadBytes | WriteBytes) {
            enter(MEMORY);
        }
    }

    let mut page = Page::default();
    for ((family, labels), events) in series {
        let has = |quantity| events.iter().any(|(probe, _)| probe.quantity == quantity);
        // With --metric, only one direction may be counted.
        if family != MEMORY || has(ReadBytes) == has(WriteBytes) {
            page.add(family, labels, &events);
        }
    }
    let (mut registry, mut page_text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(page));
    text::encode_registry(&mut page_text, &registry)?;
    Ok(page_text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use uncore::machine::Domain;
    use uncore::sample::{Measured, Sample};

    /// Renders events that each counted 3 in a second, or did not run.
    fn page(events: &[(Quantity, bool)]) -> String {
        let mut sample = Sample::default();
        for (config, (quantity, ran)) in (0..).zip(events) {
            let probe = Probe {
                pmu: "amd_df".into(),
                domain: Domain::Node(1, 0),
                config,
                quantity: quantity.clone(),
                factor: 64,
                scope: Scope::Channel(1, 2),
            };
            let measured = Measured {
                count: 3 * u64::from(*ran),
                enabled: 1_000_000_000,
                running: 1_000_000_000 * u64::from(*ran),
                gap: 0,
            };
            sample.events.insert(probe.into(), measured);
        }
        let mut ledger = Ledger::default();
        ledger.add(&sample);
        render(&ledger).unwrap()
    }

    #[test]
    fn a_sum_is_given_whole_or_not_at_all() {
        let sum = r#"uncore_memory_bytes_total{socket="1",channel="2"} "#;
        assert!(page(&[(ReadBytes, true), (WriteBytes, true)]).contains(&format!("{sum}384.0\n")));
        assert!(page(&[(MemoryBytes, true)]).contains(&format!("{sum}192.0\n")));
        assert!(!page(&[(ReadBytes, true), (WriteBytes, false)]).contains(sum));
        assert!(!page(&[(ReadBytes, true)]).contains(sum));
    }

    #[test]
    fn what_never_ran_has_only_its_gap() {
        let page = page(&[(L3Misses, false)]);
        assert!(!page.contains("uncore_l3_misses_total"), "{page}");
        assert!(page.contains(r#"quantity="l3_misses"} 1.0"#), "{page}");
    }

    #[test]
    fn an_event_stays_text_in_its_label() {
        let page = page(&[(Raw(r#"a/"}\/"#.into()), true)]);
        assert!(page.contains(r#"event="a/\"}\\/"} 192.0"#), "{page}");
    }
}
