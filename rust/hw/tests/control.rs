// SPDX-License-Identifier: GPL-2.0

//! What reaches the control registers.

use uncore_hw::block::Block;

#[test]
fn only_known_bits_are_kept() {
    for (block, kept) in [
        (Block::Northbridge, 0xf_0000_ffff),
        (Block::L2, 0xf_0000_ffff),
        (Block::Fabric, 0x1800_000f_0000_ffff),
        (Block::FabricV2, 0x3f_0f00_ffff),
        (Block::L3Masks, 0xff0f_000f_0000_ffff),
        (Block::L3Ids, 0x0307_dc0f_0000_ffff),
        (Block::Umc, 0x3ff),
    ] {
        assert_eq!(block.control(u64::MAX), Some(kept), "{block:?}");
        assert_eq!(kept & block.enable(), 0);
    }
}

#[test]
fn hygon_refuses_an_event_that_it_would_truncate() {
    assert_eq!(Block::HygonFabric.control((1 << 59) | 7), None);
    assert_eq!(
        Block::HygonFabric.control((1 << 35) | 7),
        Some((1 << 35) | 7)
    );
}

#[test]
fn l3_filters_that_are_set_are_kept_and_the_others_mean_all() {
    for (block, config, control) in [
        (Block::L3Ids, 0, 0x0300_c000_0000_0000),
        (Block::L3Ids, 3 << 42, 0x0300_4c00_0000_0000),
        (Block::L3Ids, 3 << 48, 0x0303_8000_0000_0000),
        (Block::L3Ids, (3 << 48) | (3 << 42), 0x0303_0c00_0000_0000),
        // Core 0 on all slices.
        (Block::L3Ids, (3 << 56) | (1 << 46), 0x0300_4000_0000_0000),
        (Block::L3Masks, 0, 0xff0f_0000_0000_0000),
        (Block::L3Masks, 2 << 48, 0xff02_0000_0000_0000),
        (Block::L3Masks, 2 << 56, 0x020f_0000_0000_0000),
    ] {
        assert_eq!(block.control(config), Some(control), "{config:#x}");
    }
}

#[test]
fn a_field_in_pieces_holds_its_value() {
    let event = Block::Fabric.fields()[0];
    assert_eq!(event.to_string(), "0-7,32-35,59-60");
    assert_eq!(event.encode(0x1207), 0x0800_0002_0000_0007);
    for value in 0..1 << 14 {
        assert_eq!(event.decode(event.encode(value) | !event.mask()), value);
    }
}

#[test]
fn fabric_rdpmc_indices_skip_those_of_the_cache() {
    let rdpmc = |block: Block, index| block.registers(index).rdpmc.unwrap();
    assert_eq!(
        [0, 3, 4, 15].map(|i| rdpmc(Block::FabricV2, i)),
        [6, 9, 16, 27]
    );
    assert_eq!([0, 5].map(|i| rdpmc(Block::L3Ids, i)), [10, 15]);
}
