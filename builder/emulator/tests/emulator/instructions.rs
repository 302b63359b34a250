//! Single instructions, with results worked out from the PTX ISA.

use kernelpack_emulator::{Device, FaultKind, Options, TensorMap};

use crate::snippet::{Shape, run, run_on_ada, run_prepared};

/// Each row ends with the hexadecimal value of its last instruction's first operand.
#[track_caller]
pub fn check(rows: &str) {
    check_on(Shape::blocks(1, 1), rows);
}

#[track_caller]
fn check_on(shape: Shape, rows: &str) {
    for row in rows.lines().map(str::trim).filter(|row| !row.is_empty()) {
        let (code, expected) = row.rsplit_once(" = ").unwrap();
        let dest = code.rsplit("; ").next().unwrap().split([' ', ',']).nth(1).unwrap();
        let store = match &dest[..2] {
            "%p" => format!("@{dest} st.global.u32 [%out], 1;"),
            "%h" => format!("st.global.b16 [%out], {dest};"),
            "%r" => format!("st.global.b32 [%out], {dest};"),
            _ => format!("st.global.b64 [%out], {dest};"),
        };
        let (words, _) = shape.run(&format!("{code}; {store}"), &Options::default()).expect(code);
        assert_eq!(format!("{:X}", u64::from(words[1]) << 32 | u64::from(words[0])), expected, "{code}");
    }
}

#[test]
fn integer_arithmetic() {
    check(
        "add.u16 %h0, 0xFFFF, 2 = 1
        add.s64 %d0, 0xFFFFFFFF, 1 = 100000000
        add.sat.s32 %r0, 0x7FFFFFFF, 1 = 7FFFFFFF
        sub.s32 %r0, 1, 2 = FFFFFFFF
        mul.hi.u32 %r0, -1, -1 = FFFFFFFE
        mul.hi.s32 %r0, -1, 2 = FFFFFFFF
        mul.hi.s16 %h0, 0x8000, 0x8000 = 4000
        mul.hi.u64 %d0, -1, -1 = FFFFFFFFFFFFFFFE
        mul.hi.s64 %d0, -1, -1 = 0
        mul.wide.s16 %r0, -2, 3 = FFFFFFFA
        mad.wide.u32 %d0, -1, 2, 3 = 200000001
        mad.wide.s32 %d0, -1, 2, 1 = FFFFFFFFFFFFFFFF
        mul24.lo.s32 %r0, 0xFFFFFF, 2 = FFFFFFFE
        div.s32 %r0, -7, 2 = FFFFFFFD
        rem.s32 %r0, -7, 2 = FFFFFFFF
        div.u64 %d0, -1, 16 = FFFFFFFFFFFFFFF
        min.u32 %r0, -1, 1 = 1
        min.s16 %h0, -1, 1 = FFFF
        abs.s32 %r0, -5 = 5
        add.cc.u32 %r1, -1, 1; addc.u32 %r0, 2, 3 = 6
        sub.cc.u64 %d1, 0, 1; subc.u64 %d0, 5, 1 = 3
        sub.cc.u32 %r1, 1, 1; addc.u32 %r0, 0, 0 = 1
        sub.cc.u32 %r1, 0, 1; addc.u32 %r0, 0, 0 = 0
        mad.lo.cc.u32 %r1, -1, -1, -1; madc.hi.u32 %r0, -1, -1, 0 = FFFFFFFF
        dp4a.s32.u32 %r0, 0x01FF, 0x02FF, 256 = 3
        dp2a.hi.u32.u32 %r0, 0x00020003, 0x05040000, 0 = 16",
    );
}

#[test]
fn bits() {
    check(
        "shl.b32 %r0, 1, 32 = 0
        shr.s32 %r0, -8, 40 = FFFFFFFF
        shr.u16 %h0, -1, 8 = FF
        shl.b64 %d0, 3, 63 = 8000000000000000
        shf.l.wrap.b32 %r0, 0x80000000, 1, 33 = 3
        shf.r.clamp.b32 %r0, 1, 2, 40 = 2
        bfe.u32 %r0, 0xABCD, 4, 8 = BC
        bfe.s32 %r0, 0xABCD, 4, 8 = FFFFFFBC
        bfe.s32 %r0, 0x80000000, 40, 4 = FFFFFFFF
        bfe.s32 %r0, -1, 4, 0 = 0
        bfi.b32 %r0, 0xFF5, 0xABCD, 4, 4 = AB5D
        prmt.b32 %r0, 0x33221180, 0x77665544, 0x8751 = FF775511
        lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x1A = 1A
        lop3.and.b32 _|%p1, 1, 2, 0, 0xC0, %first; not.pred %p0, %p1 = 1
        mov.b32 %r1, 0x3C000000; mov.b32 %r2, 0; setp.gt.f16x2 %p1|%p2, %r1, %r2; and.pred %p0, !%p1, %p2 = 1
        set.lt.f16.s32 %h0, -1, 0 = 3C00
        slct.b32.f32 %r0, 1, 2, 0f80000000 = 1
        popc.b64 %r0, -1 = 40
        clz.b32 %r0, 1 = 1F
        brev.b32 %r0, 3 = C0000000
        bfind.s32 %r0, -5 = 2
        bfind.u32 %r0, 0 = FFFFFFFF
        mov.b64 %d0, {1, 2} = 200000001
        mov.b64 {%h0, %h1, _, %h2}, 0x4000300020001; mov.b32 %r0, {%h2, %h1} = 20004
        set.lt.f32.s32 %r0, -1, 0 = 3F800000
        setp.lt.u32 %p0, -1, 0 = 0
        setp.le.s64 %p0, -1, 0 = 1
        setp.ne.f32 %p0, 0f7FC00000, 0f00000000 = 0
        setp.neu.f32 %p0, 0f7FC00000, 0f00000000 = 1
        setp.gt.or.s32 %p1|%p0, 1, 0, !%first; or.pred %p0, %p0, %p0 = 0",
    );
}

#[test]
fn floating_point() {
    check(
        "fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002 = 28800000
        add.rp.f32 %r0, 0f3F800000, 0f00000001 = 3F800001
        add.rm.f32 %r0, 0f3F800000, 0fBF800000 = 80000000
        mul.rz.f32 %r0, 0f7F7FFFFF, 2.0 = 7F7FFFFF
        mul.f32 %r0, 0f00800000, 0.5 = 400000
        mul.ftz.f32 %r0, 0f00800000, 0.5 = 0
        add.sat.f32 %r0, 0.75, 0.5 = 3F800000
        sub.f32 %r0, 0f7F800000, 0f7F800000 = 7FFFFFFF
        max.f32 %r0, 0f7FC00000, -1.0 = BF800000
        max.NaN.f32 %r0, -1.0, 0f7FC00000 = 7FFFFFFF
        min.f32 %r0, 0f00000000, 0f80000000 = 80000000
        div.rn.f32 %r0, 1.0, 3.0 = 3EAAAAAB
        ex2.approx.ftz.f32 %r0, -127.0 = 0
        rcp.rn.f64 %d0, 4.0 = 3FD0000000000000
        fma.rn.f64 %d0, 2.0, 3.0, 1e0 = 401C000000000000
        mul.rm.f64 %d0, 0d8000000000000000, 1.0 = 8000000000000000
        add.rz.f64 %d0, 0d7FF0000000000000, -1.0 = 7FF0000000000000
        div.rz.f64 %d0, 1.0, 0d8000000000000000 = FFF0000000000000
        sqrt.rp.f64 %d0, 0d8000000000000000 = 8000000000000000
        mov.b32 %r1, 0x3C00C000; fma.rn.relu.f16x2 %r0, %r1, %r1, %r1 = 40004000
        mov.b16 %h1, 0x3F80; neg.bf16 %h0, %h1 = BF80",
    );
}

#[test]
fn conversions() {
    check(
        "cvt.rn.f16.f32 %h0, 65520.0 = 7C00
        cvt.rn.satfinite.f16.f32 %h0, 65520.0 = 7BFF
        cvt.rn.f16.f32 %h0, 0f33000001 = 1
        cvt.rn.f16.f64 %h0, 0d3FF0020000000001 = 3C01
        cvt.rn.bf16x2.f32 %r0, 1.0, 0f3F818000 = 3F803F82
        cvt.rn.relu.f16x2.f32 %r0, -1.0, 0fFFC00000 = 7FFF
        cvt.rna.tf32.f32 %r0, 0f3F801000 = 3F802000
        cvt.rn.satfinite.e4m3x2.f32 %h0, 1000.0, -1.0 = 7EB8
        mov.b16 %h0, 0x3C7B; cvt.rn.f16x2.e5m2x2 %r0, %h0 = 3C007B00
        mov.b16 %h0, 1; cvt.f32.f16 %r0, %h0 = 33800000
        mov.b16 %h1, 0x3C05; cvt.bf16.f16 %h0, %h1 = 3F81
        cvt.f64.f32 %d0, 0.5 = 3FE0000000000000
        cvt.rni.s32.f32 %r0, 2.5 = 2
        cvt.rzi.s32.f32 %r0, -2.9 = FFFFFFFE
        cvt.rzi.u32.f32 %r0, -2.9 = 0
        cvt.rni.s32.f32 %r0, 0f7FC00000 = 0
        cvt.rni.sat.s8.f32 %r0, -300.0 = FFFFFF80
        cvt.rmi.f32.f32 %r0, -0.5 = BF800000
        cvt.rn.f32.s64 %r0, 0x1000001000000001 = 5D800001
        cvt.rn.f32.u32 %r0, -1 = 4F800000
        cvt.sat.s8.s32 %r0, 200 = 7F
        cvt.sat.u8.s32 %h0, -1 = 0
        mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1 = FFFFFF80
        cvt.u64.s32 %d0, -1 = FFFFFFFFFFFFFFFF",
    );
}

#[test]
fn blackwell_has_more_types_and_wider_accesses() {
    let blackwell = Shape::blocks(1, 1).on_blackwell();
    check_on(
        blackwell,
        "mov.b64 %d1, {0f40000000, 0f3F800001}; fma.rp.f32x2 %d0, %d1, %d1, %d1 = 4000000240C00000
        mov.b16 %h0, 0x4000; sub.rn.f32.bf16 %r0, %h0, 0.5 = 3FC00000
        mov.b16 %h0, 0x4000; fma.rn.f32.f16 %r0, %h0, %h0, 1.0 = 40A00000
        max.abs.f32 %r0, 1.0, -3.0, 2.0 = 40400000
        redux.sync.min.abs.f32 %r0, -2.0, 1 = 40000000
        cvt.rn.satfinite.e2m1x2.f32 %h0, -100.0, 2.5 = F4
        cvt.rn.satfinite.e3m2x2.f32 %h0, 28.0, -0.0625 = 1F21
        mov.b16 %h0, 0x1F28; cvt.rn.f16x2.e2m3x2 %r0, %h0 = 4780BC00
        cvt.rp.satfinite.ue8m0x2.f32 %h0, 0f7F7FFFFF, 3.0 = FE81
        mov.b16 %h0, 0x7F00; cvt.rn.bf16x2.ue8m0x2 %r0, %h0 = 3F800040
        st.global.v8.b32 [%out+32], {1, 2, 3, 4, 5, 6, 7, 8}; ld.global.v4.b64 {_, _, %d1, _}, [%out+32]; mov.b64 %d0, %d1 = 600000005",
    );
    blackwell.check(FaultKind::Misaligned, "st.global.v4.b64 [%out+«32¦16»], {1, 2, 3, 4};");
}

#[test]
fn an_mbarrier_can_lose_members_and_tell_what_was_pending() {
    let init = "mbarrier.init.shared.b64 [smem], 5;";
    check(&format!(
        "{init} mbarrier.arrive_drop.noComplete.shared.b64 %d0, [smem], 2; mbarrier.arrive.shared.b64 _, [smem], 3; \
            mbarrier.arrive.noComplete.shared.b64 %d0, [smem], 1; mbarrier.pending_count.b64 %r0, %d0 = 3
        {init} mbarrier.arrive.shared.b64 _, [smem], 4; mbarrier.arrive.expect_tx.shared.b64 %d0, [smem], 16; \
            mbarrier.complete_tx.shared.b64 [smem], 16; mbarrier.test_wait.shared.b64 %p0, [smem], %d0 = 1"
    ));
    let arrival = "mbarrier.arrive.noComplete.shared.b64 %d0, [smem], «4¦5»;";
    Shape::blocks(1, 1).check(FaultKind::Undefined, &format!("{init} {arrival}"));
}

#[test]
fn wmma_needs_one_aligned_matrix_for_the_warp() {
    let load = "wmma.load.c.sync.aligned.row.m16n16k16.global.f16 {%r0, %r1, %r2, %r3},";
    let warp = Shape::blocks(1, 32);
    warp.check(FaultKind::Misaligned, &format!("{load} [%out], «24¦20»;"));
    warp.check(FaultKind::OutOfBounds, &format!("{load} [%out+«3584¦3616»];"));
    warp.check(FaultKind::Undefined, &format!("{load} [«%out¦%g»];"));
}

#[test]
fn mma_counts_the_bits_that_differ() {
    let code = "mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.xor.popc {%r1, %r2, %r3, %r0}, \
        {0, 1, 0, 7}, {%t, 0}, {0, 0, 0, 100};";
    // The last sum is in the lower tile and an odd column, whose four words of B the lanes from `first` on have.
    check_lanes(code, |t| {
        let first = t / 32 * 32 + (t % 4 * 2 + 1) * 4;
        100 + (first..first + 4).map(|word| (word ^ 1).count_ones() + 3).sum::<u32>()
    });
}

#[test]
fn memory() {
    check(
        "st.global.u8 [%out+9], 0x80; ld.global.nc.L2::128B.s8 %d0, [%out+9] = FFFFFFFFFFFFFF80
        st.shared.v4.u8 [smem], {1, 2, 3, 4}; ld.shared.u16 %r0, [smem+2] = 403
        cvta.shared.u64 %d0, smem; st.u32 [%d0+4], 9; ld.shared.u32 %r0, [smem+4] = 9
        st.global.u64 [%out+16], -1; cp.async.cg.shared.global [smem], [%out+16], 16, 5; cp.async.wait_all; ld.shared.u64 %d0, [smem] = FFFFFFFFFF
        st.global.u32 [%out+16], 1; cp.async.ca.shared.global [smem], [%out+16], 4, %first; cp.async.wait_all; ld.shared.u32 %r0, [smem] = 0
        st.global.u32 [%out+16], 3; cp.async.ca.shared.global.L2::cache_hint [smem], [%out+16], 4, 1; cp.async.wait_all; ld.shared.u32 %r0, [smem] = 3
        red.global.min.s64 [%out+8], -3; atom.global.cas.b64 %d0, [%out+8], -3, 5; ld.global.u64 %d0, [%out+8] = 5
        red.global.inc.u32 [%out+8], 1; red.global.inc.u32 [%out+8], 1; ld.global.u32 %r0, [%out+8] = 0",
    );
}

/// Runs 64 threads, each of which leaves its result in `%r0`.
#[track_caller]
fn check_lanes(code: &str, expected: impl Fn(u32) -> u32) {
    assert_eq!(
        run(&format!("{code} st.global.u32 [%g], %r0;"), 64).0[..64],
        (0..64).map(expected).collect::<Vec<_>>(),
        "{code}"
    );
}

#[test]
fn lanes_exchange_values() {
    check_lanes("shfl.sync.idx.b32 %r0, %t, 9, 0x181F, -1;", |t| t / 8 * 8 + 1);
    check_lanes("shfl.sync.down.b32 %r0, %t, 3, 0x101F, -1;", |t| if t % 16 < 13 { t + 3 } else { t });
    check_lanes("shfl.sync.up.b32 %r0, %t, 3, 0x1000, -1;", |t| if t % 16 >= 3 { t - 3 } else { t });
    check_lanes("redux.sync.max.u32 %r0, %t, -1;", |t| t | 31);
    check_lanes("elect.sync _|%p0, -1; vote.sync.ballot.b32 %r0, !%p0, -1;", |_| !1);
    check_lanes("setp.lt.u32 %p0, %t, 40; bar.red.popc.u32 %r0, 0, %p0;", |_| 40);
}

#[test]
fn divergent_lanes_meet_again() {
    let count_up = "mov.u32 %r0, 0; again: add.u32 %r0, %r0, 1; setp.le.u32 %p0, %r0, %t; @%p0 bra again;";
    check_lanes(&format!("{count_up} shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1;"), |t| (t ^ 1) + 1);
    let table = "and.b32 %r1, %t, 1; mov.u32 %r0, 0; ways: .branchtargets even, odd; brx.idx %r1, ways; odd: mov.u32 %r0, 1; even:";
    check_lanes(&format!("{table} redux.sync.add.u32 %r0, %r0, -1;"), |_| 16);
    let out_of_line = "mov.u32 %r0, 0; @%first bra far; back: shfl.sync.idx.b32 %r0, %r0, 0, 31, -1; bra end; far: mov.u32 %r0, 7; bra back; end:";
    check_lanes(out_of_line, |t| if t < 32 { 7 } else { 0 });
}

#[test]
fn a_transposed_matrix_store_is_undone_by_a_transposed_load() {
    let store = "mul.lo.u32 %r1, %t, 0x20002; add.u32 %r1, %r1, 0x10000; mad.lo.u32 %r2, %t, 12, %s; \
        stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r2], {%r1}; bar.warp.sync -1;";
    let element = |t: u32, side: u32| t / 32 * 64 + (t % 4 * 2 + side) * 8 + t % 32 / 4;
    check_lanes(&format!("{store} ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r0}}, [%r2];"), |t| {
        element(t, 0) | element(t, 1) << 16
    });
    check_lanes(&format!("{store} ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {{%r0}}, [%r2];"), |t| {
        t * 0x2_0002 + 0x1_0000
    });
}

/// Products of zeros are added to 1 + 2^-13 + 2^-14.
#[test]
fn an_fp8_sum_keeps_13_bits_on_ada_and_in_wgmma() {
    let sums = "mov.b32 %r0, 0x3F800600; mov.b32 %r1, 0; mov.b32 %r2, 0; mov.b32 %r3, 0; mov.b32 %r4, 0;";
    let store = "st.global.u32 [%g], %r0;";
    let mma = format!(
        "{sums} mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {{%r0, %r1, %r2, %r3}}, \
         {{%r4, %r4, %r4, %r4}}, {{%r4, %r4}}, {{%r0, %r1, %r2, %r3}}; {store}"
    );
    assert_eq!(run(&mma, 32).0[0], 0x3F80_0600);
    assert_eq!(run_on_ada(&mma, 32)[0], 0x3F80_0400);
    let wgmma = format!(
        "{sums} st.shared.u32 [%s], 0; fence.proxy.async; bar.sync 0; \
         mov.u32 %r5, smem; shr.u32 %r5, %r5, 4; cvt.u64.u32 %d0, %r5; setp.eq.u32 %p0, 0, 0; \
         wgmma.fence.sync.aligned; \
         wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3 {{%r0, %r1, %r2, %r3}}, %d0, %d0, %p0, 1, 1; \
         wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {store}"
    );
    assert_eq!(run(&wgmma, 128).0[0], 0x3F80_0400);
}

#[test]
fn tma_rounds_a_tf32_tensor_to_nearest_even() {
    let loaded = |data_type, words: [u32; 8]| {
        let body = "@%first mbarrier.init.shared.b64 [smem+128], 1; fence.proxy.async; \
            mbarrier.arrive.expect_tx.shared.b64 _, [smem+128], 32; add.u64 %d0, %out, 128; \
            cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [smem], [%d0, {0}], [smem+128]; \
            wait: mbarrier.try_wait.parity.shared.b64 %p0, [smem+128], 0; @!%p0 bra wait; \
            ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [smem]; st.global.v4.u32 [%out+32], {%r0, %r1, %r2, %r3}; \
            ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [smem+16]; st.global.v4.u32 [%out+48], {%r0, %r1, %r2, %r3};";
        let prepare = |device: &mut Device, address| {
            let (dims, box_dims, element_strides) = (vec![8], vec![8], vec![1]);
            let map =
                TensorMap { data_type, address, dims, box_dims, element_strides, ..TensorMap::default() };
            device.write(address, words.map(u32::to_le_bytes).as_flattened())?;
            device.write(address + 128, &map.encode()?)
        };
        run_prepared(body, prepare)[8..16].to_vec()
    };
    let cases = [
        (0x3F80_0FFF, 0x3F80_0000),
        (0xBF80_1001, 0xBF80_2000),
        (0x3F80_1000, 0x3F80_0000),
        (0x3F80_3000, 0x3F80_4000),
        (0x3FFF_FFFF, 0x4000_0000),
        (0x7F7F_FFFF, 0x7F80_0000),
        (0xFF80_0000, 0xFF80_0000),
        (0x7FFF_FFFF, 0x7FFF_FFFF),
    ];
    let (given, rounded) = (cases.map(|case| case.0), cases.map(|case| case.1));
    assert_eq!([7, 11, 12].map(|data_type| loaded(data_type, given)), [given, rounded, rounded]);
}

#[test]
fn wgmma_takes_a_tf32_operand_from_registers() {
    // Word `i` of B holds `i`, and register `i` of A holds `4 * lane + i`.
    let a: String =
        (0..4).map(|i| format!("mad.lo.u32 %r{i}, %r4, 4, {i}; cvt.rn.f32.u32 %r{i}, %r{i}; ")).collect();
    let sums = Vec::from_iter((0..12).map(|i| format!("%sum{i}"))).join(", ");
    let stores: String =
        (0..12).map(|i| format!("@%low st.global.b32 [%g+{}], %sum{i}; ", 128 * i)).collect();
    let body = format!(
        ".reg .b32 %sum<12>; cvt.rn.f32.u32 %r0, %t; st.shared.b32 [%s], %r0; add.f32 %r0, %r0, 0f43000000; \
         st.shared.b32 [%s+512], %r0; fence.proxy.async; bar.sync 0; and.b32 %r4, %t, 31; {a} \
         mov.u32 %r5, smem; shr.u32 %r5, %r5, 4; cvt.u64.u32 %d0, %r5; or.b64 %d0, %d0, 0x1000080000; \
         setp.ne.u32 %p0, 0, 0; wgmma.fence.sync.aligned; \
         wgmma.mma_async.sync.aligned.m64n24k8.f32.tf32.tf32 {{{sums}}}, {{%r0, %r1, %r2, %r3}}, %d0, %p0, 1, 1; \
         wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {stores}"
    );
    let expected = (0..12 * 32).map(|word: u32| {
        let (sum, lane) = (word / 32, word % 32);
        let n = sum / 4 * 8 + lane % 4 * 2 + sum % 2;
        let a = |k: u32| 4 * (lane / 4 * 4 + k % 4) + sum / 2 % 2 + k / 4 * 2;
        let b = |k: u32| n / 8 * 64 + k / 4 * 32 + n % 8 * 4 + k % 4;
        ((0..8).map(|k| a(k) * b(k)).sum::<u32>() as f32).to_bits()
    });
    assert_eq!(run(&body, 128).0[..12 * 32], Vec::from_iter(expected));
}

#[test]
fn stmatrix_stores_rows_or_columns() {
    for (mode, transposes) in [("", false), (".trans", true)] {
        // Element `i` of the two matrices holds `i`.
        let body = format!(
            "mad.lo.u32 %r0, %t, 0x20002, 0x10000; add.u32 %r1, %r0, 0x400040; mad.lo.u32 %r2, %t, 12, %s; \
             stmatrix.sync.aligned.m8n8.x2{mode}.shared.b16 [%r2], {{%r0, %r1}}; bar.warp.sync -1; \
             ld.shared.u32 %r0, [%s]; st.global.u32 [%g], %r0; ld.shared.u32 %r0, [%s+128]; st.global.u32 [%g+128], %r0;"
        );
        let element = |i: u32| if transposes { i / 64 * 64 + i % 8 * 8 + i / 8 % 8 } else { i };
        let expected = (0..64).map(|word| element(2 * word) + (element(2 * word + 1) << 16));
        assert_eq!(run(&body, 32).0[..64], Vec::from_iter(expected));
    }
}
