// SPDX-License-Identifier: GPL-2.0

//! Small recordings with every kind of entry and of key, and now and then a wild number.

use fuzzing::recording::frame;
use fuzzing::{number, Rng};
use serde_json::{json, Value};
use uncore_core::catalogue::{Quantity, QUANTITIES, READ_BYTES, WRITE_BYTES};
use uncore_core::format::{Writer, MAGIC};
use uncore_core::source::{Closing, Entry, Header, LossCause, Sample};
use uncore_core::{
    Amount, Cgroup, CommandCounts, Counter, Mark, Marks, Measured, Monitored, MonitoredCgroup,
    Notice, Reads, Sockets, TaskReads, Work,
};

const STREAMS: u32 = 2;
const PERIODS: u64 = 5;
const CGROUPS: [&str; 3] = [
    "/system.slice/a.service",
    "/kubepods/pod1",
    "/slurmstepd.scope/job_1",
];

/// The kinds of entry that are written by hand.
const HEADER: u32 = 0;
const OPENED: u32 = 1;
const STEP: u32 = 2;
const CLOSED: u32 = 3;
const END: u32 = 4;
const KEYFRAME: u32 = 6;

/// What sets one seed apart from the others.
pub struct Seed {
    index: usize,
    rng: Rng,
    period: u64,
}

impl Seed {
    pub fn new(index: usize) -> Self {
        Self {
            index,
            rng: Rng::with_seed(index as u64),
            period: [1_000_000, 1_000_000_000, 100][index % 3],
        }
    }

    /// Every other seed has no wild number.
    fn or_wild(&mut self, usual: u64) -> u64 {
        if self.index % 2 == 1 && self.rng.u8(..60) == 0 {
            number(&mut self.rng)
        } else {
            usual
        }
    }

    /// Neighbours in the catalogue often make up a metric.
    fn quantities(&self) -> [&'static Quantity; 4] {
        let other = |place: usize| QUANTITIES[(self.index + place) % QUANTITIES.len()];
        [&READ_BYTES, &WRITE_BYTES, other(2), other(3)]
    }

    fn counter(&mut self, stream: u32, quantity: &Quantity, scope: Value) -> Value {
        let (pmu, domain) = if scope.to_string().contains("l3") {
            ("amd_l3", json!({"cache": [stream, 0]}))
        } else {
            ("amd_umc", json!({"node": [stream, 0]}))
        };
        json!({
            "pmu": pmu, "domain": domain, "config": 0, "quantity": quantity.name,
            "factor": self.or_wild(64), "scope": scope,
        })
    }

    fn counters(&mut self, stream: u32) -> Vec<Counter> {
        let channel = json!(["channel", self.or_wild(0) as u32]);
        let others = [
            channel.clone(),
            json!(["l3", stream]),
            json!(["port", "0.link1"]),
            json!(["source", "cxl"]),
        ];
        let other = &others[self.index / 2 % others.len()];
        let labels = [&channel, &channel, other, other];
        let counters = self.quantities().into_iter().zip(labels);
        let counters = counters.map(|(quantity, label)| {
            self.counter(stream, quantity, json!([["socket", stream], label]))
        });
        serde_json::from_value(counters.collect()).unwrap()
    }

    fn header(&mut self, host: &str) -> Header {
        let mut header = json!({
            "command": ["a"], "family": 25, "model": 17, "runs": self.or_wild(1) as u16,
            "machine": {"host": host, "nodes_per_socket": 1},
            "period_ns": self.or_wild(self.period), "origin_ns": self.or_wild(0),
            "realtime_offset_ns": self.or_wild(1 << 60), "boottime_offset_ns": self.or_wild(0),
            "streams": self.or_wild(STREAMS.into()) as u32,
            "is_synchronous": self.index % 5 == 4, "has_tasks": true,
            "peak": {
                "bandwidth": self.or_wild(150_000_000_000), "sockets": 2, "by_clock": false,
                "of_sockets": {"0": 75e9, "1": 75e9}, "filled_channels": {"0": 1},
                "channels": 2, "possible_channels": 12,
            },
            "numa": {"nodes": [{"numbers": [0], "socket": 0, "channels": [0], "caches": [0]}]},
        });
        match self.index % 7 {
            2 => {
                let points = json!([
                    {"bandwidth": 1e9, "latency": 100},
                    {"bandwidth": self.or_wild(70_000_000_000), "latency": 300},
                ]);
                let curve = json!({"points": points, "die_ceiling": 5e10, "compute_ceiling": 1e12});
                header["calibration"] = json!({"sockets": {"0": curve, "1": curve}});
            }
            4 => header["offline"] = json!(self.counters(STREAMS)[..1]),
            6 => {
                header["failed"] = json!([{"quantity": "read_bytes", "socket": 0}]);
                header["unmeasured"] = json!(["b"]);
                header["omitted"] = json!(["l3_misses"]);
                header["events"] = json!(["amd_l3/event=4/"]);
            }
            _ => {}
        }
        serde_json::from_value(header).unwrap()
    }

    fn work(&mut self) -> Work {
        let work = Work::new(self.or_wild(self.period), self.or_wild(9), self.or_wild(7));
        work.with_flops(self.or_wild(5))
    }

    fn marks(&mut self, period: u64) -> Marks {
        let mut marks = Marks::default();
        let time = self.or_wild(period * self.period);
        marks.list = vec![Mark::new(time, period % 2 == 1, "a"); 2];
        marks.list[1].user = Some(7);
        marks.lose(Some(7), LossCause::Overwritten, self.or_wild(0));
        marks
    }

    fn tasks(&mut self, period: u64) -> TaskReads {
        let mut tasks = TaskReads::default();
        tasks.time = self.or_wild(period * self.period);
        tasks.span = self.or_wild(self.period);
        tasks.covered = self.or_wild(self.period);
        tasks.lost = self.or_wild(0);
        tasks.has_counted = true;
        tasks.has_remote = true;
        let path = CGROUPS[period as usize % CGROUPS.len()];
        let cgroup = Cgroup::new(path.into(), None);
        let mut reads = Reads::new(self.or_wild(64 * self.period), self.or_wild(64));
        reads.sockets = Sockets::only(0, self.or_wild(64));
        reads.work = self.work();
        let process = tasks.processes.entry(self.or_wild(period % 3)).or_default();
        process.name = "b".into();
        process.reads.insert(cgroup.clone(), reads);

        let mut usage = MonitoredCgroup::default();
        usage.cgroup = Some(cgroup);
        usage.written = Some(self.or_wild(64));
        usage.covered = self.or_wild(self.period);
        usage.occupancy = Amount::new(Some(self.or_wild(64)), 1.0);
        let mut monitored = Monitored::default();
        monitored.span = self.or_wild(self.period);
        monitored.has_writes = true;
        monitored.cgroups.insert(path.into(), usage);
        tasks.resctrl = (self.index % 4 > 1).then_some(monitored);
        tasks
    }

    fn command(&mut self, period: u64) -> CommandCounts {
        let mut command = CommandCounts::default();
        command.start = self.or_wild((period - 1) * self.period);
        command.end = self.or_wild(period * self.period);
        command.is_first = period == 1;
        command.is_last = period == PERIODS;
        command.is_proven = true;
        command.has_remote = self.rng.bool();
        command.events.push(Measured {
            count: self.or_wild(self.period),
            enabled: self.or_wild(self.period),
            running: self.or_wild(self.period),
            gap: 0,
        });
        command.work = self.work();
        command
    }

    /// Returns a frame from which a reader can start, and which any other skips.
    fn keyframe(&mut self, time: u64) -> Vec<u8> {
        let totals = json!({
            "time": time, "enabled": time, "blind": 0, "lost": 0, "counts": [0, 0, 0, 0], "waited": [],
        });
        let streams = (0..STREAMS).map(
            |stream| json!({"stream": stream, "counters": self.counters(stream), "totals": totals}),
        );
        let keyframe = json!({"began_ns": 0, "streams": Value::from_iter(streams), "offline": []});
        let body = postcard::to_stdvec(&(time, keyframe.to_string())).unwrap();
        frame(&postcard::to_stdvec(&(KEYFRAME, body)).unwrap())
    }

    pub fn version_2(mut self, host: &str) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new()).unwrap();
        writer.write(&Entry::Header(&self.header(host))).unwrap();
        for stream in 0..STREAMS {
            let counters = self.counters(stream);
            writer.write(&Entry::Opened(stream, &counters)).unwrap();
        }
        for period in 0..=PERIODS {
            let time = period * self.period;
            let mut write = |entry: Entry<'_>| writer.write(&entry).unwrap();
            match period {
                0 => write(Entry::Marker(self.or_wild(time), "command started")),
                2 => write(Entry::Marker(self.or_wild(time), "trigger: x")),
                3 => write(Entry::Notice(&Notice::Busy("amd_umc".into()))),
                _ => {}
            }
            if period > 0 {
                write(Entry::Marks(&self.marks(period)));
                write(Entry::Tasks(&self.tasks(period)));
                write(Entry::Command(&self.command(period)));
            }
            for stream in 0..STREAMS {
                let counts = [time * period / 8; 4].map(|count| self.or_wild(count));
                let waited = [0, 0, time / 3].map(|waited| self.or_wild(waited));
                let mut sample = Sample::new(stream, self.or_wild(time), &counts);
                sample.enabled = self.or_wild(time);
                sample.blind = self.or_wild(0);
                sample.lost = self.or_wild(0);
                sample.waited = &waited[..2 + stream as usize];
                write(Entry::Sample(sample));
            }
            if period == 1 && self.index % 6 == 0 {
                writer.flush().unwrap();
                writer.output().extend(self.keyframe(time));
            }
        }
        for stream in 0..STREAMS {
            let mut closing = Closing::default();
            closing.stream = stream;
            closing.early = self.rng.u8(..4) == 0;
            closing.produced = self.or_wild(PERIODS + 1);
            closing.final_ring = self.or_wild(0);
            writer.write(&Entry::Closed(closing)).unwrap();
        }
        writer.write(&Entry::End).unwrap();
        writer.flush().unwrap();
        std::mem::take(writer.output())
    }

    /// In it, one domain goes offline and returns.
    pub fn version_1(mut self) -> Vec<u8> {
        fn add(payload: &mut Vec<u8>, entry: impl serde::Serialize) {
            payload.extend(postcard::to_stdvec(&entry).unwrap());
        }
        let payload = &mut Vec::new();
        let header = json!({
            "family": 25, "model": 17, "period_ns": self.or_wild(self.period),
            "origin_ns": self.or_wild(0), "lanes": self.or_wild(STREAMS.into()) as u32,
        });
        add(payload, (HEADER, header.to_string()));
        let mut streams = [0, 1];
        for period in 0..=2 * PERIODS {
            if period == PERIODS {
                add(payload, (CLOSED, streams[1], true, [0u64; 4]));
                streams[1] = STREAMS;
            }
            for (socket, stream) in (0..).zip(streams) {
                let mut nanoseconds = self.period;
                if period == 0 || (period == PERIODS && stream == STREAMS) {
                    let scopes = [
                        json!({"channel": [socket, 0]}),
                        json!({"socket": socket}),
                        json!({"l3": socket}),
                        json!("system"),
                    ];
                    let counters = self.quantities().into_iter().zip(scopes);
                    let counters =
                        counters.map(|(quantity, scope)| self.counter(socket, quantity, scope));
                    add(
                        payload,
                        (OPENED, stream, Value::from_iter(counters).to_string()),
                    );
                    nanoseconds *= period;
                }
                let [lost, blind] = [0; 2].map(|none| self.or_wild(none));
                let head = (stream, self.or_wild(nanoseconds), 0u8, lost, blind);
                let counts = [period * period; 4].map(|count| self.or_wild(count));
                let waited = [self.or_wild(self.period / 3)];
                add(
                    payload,
                    (STEP, head, &counts[..], &waited[..socket as usize]),
                );
            }
        }
        for stream in streams {
            add(payload, (CLOSED, stream, false, [0u64; 4]));
        }
        add(payload, END);
        [&MAGIC[..], &1u32.to_le_bytes(), &frame(payload)].concat()
    }
}
