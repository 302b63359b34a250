//! TMA's stores, reductions and im2col, beside the same worked out element by element.

use kernelpack_emulator::{Device, Error, Im2col, Options, TensorMap};

use crate::snippet::{Shape, launch, module};

/// The tensor is at the start of the output, where word `i` holds `1000 + i`, and its map at `%d0`.
const TENSOR_WORDS: u32 = 512;
const READY: &str = "add.u64 %d0, %out, 3968; st.shared.u32 [%s], %t; fence.proxy.async; bar.sync 0;";
const DONE: &str = "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;";

fn run(shape: Shape, map: &TensorMap, body: &str) -> Result<Vec<u32>, Error> {
    let prepare = |device: &mut Device, address| {
        device.write(address, &Vec::from_iter((1000..1000 + TENSOR_WORDS).flat_map(u32::to_le_bytes)))?;
        device.write(address + 3968, &TensorMap { address, ..map.clone() }.encode()?)
    };
    launch(crate::H100, &module(&format!("{READY} {body}")), shape, &Options::default(), prepare)
        .map(|ran| ran.0)
}

/// Two matrices of 6 rows and 36 columns of u32, with a box of 8 rows.
fn matrices(columns: u32, swizzle: u32) -> TensorMap {
    TensorMap {
        data_type: 2,
        dims: vec![36, 6, 2],
        strides: vec![160, 960],
        box_dims: vec![columns, 8, 1],
        element_strides: vec![1; 3],
        swizzle,
        ..TensorMap::default()
    }
}

#[test]
fn a_store_is_unswizzled_and_clipped() {
    for (swizzle, columns) in [(0, 8), (1, 8), (2, 16), (3, 32)] {
        for [x, y, z] in [[0, 0, 0], [32, 1, 1], [36, 0, 0], [0, 6, 1], [0, 0, 2]] {
            let store = "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group";
            let body = format!("@%first {store} [%d0, {{{x}, {y}, {z}}}], [smem]; {DONE}");
            let found = run(Shape::blocks(1, 256), &matrices(columns, swizzle), &body).unwrap();
            let expected = (0..TENSOR_WORDS).map(|word| {
                let [column, row, matrix] = [word % 40, word / 40 % 6, word / 240];
                if !(x..36.min(x + columns)).contains(&column) || row < y || matrix != z || z > 1 {
                    return 1000 + word;
                }
                let index = (row - y) * columns + column - x;
                index ^ (index / 32 % (1 << swizzle) * 4)
            });
            assert_eq!(
                found[..TENSOR_WORDS as usize],
                Vec::from_iter(expected),
                "{swizzle} at {x}, {y}, {z}"
            );
        }
    }
}

#[test]
fn every_block_may_reduce_into_the_same_box() {
    let reduced = |data_type, operation| {
        let reduce = format!("cp.reduce.async.bulk.tensor.3d.global.shared::cta.{operation}.tile.bulk_group");
        let body = format!("@%first {reduce} [%d0, {{0, 0, 0}}], [smem]; {DONE}");
        run(Shape::blocks(3, 64), &TensorMap { data_type, ..matrices(8, 0) }, &body)
            .ok()
            .map(|words| words[41])
    };
    // That word starts as 1041, and each block brings 9.
    let found = ["add", "min", "max", "and", "or", "xor", "inc", "dec"]
        .map(|operation| reduced(2, operation).unwrap());
    assert_eq!(found, [1068, 9, 1041, 1041 & 9, 1041 | 9, 1041 ^ 9, 2, 7]);
    // As floats they are subnormal, which only one of the data types flushes.
    assert_eq!([7, 10].map(|data_type| reduced(data_type, "add")), [Some(1068), Some(0)]);
    assert_eq!(reduced(7, "xor"), None);

    let plain = format!(
        "@%first cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%out], [smem], 16; {DONE}"
    );
    assert_eq!(
        run(Shape::blocks(3, 64), &matrices(8, 0), &plain).unwrap()[..5],
        [1000, 1004, 1008, 1012, 1004]
    );
}

#[test]
fn im2col_walks_the_pixels_between_the_corners() {
    // Two images of 4 by 5 pixels, under a filter of 3 by 3 with a padding of 1 and a stride of 2.
    let im2col =
        Some(Im2col { lower_corner: vec![-1; 2], upper_corner: vec![-1; 2], channels: 4, pixels: 12 });
    let (dims, strides, element_strides) = (vec![4, 5, 4, 2], vec![16, 80, 320], vec![1, 2, 2, 1]);
    let map = TensorMap { data_type: 2, dims, strides, element_strides, im2col, ..TensorMap::default() };
    let load = |w: i32, [dw, dh]: [i32; 2]| {
        let body = format!(
            "@%first mbarrier.init.shared.b64 [smem+4088], 1; bar.sync 0; \
             @%first mbarrier.arrive.expect_tx.shared.b64 _, [smem+4088], 192; \
             @%first cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes \
                [smem], [%d0, {{0, {w}, -1, 0}}], [smem+4088], {{{dw}, {dh}}}; \
             again: mbarrier.try_wait.parity.shared.b64 %p3, [smem+4088], 0; @!%p3 bra again; \
             ld.shared.u32 %r0, [%s]; st.global.u32 [%g+2048], %r0;"
        );
        run(Shape::blocks(1, 48), &map, &body).map(|words| words[512..560].to_vec())
    };
    for [dw, dh] in [[0, 0], [1, 2], [2, 1]] {
        let expected = (4..52).map(|word| {
            let (channel, pixel) = (word % 4, word / 4);
            let [w, h, n] = [pixel % 3 * 2 - 1 + dw, pixel / 3 % 2 * 2 - 1 + dh, pixel / 6];
            let is_inside = (0..5).contains(&w) && (0..4).contains(&h) && n < 2;
            if is_inside { (1000 + channel + 4 * w + 20 * h + 80 * n) as u32 } else { 0 }
        });
        assert_eq!(load(1, [dw, dh]).unwrap(), Vec::from_iter(expected));
    }
    assert!(load(-2, [0, 0]).unwrap_err().to_string().contains("outside the corners"));
}

#[test]
fn a_prefetch_needs_a_map_of_its_rank_but_no_wait() {
    let prefetch = |operands| {
        let body = format!("prefetch.tensormap [%d0]; cp.async.bulk.prefetch.tensor.{operands};");
        run(Shape::blocks(1, 1).dependent(), &matrices(8, 0), &body).is_ok()
    };
    assert_eq!(
        ["3d.L2.global [%d0, {32, 100, 0}]", "2d.L2.global.tile [%d0, {0, 0}]"].map(prefetch),
        [true, false]
    );
}
