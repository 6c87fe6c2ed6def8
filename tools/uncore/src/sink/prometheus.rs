// SPDX-License-Identifier: GPL-2.0

//! Totals in Prometheus's text format.

mod counters;
mod histogram;
mod info;
mod nodes;
mod ranking;
pub mod server;
mod totals;
mod usage;
mod users;
mod work;

pub use histogram::Histograms;
pub use info::Info;
pub use users::Users;

use counters::CounterSeries;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{text, DescriptorEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use uncore_core::analysis::{Evaluator, Row, Saturation};
use uncore_core::calibration::Calibration;
use uncore_core::catalogue::{Formula, Gauge, Metric};
use uncore_core::text::printable;
use uncore_core::{Interval, Joiner, Label, Selection};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A counter's name, between `uncore_` and `_total`, and its help.
type Family = (&'static str, &'static str);
type Labels = Vec<(String, String)>;

const GAP: Family = ("gap_seconds", "Time that a quantity leaves out.");
const SATURATION: Family = (
    "memory_saturation_seconds",
    "Time that a socket's memory spent in each state, by the rule of uncore's findings.",
);

/// The encoder does not escape.
fn label(name: &str, value: impl ToString) -> (String, String) {
    let value = printable(&value.to_string());
    (name.into(), value.replace('\\', r"\\").replace('"', "\\\""))
}

/// Labels are shared, so that a series need not build them again for each scrape.
#[derive(Debug, Default)]
struct Page {
    counters: BTreeMap<Family, BTreeMap<Arc<Labels>, f64>>,
    gauges: BTreeMap<Family, BTreeMap<Arc<Labels>, f64>>,
}

impl Page {
    fn set(&mut self, family: Family, labels: impl Into<Arc<Labels>>, value: f64) {
        let series = self.counters.entry(family).or_default();
        series.insert(labels.into(), value);
    }

    fn set_gauge(&mut self, family: Family, labels: Labels, value: f64) {
        let series = self.gauges.entry(family).or_default();
        series.insert(labels.into(), value);
    }

    fn render(self) -> Result<String, fmt::Error> {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self));
        let mut page_text = String::new();
        text::encode_registry(&mut page_text, &registry)?;
        Ok(page_text)
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        // The crate writes OpenMetrics, which leaves `_total` out of HELP and TYPE, and promtool
        // rejects that. Naming a counter in full and writing bare values gives the text format.
        let counters = (&self.counters, "_total", MetricType::Counter);
        for (families, suffix, kind) in [counters, (&self.gauges, "", MetricType::Gauge)] {
            for ((name, help), series) in families {
                let name = format!("uncore_{name}{suffix}");
                let mut family = encoder.encode_descriptor(&name, help, None, kind)?;
                for (labels, value) in series {
                    family.encode_family(&**labels)?.encode_gauge(value)?;
                }
            }
        }
        Ok(())
    }
}

/// Returns the kinds of scope below a socket at which `metric` is a gauge. The peak stays with the
/// sockets, whose parts add up to the machine's.
fn narrower_kinds(metric: &Metric, per: &[Label]) -> Vec<Label> {
    let mut kinds = vec![Label::CHANNEL, Label::L3, Label::NUMA];
    kinds.retain(|kind| per.contains(kind) && !matches!(metric.formula, Formula::Peak(_)));
    kinds
}

/// What a scrape is answered from.
pub struct Exposition {
    totals: totals::Totals,
    counter_series: CounterSeries,
    /// The peak, and the figures that were asked for and are no amounts. Each is a gauge, beside the counters
    /// that it comes from.
    gauges: Vec<&'static Metric>,
    per: Vec<Label>,
    evaluator: Evaluator,
    joiner: Joiner,
    /// What the counters measured in the latest join, which gives their values at a scrape.
    latest: Interval,
    saturation: Saturation,
    stretches: Joiner,
    pub users: Option<Users>,
}

impl Exposition {
    pub fn new(selection: &Selection, calibration: Option<&Calibration>) -> Self {
        let is_gauge = |metric: &&Metric| match (metric.gauge, &metric.formula) {
            (Gauge::Always, _) => true,
            // An amount would depend on the time between scrapes.
            (_, Formula::Sum(_) | Formula::Split(_)) => false,
            (Gauge::IfChosen, _) => !selection.is_default(),
            _ => false,
        };
        let gauges = Vec::from_iter(selection.wanted().filter(is_gauge));
        let only_gauges = selection.only(gauges.clone());
        let kinds = gauges
            .iter()
            .flat_map(|metric| narrower_kinds(metric, &selection.per))
            .chain(
                selection
                    .numa
                    .is_shown(&selection.per)
                    .then_some(Label::NUMA),
            );
        Self {
            totals: totals::Totals::default(),
            counter_series: CounterSeries::default(),
            evaluator: Evaluator::new(&only_gauges, &Vec::from_iter(kinds)),
            gauges,
            per: selection.per.clone(),
            joiner: Joiner::default(),
            latest: Interval::default(),
            saturation: Saturation::new(selection, calibration),
            stretches: Saturation::joiner(),
            users: None,
        }
    }

    pub fn add(&mut self, interval: &Interval) {
        self.totals.add(interval);
        if let Some(users) = &mut self.users {
            users.add(interval);
        }
        if !self.gauges.is_empty() {
            if let Some(joined) = self.joiner.add(interval) {
                self.latest.start = joined.start;
                self.latest.end = joined.end;
                self.latest.counters.clone_from(&joined.counters);
                self.latest.measured.clone_from(&joined.measured);
            }
        }
        if let Some(stretch) = self.stretches.add(interval) {
            self.saturation.add(stretch);
        }
    }

    pub fn passed_peaks(&self) -> impl Iterator<Item = u32> + '_ {
        self.saturation.passed_peaks()
    }

    /// Returns a sentence for each limit that the traffic has disproved.
    pub fn disproved_limits(&self) -> impl Iterator<Item = String> + '_ {
        let peaks = self.passed_peaks().map(|socket| {
            format!(
                "socket {socket} carried more than its peak, which is no longer used; restart with \
                 the right --peak"
            )
        });
        peaks.chain(self.saturation.passed_ceilings().map(|socket| {
            format!(
                "socket {socket} carried far more than its calibration, which is no longer used; \
                 run 'uncore calibrate' again, and restart"
            )
        }))
    }

    /// Each gauge has one kind of scope, so that a sum or a mean over its series counts nothing twice.
    fn write_gauges(&self, latest: &[Row], page: &mut Page) {
        for metric in &self.gauges {
            let rows = Vec::from_iter(latest.iter().filter(|row| row.is(metric)));
            let mut kinds = narrower_kinds(metric, &self.per).into_iter();
            let kind = kinds.find(|kind| rows.iter().any(|row| row.scope.is(kind)));
            let kind = kind.unwrap_or(Label::SOCKET);
            for row in rows.iter().filter(|row| row.scope.is(&kind) && !row.gap) {
                let socket = row.scope.number(&Label::SOCKET);
                let is_disproved = metric.formula.has_peak()
                    && socket.is_some_and(|socket| self.saturation.has_passed_peak(socket));
                let Some(value) = row.value.filter(|_| !is_disproved) else {
                    continue;
                };
                let parts = row.scope.labels().iter();
                let mut labels =
                    Vec::from_iter(parts.map(|(part, which)| label(part.name(), which)));
                labels.push(label("scope", &row.scope));
                page.set_gauge((metric.name, metric.help), labels, value.as_f64());
            }
        }
    }

    /// Call it once after each reading at most.
    pub fn render(&mut self) -> Result<String, fmt::Error> {
        let mut page = Page::default();
        self.counter_series.update(&self.totals, &self.evaluator);
        self.counter_series.write(&self.totals, &mut page);
        let latest = self.evaluator.rows(&self.latest).to_vec();
        self.write_gauges(&latest, &mut page);
        self.write_nodes(&latest, &mut page);
        for (socket, pressure, seconds) in self.saturation.seconds() {
            let labels = vec![label("socket", socket), label("state", pressure.name())];
            page.set(SATURATION, labels, seconds);
        }
        if let Some(users) = &mut self.users {
            users.write(&mut page, self.evaluator.selection());
        }
        page.render()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;
    use uncore_core::{catalogue, Counter, Domain, Measured, Measures, Scope};

    /// Renders events that each counted 3 in a second, or did not run.
    fn page_for(selection: &Selection, events: &[(&str, bool)]) -> String {
        let event = |&(name, ran): &(&str, bool)| {
            let quantity = catalogue::quantity(name);
            let measures = quantity.map_or(Measures::Raw(name.into()), Measures::Quantity);
            let scope = Scope::socket(1).numbered(Label::CHANNEL, 2);
            let mut counter = Counter::new("amd_df", Domain::Node(1, 0), scope, measures);
            counter.factor = 64;
            let measured = Measured {
                count: 3 * u64::from(ran),
                enabled: 1_000_000_000 * u64::from(ran),
                running: 1_000_000_000 * u64::from(ran),
                gap: 1_000_000_000 * u64::from(!ran),
            };
            (counter, measured)
        };
        let mut exposition = Exposition::new(selection, None);
        let second = Duration::from_secs(1);
        exposition.add(&Interval::new(second, second, events.iter().map(event)));
        exposition.render().unwrap()
    }

    fn page(events: &[(&str, bool)]) -> String {
        page_for(&Selection::default(), events)
    }

    #[test]
    fn a_ratio_that_was_asked_for_is_a_gauge_while_it_is_measured() {
        let selection = Selection::new(vec!["l3_miss_ratio".parse().unwrap()], Vec::new());
        let events = |ran| [("l3_accesses", true), ("l3_misses", ran)];
        let gauge = "uncore_l3_miss_ratio{socket=\"1\",scope=\"socket1\"} 1.0\n";
        assert!(page_for(&selection, &events(true)).contains(gauge));
        assert!(!page_for(&selection, &events(false)).contains("ratio"));
        assert!(!page(&events(true)).contains("ratio"));
    }

    /// Returns the lines of `page` that start with `name`.
    fn series<'a>(page: &'a str, name: &str) -> Vec<&'a str> {
        Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix(name)))
    }

    #[test]
    fn a_gauge_has_one_kind_of_scope() {
        let names = ["memory_peak_bandwidth", "memory_read_ratio"];
        let mut selection = Selection::new(names.map(|name| name.parse().unwrap()).into(), vec![]);
        selection.peak.set_given(1e9);
        let peak = [r#"{socket="1",scope="socket1"} 1000000000.0"#];
        for (per, ratio) in [
            (vec![], r#"{socket="1",scope="socket1"} 0.5"#),
            (
                vec![Label::CHANNEL],
                r#"{socket="1",channel="2",scope="channel1.2"} 0.5"#,
            ),
        ] {
            selection.per = per;
            let page = page_for(&selection, &[("read_bytes", true), ("write_bytes", true)]);
            assert_eq!(series(&page, "uncore_memory_peak_bandwidth"), peak);
            assert_eq!(series(&page, "uncore_memory_read_ratio"), [ratio]);
        }
    }

    #[test]
    fn the_default_page_says_how_long_a_socket_was_saturated() {
        let states = |peak: Option<f64>| {
            let mut selection = Selection::default();
            selection.peak.bandwidth = peak;
            let page = page_for(&selection, &[("read_bytes", true), ("write_bytes", true)]);
            series(
                &page,
                r#"uncore_memory_saturation_seconds_total{socket="1",state="#,
            )
            .join(" ")
        };
        assert_eq!(states(None), r#""unknown"} 1.0"#);
        for (share, state) in [
            (0.4, "unsaturated"),
            (0.52, "possible"),
            (0.85, "saturated"),
        ] {
            let states = states(Some(384.0 / share));
            assert!(states.contains(&format!(r#""{state}"}} 1.0"#)), "{states}");
            assert_eq!(states.matches("} 0.0").count(), 3, "{states}");
        }
    }

    #[test]
    fn a_disputed_quantity_is_named() {
        let mut selection = Selection::default();
        let events = [("link_out_bytes", true), ("l3_misses", true)];
        assert!(!page_for(&selection, &events).contains("uncore_estimated"));
        selection.processor = (0x17, 0x31);
        let page = page_for(&selection, &events);
        assert_eq!(
            series(&page, "uncore_estimated"),
            [r#"{quantity="link_out_bytes"} 1.0"#]
        );
    }

    #[test]
    fn the_alerts_have_no_threshold_of_their_own() {
        let alerts = include_str!("../../../../packaging/prometheus/alerts.yml");
        let after = |start| {
            let rests = alerts.split(start).skip(1);
            Vec::from_iter(
                rests.filter_map(|rest| rest.split(['"', '\n']).next()?.parse::<f64>().ok()),
            )
        };
        assert_eq!(after("le=\""), [Saturation::SHARE]);
        assert_eq!(after(">= "), [Saturation::LEAST_TIME; 6]);
    }

    #[test]
    fn a_sum_is_given_whole_or_not_at_all() {
        let sum = r#"uncore_memory_bytes_total{socket="1",channel="2"} "#;
        assert!(
            page(&[("read_bytes", true), ("write_bytes", true)]).contains(&format!("{sum}384.0\n"))
        );
        assert!(page(&[("memory_bytes", true)]).contains(&format!("{sum}192.0\n")));
        assert!(!page(&[("read_bytes", true), ("write_bytes", false)]).contains(sum));
        assert!(!page(&[("read_bytes", true)]).contains(sum));
    }

    #[test]
    fn what_never_ran_has_only_its_gap() {
        let page = page(&[("l3_misses", false)]);
        assert!(!page.contains("uncore_l3_misses_total"), "{page}");
        assert!(page.contains(r#"quantity="l3_misses"} 1.0"#), "{page}");
    }

    #[test]
    fn an_event_stays_text_in_its_label() {
        let page = page(&[(r#"a/"}\/"#, true)]);
        assert!(page.contains(r#"event="a/\"}\\/"} 192.0"#), "{page}");
    }
}
