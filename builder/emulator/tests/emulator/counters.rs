//! Counts for access patterns whose cost can be worked out by hand.

use expect_test::expect;
use kernelpack_emulator::{Class, Counts, Options};

use crate::case::{Case, fixtures};
use crate::snippet::run;

/// The counts of one instruction of a warp, with `%r0` and `%d0` at `stride` bytes for each lane.
fn strided(stride: u32, instruction: &str) -> Counts {
    let addresses = format!(
        "mov.u32 %r0, smem; mad.lo.u32 %r0, %t, {stride}, %r0; mad.wide.u32 %d0, %t, {stride}, %out;"
    );
    run(&format!("{addresses}\n{instruction}\nret;"), 32).1.in_lines(2..=2)
}

#[test]
fn bank_conflicts_follow_the_stride_and_the_width() {
    let rows = [
        (0, "st.shared.u32 [%r0], 0;", (1, 0)),
        (1, "st.shared.u8 [%r0], 0;", (1, 0)),
        (8, "st.shared.u32 [%r0], 0;", (1, 1)),
        (12, "st.shared.u32 [%r0], 0;", (1, 0)),
        (128, "st.shared.u32 [%r0], 0;", (1, 31)),
        (8, "st.shared.u64 [%r0], 0;", (2, 0)),
        (16, "st.shared.v2.u64 [%r0], {0, 0};", (4, 0)),
        (64, "stmatrix.sync.aligned.m8n8.x2.shared.b16 [%r0], {%t, %t};", (2, 6)),
        (128, "cp.async.cg.shared.global [%r0], [%d0], 16;", (4, 28)),
    ];
    for (stride, instruction, expected) in rows {
        let counts = strided(stride, instruction);
        assert_eq!((counts.shared_requests, counts.bank_conflicts), expected, "{instruction} at {stride}");
    }
}

#[test]
fn sectors_are_counted_against_the_bytes_used() {
    for (stride, offset, expected) in [(0, 0, (1, 4)), (4, 0, (4, 128)), (4, 4, (5, 128)), (64, 0, (32, 128))]
    {
        let counts = strided(stride, &format!("ld.global.u32 %r1, [%d0+{offset}];"));
        assert_eq!((counts.global_sectors, counts.global_bytes), expected);
        assert_eq!((counts.instructions[Class::Global], counts.instructions.total()), (1, 1));
    }
}

/// The kernel multiplies 128 x 256 by 256 x 128 in four blocks: each f16 input is read twice, and f32 is written.
#[test]
fn a_gemm_does_the_work_that_its_shape_implies() {
    let counters = Case::read(&fixtures().join("sm80_f16_nn")).run(&Options::default()).unwrap();
    assert_eq!(counters.total.multiply_adds, 128 * 128 * 256);
    assert_eq!(counters.total.global_bytes, 2 * 2 * (128 * 256 * 2) + 128 * 128 * 4);
    expect![[r#"
        blocks                4
        warp instructions     18080
          integer             6928
          move                5632
          tensor              2048
          global              128
          shared              1344
          copy                640
          sync                1200
          control             160
        tensor multiply-adds  4194304
        bank conflicts        0 in 7936 shared-memory requests
        global sectors        10240 fetched, 327680 bytes used (100.0%)"#]]
    .assert_eq(&counters.to_string());
}
