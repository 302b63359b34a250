//! Shared memory that nothing wrote may be read and computed on, but must have no effect.

use expect_test::expect;
use kernelpack_emulator::FaultKind::{Race, Unwritten};
use kernelpack_emulator::{Error, Options};

use crate::snippet::Shape;

const WARP: Shape = Shape::blocks(1, 32);
/// Only thread 0 has a value in `%r0`.
const LOAD: &str = "@%first st.shared.u32 [%s], 4; ld.shared.u32 %r0, [%s];";

#[test]
fn it_is_a_fault_in_memory_in_an_address_and_in_a_branch() {
    for effect in [
        "add.u32 %r1, %r0, 1; «@%first¦» st.global.u32 [%g], %r1;",
        "«@%first¦» st.shared.u32 [%s+128], %r0;",
        "«@%first¦» red.global.add.u32 [%g], %r0;",
        "and.b32 %r0, %r0, 1; mad.wide.u32 %d0, %r0, 4, %out; «@%first¦» ld.global.u32 %r1, [%d0];",
        "setp.eq.u32 %p0, «%t¦%r0», 0; @%p0 bra end; end:",
        "selp.u32 %r1, «%r0, 0¦0, %r0», %first; st.global.u32 [%g], %r1;",
        "setp.eq.u32 %p0, %r0, 0; «and¦or».pred %p0, %p0, %first; @%p0 ret;",
        "setp.eq.u32 %p0, %r0, 0; mov.u32 %r1, 0; @%p0 mov.u32 %r1, 1; «@%first¦» st.global.u32 [%g], %r1;",
        "shfl.sync.idx.b32 %r1, %r0, «0¦1», 31, -1; st.global.u32 [%g], %r1;",
        "redux.sync.add.u32 %r1, %r0, -1; «¦@%first st.global.u32 [%g], %r1;»",
        "«mov.u32 %r0, 0;¦» st.global.u32 [%g], %r0;",
        "«@%first¦» red.shared.add.u32 [%s], 1;",
    ] {
        WARP.check(Unwritten, &format!("{LOAD} {effect}"));
    }
}

#[test]
fn each_element_of_a_vector_counts_by_itself() {
    let load = "st.shared.u32 [smem+4], 0; cvta.shared.u64 %d0, smem; ld.v4.u16 {%h0, %h1, %h2, %h3}, [%d0];";
    Shape::blocks(1, 1).check(Unwritten, &format!("{load} st.global.u16 [%g], «%h2¦%h1»;"));
}

#[test]
fn local_memory_passes_it_on() {
    let spill = format!("{LOAD} .local .align 8 .b32 own[2]; st.local.v2.u32 [own], {{%t, %r0}};");
    let store = "st.global.u32 [%g], %r1;";
    WARP.check(Unwritten, &format!("{spill} ld.local.u32 %r1, [own+«0¦4»]; {store}"));
    WARP.check(Unwritten, &format!("{spill} «st.local.u32 [own+4], 0;¦» ld.local.u32 %r1, [own+4]; {store}"));
    WARP.check(Unwritten, &format!("{spill} and.b32 %r1, %r0, 4; «@%first¦» st.local.u32 [%r1], 0;"));
    let padding = ".param .b32 argument; st.param.b32 [argument], %r5; ld.param.b32 %r1, [argument];";
    WARP.check(Unwritten, &format!("{padding} «¦{store}»"));
}

#[test]
fn a_write_that_may_come_before_the_read_is_still_a_race() {
    let body = "@%low ld.shared.u32 %r0, [%s+128]; «bar.sync 0;¦» @!%low st.shared.u32 [%s], 0;";
    Shape::blocks(1, 64).check(Race, body);
}

#[test]
fn the_fault_names_the_read() {
    let body = format!("{LOAD}\nmul.lo.u32 %r1, %r0, 2;\nst.global.u32 [%g], %r1;");
    expect!["unwritten data in `test`, PTX line 3 (st.global.u32), block [0, 0, 0], thread [1, 0, 0]: %r1 depends on shared memory that line 1 read, such as address 0x404: nothing wrote it before, or a barrier is missing"].assert_eq(&WARP.run(&body, &Options::default()).unwrap_err().to_string());
}

/// For each of `sums` registers from `%sum0` on, the threads in which it cannot be stored. `code` runs once the
/// shared memory holds zeros, but for the word at the offset `hole`.
fn spoiled(threads: u32, hole: u32, code: &str, sums: usize) -> Vec<Vec<u32>> {
    let fill = |at: u32| {
        format!(
            "setp.ne.u32 %p0, %t, {}; @%p0 st.shared.u32 [%s+{}], 0;",
            (hole / 4).wrapping_sub(at),
            4 * at
        )
    };
    let fill: String = (0..1024).step_by(threads as usize).map(fill).collect();
    let faulting = |sum: usize| {
        let mut found = Vec::new();
        // The first fault ends a run, so each next one spares the threads that are known.
        loop {
            let spared: String =
                found.iter().map(|t| format!("setp.ne.and.u32 %p1, %t, {t}, %p1;")).collect();
            let body = format!(
                ".reg .b32 %sum<8>; {fill} fence.proxy.async; bar.sync 0; {code} \
                 mov.pred %p1, 1; {spared} @%p1 st.global.u32 [%g], %sum{sum};"
            );
            match Shape::blocks(1, threads).run(&body, &Options::default()) {
                Ok(_) => break,
                Err(Error::Fault(fault)) if fault.opcode == "st.global.u32" => found.push(fault.thread[0]),
                Err(other) => panic!("{other}"),
            }
        }
        found.sort_unstable();
        found
    };
    (0..sums).map(faulting).collect()
}

/// What [`spoiled`] should give for the sums at these rows and columns, with 16 rows in each warp.
fn holders(threads: u32, sums: u32, is_spoiled: impl Fn(u32, u32) -> bool) -> Vec<Vec<u32>> {
    let has = |sum: u32, t: u32| {
        is_spoiled(t / 32 * 16 + sum / 2 % 2 * 8 + t % 32 / 4, sum / 4 * 8 + t % 4 * 2 + sum % 2)
    };
    (0..sums).map(|sum| (0..threads).filter(|&t| has(sum, t)).collect()).collect()
}

#[test]
fn mma_spoils_only_the_row_or_the_column() {
    // A has 16 rows of 8 halves from offset 0, and B has 8 rows along n from offset 256.
    let code = "mad.lo.u32 %r4, %t, 12, %s; ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r0, %r1}, [%r4]; \
        ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r2}, [%r4+256]; mov.b32 %r3, 0; \
        mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%sum0, %sum1, %sum2, %sum3}, {%r0, %r1}, {%r2}, {%r3, %r3, %r3, %r3};";
    assert_eq!(spoiled(32, 11 * 16 + 4, code, 4), holders(32, 4, |row, _| row == 11));
    assert_eq!(spoiled(32, 256 + 5 * 16 + 8, code, 4), holders(32, 4, |_, column| column / 2 == 2));
}

#[test]
fn so_does_wmma() {
    let sums = "{%sum0, %sum1, %sum2, %sum3, %sum4, %sum5, %sum6, %sum7}";
    let code = format!(
        "wmma.load.a.sync.aligned.col.m16n16k16.shared.s8 {{%r0, %r1}}, [smem]; \
         wmma.load.b.sync.aligned.col.m16n16k16.shared.s8 {{%r2, %r3}}, [smem+256]; \
         wmma.load.c.sync.aligned.row.m16n16k16.shared.s32 {sums}, [smem+512]; \
         wmma.mma.sync.aligned.col.col.m16n16k16.s32.s8.s8.s32 {sums}, {{%r0, %r1}}, {{%r2, %r3}}, {sums};"
    );
    assert_eq!(spoiled(32, 3 * 16 + 12, &code, 8), holders(32, 8, |row, _| row >= 12));
    assert_eq!(spoiled(32, 256 + 9 * 16, &code, 8), holders(32, 8, |_, column| column == 9));
    assert_eq!(
        spoiled(32, 512 + 4 * (2 * 16 + 13), &code, 8),
        holders(32, 8, |row, column| (row, column) == (2, 13))
    );
}

#[test]
fn so_does_wgmma() {
    // Core matrices are 128 bytes apart along k and 256 along m or n, with A from offset 0 and B from 2048.
    let code = |a: &str, transposed: &str| {
        let product = |adds| {
            format!(
                "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%sum0, %sum1, %sum2, %sum3}}, {a}, %d1, {adds}, 1, 1, {transposed};"
            )
        };
        format!(
            "mov.u32 %r5, smem; shr.u32 %r5, %r5, 4; cvt.u64.u32 %d0, %r5; or.b64 %d0, %d0, 0x1000080000; \
             add.u64 %d1, %d0, 128; ld.shared.u32 %r1, [%s]; mov.b32 %r0, 0; wgmma.fence.sync.aligned; {} {} \
             wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
            product(0),
            product(1)
        )
    };
    let expect = |hole, code: String, is_spoiled: fn(u32, u32) -> bool| {
        assert_eq!(spoiled(128, hole, &code, 4), holders(128, 4, is_spoiled), "{code}");
    };
    expect(5 * 256 + 128 + 3 * 16, code("%d0", "0, 0"), |row, _| row == 43);
    expect(5 * 256 + 128 + 3 * 16 + 4, code("%d0", "1, 0"), |row, _| row / 2 == 21);
    expect(2048 + 128 + 5 * 16, code("%d0", "0, 0"), |_, column| column == 5);
    expect(4 * 41, code("{%r0, %r1, %r0, %r0}", "0"), |row, _| row == 26);
}
