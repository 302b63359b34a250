//! What pack format 2 lets a launch have, from a pack through the driver's C interface to a kernel that shows it.

use cudarc::driver::{DevicePtr, result};
use kernelpack::{
    Buffer, DType, Error, Pack, Problem, Result, Source,
    cuda::{self, RawOperands, Stream},
    cudarc_0_19::{Kernels, Operands},
    format::*,
};
use kernelpack_standin::{Settings, add_gpu};
use kernelpack_tests::gpu;

use crate::rig::{Product, Rig, multiply, whole_numbers};

/// Each block adds a number to its element of one output, and copies its element of the input to the other.
const PTX: &str = ".version 8.4
.target sm_90
.address_size 64
.entry split(.param .u64 x, .param .align 64 .b8 members[192]) {
    .reg .b32 %r<4>;
    .reg .b64 %d<4>;
    mov.b64 %d3, members;
    cvta.param.u64 %d3, %d3;
    prefetch.tensormap [%d3+64];
    ld.param.u64 %d0, [x];
    ld.param.u64 %d1, [members];
    ld.param.u32 %r1, [members+12];
    ld.param.u64 %d2, [members+16];
    mov.u32 %r0, %ctaid.x;
    mad.wide.u32 %d0, %r0, 4, %d0;
    mad.wide.u32 %d1, %r0, 4, %d1;
    mad.wide.u32 %d2, %r0, 4, %d2;
    griddepcontrol.wait;
    red.global.add.u32 [%d1], %r1;
    ld.global.u32 %r2, [%d0];
    st.global.u32 [%d2], %r2;
}";

const LENGTH: Var = Var(4);
const CLUSTER: Var = Var(5);
const X: u8 = 0;
const SUMS: u8 = 1;
const COPY: u8 = 2;

static SPLIT: Schema = Schema {
    name: "split",
    revision: 1,
    variants: None,
    last_part: "layout",
    variables: &["multiprocessors", "shared_bytes", "workspace_limit", "is_prepared", "length", "cluster"],
    shape: &[LENGTH],
    keys: &[ShapeKey::count("length", LENGTH, KeyDefault::Required { example: "16" })],
    operands: &[
        OperandSpec::new("x", "the input", X, Access::In),
        OperandSpec::new("sums", "the sums", SUMS, Access::Out),
        OperandSpec::new("copy", "the copy", COPY, Access::Out),
    ],
    scalars: &[],
};

/// Sixteen elements, in clusters of so many blocks. With 0 the launch has no attributes.
#[derive(Clone)]
struct Split(u64);

// SAFETY: the kernel touches sixteen elements of each buffer.
unsafe impl Problem for Split {
    fn lower(&self, call: &mut Call) -> Result<()> {
        call.begin(&SPLIT, "split/u32/flat");
        call.set(LENGTH, 16);
        call.set(CLUSTER, self.0);
        [X, SUMS, COPY]
            .into_iter()
            .try_for_each(|place| call.require(place, DType::U32, [16, 1, 1], 16).map(drop))
    }
}

fn configuration(attributes: Vec<Attribute>, guards: Vec<Expr>) -> Configuration {
    let (one, start) = (Value::Const(1), |place| Pointer::from(Memory::Operand(place)));
    let traversal = Traversal::Im2col {
        lower_corner: vec![(-1).into()],
        upper_corner: vec![(-1).into()],
        channels: 4.into(),
        pixels: LENGTH.into(),
    };
    let tiled =
        TensorMap::tiled(start(X), 2, 0, vec![4.into(), 4.into(), one], vec![16.into(), 64.into()], &[]);
    let members = [
        (0, Argument::Pointer(start(SUMS))),
        (12, Argument::Int32(LENGTH.into())),
        (16, Argument::Pointer(start(COPY))),
        (64, Argument::TensorMap(TensorMap { traversal, ..tiled }.into())),
    ];
    let arguments = [vec![Argument::Pointer(start(X))], Argument::structure(192, members)].concat();
    let launch = Launch {
        grid: [LENGTH.into(), one, one],
        block: [one; 3],
        arguments,
        attributes,
        ..Launch::default()
    };
    let second_half = Pointer { offset_bytes: 32.into(), ..start(SUMS) };
    Configuration {
        guards,
        steps: vec![Step::Zero(second_half, 32.into()), Step::Launch(launch)],
        ..Configuration::default()
    }
}

fn pack() -> Pack {
    let attributes =
        vec![Attribute::Cluster([CLUSTER.into(), 1.into(), 1.into()]), Attribute::DependentLaunch(1.into())];
    let table = Table {
        contract: SPLIT.contract(),
        configurations: vec![configuration(attributes, vec![CLUSTER.into()]), configuration(vec![], vec![])],
        tree: Tree::robust_only(vec![0, 1]),
        shape: SPLIT.shape.into(),
        pins: vec![],
        source: Source::Modelled,
        swept_shapes: 0,
        held_out_regret: None,
        evidence: Evidence::default(),
        fingerprint: None,
    };
    let kernel = Kernel {
        entry: "split".into(),
        target: Target::new(9, 0),
        cuda: (12, 4),
        ptx: PTX.into(),
        cubins: vec![],
    };
    let gpus = vec![TunedGpu { name: "h100".into(), properties: gpu("h100") }];
    let tables = vec![("split/u32/flat".into(), 0, table)];
    Contents { gpus, tables, kernels: vec![kernel], ..Contents::default() }.to_pack().unwrap()
}

fn rig() -> Rig {
    let rig = Rig::new("h100", &kernelpack_portable::PACK);
    // SAFETY: the pack is the one above.
    Rig { kernels: unsafe { Kernels::bind_trusted(&[pack()], rig.stream.context()) }.unwrap(), ..rig }
}

/// Runs it, and checks both outputs.
fn split(rig: &Rig, cluster: u64) -> Result<()> {
    let values = Vec::from_iter(100..116_u32);
    let [x, mut sums, mut copy] =
        [&values, &vec![5; 16], &vec![0; 16]].map(|all| rig.stream.clone_htod(all).unwrap());
    let operands = Operands::unary(&x, &mut copy).with_output(SUMS, &mut sums);
    rig.kernels.run(&rig.stream, &Split(cluster), operands)?;
    assert_eq!(rig.stream.clone_dtoh(&copy).unwrap(), values, "{:?}", rig.gpu.last_error());
    assert_eq!(rig.stream.clone_dtoh(&sums).unwrap(), [[21; 8], [16; 8]].concat());
    Ok(())
}

#[test]
fn attributes_a_struct_a_map_and_a_memset_reach_a_kernel_with_two_outputs() {
    let rig = rig();
    for blocks in [2, 16] {
        split(&rig, blocks.into()).unwrap();
        let attributes = rig.gpu.activity().last_attributes;
        assert_eq!((attributes.cluster, attributes.is_dependent), (Some([blocks, 1, 1]), true));
    }
    let error = split(&rig, 3).unwrap_err();
    assert!(
        matches!(&error, Error::Driver(refusal) if refusal.call == "cuLaunchKernelEx" && refusal.code == 912),
        "{error}"
    );
}

#[test]
fn a_launch_without_attributes_does_not_need_the_newer_call() {
    let rig = rig();
    rig.gpu.fail("cuLaunchKernelEx", 999);
    split(&rig, 0).unwrap();
    assert!(split(&rig, 2).is_err());
    assert_eq!([rig.gpu.activity().launches, rig.gpu.activity().cluster_launches], [1, 0]);
}

#[test]
fn a_buffer_that_is_lent_to_be_read_is_not_taken_for_an_output() {
    let rig = rig();
    let [x, mut copy] = [0, 1].map(|_| rig.stream.alloc_zeros::<u32>(16).unwrap());
    let error = rig.kernels.run(&rig.stream, &Split(0), Operands::new(&x, &x, &mut copy)).unwrap_err();
    assert_eq!(error.to_string(), "`split/u32/flat` takes an output for the sums");
    assert_eq!(rig.gpu.activity().launches, 0);
}

#[test]
fn a_table_of_a_users_code_is_known_without_an_interface() {
    let mut contents = pack().contents().unwrap();
    assert!(!contents.to_pack().unwrap().directory().has_user_code());
    contents.tables[0].2.contract.has_user_code = true;
    assert!(contents.to_pack().unwrap().directory().has_user_code());
}

#[test]
fn the_driver_layer_opens_a_gpu_and_runs_a_product_on_addresses() {
    for memory_pools in [true, false] {
        let gpu = add_gpu("a100").unwrap();
        gpu.configure(&Settings { memory_pools, ..Settings::default() });
        let context = cuda::Context::primary(gpu.ordinal()).unwrap();
        // SAFETY: the pack is part of the project.
        let kernels =
            unsafe { cuda::Kernels::bind(&[kernelpack_ampere::PACK.open().unwrap()], context) }.unwrap();

        // Only the memory is cudarc's. So long a sum is split, which takes a workspace.
        let (rig, [m, n, k]) = (Rig::on(gpu, &[&kernelpack_ampere::PACK]), [8, 16, 8192]);
        assert_eq!(kernels.context().as_raw(), rig.stream.context().cu_ctx().cast());
        let Product { gemm, a, b, c, .. } = Product::new(&rig, m, n, k);
        let halves = |slice: &cudarc::driver::CudaSlice<half::f16>| {
            Buffer::new(slice.device_ptr(&rig.stream).0, DType::F16, slice.len())
        };
        let operands = RawOperands::new(
            halves(&a),
            halves(&b),
            Buffer::new(c.device_ptr(&rig.stream).0, DType::F32, m * n),
        );
        let plan = kernels.plan_for(gemm, &operands).unwrap();
        let before = gpu.activity();
        // SAFETY: the buffers are live and of this context, and nothing else uses them.
        unsafe {
            result::ctx::set_current(std::ptr::null_mut()).unwrap();
            assert!(matches!(
                kernels.launch(Stream::default(), &plan, &operands),
                Err(Error::MissingBuffer { .. })
            ));
            kernels.launch_or_allocate(Stream::default(), &plan, &operands).unwrap();
        }
        assert_eq!(
            [gpu.activity().allocations - before.allocations, gpu.activity().frees - before.frees],
            [1, 1]
        );
        let expected = multiply(&whole_numbers(m * k, 1), &whole_numbers(k * n, 2), [m, n, k]);
        assert_eq!(rig.stream.clone_dtoh(&c).unwrap(), expected);
    }
}
