// SPDX-License-Identifier: GPL-2.0

//! `uncore export`: from the counters to Prometheus.

mod waiting;

use super::options::{self, Breakdown, Reading, Selecting};
use crate::output::say;
use crate::parse;
use crate::run::host::Host;
use crate::run::session::{self, Session};
use crate::run::{self, calibration};
use crate::run::{workload::Workload, Until};
use crate::sink::exporter::{Exporter, HistogramSink, SharedHistograms, FRESH};
use crate::sink::prometheus::server::{self, Limits, Scrapes};
use crate::sink::prometheus::{Exposition, Users};
use anyhow::{anyhow, Context, Result};
use nix::sys::resource::{getrlimit, setrlimit, Resource};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::time::Duration;
use uncore_core::source::Poll;
use uncore_core::{Delivery, Monitor, Obstructed, Plan};
use uncore_os::perf::reserve_descriptors;

#[derive(clap::Args)]
pub struct Arguments {
    /// Serve here: a port on loopback, ADDRESS:PORT, or :PORT for every IPv4 interface
    #[arg(short, long, value_name = "ADDRESS", default_value = "127.0.0.1:9857")]
    #[arg(alias = "web.listen-address", value_parser = address)]
    listen: SocketAddr,

    /// Between scrapes, read the counters and look for returning CPUs this often
    #[arg(
        short = 'I',
        long,
        short_alias = 'i',
        value_name = "TIME",
        default_value = "1s"
    )]
    #[arg(value_parser = |text: &str| parse::interval(text, FRESH))]
    interval: Duration,

    /// Also sample this often, such as 1ms, for histograms of the time spent at each bandwidth
    #[arg(long, value_name = "TIME", value_parser = options::period)]
    resolution: Option<Duration>,

    /// If the counters have no driver yet, wait for one instead of failing
    #[arg(long)]
    wait: bool,

    /// On a machine with no counters, serve only /healthz and uncore_info until some appear
    #[arg(long)]
    idle_without_counters: bool,

    #[command(flatten)]
    selecting: Selecting,

    #[command(flatten)]
    breakdown: Breakdown,

    /// With --per process, cgroup, pod or the like, give series of their own to this many, up to 1000
    #[arg(long, value_name = "N", default_value = "20", requires = "per")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    top: u16,

    #[command(flatten)]
    reading: Reading,
}

fn address(text: &str) -> Result<SocketAddr> {
    parse::refuse_typos(text)?;
    let text = text.trim().to_lowercase();
    let (host, port) = text.rsplit_once(':').unwrap_or(("localhost", &text));
    let found = match host {
        "localhost" => port
            .parse()
            .ok()
            .map(|port| (Ipv4Addr::LOCALHOST, port).into()),
        "" => port
            .parse()
            .ok()
            .map(|port| (Ipv4Addr::UNSPECIFIED, port).into()),
        _ => text.parse().ok(),
    };
    found.ok_or_else(|| {
        anyhow!("'{text}' is not an address; write it like 9857, 127.0.0.1:9857 or [::1]:9857")
    })
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "stop what listens there, or choose another port",
            ErrorKind::PermissionDenied => "choose a port above 1023",
            _ => "choose one of this machine's addresses",
        };
        anyhow!("cannot listen on {address}: {error}; {remedy} with --listen")
    })
}

/// Follows the kernel's samples for `--resolution`, on a thread that no scrape can hold up.
fn start_histograms(plan: &Plan, host: &impl Host) -> Result<SharedHistograms> {
    let mut monitor = host.open(plan).context("cannot sample for --resolution")?;
    let mut sink = HistogramSink::new(plan.selection().peak.clone());
    let histograms = sink.histograms();
    let follow = move || {
        let begun = monitor.begin(&mut |_| Ok(()));
        // Histograms that stood still would read as no bursts, so the service must restart.
        if let Err(error) = begun.and_then(|()| run::to_end(&mut monitor, &mut sink)) {
            say(format_args!("{error:#}"));
            std::process::exit(1);
        }
    };
    std::thread::Builder::new()
        .spawn(follow)
        .context("cannot start a thread")?;
    Ok(histograms)
}

impl Arguments {
    fn serve(&self) -> Result<Scrapes> {
        reserve_descriptors(Limits::STATED.clients)?;
        let scrapes = server::spawn(bind(self.listen)?, Limits::STATED)?;
        say(format_args!("serving http://{}/metrics", scrapes.address));
        Ok(scrapes)
    }

    /// Starts counting and serving, and returns the source with the sink that answers scrapes.
    /// `prepare` runs after any wait for a driver, and before anything is changed.
    pub(super) fn start(
        &self,
        host: &impl Host,
        prepare: impl FnOnce() -> Result<()>,
    ) -> Result<(Monitor, Exporter)> {
        let period = self.interval.min(Poll::REFRESH_EVERY);
        let mut request = self.selecting.request(&self.breakdown, period);
        request.delivery = Delivery::OnDemand;
        request.resolution = self.resolution;
        self.reading.apply(&mut request);
        session::refuse_work_without_tasks(&request)?;
        let mut found = host.topology();
        let mut idle_scrapes = None;
        if let Some(absence) = found
            .as_ref()
            .err()
            .filter(|error| error.is::<Obstructed>())
        {
            let processor = host.processor();
            if self.idle_without_counters && !waiting::can_count_tasks_alone(&request, &processor) {
                say(format_args!("{absence}; idling until one appears"));
                super::explain(absence);
                found = waiting::idle(host, idle_scrapes.insert(self.serve()?));
            } else if self.wait && processor.has_counters() {
                say(format_args!("{absence}; waiting for a driver to load"));
                super::explain(absence);
                found = waiting::sleep(host);
            }
        }
        prepare()?;
        let plan = session::plan(found, &request)?;
        // First, because on the C driver each new event restarts those that are counting.
        let histograms = plan.second().map(|second| start_histograms(second, host));
        let histograms = histograms.transpose()?;
        let Session { plan, mut monitor } = Session::of_plan(plan, &request, host)?;
        monitor.begin(&mut |_| Ok(()))?;

        let calibration = calibration::load(plan.topology(), &plan.selection().peak);
        let mut exposition = Exposition::new(plan.selection(), calibration.as_ref());
        if request.has_tasks() {
            exposition.users = Some(Users::new(request.per, self.top.into()));
        }
        let scrapes = match idle_scrapes {
            Some(scrapes) => {
                say("a driver has loaded, and counting has begun");
                scrapes
            }
            None => self.serve()?,
        };
        Ok((
            monitor,
            Exporter::new(&plan, exposition, histograms, scrapes)?,
        ))
    }
}

pub fn run(arguments: Arguments, host: &impl Host) -> Result<ExitCode> {
    // Clients and returning domains both need descriptors, and no child inherits the limit.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    // The kernel spares a container's first process every signal that it does not handle.
    let ends_at_once = Arc::new(AtomicBool::new(true));
    if std::process::id() == 1 {
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, 0, ends_at_once.clone())?;
        }
    }
    // A signal must end a wait for a driver at once. Later, resctrl must be put back, and the events
    // stopped, which a BPF map would keep on their counters for a while.
    let mut signals = None;
    let (mut monitor, mut exporter) = arguments.start(host, || {
        signals = Some(Workload::new()?);
        ends_at_once.store(false, Ordering::SeqCst);
        Ok(())
    })?;
    let until = Until {
        workload: signals.as_mut(),
        deadline: None,
        keeps_counting: true,
    };
    run::follow(&mut monitor, &mut exporter, until)?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_parse_as_people_type_them() {
        for (text, meant) in [
            ("9000", "127.0.0.1:9000"),
            (" LocalHost:9000 ", "127.0.0.1:9000"),
            (":9000", "0.0.0.0:9000"),
            ("[::1]:9000", "[::1]:9000"),
        ] {
            assert_eq!(address(text).unwrap().to_string(), meant);
        }
        for text in ["", "127.0.0.1", "::1", "65536", "name:9000"] {
            let error = address(text).unwrap_err().to_string();
            assert!(error.contains("write it like"), "{text}");
        }
    }
}
