// SPDX-License-Identifier: GPL-2.0

//! The kinds of counter block, their registers, and what a request writes to them.
//!
//! Addresses and fields are those of Linux 7.3's `arch/x86/events/amd/uncore.c` and
//! `arch/x86/include/asm/{msr-index,perf_event}.h`.

use super::field::Field;

const EVENT_8: Field = Field::new("event", &[(0, 7)]);
const EVENT_12: Field = Field::new("event", &[(0, 7), (32, 35)]);
const EVENT_14: Field = Field::new("event", &[(0, 7), (32, 35), (59, 60)]);
const EVENT_14_V2: Field = Field::new("event", &[(0, 7), (32, 37)]);
const UMASK_8: Field = Field::new("umask", &[(8, 15)]);
const UMASK_12: Field = Field::new("umask", &[(8, 15), (24, 27)]);
const RDWRMASK: Field = Field::new("rdwrmask", &[(8, 9)]);

const SLICEMASK: Field = Field::new("slicemask", &[(48, 51)]);
const THREADMASK_8: Field = Field::new("threadmask", &[(56, 63)]);

const COREID: Field = Field::new("coreid", &[(42, 44)]);
const ENALLSLICES: Field = Field::new("enallslices", &[(46, 46)]);
const ENALLCORES: Field = Field::new("enallcores", &[(47, 47)]);
const SLICEID: Field = Field::new("sliceid", &[(48, 50)]);
const THREADMASK_2: Field = Field::new("threadmask", &[(56, 57)]);

const ENABLE: Field = Field::new("enable", &[(22, 22)]);
const ENABLE_UMC: Field = Field::new("enable", &[(31, 31)]);

const FABRIC_MSRS: u32 = 0xc001_0240;
const CACHE_MSRS: u32 = 0xc001_0230;
const UMC_MSRS: u32 = 0xc001_0800;

/// A kind of counter block, told apart by the layout of its control register.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Block {
    /// The northbridge of families 15h and 16h.
    Northbridge,
    /// The Data Fabric of Zen 1 to Zen 3.
    Fabric,
    /// Hygon's Data Fabric, driven as Zen 1's.
    HygonFabric,
    /// The Data Fabric of parts with PerfMonV2: Zen 4 on.
    FabricV2,
    /// The shared L2 of family 16h.
    L2,
    /// The L3 of families 17h and 18h, filtered by masks.
    L3Masks,
    /// The L3 from family 19h on, filtered by core and slice number.
    L3Ids,
    /// A memory controller.
    Umc,
}

/// Where one counter is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Registers {
    /// The MSR that selects the event.
    pub control: u32,
    /// The MSR that holds the count.
    pub count: u32,
    /// The index at which RDPMC reads the count, if it can.
    pub rdpmc: Option<u32>,
}

impl Block {
    /// Returns the PMU's name. Those of memory controllers get a number after it.
    pub const fn pmu_name(self) -> &'static str {
        match self {
            Self::Northbridge => "amd_nb",
            Self::Fabric | Self::HygonFabric | Self::FabricV2 => "amd_df",
            Self::L2 => "amd_l2",
            Self::L3Masks | Self::L3Ids => "amd_l3",
            Self::Umc => "amd_umc",
        }
    }

    /// Returns whether each last-level cache has such a block. Otherwise each node does.
    pub const fn is_cache(self) -> bool {
        matches!(self, Self::L2 | Self::L3Masks | Self::L3Ids)
    }

    /// Returns the fields that users can set: the event, its unit mask, then any filters.
    pub const fn fields(self) -> &'static [Field] {
        match self {
            Self::Northbridge | Self::L2 => &[EVENT_12, UMASK_8],
            Self::Fabric | Self::HygonFabric => &[EVENT_14, UMASK_8],
            Self::FabricV2 => &[EVENT_14_V2, UMASK_12],
            Self::L3Masks => &[EVENT_8, UMASK_8, SLICEMASK, THREADMASK_8],
            Self::L3Ids => &[
                EVENT_8,
                UMASK_8,
                COREID,
                ENALLSLICES,
                ENALLCORES,
                SLICEID,
                THREADMASK_2,
            ],
            Self::Umc => &[EVENT_8, RDWRMASK],
        }
    }

    /// Returns the bit of the control register that makes a counter count.
    pub const fn enable(self) -> u64 {
        match self {
            Self::Umc => ENABLE_UMC.mask(),
            _ => ENABLE.mask(),
        }
    }

    /// Returns the registers of counter `index`. The counters of a node's memory controllers are
    /// numbered through, in the order of the active controllers.
    pub fn registers(self, index: u8) -> Registers {
        let index = u32::from(index);
        let (base, rdpmc) = match self {
            Self::Umc => (UMC_MSRS, None),
            _ if self.is_cache() => (CACHE_MSRS, Some(10 + index)),
            // The cache's six RDPMC indices lie between the fabric's fourth and fifth.
            _ if index < 4 => (FABRIC_MSRS, Some(6 + index)),
            _ => (FABRIC_MSRS, Some(12 + index)),
        };
        Registers {
            control: base + 2 * index,
            count: base + 2 * index + 1,
            rdpmc,
        }
    }

    /// Returns the control value, not yet enabled, for a perf event's `config`, or `None` if the
    /// block cannot count that event. Bits that belong to no field are dropped.
    pub fn control(self, config: u64) -> Option<u64> {
        let fields = self.fields().iter().fold(0, |all, f| all | f.mask());
        // The C driver lets the upper event bits through to an L3, though no field names them.
        let l3 = config & (fields | EVENT_12.mask());
        let default = |field: Field, value: Field| match config & field.mask() {
            0 => value.mask(),
            _ => 0,
        };
        Some(match self {
            // No source gives Hygon's fabric the two top event bits.
            Self::HygonFabric if config & EVENT_14.mask() & !EVENT_12.mask() != 0 => return None,
            Self::L3Masks => {
                l3 | default(SLICEMASK, SLICEMASK) | default(THREADMASK_8, THREADMASK_8)
            }
            // A thread mask makes every filter literal; that is how to ask for core or slice 0.
            Self::L3Ids if config & THREADMASK_2.mask() != 0 => l3,
            Self::L3Ids => {
                l3 | THREADMASK_2.mask()
                    | default(COREID, ENALLCORES)
                    | default(SLICEID, ENALLSLICES)
            }
            _ => config & fields,
        })
    }
}
