// SPDX-License-Identifier: GPL-2.0

//! Working out the metrics of each scope.

use super::expression::{Expression, Part, ScopePeak};
use super::row::Row;
use super::sums::{self, Sums, Term};
use super::{disputes, split, tasks};
use crate::catalogue::counter::{Counter, Measures};
use crate::catalogue::scope::{Label, Scope};
use crate::catalogue::{
    Formula, Metric, PmuKind, Quantity, MEMORY, MEMORY_CLOCKS, READ_BYTES, WRITE_BYTES,
};
use crate::entry::measured::Measured;
use crate::interval::Interval;
use crate::machine::numa::NumaMap;
use crate::plan::Selection;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A raw event's count.
static RAW: Formula = Formula::Sum(&[]);

/// Where a row belongs in a timeline.
#[derive(Clone, Copy)]
pub(super) struct Position {
    /// Its place among all rows of an interval.
    pub place: usize,
    /// The start of the time that it covers.
    pub start: u64,
}

/// Works out the selected metrics of intervals.
pub struct Evaluator {
    selection: Selection,
    per: Vec<Label>,
    has_system: bool,
    /// The counters that `expressions` and `rows` are for.
    counters: Option<Arc<[Counter]>>,
    expressions: Vec<Expression>,
    sums: Sums,
    /// The row of each expression, and then those of tasks.
    rows: Vec<Row>,
}

impl Evaluator {
    /// Gives rows for the system, the sockets, and the scopes whose narrowest label is in `per`.
    pub fn new(selection: &Selection, per: &[Label]) -> Self {
        Self {
            selection: selection.clone(),
            per: [per, &[Label::SOCKET]].concat(),
            has_system: true,
            counters: None,
            expressions: Vec::new(),
            sums: Sums::default(),
            rows: Vec::new(),
        }
    }

    /// Leaves out the rows of the system.
    pub(super) fn without_system(mut self) -> Self {
        self.has_system = false;
        self
    }

    /// Returns the rows of `interval`, in the order of scopes and then of metrics. Processes and
    /// cgroups come last, the heaviest first.
    pub fn rows(&mut self, interval: &Interval) -> &[Row] {
        let is_current = |known: &Arc<_>| Arc::ptr_eq(known, &interval.counters);
        if !self.counters.as_ref().is_some_and(is_current) {
            self.prepare(&interval.counters);
        }
        self.sums.update(interval);
        for (row, expression) in self.rows.iter_mut().zip(&self.expressions) {
            let found = expression.evaluate(&self.sums);
            row.value = found.finite_value();
            row.coverage = found.ran.map_or(1.0, |ran| ran.coverage);
            row.scaled = found.scaled;
            row.gap = found.gap;
            row.passes_peak = found.passes_peak;
            row.is_undefined = found.is_undefined;
            row.divisor = found.divisor;
            if let Some(dispute) = &expression.dispute {
                row.doubt = row.value.and_then(|value| dispute.of(value.as_f64()));
            }
        }
        self.rows.truncate(self.expressions.len());
        if let Some(reads) = &interval.tasks {
            if self.per.iter().any(Label::is_of_tasks) {
                self.rows.extend(tasks::rows(reads, &self.per, interval));
            }
            self.selection
                .mark_failed_fills(&mut self.rows[self.expressions.len()..]);
        }
        &self.rows
    }

    /// Returns those rows of `interval` that wait for one of `kinds`.
    pub(super) fn rows_of(
        &mut self,
        interval: &Interval,
        kinds: &[Option<PmuKind>],
    ) -> Vec<(Position, Row)> {
        self.rows(interval);
        let awaits = |place: usize| {
            self.expressions
                .get(place)
                .and_then(|expression| expression.awaits)
        };
        let rows = self.rows.iter().enumerate();
        let rows = rows.filter(|&(place, _)| kinds.contains(&awaits(place)));
        let start = interval.start;
        rows.map(|(place, row)| (Position { place, start }, row.clone()))
            .collect()
    }

    /// Returns how much of its quantity each counter measured, for a sink that keeps totals of its own.
    ///
    /// A socket's part of a [split](Formula::Split) total is all given to its first counter.
    pub fn amounts(interval: &Interval) -> Vec<Option<u128>> {
        let amount = |(counter, measured): (&Counter, &Measured)| {
            let estimate = measured.estimate().filter(|_| counter.is_fair(measured));
            estimate?.checked_mul(counter.factor.into())
        };
        let mut amounts = Vec::from_iter(interval.events().map(amount));
        split::apply(&interval.counters, &mut amounts);
        amounts
    }

    /// Returns what it works out.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// Returns why what `counter` counts is in doubt, if it is.
    pub fn doubt(&self, counter: &Counter) -> Option<&'static str> {
        disputes::find(&self.selection, [counter].into_iter(), false)?.of(1.0)
    }

    /// Returns what the whole machine has read from DRAM, whatever is selected.
    pub fn machine_reads(interval: &Interval) -> Row {
        Self::machine_total(interval, &READ_BYTES)
    }

    /// Returns the whole machine's bytes of `quantity`, whatever is selected.
    pub fn machine_total(interval: &Interval, quantity: &Quantity) -> Row {
        sums::machine_total(interval, quantity)
    }

    /// Finds the rows that `counters` give, and the expression of each.
    fn prepare(&mut self, counters: &Arc<[Counter]>) {
        let mut compiler = Compiler {
            selection: &self.selection,
            counters,
            sums: Sums::default(),
        };
        let mut compiled = Vec::new();
        for (scope, places) in places_by_scope(counters, &self.per, &self.selection.numa) {
            if scope.kind().is_none() && !self.has_system {
                continue;
            }
            for metric in self.selection.wanted() {
                compiled.extend(compiler.metric(metric, &scope, &places));
            }
            for event in &self.selection.events {
                compiled.extend(compiler.raw_event(event, &scope, &places));
            }
        }

        let mut sums = compiler.sums;
        let is_unjoined = self.selection.has_unjoined_channels;
        sums.has_unjoined_channels = is_unjoined;
        for (row, expression) in &mut compiled {
            let numbers = expression.parts.iter().flat_map(|part| &part.sums);
            let used = numbers
                .flat_map(|&number| sums.terms(number))
                .map(|term| &counters[term.place]);
            if !(is_unjoined && row.scope.is(&Label::CHANNEL)) {
                // Of a fabric and the controllers, it is the fabric whose events take turns.
                let kinds = used.clone().map(Counter::kind);
                expression.awaits = kinds.max_by_key(|kind| *kind == PmuKind::Fabric);
            }
            let has_peak = expression.formula.has_peak();
            expression.dispute = disputes::find(&self.selection, used, has_peak);
        }
        (self.rows, self.expressions) = compiled.into_iter().unzip();
        self.sums = sums;
        self.counters = Some(counters.clone());
    }
}

/// Returns the places of the counters in the system, and in each scope of a kind in `per`.
fn places_by_scope(
    counters: &[Counter],
    per: &[Label],
    numa: &NumaMap,
) -> BTreeMap<Scope, Vec<usize>> {
    let mut scopes = BTreeMap::<Scope, Vec<usize>>::new();
    let has_nodes = per.contains(&Label::NUMA);
    for (place, counter) in counters.iter().enumerate() {
        let enclosing = match counter.scope.labels().last() {
            // A source is of the whole machine, whichever cache asks it.
            Some((label, name)) if *label == Label::SOURCE => {
                vec![Scope::system().with(label.clone(), name.clone())]
            }
            _ if has_nodes => numa.enclosing(&counter.scope).collect(),
            _ => counter.scope.enclosing().collect(),
        };
        for scope in enclosing {
            if scope.kind().is_none_or(|kind| per.contains(kind)) {
                scopes.entry(scope).or_default().push(place);
            }
        }
    }
    scopes
}

/// Binds formulas to counters. Each method takes a scope, and the places of that scope's counters.
struct Compiler<'a> {
    selection: &'a Selection,
    counters: &'a [Counter],
    sums: Sums,
}

impl Compiler<'_> {
    /// Returns the row of `metric` and its expression, if the counters are enough.
    fn metric(
        &mut self,
        metric: &'static Metric,
        scope: &Scope,
        places: &[usize],
    ) -> Option<(Row, Expression)> {
        let counters = self.counters;
        let peak = &self.selection.peak;
        let has = |quantity: &Quantity| {
            places
                .iter()
                .any(|&place| counters[place].measures_any(&[quantity]))
        };
        if metric.formula.has_peak() && peak.bandwidth.is_none() && !has(&MEMORY_CLOCKS) {
            return None;
        }
        let expression = self.formula(&metric.formula, scope, places).or_else(|| {
            let otherwise = metric.otherwise.as_ref()?;
            // Reads alone, or writes alone, are not the traffic that a second formula needs.
            if otherwise.sums().contains(&MEMORY) && !(has(&READ_BYTES) && has(&WRITE_BYTES)) {
                return None;
            }
            // The bytes of a clock are known only for DDR5.
            if metric.uses(&MEMORY_CLOCKS) && !peak.is_ddr5 {
                return None;
            }
            self.formula(otherwise, scope, places)
        })?;
        let row = Row::new(scope.clone(), metric.name, None, metric.unit_for(has));
        Some((row, expression))
    }

    fn raw_event(
        &mut self,
        event: &str,
        scope: &Scope,
        places: &[usize],
    ) -> Option<(Row, Expression)> {
        let raw = Measures::Raw(event.into());
        let part = Part {
            sums: vec![self.sum(places, |counter| counter.measures == raw)?],
            peak: ScopePeak::default(),
        };
        let row = Row::new(scope.clone(), event, None, "count");
        Some((row, Expression::new(&RAW, vec![part])))
    }

    fn formula(
        &mut self,
        formula: &'static Formula,
        scope: &Scope,
        places: &[usize],
    ) -> Option<Expression> {
        let mut parts = Vec::new();
        if let Formula::Most(label, _) = formula {
            let counters = self.counters;
            let mut narrower = BTreeMap::<&Scope, Vec<usize>>::new();
            for &place in places {
                let own = &counters[place].scope;
                if own.is(label) && !scope.is(label) {
                    narrower.entry(own).or_default().push(place);
                }
            }
            for (scope, places) in narrower {
                parts.extend(self.part(formula, scope, &places));
            }
        } else {
            parts.extend(self.part(formula, scope, places));
        }
        (!parts.is_empty()).then(|| Expression::new(formula, parts))
    }

    fn part(&mut self, formula: &Formula, scope: &Scope, places: &[usize]) -> Option<Part> {
        let mut sums = Vec::new();
        for terms in formula.sums() {
            let is_term = |counter: &Counter| {
                stands_for(counter, scope).is_some_and(|quantity| terms.contains(&quantity))
            };
            sums.push(self.sum(places, is_term)?);
        }
        let peak = if formula.has_peak() {
            self.peak(scope, places)?
        } else {
            ScopePeak::default()
        };
        Some(Part { sums, peak })
    }

    /// Returns the peak of `scope`, if it is known or the memory clocks give it.
    fn peak(&mut self, scope: &Scope, places: &[usize]) -> Option<ScopePeak> {
        let counters = self.counters;
        let peak = &self.selection.peak;
        let channels = || {
            let scopes = counters.iter().map(|counter| &counter.scope);
            BTreeSet::from_iter(scopes.filter(|scope| scope.is(&Label::CHANNEL))).len() as u32
        };
        let sockets = || {
            let sockets = counters.iter().map(|counter| counter.domain.socket());
            BTreeSet::from_iter(sockets).len() as u32
        };
        let fixed = peak.bandwidth.and_then(|whole| match scope.labels().len() {
            0 => Some(whole),
            _ if scope.is(&Label::NUMA) => match scope.number(&Label::SOCKET) {
                Some(socket) => {
                    let share = self.selection.numa.share_of_socket(scope)?;
                    Some(share * peak.of_socket(socket, sockets())?)
                }
                None => Some(whole),
            },
            1 => peak.of_socket(scope.number(&Label::SOCKET)?, sockets()),
            _ => Some(whole / f64::from(peak.channels.unwrap_or_else(channels).max(1))),
        });
        let is_clock = |counter: &Counter| peak.by_clock && counter.measures_any(&[&MEMORY_CLOCKS]);
        let clocks = self.sum(places, is_clock);
        (fixed.is_some() || clocks.is_some()).then(|| ScopePeak {
            clocks,
            channels: clocks.map_or(0, |number| self.sums.terms(number).len()),
            test: peak.clock_test(),
            fixed,
        })
    }

    /// Returns the number of the sum of the counters that are wanted, if any is.
    fn sum(&mut self, places: &[usize], is_wanted: impl Fn(&Counter) -> bool) -> Option<usize> {
        let counters = self.counters;
        let wanted = places.iter().filter(|&&place| is_wanted(&counters[place]));
        let terms = Vec::from_iter(wanted.map(|&place| Term {
            place,
            factor: counters[place].factor,
        }));
        (!terms.is_empty()).then(|| self.sums.number(terms))
    }
}

/// Returns the quantity that `counter` gives for `scope`.
fn stands_for(counter: &Counter, scope: &Scope) -> Option<&'static Quantity> {
    let quantity = counter.measures.quantity()?;
    let whole = quantity
        .breaks_down
        .filter(|_| scope.kind() == quantity.instances.as_ref());
    Some(whole.unwrap_or(quantity))
}
