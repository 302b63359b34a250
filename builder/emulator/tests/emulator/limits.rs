//! What is refused before anything runs, and memory at its extremes.

use expect_test::expect;
use kernelpack_emulator::{Device, Error, FaultKind, Gpu, Launch, Module, Options, TensorMap};
use proptest::prelude::*;

use crate::H100;
use crate::case::{Case, fixtures};
use crate::snippet::module;

#[test]
fn what_is_unknown_or_unavailable_is_an_error_with_its_line() {
    let rows = [
        ("8.8 .target sm_90a", "frobnicate.u32 %r0;"),
        ("8.8 .target sm_90a", "add.rn.u32 %r0, %t, 1;"),
        ("8.8 .target sm_90a", "add.u32 %r0, %t, 1, 2;"),
        ("8.8 .target sm_90a", "add.u32 %r0, %t, %d0;"),
        ("8.8 .target sm_90a", "add.u32 %r8, %t, %t;"),
        ("8.8 .target sm_90a", "add.u32 %r0, %t %t;"),
        ("8.8 .target sm_90a", "{ inner: ret; } bra inner;"),
        ("8.8 .target sm_90a", "cvt.f16.f32 %h0, %r0;"),
        ("8.8 .target sm_90a", "cp.async.cg.shared.global [%s], [%g], 8;"),
        (
            "8.8 .target sm_90a",
            "mma.sync.aligned.m16n8k16.row.col.f32.tf32.tf32.f32 {%r0}, {%r0}, {%r0}, {%r0};",
        ),
        ("8.8 .target sm_90a", "alloca.u64 %d0, 16;"),
        ("8.8 .target sm_90a", "call (%d0), malloc, (%d1);"),
        ("8.8 .target sm_90a", "add.u32 %r0, %t, 1 / (2 - 2);"),
        ("8.8 .target sm_90", "wgmma.fence.sync.aligned;"),
        ("8.8 .target sm_75", "cp.async.wait_all;"),
        ("6.4 .target sm_75", "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%s];"),
        ("7.0 .target sm_86", "ret;"),
        ("8.8 .target sm_100", "ret;"),
    ];
    let refusal = |(header, body): (&str, &str)| {
        let ptx = module(&format!("\n{body}")).replace("8.8 .target sm_90a", header);
        format!("{}\n", Module::parse(&ptx, &H100).unwrap_err())
    };
    expect![[r#"
        PTX line 2: `frobnicate.u32`: unknown instruction
        PTX line 2: `add.rn.u32`: the modifier `.rn` is unknown here
        PTX line 2: `add.u32`: too many operands
        PTX line 2: `add.u32`: `%d0` is .b64, where .u32 is needed
        PTX line 2: `add.u32`: `%r8` is not declared
        PTX line 2: expected `,` or `;`, found `%t`
        PTX line 2: `bra`: `inner` is not declared
        PTX line 2: `cvt.f16.f32`: expected a rounding modifier that this conversion has
        PTX line 2: `cp.async.cg.shared.global`: a copy has 16 bytes, or with .ca also 4 or 8
        PTX line 2: `mma.sync.aligned.m16n8k16.row.col.f32.tf32.tf32.f32`: this shape with these types is unknown
        PTX line 2: `alloca.u64`: this instruction is not emulated
        PTX line 2: the module does not define the function `malloc`
        PTX line 2: this quotient is undefined
        PTX line 2: `wgmma.fence.sync.aligned`: needs sm_90a, but the target is sm_90
        PTX line 2: `cp.async.wait_all`: needs sm_80 or later, but the target is sm_75
        PTX line 2: `ldmatrix.sync.aligned.m8n8.x1.shared.b16`: needs .version 6.5, but the module declares 6.4
        PTX line 1: `sm_86` needs .version 7.1 or later
        PTX for sm_100 does not run on compute capability 9.0
    "#]].assert_eq(&rows.map(refusal).concat());
}

/// ptxas 12.9 refuses each of these too.
#[test]
fn modifiers_that_do_not_go_together_are_refused() {
    let rows = "ld.relaxed.global.u32 %r0, [%g];
        ld.volatile.global.nc.u32 %r0, [%g];
        ld.shared.L2::128B.u32 %r0, [%s];
        st.global.L2::128B.u32 [%g], %t;
        cp.async.ca.shared::cluster.global [%s], [%g], 4;
        mbarrier.arrive.shared::cluster.b64 %d0, [%s];
        mbarrier.arrive.release.shared.b64 _, [%s];
        ldmatrix.sync.aligned.m8n8.x1.shared.b16 %r0, [%s];
        red.global.exch.b32 [%g], %t;
        red.shared.add.v2.f32 [%s], {%r0, %r1};
        red.global.add.v8.f32 [%g], {%r0, %r0, %r0, %r0, %r0, %r0, %r0, %r0};
        ld.global.v4.b64 {%d0, %d1, %d2, %d3}, [%g];
        shfl.idx.b32 %r0, %t, 0, 31;
        wmma.load.a.sync.aligned.col.m8n8k32.s4 {%r0}, [%g];
        fence.sc;
        bar.sync 0, 33;
        add.u32 _, %t, %t;
        rcp.approx.f64 %d0, %d0;
        cvt.sat.s32.s8 %r0, %h0;
        cvt.rn.ftz.f16x2.f32 %r0, %r0, %r0;";
    for row in rows.lines() {
        assert!(matches!(Module::parse(&module(row), &H100), Err(Error::Ptx { line: 1, .. })), "{row}");
    }
}

const HEADER: &str = ".version 8.0 .target sm_80 .address_size 64";

/// The text for each number below `count`.
fn numbered(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}

#[test]
fn a_short_text_cannot_grow_into_a_huge_program() {
    let doubled = |leaf: &str, times: usize, kernels: usize| {
        let functions = numbered(times, |i| format!(".func f{} {{ call f{i}; call f{i}; }}", i + 1));
        let kernels = numbered(kernels, |i| format!(".entry k{i} {{ call f{times}; }}"));
        format!("{HEADER} .func f0 {{ {leaf} }} {functions} {kernels}")
    };
    let registers = numbered(100, |i| format!(".reg .b64 r{i};"));
    let tables = |count| {
        let (targets, branches) = ("a, ".repeat(count), "brx.idx 0, t;".repeat(count));
        format!("{HEADER} .entry k {{ a: t: .branchtargets {targets} a; {branches} }}")
    };
    for (modest, huge) in [
        (doubled("ret;", 12, 1), doubled("ret;", 40, 1)),
        (doubled("ret;", 12, 2), doubled("ret;", 12, 100)),
        (doubled(&registers, 8, 1), doubled(&registers, 13, 1)),
        (tables(500), tables(8000)),
    ] {
        assert_eq!(Module::parse(&modest, &H100).err(), None);
        assert!(Module::parse(&huge, &H100).unwrap_err().to_string().ends_with("too large to emulate"));
    }
}

#[test]
fn scopes_nest_only_so_deep() {
    let nested = |depth| format!("{HEADER} .entry k {}{}", "{".repeat(depth), "}".repeat(depth));
    assert!(Module::parse(&nested(64), &H100).is_ok());
    expect!["PTX line 1: braces nest 64 deep at most"]
        .assert_eq(&Module::parse(&nested(65), &H100).unwrap_err().to_string());
}

/// This takes minutes if a name is searched for among all others, or each kernel declares every variable anew.
#[test]
fn a_module_may_have_very_many_names() {
    const COUNT: usize = 100_000;
    let outer = numbered(COUNT, |i| format!(".global .b8 v{i}; .func f{i} {{}} .entry k{i} {{}}"));
    let inner = numbered(COUNT, |i| format!(".reg .b64 r{i}_<2>; mov.u64 r{i}_1, v{i}; call f{i};"));
    let module = Module::parse(&format!("{HEADER} {outer} .entry last {{ {inner} }}"), &H100).unwrap();
    assert_eq!(module.kernels().len(), COUNT + 1);
}

#[test]
fn a_family_of_registers_has_exactly_its_members() {
    let is_declared =
        |name| Module::parse(&module(&format!(".reg .b32 %x1<12>; mov.b32 {name}, 0;")), &H100).is_ok();
    assert_eq!(["%x10", "%x111"].map(is_declared), [true; 2]);
    assert_eq!(["%x1", "%x112", "%x101", "%x14294967296"].map(is_declared), [false; 4]);
    assert!(Module::parse(&module(".reg .b32 %r<2>;"), &H100).is_err());
}

#[test]
fn a_module_for_one_architecture_runs_on_no_later_one() {
    let blackwell = Gpu { capability: (10, 0), ..H100 };
    assert!(matches!(Module::parse(&module(""), &blackwell), Err(Error::Target { .. })));
    assert!(Module::parse(&module("").replace("sm_90a", "sm_90"), &blackwell).is_ok());
}

#[test]
fn a_launch_has_to_fit_the_gpu_and_the_kernel() {
    let kernel = Module::parse(&module("").replace("out) {", "out) .maxntid 64, 4 {"), &H100)
        .unwrap()
        .kernel("test")
        .unwrap();
    let fits = Launch { grid: Gpu::MAX_GRID, block: [4, 1, 64], shared_bytes: 232_448, params: &[&[0; 8]] };
    let device = Device::new(H100);
    assert_eq!(device.check_launch(&kernel, &fits), Ok(()));
    for launch in [
        Launch { grid: [1, 0, 1], ..fits },
        Launch { grid: [1 << 31, 1, 1], ..fits },
        Launch { grid: [1, 1, 65_536], ..fits },
        Launch { block: [1, 1, 65], ..fits },
        Launch { block: [257, 1, 1], ..fits },
        Launch { shared_bytes: 232_449, ..fits },
        Launch { params: &[], ..fits },
        Launch { params: &[&[0; 4]], ..fits },
    ] {
        assert!(matches!(device.check_launch(&kernel, &launch), Err(Error::InvalidValue(_))), "{launch:?}");
    }
}

#[test]
fn a_tensor_map_has_to_fit_the_documented_limits() {
    let (dims, strides, box_dims, element_strides) =
        (vec![1 << 32, 9], vec![(1 << 40) - 16], vec![64, 256], vec![1, 8]);
    let fits = TensorMap {
        data_type: 6,
        address: 16,
        dims,
        strides,
        box_dims,
        element_strides,
        swizzle: 3,
        ..TensorMap::default()
    };
    assert!(fits.encode().is_ok());
    let breaks: [fn(&mut TensorMap); 11] = [
        |map| map.address = 8,
        |map| map.dims[0] += 1,
        |map| map.dims[1] = 0,
        |map| map.strides[0] += 16,
        |map| map.strides[0] = 24,
        |map| map.strides.clear(),
        |map| map.box_dims[0] = 60,
        |map| map.box_dims[1] = 257,
        |map| map.element_strides[1] = 9,
        |map| map.swizzle = 2,
        |map| (map.data_type, map.oob_fill) = (1, 1),
    ];
    for change in breaks {
        let mut map = fits.clone();
        change(&mut map);
        assert!(map.encode().is_err(), "{map:?}");
    }
}

/// 2^32 elements and one block of them, through a 64-bit index and through one that wraps at 32 bits.
#[test]
fn the_last_block_of_a_huge_tensor_runs_alone() {
    const BYTES: u64 = 4 << 32;
    let run = |widen: &str| {
        let body = format!(
            "mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 256, %t; {widen} %d0, %r0, 4, %out; red.global.add.u32 [%d0], %t;"
        );
        let kernel = Module::parse(&module(&body), &H100)?.kernel("test")?;
        let mut device = Device::new(H100);
        let tensor = device.alloc(BYTES)?;
        device.fill(tensor, BYTES, &1000u32.to_le_bytes())?;
        let launch = Launch {
            grid: [1 << 24, 1, 1],
            block: [256, 1, 1],
            shared_bytes: 0,
            params: &[&tensor.to_le_bytes()],
        };
        device.launch(
            &kernel,
            &launch,
            &Options { blocks: Some(vec![[(1 << 24) - 1, 0, 0]]), ..Options::default() },
        )?;
        let mut last = [0; 4];
        device.read(tensor + BYTES - 4, &mut last).map(|()| u32::from_le_bytes(last))
    };
    assert_eq!(run("mad.wide.u32"), Ok(1255));
    assert!(matches!(run("mad.wide.s32"), Err(Error::Fault(fault)) if fault.kind == FaultKind::OutOfBounds));
}

#[test]
fn memory_is_exact_to_the_byte_and_gone_once_freed() {
    let mut device = Device::new(Gpu { memory_bytes: 1000, ..H100 });
    let address = device.alloc(999).unwrap();
    assert_eq!(address % 256, 0);
    assert_eq!(device.alloc(2), Err(Error::OutOfMemory { requested: 2, free: 1 }));
    assert!(device.write(address + 998, &[0]).is_ok() && device.write(address + 998, &[0; 2]).is_err());
    assert!(device.free(address + 1).is_err() && device.free(address).is_ok());
    assert!(device.alloc(999).is_ok() && device.read(address, &mut [0]).is_err());
}

proptest! {
    #[test]
    fn memory_behaves_like_an_array(steps in prop::collection::vec((0..150_000usize, 0..150_000usize, any::<(u8, bool)>()), 1..6)) {
        let (mut device, mut model) = (Device::new(H100), vec![0xFF; 150_001]);
        let address = device.alloc(model.len() as u64)?;
        for (a, b, (value, fills)) in steps {
            let (start, part) = (address + a.min(b) as u64, &mut model[a.min(b)..a.max(b)]);
            part.iter_mut().zip(0u32..).for_each(|(byte, i)| *byte = if fills { value } else { value ^ i as u8 });
            if fills { device.fill(start, part.len() as u64, &[value]) } else { device.write(start, part) }?;
        }
        let mut found = vec![0; model.len() - 1];
        device.read(address + 1, &mut found)?;
        prop_assert!(found == model[1..]);
    }

    #[test]
    fn damaged_text_never_panics(at: prop::sample::Index, length in 0..12usize, patch in "[-+%.,;:<>{}\\[\\]|!@\"/*é0-9a-fx ]{0,6}") {
        let mut ptx = Case::read(&fixtures().join("sm90_tma_f16_nt_sw32")).ptx;
        let start = at.index(ptx.len());
        ptx.replace_range(start..(start + length).min(ptx.len()), &patch);
        _ = Module::parse(&ptx, &H100);
    }
}
