// SPDX-License-Identifier: GPL-2.0

//! From a request to a plan and its open source, with the core counters that tell tasks apart.

use super::host::Host;
use crate::output::say;
use anyhow::{bail, ensure, Context, Result};
use uncore_core::catalogue::{metrics, CountedFor};
use uncore_core::source::{Children, CommandEvents, Counting, Tasks, WorkEvents};
use uncore_core::{Delivery, Fills, Label, Monitor, Obstructed, Plan, Request, Topology};
use uncore_os::kvm::has_mediated_pmu;
use uncore_os::processor::Processor;

/// A source that is open, and whose baselines are still to be taken.
pub struct Session {
    pub plan: Plan,
    pub monitor: Monitor,
}

impl Session {
    pub fn open(request: &Request, host: &impl Host) -> Result<Self> {
        refuse_work_without_tasks(request)?;
        Self::of_plan(plan(host.topology(), request)?, request, host)
    }

    /// Does the same for a run with a command, and finds the way to count the command itself.
    pub fn for_command(request: &Request, host: &impl Host) -> Result<(Self, Option<Counting>)> {
        if request.has_tasks() {
            let session = Self::open(request, host)?;
            let counting = session.monitor.counting_of_tasks();
            return Ok((session, counting));
        }
        let processor = Processor::this();
        let wants_reads = request.is_default()
            || !request.work.is_empty()
            || request.has_group("numa")
            || request
                .named_metrics()
                .any(|metric| *metric == metrics::MEMORY_READ_BYTES);
        let mut found = host.topology();
        let mut fills = None;
        if wants_reads && !processor.part.fill_events().is_empty() {
            let outcome;
            (found, outcome) = find_fills(&processor, found, request);
            fills = Some(outcome);
        }
        let mut request = request.clone();
        let is_proven = |fills: &Result<Fills>| fills.as_ref().is_ok_and(|fills| fills.is_proven);
        request.reads_beside = !request.work.is_empty() || fills.as_ref().is_some_and(is_proven);
        let plan = plan(found, &request)?;
        let counting = own_counting(fills.and_then(own_reads_if_possible), &request, &processor)?;
        Ok((Self::of_plan(plan, &request, host)?, counting))
    }

    /// Does the same for a run that is about the processes `pids`, and attaches to them.
    pub fn for_processes(
        request: &Request,
        host: &impl Host,
        pids: &[i32],
    ) -> Result<(Self, Children)> {
        const UNCOUNTED: &str = "nothing counts the processes";
        if request.has_tasks() {
            let (session, counting) = Self::for_command(request, host)?;
            return Ok((session, counting.context(UNCOUNTED)?.attach(pids)?));
        }
        let processor = Processor::this();
        let found = host.topology();
        let (found, fills) = find_fills(&processor, found, request);
        let mut request = request.clone();
        request.reads_beside = true;
        let plan = plan(found, &request)?;
        // Before the machine's counters start, which would otherwise cover a longer time.
        let counting = own_counting(Some(fills?), &request, &processor)?;
        let children = counting.context(UNCOUNTED)?.attach(pids)?;
        Ok((Self::of_plan(plan, &request, host)?, children))
    }

    /// Opens the source of the `plan` that was made for `request`.
    pub fn of_plan(plan: Plan, request: &Request, host: &impl Host) -> Result<Self> {
        let tasks = if request.has_tasks() {
            host.tasks(request, plan.topology())?
        } else {
            None
        };
        Self::with_tasks(plan, tasks, host)
    }

    /// Does the same beside any `tasks` that have been started.
    pub fn with_tasks(plan: Plan, tasks: Option<Tasks>, host: &impl Host) -> Result<Self> {
        if !plan.topology().has_counters() {
            say(
                "there is no total: this machine has no uncore PMU, so only what tasks read is \
                 measured; 'uncore doctor' tells why",
            );
        }
        let mut monitor = host.open(&plan)?;
        if let Some(tasks) = tasks {
            monitor.add_tasks(tasks)?;
        }
        say_limits(&plan);
        Ok(Self { plan, monitor })
    }
}

/// Fails if `request`, which has no command, names some work of tasks and no tasks.
pub fn refuse_work_without_tasks(request: &Request) -> Result<()> {
    match request.work.first() {
        Some(metric) if !request.has_tasks() => bail!(
            "only tasks have {metric}; add --per process or --per cgroup, or measure a command"
        ),
        _ => Ok(()),
    }
}

/// Returns the events of a program's own, if it has `fills` or `request` names some of its work.
pub fn own_counting(
    fills: Option<Fills>,
    request: &Request,
    processor: &Processor,
) -> Result<Option<Counting>> {
    if fills.is_none() && request.work.is_empty() {
        return Ok(None);
    }
    let events = CommandEvents::new(fills, &request.work, &processor.part)?;
    if fills.is_some() && !events.has_reads() {
        say(
            "not measured: the program's own reads, because its work takes the counters; \
             'sysctl kernel.nmi_watchdog=0' makes room for both",
        );
    }
    say_if_guests_are_left_out();
    Ok(Some(events.into()))
}

/// Tries the fill events. Returns them after the machine that was `found`, which may then do
/// without uncore counters.
fn find_fills(
    processor: &Processor,
    mut found: Result<Topology>,
    request: &Request,
) -> (Result<Topology>, Result<Fills>) {
    let fills = Fills::find(&processor.part);
    let is_enough = |fills: &Fills| are_tasks_enough(processor, fills.is_proven);
    if fills.as_ref().is_ok_and(is_enough) {
        found = do_without_counters(found, request);
    }
    (found, fills)
}

/// Returns whether a run may go on with what tasks read alone. On a host, a driver that is missing
/// is a fault to mend, and no reason to show less.
pub fn are_tasks_enough(processor: &Processor, are_fills_proven: bool) -> bool {
    !processor.has_counters() || processor.hypervisor && are_fills_proven
}

/// Plans `request` for the machine that was `found`.
pub fn plan(mut found: Result<Topology>, request: &Request) -> Result<Plan> {
    if request.has_tasks() {
        found = do_without_counters(found, request);
    }
    Plan::new(request, found?)
}

/// Says what `plan` leaves unmeasured, and what is in doubt.
pub fn say_limits(plan: &Plan) {
    for sentence in plan.unmeasured().iter().chain(plan.caveats()) {
        say(sentence);
    }
}

/// Returns `outcome`, or says why the command's own reads are missing. The rest is measured anyway.
pub fn own_reads_if_possible<T>(outcome: Result<T>) -> Option<T> {
    match &outcome {
        Err(error) if !error.is::<Obstructed>() => say(format_args!(
            "not measured: the command's own reads, because {error:#}"
        )),
        _ => {}
    }
    outcome.ok()
}

/// Says so if the fill events must leave KVM's guests out.
pub fn say_if_guests_are_left_out() {
    if has_mediated_pmu() {
        say("KVM gives its guests the core PMU here, so what they read is charged to no task");
    }
}

/// Returns whether `request` names nothing that takes uncore counters.
pub fn tasks_can_answer(request: &Request) -> bool {
    let mut named = request.named_metrics();
    request.events.is_empty() && named.all(|metric| metric.is_counted_for(CountedFor::Tasks))
}

/// Returns the machine that was `found`. Most cloud guests have no uncore counters, and tasks alone
/// can still answer a request for reads.
fn do_without_counters(found: Result<Topology>, request: &Request) -> Result<Topology> {
    match found {
        Err(error) if error.is::<Obstructed>() && tasks_can_answer(request) => {
            Ok(Topology::without_counters())
        }
        found => found,
    }
}

/// Starts counting this machine's tasks, or says why `request` cannot have them.
pub fn start_tasks(request: &Request, topology: &Topology) -> Result<Tasks> {
    let part = &topology.processor.part;
    let fills = Fills::find(part)?;
    // An exporter runs for ever, so it leaves the other counters to those who look into a problem.
    let work = if request.work.is_empty() && request.delivery == Delivery::OnDemand {
        WorkEvents::default()
    } else {
        WorkEvents::for_tasks(&request.work, part, &fills)?
    };
    let mut tasks = Tasks::with_work(fills, work)?;
    ensure!(
        tasks.has_cgroups() || !request.per.iter().any(Label::is_of_cgroups),
        "perf cannot tell cgroups apart here. That takes Linux 5.7, CONFIG_CGROUP_PERF and one \
         enabled controller, as after 'echo +pids >/sys/fs/cgroup/cgroup.subtree_control'; \
         --per process needs none of them"
    );
    ensure!(
        tasks.can_have_jobs() || !request.per.contains(&Label::JOB),
        "--per job needs cgroup v2, because with v1 Slurm hides its jobs from perf; use --per \
         process, or run 'uncore stat' inside the job"
    );
    if tasks.has_cgroups() && tasks.lacks_cgroup_paths() {
        say(
            "the host's cgroups are not mounted here, so those that exist already have ids for \
             names; give this container --cgroupns=host",
        );
    }
    say_if_guests_are_left_out();
    if request.has_resctrl && !tasks.add_resctrl()? {
        say("not measured: cgroups' writes, which take Zen 4 and Linux 6.3 or later");
    }
    Ok(tasks)
}
