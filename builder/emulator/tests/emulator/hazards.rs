//! Each kind of fault, beside the nearest kernel that is right.

use expect_test::expect;
use kernelpack_emulator::FaultKind::{self, *};
use kernelpack_emulator::Options;

use crate::snippet::{Shape, run_grid};

#[track_caller]
fn check(threads: u32, kind: FaultKind, template: &str) {
    Shape::blocks(1, threads).check(kind, template);
}

/// Writes all of shared memory's first words, for 128 threads.
const FILLED: &str = "st.shared.u32 [%s], 0; bar.sync 0;";
const MBARRIER: &str = "@%first mbarrier.init.shared.b64 [smem+4088], 1; bar.sync 0;";
const WAIT: &str = "{ again: mbarrier.try_wait.parity.shared.b64 %p3, [smem+4088], 0; @!%p3 bra again; }";
const BULK_LOAD: &str = "@%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [smem], [%out], 512, [smem+4088];";
const BULK_STORE: &str =
    "@%first cp.async.bulk.global.shared::cta.bulk_group [%out], [smem], 512; cp.async.bulk.commit_group;";

#[test]
fn a_fault_names_its_kernel_line_thread_and_address() {
    let body = "st.shared.u32 [%s], %t;\nld.shared.u32 %r0, [smem+8];";
    expect!["shared-memory race in `test`, PTX line 2 (ld.shared.u32), block [0, 0, 0], thread [0, 0, 0], address 0x408: no barrier orders this load and the store by thread 2 at line 1"].assert_eq(&run_grid(body, 1, 32, &Options::default()).unwrap_err().to_string());
}

#[test]
fn accesses_stay_in_bounds_and_aligned() {
    check(1, OutOfBounds, "ld.global.u8 %r0, [%out+«4095¦4096»];");
    check(1, OutOfBounds, "st.u32 [%out+«0¦-4»], 0;");
    check(1, OutOfBounds, "st.shared.u8 [smem+«4095¦4096»], 0;");
    check(1, OutOfBounds, "st.shared.u32 [«smem¦0»], 0;");
    check(1, OutOfBounds, ".local .align 4 .b8 stack[8]; st.local.u32 [stack+«4¦8»], 0;");
    check(1, OutOfBounds, "ld.param.u32 %r0, [out+«4¦8»];");
    check(1, OutOfBounds, "cp.async.cg.shared.global [smem], [%out+4096], 16, «0¦1»;");
    check(1, Misaligned, "ld.global.v2.u64 {%d0, %d1}, [%out+«16¦8»];");
    check(1, Misaligned, "st.shared.u16 [smem+«2¦1»], 0;");
    check(1, Misaligned, "cp.async.ca.shared.global [smem], [%out+«8¦4»], 8;");
    check(
        32,
        Misaligned,
        &format!("{FILLED} ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r0}}, [smem+«16¦8»];"),
    );
}

#[test]
fn unwritten_data_is_not_used() {
    check(1, Unwritten, "st.shared.u16 [smem], 0; ld.shared.«u16¦u32» %r0, [smem]; st.global.u32 [%g], %r0;");
    check(1, Unwritten, "«st.shared.u32 [smem], 0;¦» red.shared.add.u32 [smem], 1;");
    check(32, Unwritten, "@%first mov.u32 %r0, 1; add.u32 %r1, %r0, 1; «@%first¦» st.global.u32 [%g], %r1;");
    check(32, Unwritten, "selp.u32 %r1, 5, %r0, «%low¦%first»; st.global.u32 [%g], %r1;");
    check(32, Unwritten, "«setp.eq.u32 %p0, 0, 0;¦» @%p0 ret;");
    check(16, Unwritten, "shfl.sync.idx.b32 %r0, %t, «15¦16», 31, -1; st.global.u32 [%g], %r0;");
    check(
        32,
        Unwritten,
        "«@%first mbarrier.init.shared.b64 [smem], 1;¦» @%first mbarrier.arrive.shared.b64 _, [smem];",
    );
}

#[test]
fn races_are_found_in_any_order() {
    let with = |body: &str| format!("{FILLED} {body}");
    check(
        128,
        Race,
        &with("st.shared.u32 [%s], 1; «bar.sync 0;¦» xor.b32 %r0, %s, 256; ld.shared.u32 %r0, [%r0];"),
    );
    check(128, Race, &with("ld.shared.u32 %r0, [smem]; «bar.sync 0;¦» @%first st.shared.u32 [smem], 1;"));
    check(128, Race, "st.shared.u32 [smem], «7¦%w»;");
    check(32, Race, "st.shared.u32 [smem], «7¦%t»;");
    check(2, Race, "mov.u32 %r0, smem; add.u32 %r0, %r0, «%t¦0»; st.shared.u8 [%r0], %t;");
    check(128, Race, &with("red.shared.add.u32 [smem], 1; «bar.sync 0;¦» ld.shared.u32 %r0, [smem];"));
}

#[test]
fn the_lanes_of_a_warp_need_a_barrier_too() {
    let exchange = |sync: &str, distance: &str| {
        format!("st.shared.u32 [%s], %t; {sync} xor.b32 %r0, %s, {distance}; ld.shared.u32 %r0, [%r0];")
    };
    check(32, Race, &exchange("«bar.warp.sync -1;¦shfl.sync.idx.b32 %r1, %t, 0, 31, -1;»", "4"));
    let halves = "setp.lt.u32 %p0, %t, 16; selp.b32 %r1, 0xFFFF, 0xFFFF0000, %p0; bar.warp.sync %r1;";
    check(32, Race, &exchange(halves, "«32¦64»"));
}

#[test]
fn a_barrier_orders_only_those_who_wait_at_it() {
    let pass = "@%low st.shared.u32 [%s], 1; @%low bar.arrive 1, 64; @!%low bar.sync 1, 64; @!%low ld.shared.u32 %r0, [smem];";
    check(64, Race, &format!("{FILLED} {pass} «bar.sync 0;¦» @%first st.shared.u32 [smem], 2;"));
    let signal = "@%first mbarrier.arrive.shared.b64 _, [smem+4088];";
    check(
        64,
        Race,
        &format!(
            "{MBARRIER} @%low st.shared.u32 [%s], 1; «bar.warp.sync -1;¦» {signal} {WAIT} ld.shared.u32 %r0, [smem+4];"
        ),
    );
}

#[test]
fn copies_are_off_limits_until_a_wait_covers_them() {
    let copy = "cp.async.ca.shared.global [%s], [%g], 4;";
    check(
        64,
        InFlight,
        &format!("{copy} «cp.async.commit_group;¦» cp.async.wait_group 0; ld.shared.u32 %r0, [%s];"),
    );
    check(
        64,
        InFlight,
        &format!(
            "{copy} cp.async.commit_group; cp.async.commit_group; cp.async.wait_group «1¦2»; st.shared.u32 [%s], 1;"
        ),
    );
    check(
        64,
        InFlight,
        &format!(
            "{copy} «cp.async.wait_all; bar.sync 0;¦bar.sync 0; cp.async.wait_all;» ld.shared.u32 %r0, [smem];"
        ),
    );
    check(64, InFlight, &format!("{copy} «cp.async.wait_all;¦» st.global.u32 [%g], 1;"));
    let attach = "cp.async.mbarrier.arrive.noinc.shared.b64 [smem+4088];";
    let init = MBARRIER.replace("], 1;", "], 64;");
    check(64, InFlight, &format!("{init} «{copy} {attach}¦{attach} {copy}» {WAIT} ld.shared.u32 %r0, [%s];"));
}

#[test]
fn bulk_loads_are_off_limits_until_their_phase_completes() {
    let expect = |bytes: &str| {
        format!("{MBARRIER} @%first mbarrier.arrive.expect_tx.shared.b64 _, [smem+4088], {bytes};")
    };
    check(32, InFlight, &format!("{} {BULK_LOAD} «{WAIT}¦» ld.shared.u32 %r0, [%s];", expect("512")));
    check(32, InFlight, &format!("{} {BULK_LOAD} «{WAIT}¦»", expect("512")));
    let second = BULK_LOAD.replace("[smem]", "[smem+512]");
    check(
        32,
        InFlight,
        &format!("{} {BULK_LOAD} {second} {WAIT} ld.shared.u32 %r0, [%s+512];", expect("«1024¦512»")),
    );
    check(32, Deadlock, &format!("{} {BULK_LOAD} {WAIT}", expect("«512¦528»")));
}

#[test]
fn bulk_stores_need_a_proxy_fence_and_a_wait() {
    let (store, fence, wait) =
        ("st.shared.u32 [%s], %t;", "fence.proxy.async;", "cp.async.bulk.wait_group 0;");
    check(128, MissingFence, &format!("«{store} {fence}¦{fence} {store}» bar.sync 0; {BULK_STORE} {wait}"));
    check(
        128,
        MissingFence,
        &format!("{store} «bar.sync 0; @%first {fence}¦@%first {fence} bar.sync 0;» {BULK_STORE} {wait}"),
    );
    let sent = format!("{store} {fence} bar.sync 0; {BULK_STORE}");
    check(128, InFlight, &format!("{sent} «{wait}¦»"));
    check(128, InFlight, &format!("{sent} «{wait} bar.sync 0;¦bar.sync 0; {wait}» {store}"));
    check(128, InFlight, &format!("{sent} «{wait}¦» @%first ld.global.u32 %r0, [%out]; {wait}"));
}

#[test]
fn wgmma_keeps_its_registers_and_operands() {
    // With no strides in the descriptor, every core matrix is the first 128 bytes.
    let set_up = format!("{FILLED} fence.proxy.async; mov.u64 %d0, smem; shr.u64 %d0, %d0, 4;");
    let (fence, wait) = ("wgmma.fence.sync.aligned;", "wgmma.wait_group.sync.aligned 0;");
    let multiply = "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r0, %r1}, %d0, %d0, 0, 1, 1, 0, 0; wgmma.commit_group.sync.aligned;";
    check(128, InFlight, &format!("{set_up} {fence} {multiply} «{wait}¦» st.global.u32 [%g], %r0; {wait}"));
    check(128, InFlight, &format!("{set_up} {fence} {multiply} «{wait}¦» st.shared.u32 [%s], 1; {wait}"));
    check(128, InFlight, &format!("{set_up} {fence} {multiply} «{wait}¦»"));
    check(
        128,
        MissingFence,
        &format!("{set_up} «mov.b32 %r0, 0; {fence}¦{fence} mov.b32 %r0, 0;» {multiply} {wait}"),
    );
    check(128, Unwritten, &format!("{set_up} {fence} {} {wait}", multiply.replace("%d0, 0,", "%d0, «0¦1»,")));
    check(128, Deadlock, &format!("{set_up} «¦@%low ret;» {fence} {multiply} {wait}"));
}

#[test]
fn what_cannot_complete_is_reported() {
    check(64, Deadlock, "bar.sync 1, «64¦96»;");
    check(64, Deadlock, "bar.sync «0¦%w»;");
    check(64, Deadlock, "@%low ret; bar.sync 0«¦, 64»;");
    check(32, Deadlock, "@%first bra other; «¦bar.sync 0; ret;» other: bar.sync 0;");
    check(64, Deadlock, &format!("{MBARRIER} «@%first mbarrier.arrive.shared.b64 _, [smem+4088];¦» {WAIT}"));
    check(
        384,
        Deadlock,
        "setp.lt.u32 %p0, %w, 4; @%p0 setmaxnreg.dec.sync.aligned.u32 40; @!%p0 setmaxnreg.inc.sync.aligned.u32 «232¦240»;",
    );
    check(
        32,
        Endless,
        "mov.u32 %r0, 0; again: add.u32 %r0, %r0, 2; setp.ne.u32 %p0, %r0, «100¦101»; @%p0 bra again;",
    );
}

#[test]
fn a_buffer_is_not_reused_under_a_tma_store() {
    let stored = format!("{FILLED} fence.proxy.async; bar.sync 0; {BULK_STORE}");
    let (read, done) = ("cp.async.bulk.wait_group.read", "cp.async.bulk.wait_group 0;");
    check(128, InFlight, &format!("{stored} bar.sync 0; {read} 0; «bar.sync 0;¦» st.shared.u32 [%s], 1;"));
    check(128, InFlight, &format!("{stored} {read} «0¦1»; bar.sync 0; st.shared.u32 [%s], 1; {done}"));
    check(128, InFlight, &format!("{stored} «{read} 0;¦»"));
    // Having read shared memory, it may not yet have written global memory.
    check(128, InFlight, &format!("{stored} «{done}¦{read} 0;» bar.sync 0; ld.global.u32 %r0, [%g];"));
}

#[test]
fn warpgroups_take_turns_at_named_barriers() {
    // Each waits at its own barrier, adds to a word that both use, and lets the other go on.
    let turns = "shr.u32 %r0, %t, 7; add.u32 %r1, %r0, 1; sub.u32 %r2, 2, %r0; and.b32 %r3, %t, 127; \
        mov.u32 %r4, smem; mad.lo.u32 %r4, %r3, 4, %r4; setp.eq.u32 %p0, %r0, 1; mov.u32 %r5, 0; \
        @%p0 st.shared.u32 [%r4], 0; @%p0 bar.arrive 1, 256; \
        again: bar.sync %r1, 256; «¦bar.arrive %r2, 256;» \
        ld.shared.u32 %r6, [%r4]; add.u32 %r6, %r6, 1; st.shared.u32 [%r4], %r6; «bar.arrive %r2, 256;¦» \
        add.u32 %r5, %r5, 1; setp.lt.u32 %p1, %r5, 3; @%p1 bra again;";
    check(256, Race, turns);
}

#[test]
fn undefined_operands_are_reported() {
    check(32, Undefined, "@«%low¦%first» bra.uni next; next: ret;");
    check(32, Undefined, "@«%low¦%first» bar.sync 0;");
    check(32, Undefined, "mov.u32 %r0, «15¦16»; bar.sync %r0;");
    check(32, Undefined, "bar.warp.sync «-1¦1»;");
    check(1, Undefined, "cp.async.ca.shared.global [smem], [%out], 4, «4¦5»;");
    check(
        32,
        Undefined,
        &format!(
            "{MBARRIER} «@%first mbarrier.inval.shared.b64 [smem+4088];¦» @%first st.shared.u32 [smem+4088], 0;"
        ),
    );
    check(1, OutOfBounds, "prefetch.tensormap [%out+«3968¦4032»];");
    check(32, Trap, "@«!%low¦%low» trap;");
}

#[test]
fn a_kernel_that_depends_on_the_order_of_blocks_gives_itself_away() {
    let record = "atom.global.add.u32 %r0, [%out], 1; mad.wide.u32 %d0, %r0, 4, %out; mov.u32 %r1, %ctaid.x; st.global.u32 [%d0+4], %r1;";
    let order = |blocks, seed| {
        let (words, _) = run_grid(record, blocks, 1, &Options { seed, ..Options::default() }).unwrap();
        words[1..=blocks as usize].to_vec()
    };
    assert!((2..40).all(|blocks| !order(blocks, 0).is_sorted()));
    assert_eq!(order(16, 1), order(16, 1));
    assert_ne!(order(16, 1), order(16, 2));
}
