// SPDX-License-Identifier: GPL-2.0

//! Small tables in the styles of real boards, from their bytes to the peak.

use super::ceiling::Shortfall;
use super::*;
use mock_machine::Spec;
use uncore_os::processor::Processor;

const DDR4: u8 = 0x1a;
const DDR5: u8 = 0x22;
const LPDDR4: u8 = 0x1e;
const LPDDR5: u8 = 0x23;

/// What the peak depends on of a processor.
#[derive(Clone, Copy)]
struct Chip {
    family: u8,
    model: u8,
    brand: &'static str,
    nodes: u32,
}

const fn chip(family: u8, model: u8, brand: &'static str) -> Chip {
    Chip {
        family,
        model,
        brand,
        nodes: 1,
    }
}

const RYZEN: Chip = chip(0x17, 0x71, "AMD Ryzen 7 3700X");
const PHOENIX: Chip = chip(0x19, 0x74, "AMD Ryzen 7 7840U");
const EPYC_3151: Chip = chip(0x17, 0x01, "AMD EPYC 3151");
const THREADRIPPER: Chip = Chip {
    nodes: 2,
    ..chip(0x17, 0x01, "AMD Ryzen Threadripper 1950X")
};
const ROME: Chip = chip(0x17, 0x31, "AMD EPYC 7402");
const GENOA: Chip = chip(0x19, 0x11, "AMD EPYC 9354");

fn controller(chip: Chip) -> Controller {
    let mut processor = Processor::default();
    processor.part.family = chip.family;
    processor.part.model = chip.model;
    processor.brand = chip.brand.into();
    processor.nodes_per_socket = chip.nodes;
    Controller::of(&processor)
}

#[derive(Clone)]
struct Board {
    processor: Chip,
    sockets: u32,
    /// `BANK|LOCATOR` of each slot.
    names: Vec<String>,
    /// `X` for each slot with a module of 8 GiB.
    filled: String,
    kind: u8,
    bits: u16,
    rated: u16,
    configured: u16,
    seen: Seen,
    mebibytes: u64,
}

/// Describes a board with DDR4-3200, on which a channel carries 25.6 GB/s.
fn board(processor: Chip, filled: &str, name: impl Fn(usize) -> String) -> Board {
    let slots = filled.replace(' ', "");
    Board {
        processor,
        sockets: filled.split(' ').count() as u32,
        names: (0..slots.len()).map(name).collect(),
        filled: slots,
        kind: DDR4,
        bits: 64,
        rated: 3200,
        configured: 3200,
        seen: Seen::AtLeast(0),
        mebibytes: 0,
    }
}

fn letter(number: usize) -> char {
    char::from(b'A' + number as u8)
}

fn reference_name(slot: usize) -> String {
    format!("P0 CHANNEL {}|DIMM {}", letter(slot / 2), slot % 2)
}

fn numbered(slot: usize) -> String {
    format!("|DIMM {}", slot + 1)
}

impl Board {
    fn table(&self) -> Vec<u8> {
        let mut table = Vec::new();
        for (name, mark) in self.names.iter().zip(self.filled.chars()) {
            let (bank, locator) = name.split_once('|').unwrap();
            let mut raw = vec![0; 0x28];
            raw[..2].copy_from_slice(&[17, 0x28]);
            raw[0x10] = 1;
            raw[0x12] = self.kind;
            let size = if mark == 'X' { 8192 } else { 0 };
            for (at, value) in [
                (0x0a, self.bits),
                (0x0c, size),
                (0x15, self.rated),
                (0x20, self.configured),
            ] {
                raw[at..at + 2].copy_from_slice(&value.to_le_bytes());
            }
            raw.extend(format!("{locator}\0").bytes());
            if !bank.is_empty() {
                raw[0x11] = 2;
                raw.extend(format!("{bank}\0").bytes());
            }
            table.extend(raw.into_iter().chain([0]));
        }
        table.extend([127, 4, 0xff, 0xfe, 0, 0]);
        table
    }

    fn read(&self, table: Vec<u8>) -> Result<Peak> {
        let hardware = Hardware {
            controller: controller(self.processor),
            sockets: self.sockets,
            mebibytes: self.mebibytes,
        };
        let mut peak = Peak {
            possible_channels: hardware.controller.channels,
            ..Peak::default()
        };
        peak.set_from_slots(&smbios::parse(table)?, &hardware, |_| self.seen)?;
        Ok(peak)
    }

    #[track_caller]
    fn peak(&self) -> Peak {
        self.read(self.table()).unwrap()
    }

    #[track_caller]
    fn gives(&self, gigabytes: &[f64]) {
        let peak = self.peak();
        let parts = Vec::from_iter(peak.of_sockets.values().map(|part| part / 1e9));
        assert_eq!(parts, gigabytes, "{:?}", self.names);
        assert_eq!(peak.bandwidth, Some(peak.of_sockets.values().sum()));
    }

    #[track_caller]
    fn refuses(&self, reason: &str) {
        let said = self.read(self.table()).unwrap_err().to_string();
        assert!(said.contains(reason), "{said}");
    }
}

#[test]
fn two_modules_on_a_channel_count_once_however_it_is_named() {
    let styles: [fn(char, usize) -> String; 8] = [
        |channel, slot| format!("P0 CHANNEL {channel}|DIMM {slot}"),
        |channel, slot| format!("P0_Node0_Channel{}_Dimm{slot}|DIMM", channel as u8 - b'A'),
        |channel, slot| format!("Channel{channel}{slot}|Bottom-Slot 1(left)"),
        |channel, slot| format!("BANK {slot}|DIMM_P0_{channel}{slot}"),
        |channel, slot| format!("NODE 1|DIMM_{channel}{}", slot + 1),
        |channel, slot| format!("|P1-DIMM{channel}{}", slot + 1),
        |channel, slot| format!("|DIMM-{}{channel}", slot + 1),
        |channel, slot| format!("|{channel}{}", slot + 1),
    ];
    for style in styles {
        let name = |slot| style(letter(slot / 2), slot % 2);
        board(EPYC_3151, "XXXX", name).gives(&[51.2]);
        board(RYZEN, "XX..", name).gives(&[25.6]);
        board(ROME, "XX.X..XX........", name).gives(&[76.8]);
    }
}

#[test]
fn each_socket_has_its_own_part() {
    let filled = "XXXXXXXX XX.....X";
    let styles: [fn(usize, usize) -> String; 4] = [
        |socket, slot| format!("P{} CHANNEL {}|DIMM 0", socket + 1, letter(slot)),
        |socket, slot| format!("BANK 0|DIMM_P{socket}_{}0", letter(8 * socket + slot)),
        |socket, slot| format!("|DIMM-1{}", letter(8 * socket + slot)),
        |socket, slot| format!("|{}{}", letter(socket), slot + 1),
    ];
    for style in styles {
        let board = board(ROME, filled, |slot| style(slot / 8, slot % 8));
        board.gives(&[204.8, 76.8]);
        assert_eq!(board.peak().filled_channels, [(0, 8), (1, 3)].into());
    }
    let mut peak = board(ROME, filled, |slot| styles[0](slot / 8, slot % 8)).peak();
    peak.set_given(110e9);
    assert_eq!(
        [0, 1].map(|socket| peak.of_socket(socket, 2)),
        [Some(80e9), Some(30e9)]
    );
    board(ROME, "X.X. X.X.", reference_name).refuses("only 1 of the 2 sockets");
}

#[test]
fn slots_that_name_no_channel_go_by_the_part() {
    let dell = |slot: usize| format!("|{}{}", letter(slot / 16), slot % 16 + 1);
    board(ROME, "XXXX............ XXXX............", dell).gives(&[102.4; 2]);
    board(ROME, "XXXXXXXXXXXX....", dell).gives(&[204.8]);
    let hpe = |slot: usize| format!("|PROC {} DIMM {}", slot / 16 + 1, slot % 16 + 1);
    board(ROME, "X.X..........X.X XXXXXXXXXXXXXXXX", hpe).gives(&[102.4, 204.8]);
    // The second socket of this board is empty.
    let half = board(ROME, "X.X..........X.X................", hpe);
    half.gives(&[102.4]);
    board(ROME, "..XX..XX", numbered).gives(&[102.4]);
    board(RYZEN, "XXXX", numbered).gives(&[51.2]);
    board(RYZEN, ".X.X", numbered).gives(&[51.2]);
    board(THREADRIPPER, "XXXXXXXX", numbered).gives(&[102.4]);
}

#[test]
fn the_counters_settle_what_the_table_leaves_open() {
    let mut open = board(ROME, "XXXX............", numbered);
    for seen in [Seen::AtLeast(0), Seen::AtLeast(2), Seen::AtLeast(8)] {
        open.seen = seen;
        open.refuses("they can fill from 2 to 4");
    }
    open.seen = Seen::AtLeast(4);
    open.gives(&[102.4]);
    let mut genoa = board(GENOA, "XXXX....................", numbered);
    genoa.kind = DDR5;
    genoa.configured = 4800;
    genoa.seen = Seen::Exactly(2);
    genoa.gives(&[76.8]);
}

#[test]
fn a_table_that_contradicts_the_machine_gives_no_peak() {
    board(RYZEN, "X.X.X.", reference_name).refuses("on 3 channels, but the processor has 2");
    board(RYZEN, "XXXXXX", numbered).refuses("6 modules for a processor with 2 channels");
    board(RYZEN, "XX", |_| "BANK 0|Channel-0-DIMM-0".into()).refuses("from 1 to 2");
    let mut short = board(RYZEN, "X...", reference_name);
    short.mebibytes = 15_900;
    short.refuses("only 8192 of the 15900 MiB");
    short.mebibytes = 7_900;
    short.bits = 72;
    short.gives(&[25.6]);
    short.bits = 32;
    short.refuses("a module of 32 bits");
}

#[test]
fn a_speed_in_megahertz_is_doubled_unless_it_is_a_grade_too() {
    let mut board = board(THREADRIPPER, ".X.X.X.X", reference_name);
    for (kind, rated, configured, expected) in [
        (DDR4, 2666, 1333, Ok(85.312)),
        (DDR4, 2133, 1067, Ok(68.256)),
        (DDR4, 1200, 1200, Ok(76.8)),
        (DDR4, 3600, 1800, Ok(115.2)),
        (DDR4, 3200, 2133, Ok(68.256)),
        (DDR4, 2133, 3600, Ok(115.2)),
        (DDR4, 0, 2933, Ok(93.856)),
        (DDR5, 4800, 2400, Ok(153.6)),
        (DDR4, 3200, 1600, Err("or 1600 MHz and so 3200 MT/s")),
        (DDR4, 1600, 1600, Err("or 1600 MHz")),
        (DDR5, 7200, 3600, Err("or 3600 MHz")),
        (DDR5, 4800, 2000, Err("cannot have")),
        (DDR4, 3200, 400, Err("cannot have")),
        (DDR4, 3200, 25600, Err("cannot have")),
        (DDR4, 3200, 0, Err("no speed")),
        (7, 0, 0, Err("describes no modules")),
    ] {
        board.kind = kind;
        board.rated = rated;
        board.configured = configured;
        match expected {
            Ok(gigabytes) => board.gives(&[gigabytes]),
            Err(reason) => board.refuses(reason),
        }
    }
}

#[test]
fn soldered_memory_must_fill_the_parts_bus() {
    let name = |slot| format!("P0 CHANNEL {}|DIMM 0", letter(slot));
    let mut soldered = board(PHOENIX, "XXXX", name);
    soldered.kind = LPDDR5;
    soldered.rated = 6400;
    soldered.configured = 6400;
    for bits in [32, 64] {
        soldered.bits = bits;
        soldered.gives(&[102.4]);
    }
    let mut halved = board(RYZEN, "XX", name);
    halved.kind = LPDDR4;
    halved.bits = 32;
    halved.refuses("only 64 of the processor's 128 bits");
}

#[test]
fn a_threadripper_has_four_channels_by_its_name_or_by_its_board() {
    let channels = |brand| controller(Chip { brand, ..ROME }).channels;
    assert_eq!(channels("AMD Ryzen Threadripper 3970X"), Some(4));
    assert_eq!(channels("AMD Ryzen Threadripper PRO 3995WX"), Some(8));
    let peak = board(ROME, ".X.X.X..", reference_name).peak();
    assert_eq!((peak.possible_channels, peak.channels), (Some(4), Some(3)));
}

#[test]
fn the_peak_of_a_mock_machine_comes_from_its_own_table_and_memory() {
    let machine = mock_machine::rome(mock_machine::Driver::Module);
    let topology = Topology::read(machine.root(), machine.processor()).unwrap();
    let find = |filled| {
        let name = |slot| format!("P{} CHANNEL {}|DIMM 0", slot / 8, letter(slot % 8));
        machine.write(
            "sys/firmware/dmi/tables/DMI",
            board(ROME, filled, name).table(),
        );
        Peak::find(&topology, None)
    };
    assert_eq!(find("XXXXXXXX XXXXXXXX").bandwidth, Some(409.6e9));
    let reason = find("XXXX.... XXXX....").why_absent.unwrap();
    assert!(reason.contains("only 65536 of the 131072 MiB"), "{reason}");
}

#[test]
fn flash_and_cxl_memory_are_on_no_channel() {
    let main = board(RYZEN, "X...", reference_name);
    for (location, usage) in [(3, 5), (0xa4, 3)] {
        let mut other = board(RYZEN, "X", |_| "|OTHER".into()).table();
        other[4] = 9;
        other.truncate(other.len() - 6);
        let array = vec![16, 7, 9, 0, location, usage, 3, 0, 0];
        let peak = main.read([array, other, main.table()].concat()).unwrap();
        assert_eq!(peak.bandwidth, Some(25.6e9));
    }
}

#[test]
fn a_table_that_is_cut_gives_no_peak() {
    let board = board(RYZEN, "X.X.", reference_name);
    for length in 0..board.table().len() {
        assert!(board.read(board.table()[..length].into()).is_err());
    }
}

#[test]
fn fuzz_firmware_tables() {
    let board = board(RYZEN, "XXXX", reference_name);
    fuzzing::run(500, &[board.table()], |table| {
        let peak = board
            .read(table.into())
            .ok()
            .and_then(|peak| peak.bandwidth);
        assert!(
            peak.is_none_or(|peak| (1e9..=1e12).contains(&peak)),
            "{peak:?}"
        );
        peak.is_some()
    });
}

/// Returns the speed of a clock that runs at `idle` MHz until five samples have had a load.
fn timed(idle: f64, loaded: f64) -> (Result<u32, NoSpeed>, u32) {
    let mut loads = 0;
    let speed = probe::settle(4800, |is_loaded| {
        loads += u32::from(is_loaded);
        Some(1e6 * if loads > 5 { loaded } else { idle })
    });
    (speed, loads)
}

#[test]
fn a_slow_clock_is_not_taken_for_the_peak() {
    assert_eq!(timed(2395.0, 2395.0), (Ok(4800), 0));
    assert_eq!(timed(1000.0, 2395.0), (Ok(4800), 7));
    assert_eq!(timed(1800.0, 2395.0).0, Ok(4800));
    assert_eq!(timed(1000.0, 1800.0).0, Ok(3600));
    assert_eq!(timed(1200.0, 1200.0).0, Err(NoSpeed::Slow));
    assert_eq!(timed(2160.0, 2160.0).0, Err(NoSpeed::Slow));
    assert_eq!(timed(0.0, 0.0), (Err(NoSpeed::Stopped), 1));
    assert_eq!(probe::settle(4800, |_| None), Err(NoSpeed::NoCounter));
}

#[test]
fn a_counted_clock_passes_only_at_a_working_speed() {
    let mut genoa = Peak::of_part(0x19, 0x11);
    let passing = |peak: &Peak| {
        let test = peak.clock_test();
        [2395.0, 2200.0, 2150.0, 1200.0].map(|megahertz| test.passes(megahertz * 1e6))
    };
    assert_eq!(passing(&genoa), [true, true, false, false]);
    genoa.doubts_clock = true;
    assert_eq!(passing(&genoa), [true, false, false, false]);
}

/// Returns the peak of a mock machine whose firmware describes `board`.
fn fitted(spec: Spec, board: Option<&Board>) -> Peak {
    let spec = Spec {
        sockets: board.map_or(1, |board| board.sockets),
        gibibytes_per_socket: 4,
        ..spec
    };
    let machine = spec.build(mock_machine::Driver::Module);
    if let Some(board) = board {
        machine.write("sys/firmware/dmi/tables/DMI", board.table());
    }
    let topology = Topology::read(machine.root(), machine.processor()).unwrap();
    // A recording must give the same answers.
    let stored = serde_json::to_string(&Peak::find(&topology, None)).unwrap();
    serde_json::from_str(&stored).unwrap()
}

fn shortfalls(peak: &Peak, socket: u32) -> String {
    let found = peak.shortfalls(socket, peak.configuration.die_limit);
    Vec::from_iter(found.iter().map(ToString::to_string)).join("; ")
}

fn one_slot_each(slot: usize) -> String {
    format!("P{} CHANNEL {}|DIMM 0", slot / 8, letter(slot % 8))
}

#[test]
fn only_channels_that_can_be_filled_to_some_gain_are_called_empty() {
    let said = |spec, board: Board| shortfalls(&fitted(spec, Some(&board)), 0);
    let half = || board(ROME, "X.X.X.X.", one_slot_each);
    assert_eq!(
        said(Spec::ROME, half()),
        "has memory on only 4 of 8 channels"
    );
    assert_eq!(said(Spec::ROME, board(ROME, "XXXXXXXX", one_slot_each)), "");
    assert_eq!(said(Spec::ROME, board(ROME, "XXXX", one_slot_each)), "");
    assert_eq!(
        said(
            Spec::ROME,
            board(ROME, "XX", |slot| format!("|{}1", letter(slot)))
        ),
        ""
    );
    let brand = "AMD EPYC 7282 16-Core Processor";
    assert_eq!(
        said(
            Spec {
                brand,
                ..Spec::ROME
            },
            half()
        ),
        ""
    );

    let lopsided = board(ROME, "XXXXXXXX ........", one_slot_each);
    let peak = fitted(Spec::ROME, Some(&lopsided));
    assert_eq!(shortfalls(&peak, 0), "");
    assert_eq!(shortfalls(&peak, 1), "has memory on only 0 of 8 channels");

    // From Zen 4 on, the processor tells without a table.
    let controllers = 0x3f;
    let peak = fitted(
        Spec {
            controllers,
            ..Spec::GENOA
        },
        None,
    );
    assert_eq!(shortfalls(&peak, 0), "has memory on only 6 of 12 channels");
    assert_eq!(shortfalls(&fitted(Spec::ROME, None), 0), "");
}

#[test]
fn a_speed_is_a_shortfall_only_if_the_modules_and_the_processor_allow_more() {
    let kinds = |board: &Board| {
        let found = fitted(Spec::ROME, Some(board)).shortfalls(0, None);
        Vec::from_iter(found.iter().map(Shortfall::kind)).join(" ")
    };
    let mut single = board(ROME, "XXXXXXXX", one_slot_each);
    for (rated, configured, expected) in [
        (3200, 2133, "slow_setting"),
        (2667, 2666, ""),
        (2666, 1333, ""),
        (3600, 2933, ""),
        (2133, 3200, ""),
        (0, 2133, ""),
    ] {
        single.rated = rated;
        single.configured = configured;
        assert_eq!(kinds(&single), expected, "{rated} {configured}");
    }
    let mut double = board(ROME, "XXXXXXXXXXXXXXXX", reference_name);
    double.configured = 2133;
    assert_eq!(kinds(&double), "");

    single.rated = 2400;
    let mut peak = fitted(Spec::ROME, Some(&single));
    assert!(shortfalls(&peak, 0).ends_with("both rated for at least 2400"));
    let population = peak.configuration.sockets.get_mut(&0).unwrap();
    population.modules.as_mut().unwrap().lowest_rating = Some(2133);
    assert!(shortfalls(&peak, 0).contains("2133 MT/s of its slowest module"));
}

#[test]
fn dies_are_too_few_only_if_even_two_links_each_fall_short() {
    let said = |caches_per_socket| {
        let mut peak = fitted(
            Spec {
                caches_per_socket,
                controllers: 0x7ff,
                ..Spec::GENOA
            },
            None,
        );
        peak.set_given(422.4e9);
        shortfalls(&peak, 0)
    };
    let expected =
        "has 2 core dies, which can read about 200 of the 422 GB/s that its channels could carry";
    assert_eq!(said(2), expected);
    assert_eq!(said(4), "has memory on only 11 of 12 channels");
}
