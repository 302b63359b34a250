//! Global memory between the blocks of a launch, and between a dependent launch and the one before it.

use expect_test::expect;
use kernelpack_emulator::FaultKind::*;
use kernelpack_emulator::Options;

use crate::snippet::Shape;

const FOUR: Shape = Shape::blocks(4, 32);
/// `%b` is the block's index, and `%p0` holds in block 0. `%own` is the thread's word of its block's 128 bytes.
const BLOCK: &str = ".reg .b32 %b; .reg .b64 %own; mov.u32 %b, %ctaid.x; setp.eq.u32 %p0, %b, 0; \
    mad.wide.u32 %own, %b, 128, %g;";
const PART: &str = "st.global.u32 [%own], %b;";
/// The warp goes on if the count in its first lane's `%r0` says that it came last.
const IF_LAST: &str = "shfl.sync.idx.b32 %r0, %r0, 0, 31, -1; setp.ne.u32 %p1, %r0, 3; @%p1 ret;";
const SUM: &str = "ld.global.cg.u32 %r0, [%g]; ld.global.cg.u32 %r1, [%g+128]; ld.relaxed.gpu.global.u32 %r2, [%g+256]; \
    ld.global.u32 %r3, [%g+384]; add.u32 %r0, %r0, %r1; add.u32 %r2, %r2, %r3; add.u32 %r0, %r0, %r2; \
    st.global.u32 [%g], %r0;";
const SYNC: &str = "bar.warp.sync -1;";
const WAIT: &str = "griddepcontrol.wait;";

fn count(semantics: &str) -> String {
    format!("@%first atom.{semantics}.global.add.u32 %r0, [%out+2048], 1;")
}

#[test]
fn blocks_do_not_share_bytes_that_one_of_them_writes() {
    FOUR.check(GlobalRace, &format!("{BLOCK} st.global.u32 [«%own¦%g»], %b;"));
    FOUR.check(GlobalRace, &format!("{BLOCK} {PART} ld.global.u32 %r0, [%own+«0¦4»];"));
    FOUR.check(GlobalRace, &format!("{BLOCK} st.global.u32 [%g], «7¦%b»;"));
    FOUR.check(GlobalRace, &format!("{BLOCK} cvt.u64.u32 %d0, %b; add.u64 %d0, %d0, %g; st.global.u8 [%d0+«0¦1»], %b; st.global.u8 [%d0], %b;"));
    FOUR.check(GlobalRace, &format!("{BLOCK} red.«gpu¦cta».global.add.u32 [%out], 1;"));
    FOUR.check(
        GlobalRace,
        &format!("{BLOCK} red.global.add.u32 [%out], 1; ld.«volatile.¦»global.u32 %r0, [%out];"),
    );
    let copy = "cp.async.ca.shared.global [%s], [%g+«512¦0»], 4; cp.async.wait_all;";
    FOUR.check(GlobalRace, &format!("{BLOCK} @%p0 st.global.u32 [%g], 1; @%p0 ret; {copy}"));
    let store = "st.shared.u32 [%s], %b; fence.proxy.async; bar.sync 0; \
        @%first cp.async.bulk.global.shared::cta.bulk_group [%own], [smem], «128¦144»; \
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
    Shape::blocks(4, 64).check(GlobalRace, &format!("{BLOCK} {store}"));

    let fault = FOUR
        .run(&format!("{BLOCK} {PART}\n@%p0 ld.global.u32 %r0, [%g+4];"), &Options::default())
        .unwrap_err();
    expect!["global-memory race in `test`, PTX line 2 (ld.global.u32), block [0, 0, 0], thread [31, 0, 0], address 0x13fffffff80: no release and acquire order this load and the store by thread 0 of block [1, 0, 0] at line 1"].assert_eq(&fault.to_string());
}

#[test]
fn the_last_warp_to_arrive_may_read_what_the_others_released() {
    let counted = count("acq_rel.gpu");
    FOUR.check(GlobalRace, &format!("{BLOCK} {PART} «{SYNC}¦» {counted} {IF_LAST} {SYNC} {SUM}"));
    FOUR.check(GlobalRace, &format!("{BLOCK} {PART} {SYNC} {counted} {IF_LAST} «{SYNC}¦» {SUM}"));
    FOUR.check(GlobalRace, &format!("{BLOCK} «{PART}¦» {SYNC} {counted} «¦{PART}» {IF_LAST} {SYNC} {SUM}"));
    for wrong in ["relaxed.gpu", "acquire.gpu", "release.gpu", "acq_rel.cta"] {
        let counted = count(&format!("«acq_rel.gpu¦{wrong}»"));
        FOUR.check(GlobalRace, &format!("{BLOCK} {PART} {SYNC} {counted} {IF_LAST} {SYNC} {SUM}"));
    }
}

#[test]
fn fences_make_relaxed_operations_release_and_acquire() {
    let counted = count("relaxed.gpu");
    for (before, after) in [("«gl¦cta»", "gl"), ("gl", "«gl¦cta»")] {
        let body = format!(
            "{BLOCK} {PART} membar.{before}; {SYNC} {counted} {IF_LAST} membar.{after}; {SYNC} {SUM}"
        );
        FOUR.check(GlobalRace, &body);
    }
}

#[test]
fn a_clusters_barrier_orders_global_memory_too() {
    let body =
        format!("{BLOCK} {PART} barrier.cluster.arrive«¦.relaxed»; barrier.cluster.wait; @!%p0 ret; {SUM}");
    Shape::cluster(4, 32).check(GlobalRace, &body);
}

#[test]
fn counts_do_not_depend_on_the_hosts_threads() {
    // Whoever finds the counter without its tag puts that there, which takes more instructions.
    let claim = "@!%first bra counted; ld.relaxed.gpu.global.u64 %d0, [%out+2048]; shr.u64 %d1, %d0, 32; \
        setp.eq.u64 %p2, %d1, 77; @%p2 bra tagged; atom.relaxed.gpu.global.cas.b64 %d0, [%out+2048], %d0, 0x4D00000000; \
        tagged: atom.acq_rel.gpu.global.add.u64 %d0, [%out+2048], 1; cvt.u32.u64 %r0, %d0; counted:";
    let reset = "@%first st.relaxed.gpu.global.u64 [%out+2048], 0; st.global.u32 [%g+1024], %b;";
    let body = format!("{BLOCK} {PART} {SYNC} {claim} {IF_LAST} {SYNC} {reset} {SUM}");
    let run = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| FOUR.run(&body, &Options::default())).unwrap()
    };
    let alone = run(1);
    assert_eq!(alone.0[..32], [6; 32]);
    assert!((0..50).all(|_| run(4) == alone));
}

#[test]
fn a_dependent_launch_waits_before_it_touches_global_memory() {
    let shape = Shape::blocks(1, 64).dependent();
    let ready = "@%first mbarrier.init.shared.b64 [smem+4088], 1; st.shared.u32 [%s], 0; fence.proxy.async; bar.sync 0;";
    let arrived = "again: mbarrier.try_wait.parity.shared.b64 %p3, [smem+4088], 0; @!%p3 bra again;";
    let expect = "@%first mbarrier.arrive.expect_tx.shared.b64 _, [smem+4088], 16;";
    let load = "@%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [smem], [%out+512], 16, [smem+4088];";
    let accesses = [
        "ld.global.nc.u32 %r0, [%g];",
        "st.u32 [%g], 1;",
        "red.global.add.u32 [%g], 1;",
        "cp.async.ca.shared.global [%s], [%g], 4; cp.async.wait_all;",
        "@%first cp.async.bulk.global.shared::cta.bulk_group [%out], [smem], 16; \
         cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
        &format!("{expect} {load} {arrived}"),
    ];
    let harmless = "griddepcontrol.launch_dependents; prefetch.global.L2 [%g]; cp.async.bulk.prefetch.L2.global [%out], 64;";
    for access in accesses {
        shape.check(BeforeWait, &format!("{ready} {harmless} «{WAIT}¦» {access} {WAIT}"));
    }
    let store = "st.global.u32 [%g], 1;";
    shape.check(BeforeWait, &format!("@%first {WAIT} «bar.sync 0;¦{SYNC}» {store}"));
    // The bytes of a copy tell that its thread has waited, even if the arrival came before that.
    shape.check(BeforeWait, &format!("{ready} {expect} @%first {WAIT} {load} «¦{store}» {arrived} {store}"));
    assert_eq!(Shape::blocks(1, 64).run(store, &Options::default()).unwrap().0[0], 1);
}
