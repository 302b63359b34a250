//! Tensor memory and `tcgen05`: each hazard beside the nearest kernel that is right.

use expect_test::expect;
use kernelpack_emulator::FaultKind::{self, *};
use kernelpack_emulator::{Error, Gpu, Module, Options};
use proptest::prelude::*;

use crate::snippet::{Shape, module};

const BLOCK: Shape = Shape::blocks(1, 128).on_blackwell();
const PAIR: Shape = Shape::cluster(2, 128).on_blackwell();

/// `%p0` holds in rank 0, and `%p1` in its first thread. `%d0` describes a matrix whose core matrices are all the
/// first 128 bytes of `smem`, which hold ones in f16.
const START: &str = ".reg .b32 %columns, %own; mov.u32 %r0, %cluster_ctarank; setp.eq.u32 %p0, %r0, 0; \
    and.pred %p1, %p0, %first; mov.b64 %d0, 0x400000000040; st.shared.u32 [%s], 0x3C003C00; fence.proxy.async; \
    @%first mbarrier.init.shared.b64 [smem+4088], 1;";
const SYNC: &str = "barrier.cluster.arrive; barrier.cluster.wait;";
/// It settles which warp comes first, and tells nothing of tensor memory.
const RELAXED: &str = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;";
/// `%own` is the first of the warp's lanes in the 32 `%columns`.
const ALLOCATE: &str = "@%low tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [smem+4080], 32; bar.sync 0; \
    ld.shared.u32 %columns, [smem+4080]; mad.lo.u32 %own, %w, 0x200000, %columns; bar.sync 0;";
const FREE: &str = "@%low tcgen05.dealloc.cta_group::1.sync.aligned.b32 %columns, 32;";
const RELINQUISH: &str = "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;";
const STORE: &str = "tcgen05.st.sync.aligned.32x32b.x8.b32 [%own], {%t, %t, %t, %t, %t, %t, %t, %t};";
const LOAD: &str = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [%own];";
const STORED: &str = "tcgen05.wait::st.sync.aligned;";
const LOADED: &str = "tcgen05.wait::ld.sync.aligned;";
const COPY: &str = "@%p1 tcgen05.cp.cta_group::1.128x256b [%columns], %d0;";
const COMMIT: &str =
    "@%p1 tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [smem+4088];";
const COMMIT_BOTH: &str = "@%p1 tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 \
    [smem+4088], 3;";
const WAIT: &str = "{ again: mbarrier.try_wait.parity.shared.b64 %p3, [smem+4088], 0; @!%p3 bra again; }";

/// The instruction descriptor for f16 operands and f32 sums.
const fn shape(m: u32, n: u32) -> u32 {
    (m / 16) << 24 | (n / 8) << 17 | 1 << 4
}

/// A product that adds to nothing. Its columns count from the allocation's first.
fn mma(kind: &str, column: u32, a: &str, descriptor: u32) -> String {
    format!("@%p1 tcgen05.mma.cta_group::1.kind::{kind} [%columns+{column}], {a}, %d0, {descriptor}, 0;")
}

fn multiply(m: u32, n: u32) -> String {
    mma("f16", 0, "%d0", shape(m, n))
}

/// A whole kernel, in which the body has its columns.
fn allocated(body: &str) -> String {
    format!("{START} {SYNC} {ALLOCATE} {body} {SYNC} {FREE}")
}

fn in_pair(kernel: &str) -> String {
    kernel.replace("cta_group::1", "cta_group::2")
}

#[track_caller]
fn check(kind: FaultKind, body: &str) {
    BLOCK.check(kind, &allocated(body));
}

#[test]
fn each_block_of_a_pair_multiplies_its_own_rows_by_both_halves_of_b() {
    let twos = "@!%p0 st.shared.u32 [%s], 0x40004000; fence.proxy.async; mad.wide.u32 %g, %r0, 1024, %out;";
    let sums = "tcgen05.ld.sync.aligned.32x32b.x2.b32 {%r1, %r2}, [%own+7]; \
        mad.wide.u32 %g, %t, 8, %g; st.global.v2.u32 [%g], {%r1, %r2};";
    let body = format!("{twos} {SYNC} {} {COMMIT_BOTH} {WAIT} {sums} {LOADED}", multiply(256, 16));
    let (words, counters) = PAIR.run(&in_pair(&allocated(&body)), &Options::default()).unwrap();
    let rows = |sums: [f32; 2]| sums.map(f32::to_bits).repeat(128);
    assert_eq!(words[..512], [rows([16.0, 32.0]), rows([32.0, 64.0])].concat());
    assert_eq!(counters.total.multiply_adds, 256 * 16 * 16);
}

#[test]
fn tensor_memory_is_used_only_while_it_is_allocated() {
    let stored = format!("{STORE} {STORED} {SYNC}");
    BLOCK.check(OutOfBounds, &format!("{START} «{ALLOCATE}¦shl.b32 %own, %w, 21;» {stored} «{FREE}¦»"));
    BLOCK.check(OutOfBounds, &format!("{START} {ALLOCATE} «{stored} {FREE}¦{FREE} {SYNC} {stored}»"));
    check(OutOfBounds, &format!("add.u32 %own, %own, «24¦25»; {stored}"));
    check(OutOfBounds, &format!("«{}¦{}» {COMMIT} {WAIT}", multiply(128, 32), multiply(128, 40)));
    // An allocation need not start at column 0.
    check(OutOfBounds, &format!("«¦shl.b32 %own, %w, 21;» {stored}"));
}

#[test]
fn each_allocation_is_freed_once_and_whole() {
    BLOCK.check(Unfreed, &format!("{START} {ALLOCATE} «{FREE}¦»"));
    check(OutOfBounds, &format!("«¦{FREE}»"));
    BLOCK.check(
        OutOfBounds,
        &format!("{START} {} {}", ALLOCATE.replace(", 32;", ", 64;"), FREE.replace("32;", "«64¦32»;")),
    );
}

#[test]
fn an_allocation_needs_a_permit_a_legal_size_and_room() {
    let sized = |text: &str, count: &str| text.replace(", 32;", &format!(", {count};"));
    let both = |count| sized(&format!("{ALLOCATE} {FREE}"), count);
    BLOCK.check(Undefined, &format!("{START} «¦@%low {RELINQUISH}» {ALLOCATE} @%low {RELINQUISH} {FREE}"));
    for counts in ["«32¦16»", "«128¦96»", "«512¦1024»"] {
        BLOCK.check(Undefined, &format!("{START} {}", both(counts)));
    }
    BLOCK.check(Undefined, &format!("{START} {} {}", both("64"), both("«64¦128»")));
    let (allocate, free) = (sized(ALLOCATE, "«256¦512»"), sized(FREE, "256"));
    BLOCK.check(
        Deadlock,
        &format!("{START} {allocate} mov.u32 %r2, %columns; {} mov.u32 %columns, %r2; {free}", both("32")),
    );
}

#[test]
fn warps_that_allocate_at_once_get_columns_of_their_own() {
    let body = "mov.u32 %r2, smem; mad.lo.u32 %r2, %w, 4, %r2; add.u32 %r2, %r2, 1024; \
        tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [%r2], 128; ld.shared.u32 %columns, [%r2]; \
        mad.wide.u32 %g, %r0, 512, %g; st.global.u32 [%g], %columns;";
    let kernel =
        format!("{START} {SYNC} {body} {SYNC} tcgen05.dealloc.cta_group::2.sync.aligned.b32 %columns, 128;");
    for seed in 0..8 {
        let (words, _) = PAIR.run(&kernel, &Options { seed, ..Options::default() }).unwrap();
        for block in words[..256].chunks(128) {
            let mut starts: Vec<_> = block.iter().copied().step_by(32).collect();
            starts.sort();
            assert_eq!(starts, [0, 128, 256, 384], "with seed {seed}");
        }
    }
}

#[test]
fn a_warp_keeps_to_its_own_lanes() {
    let half = format!("tcgen05.st.sync.aligned.16x64b.x1.b32 [%own], {{%t}}; {STORED}");
    check(OutOfBounds, &format!("«¦mov.u32 %own, %columns;» {STORE} {STORED}"));
    check(OutOfBounds, &format!("add.u32 %own, %own, 0x100000; «{half}¦{STORE} {STORED}»"));
    check(Misaligned, &format!("add.u32 %own, %own, «0x100000¦0x80000»; {half}"));
    check(Undefined, &format!("«¦@%first add.u32 %own, %own, 8;» {STORE} {STORED}"));
}

#[test]
fn tensor_memory_is_written_before_its_values_are_used() {
    let used = format!("{LOAD} {LOADED} st.shared.u32 [%s+2048], %r1;");
    check(Unwritten, &format!("«{STORE} {STORED}¦» {used}"));
    // A load alone is no use, and does not make them written.
    check(Unwritten, &format!("{LOAD} {LOADED} «¦{used}»"));
    let adding = multiply(128, 8).replace(", 0;", ", 1;");
    check(Unwritten, &format!("«{STORE} {STORED}¦{LOAD} {LOADED}» {SYNC} {adding} {COMMIT} {WAIT}"));
    // 64 rows take half of each warp's lanes.
    check(Unwritten, &format!("«{}¦{}» {COMMIT} {WAIT} {used}", multiply(128, 8), multiply(64, 8)));
    check(Unwritten, &format!("{STORE} {STORED} «¦{SYNC} {FREE} {ALLOCATE}» {used}"));
}

#[test]
fn nothing_touches_tensor_memory_under_a_load_or_a_store() {
    let product = format!("{} {COMMIT} {WAIT}", multiply(128, 8));
    check(InFlight, &format!("{STORE} «{STORED}¦{LOADED}» {LOAD} {LOADED}"));
    check(InFlight, &format!("{STORE} «{STORED}¦»"));
    check(InFlight, &format!("{STORE} {STORED} «{SYNC}¦{RELAXED}» {product}"));
    for next in [format!("{STORE} {STORED}"), format!("{SYNC} {product}"), String::new()] {
        check(InFlight, &format!("{STORE} {STORED} {LOAD} «{LOADED}¦{STORED}» {next}"));
    }
}

#[test]
fn nothing_touches_tensor_memory_under_a_product_or_a_copy() {
    for work in [multiply(128, 8), COPY.into()] {
        check(InFlight, &format!("{work} {COMMIT} «{WAIT}¦{SYNC}» {LOAD} {LOADED}"));
        check(InFlight, &format!("«{work} {COMMIT}¦{COMMIT} {work}» {SYNC} {WAIT} {STORE} {STORED}"));
        check(InFlight, &format!("{work} {COMMIT} «{WAIT}¦»"));
        // A commit covers its own thread's work alone.
        check(InFlight, &format!("{work} {SYNC} setp.eq.u32 %p1, %t, «0¦1»; {COMMIT} {WAIT}"));
    }
}

#[test]
fn only_a_pipeline_keeps_its_order_without_a_wait() {
    let (first, done) = (multiply(128, 16), format!("{COMMIT} {WAIT}"));
    check(InFlight, &format!("{first} «{first}¦{}» {done}", multiply(128, 8)));
    check(
        InFlight,
        &format!(
            "{first} «{}¦{}» {done}",
            mma("f16", 16, "%d0", shape(128, 16)),
            mma("f16", 8, "%d0", shape(128, 16))
        ),
    );
    check(InFlight, &format!("«{COPY} {first}¦{first} {COPY}» {done}"));
    check(InFlight, &format!("«{COPY}¦{first}» {} {done}", mma("f16", 16, "[%columns]", shape(128, 16))));
}

#[test]
fn shared_operands_are_fenced_and_kept_until_the_commit_arrives() {
    let overwrite = "st.shared.u32 [%s], 0;";
    for work in [multiply(128, 8), COPY.into()] {
        check(InFlight, &format!("{work} {COMMIT} {SYNC} «{WAIT} {overwrite}¦{overwrite} {WAIT}»"));
        check(MissingFence, &format!("{overwrite} «fence.proxy.async;¦» {SYNC} {work} {COMMIT} {WAIT}"));
    }
    let started = format!("{} {COMMIT_BOTH} {SYNC}", multiply(256, 16));
    PAIR.check(InFlight, &in_pair(&allocated(&format!("{started} «{WAIT}¦» @!%p0 {overwrite} {WAIT}"))));
}

#[test]
fn the_address_of_an_allocation_needs_a_barrier_and_no_proxy_fence() {
    let load = "@%first mbarrier.arrive.expect_tx.shared.b64 _, [smem+4088], 16; \
        @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [smem+1024], [%out], 16, [smem+4088];";
    let allocate = ALLOCATE.replace("4080", "1024");
    let store = "@%first st.shared.u32 [smem+1024], 0;";
    BLOCK.check(MissingFence, &format!("{START} {allocate} «¦{store}» {load} {WAIT} {FREE}"));
    let (fence, overwrite) =
        ("@%first fence.mbarrier_init.release.cluster;", "@%p1 st.shared::cluster.u32 [%r2], 0;");
    let far = "mov.u32 %r2, smem; add.u32 %r2, %r2, 4080; mapa.shared::cluster.u32 %r2, %r2, 1;";
    PAIR.check(Race, &in_pair(&allocated(&format!("{far} «{fence}¦» {RELAXED} {overwrite}"))));
}

#[test]
fn a_pair_allocates_and_frees_together() {
    let pair = |kind, rest: String| PAIR.check(kind, &in_pair(&format!("{START} {rest}")));
    pair(AbsentBlock, format!("«{SYNC}¦» {ALLOCATE} {SYNC} {FREE}"));
    pair(Deadlock, format!("{SYNC} «¦@!%p0 exit;» {ALLOCATE} {SYNC} {FREE}"));
    pair(
        Deadlock,
        format!(
            "{SYNC} selp.u32 %r2, 32, «32¦64», %p0; {} {SYNC} {FREE}",
            ALLOCATE.replace(", 32;", ", %r2;")
        ),
    );
    let ready = format!("{SYNC} {ALLOCATE} {SYNC}");
    pair(Deadlock, format!("{ready} «¦and.pred %low, %low, %p0;» {FREE}"));
    pair(Deadlock, format!("{ready} and.pred %p2, %low, «%low¦%p0»; @%p2 {RELINQUISH} {SYNC} {FREE}"));
    // The block that frees first may wait for the other.
    pair(Deadlock, format!("{ready} «¦@%p0 bra late; {FREE} {SYNC} exit;» late: {SYNC} {FREE}"));
    let odd = in_pair(&allocated(""));
    let outcome = Shape::cluster(3, 32).on_blackwell().run(&odd, &Options::default()).map(drop);
    assert!(matches!(&outcome, Err(Error::Fault(fault)) if fault.kind == Undefined), "{outcome:?}");
}

#[test]
fn a_pair_frees_only_what_both_blocks_are_done_with() {
    let read = format!("{START} {SYNC} {ALLOCATE} {STORE} {STORED} {SYNC} @!%p0 {LOAD}");
    PAIR.check(InFlight, &in_pair(&format!("{read} «{LOADED} {SYNC}¦{SYNC} {LOADED}» bar.sync 0; {FREE}")));
    PAIR.check(InFlight, &in_pair(&format!("{read} {LOADED} bar.sync 0; «{SYNC}¦{RELAXED}» {FREE}")));
}

#[test]
fn a_descriptor_names_what_the_tensor_cores_can_do() {
    let types = |sums: u32, a: u32, b: u32| shape(128, 8) & !0x30 | sums << 4 | a << 7 | b << 10;
    let (plain, integers, transposed_b) = (shape(128, 8), types(2, 1, 0), 1 << 16);
    let rows = [
        ("f16", plain, shape(32, 8)),
        ("f16", plain, shape(256, 8)),
        ("f16", plain, shape(128, 0)),
        ("f16", plain, shape(128, 264)),
        ("f16", plain, plain | 1 << 2),
        ("f16", plain, plain | 1 << 3),
        ("f16", plain, plain | 1 << 23),
        ("f16", types(1, 1, 1), types(1, 0, 1)),
        ("f16", types(0, 0, 0), types(0, 1, 1)),
        ("tf32", types(1, 2, 2), plain),
        ("tf32", types(1, 2, 2), types(1, 2, 2) | transposed_b),
        ("f8f6f4", types(1, 0, 1), types(1, 0, 2)),
        ("f8f6f4", shape(128, 16) | transposed_b, plain | transposed_b),
        ("i8", integers, plain),
        ("i8", integers | 1 << 3, integers | 1 << 13),
        ("i8", integers + (2 << 17), integers + (4 << 17)),
    ];
    for (kind, right, wrong) in rows {
        let [right, wrong] = [right, wrong].map(|descriptor| mma(kind, 0, "%d0", descriptor));
        check(Undefined, &format!("«{right}¦{wrong}» {COMMIT} {WAIT}"));
    }
    let narrow = format!("«{}¦{}» {COMMIT_BOTH} {WAIT}", multiply(256, 16), multiply(256, 8));
    PAIR.check(Undefined, &in_pair(&allocated(&narrow)));
    // A matrix descriptor of `wgmma`, a swizzle that does not exist, and a reserved bit.
    for bits in [1u64 << 46, 3 << 61, 1 << 53] {
        check(Undefined, &format!("«¦xor.b64 %d0, %d0, {bits};» {} {COMMIT} {WAIT}", multiply(128, 8)));
    }
    let from = mma("f16", 16, "[%columns+«0¦0x100000»]", shape(64, 8));
    check(Misaligned, &format!("{COPY} {from} {COMMIT} {WAIT}"));
}

proptest! {
    #![proptest_config(crate::mutations::config())]

    /// Each edit flips a bit of the instruction descriptor, the matrix descriptor or the address of the sums.
    #[test]
    fn a_damaged_product_is_a_fault_or_runs_and_never_a_panic(
        (kind, types) in prop::sample::select(&[("f16", 0), ("tf32", 0x900), ("f8f6f4", 0), ("i8", 0x30)]),
        (is_pair, is_wide, hazards) in any::<(bool, bool, bool)>(),
        a in prop::sample::select(&["%d0", "[%columns]"]),
        edits in prop::collection::vec(0..128u32, 0..4),
    ) {
        let flips = edits.iter().fold(0u128, |flips, bit| flips ^ 1 << bit);
        let m = 64 << u32::from(is_pair) << u32::from(is_wide);
        let product = mma(kind, 0, a, shape(m, 32) ^ types ^ flips as u32).replace("%columns+0", "%r2");
        let damage = format!("xor.b32 %r2, %columns, {}; xor.b64 %d0, %d0, {};", (flips >> 32) as u32, flips >> 64);
        let kernel = |commit| allocated(&format!("{COPY} {damage} {product} {commit} {WAIT}"));
        let (launch, kernel) = if is_pair { (PAIR, in_pair(&kernel(COMMIT_BOTH))) } else { (BLOCK, kernel(COMMIT)) };
        let outcome = launch.run(&kernel, &Options { hazards, ..Options::default() }).map(drop);
        let may_fault = flips != 0 || a != "%d0";
        prop_assert!(outcome.is_ok() || may_fault && matches!(outcome, Err(Error::Fault(_))), "{outcome:?}");
    }
}

#[test]
fn a_target_has_tcgen05_only_in_the_b200_s_family() {
    let verdict = |target: &str, capability, body: &str| {
        let text = module(&format!("{START} {body}")).replace("sm_90a", target);
        let module = Module::parse(&text, &Gpu { capability, ..crate::B200 });
        module
            .and_then(|module| module.kernel("test"))
            .map_or_else(|error| format!("{error}\n"), |_| "loads\n".into())
    };
    let (floats, integers) = (multiply(128, 8), mma("i8", 0, "%d0", 0));
    let verdicts = [
        verdict("sm_90a", (9, 0), LOADED),
        verdict("sm_100", (10, 0), LOADED),
        verdict("sm_120a", (12, 0), LOADED),
        verdict("sm_100f", (10, 3), &floats),
        verdict("sm_100a", (10, 0), &integers),
        verdict("sm_100f", (10, 0), &integers),
        verdict("sm_103a", (10, 3), &integers),
        verdict("sm_100a", (10, 0), &format!("{floats} {COMMIT_BOTH}")),
    ];
    expect![[r#"
        PTX line 1: `tcgen05.wait::ld.sync.aligned`: needs sm_100a, sm_100f or their like, but the target is sm_90a
        PTX line 1: `tcgen05.wait::ld.sync.aligned`: needs sm_100a, sm_100f or their like, but the target is sm_100
        PTX line 1: `tcgen05.wait::ld.sync.aligned`: needs sm_100a, sm_100f or their like, but the target is sm_120a
        loads
        loads
        PTX line 1: `tcgen05.mma.cta_group::1.kind::i8`: needs sm_100a, but the target is sm_100f
        PTX line 1: `tcgen05.mma.cta_group::1.kind::i8`: needs sm_100a, but the target is sm_103a
        PTX line 1: `tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64`: a kernel has one .cta_group, and this one began with .cta_group::1
    "#]].assert_eq(&verdicts.concat());
}

#[test]
fn an_attempt_to_cancel_a_cluster_fails_and_says_so_through_its_mbarrier() {
    let ask = "@%first mbarrier.arrive.expect_tx.shared.b64 _, [smem+4088], 16; @%first \
        clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [smem+1024], [smem+4088];";
    let read = ".reg .b128 %answer; ld.shared.v2.u64 {%d1, %d2}, [smem+1024]; mov.b128 %answer, {%d1, %d2}; \
        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p2, %answer;";
    let block = "clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %r1, %answer;";
    let asked = format!("{START} {SYNC} {ask} {SYNC}");
    let body = format!("{asked} {WAIT} {read} selp.u32 %r1, 1, 2, %p2; st.global.u32 [%g], %r1;");
    assert_eq!(BLOCK.run(&body, &Options::default()).unwrap().0[..128], [2; 128]);
    BLOCK.check(InFlight, &format!("{asked} «{WAIT}¦» {read}"));
    BLOCK.check(Undefined, &format!("{asked} {WAIT} {read} «@%p2¦» {block}"));
    BLOCK.check(Misaligned, &format!("{} {WAIT}", asked.replace("smem+1024", "smem+«1024¦1032»")));
}
