// SPDX-License-Identifier: GPL-2.0

//! The sinks of `uncore export`: one answers scrapes, and one fills the histograms.

use super::prometheus::server::{Scrape, Scrapes};
use super::prometheus::{Exposition, Histograms, Info};
use crate::output::say;
use crate::run::{Flow, Input, Sink};
use anyhow::Result;
use hyper::body::Bytes;
use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use uncore_core::analysis::{Traffic, TrafficMeter};
use uncore_core::{Label, Notice, Peak, Plan};

/// Scrapes within this time of a reading share it, so clients cannot keep the CPUs busy.
pub const FRESH: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct SharedHistograms(Arc<Mutex<Histograms>>);

impl SharedHistograms {
    fn lock(&self) -> MutexGuard<'_, Histograms> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct HistogramSink {
    histograms: SharedHistograms,
    meter: TrafficMeter,
    /// The traffic of the current batch, by the meter's number of its scope.
    batch: Vec<(usize, Traffic)>,
}

impl HistogramSink {
    pub fn new(peak: Peak) -> Self {
        let histograms = SharedHistograms::default();
        histograms.lock().peak = peak;
        Self {
            histograms,
            meter: TrafficMeter::default(),
            batch: Vec::new(),
        }
    }

    pub fn histograms(&self) -> SharedHistograms {
        self.histograms.clone()
    }
}

impl<I: Input> Sink<I> for HistogramSink {
    fn interval(&mut self, input: &I) -> Result<Flow> {
        self.meter.add(input.interval(), |scope, traffic| {
            self.batch.push((scope, traffic))
        });
        Ok(Flow::Continue)
    }

    fn flush(&mut self, _: &I) -> Result<Flow> {
        let mut histograms = self.histograms.lock();
        for (scope, traffic) in self.batch.drain(..) {
            if let Some(socket) = self.meter.scope(scope).number(&Label::SOCKET) {
                histograms.add(socket, traffic);
            }
        }
        Ok(Flow::Continue)
    }
}

pub struct Exporter {
    /// The start of every page.
    info: String,
    /// The longest time between readings.
    period: Duration,
    exposition: Exposition,
    histograms: Option<SharedHistograms>,
    pub scrapes: Scrapes,
    waiting: Vec<Scrape>,
    /// When the last interval ended. Scrapes wait for the first, in which every event gets a turn.
    read_at: Option<Instant>,
    /// It lacks the tasks that are counted, so no page can be made of it.
    lacks_tasks: bool,
    /// The page of that interval, once a client has asked for it.
    page: Option<Bytes>,
    notices: BTreeSet<Notice>,
    doubts: BTreeSet<String>,
}

impl Exporter {
    pub fn new(
        plan: &Plan,
        exposition: Exposition,
        histograms: Option<SharedHistograms>,
        scrapes: Scrapes,
    ) -> Result<Self> {
        scrapes.expect_reading_within(plan.period());
        Ok(Self {
            info: Info::counting(plan.topology()).render()?,
            period: plan.period(),
            exposition,
            histograms,
            scrapes,
            waiting: Vec::new(),
            read_at: None,
            lacks_tasks: false,
            page: None,
            notices: BTreeSet::new(),
            doubts: BTreeSet::new(),
        })
    }

    fn render(&mut self) -> Result<Bytes> {
        let mut page = self.info.clone() + &self.exposition.render()?;
        if let Some(histograms) = &self.histograms {
            let mut histograms = histograms.lock();
            histograms.disproved.extend(self.exposition.passed_peaks());
            histograms.write(&mut page)?;
        }
        Ok(page.into())
    }
}

impl<I: Input> Sink<I> for Exporter {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.scrapes.as_fd()]
    }

    fn wake(&mut self, input: &mut I) -> Result<Flow> {
        self.waiting.extend(self.scrapes.take()?);
        let is_stale = |time: Instant| self.lacks_tasks || time.elapsed() >= FRESH;
        if !self.waiting.is_empty() && self.read_at.is_some_and(is_stale) {
            input.hurry();
        }
        Ok(Flow::Continue)
    }

    fn interval(&mut self, input: &I) -> Result<Flow> {
        self.exposition.add(input.interval());
        self.read_at = Some(Instant::now());
        self.lacks_tasks = self.exposition.users.is_some() && input.interval().tasks.is_none();
        self.scrapes.expect_reading_within(self.period);
        self.page = None;
        let notices = input.notices();
        for notice in notices.difference(&self.notices) {
            say(input.explain(notice));
        }
        // What was said of the tasks stands until they are read again.
        if !self.lacks_tasks {
            self.notices.clear();
        }
        self.notices.extend(notices);
        for sentence in self.exposition.disproved_limits() {
            if self.doubts.insert(sentence.clone()) {
                say(sentence);
            }
        }
        Ok(Flow::Continue)
    }

    fn flush(&mut self, _: &I) -> Result<Flow> {
        if self.waiting.is_empty() || self.read_at.is_none() || self.lacks_tasks {
            return Ok(Flow::Continue);
        }
        let page = match self.page.take() {
            Some(page) => page,
            None => self.render()?,
        };
        for scrape in self.waiting.drain(..) {
            // The client may have gone.
            let _ = scrape.send(page.clone());
        }
        self.page = Some(page);
        Ok(Flow::Continue)
    }
}
