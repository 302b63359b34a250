//! What a launch can have since format 2, as it reaches the driver.

use kernelpack::{
    Buffer, Capability, DType, Gpu, Planner,
    driver::{Attributes, Launcher, MapArguments, MapTraversal},
    format::{gemm::*, *},
};

use crate::{
    fixture::{A100, H100, contents, f32_gemm},
    launching::Notes,
};

const ONE: Value = Value::Const(1);

fn at(operand: u8, offset_bytes: i64) -> Pointer {
    Pointer { memory: Memory::Operand(operand), offset_bytes: offset_bytes.into() }
}

fn tiled(operand: u8) -> TensorMap {
    TensorMap::tiled(at(operand, 0), 7, 0, vec![K.into(), M.into()], vec![16.into()], &[4, 2])
}

pub fn im2col() -> TensorMap {
    let (lower_corner, upper_corner) = (vec![(-1).into()], vec![(-2).into()]);
    TensorMap {
        start: at(B, 32),
        data_type: 7,
        swizzle: 1,
        sizes: vec![K.into(), N.into(), ONE],
        stride_bytes: vec![16.into(), 48.into()],
        element_strides: vec![ONE, M.into(), ONE],
        traversal: Traversal::Im2col { lower_corner, upper_corner, channels: K.into(), pixels: 64.into() },
        fill: Fill::Nan,
        l2_promotion: L2Promotion::Bytes256,
    }
}

/// The fixture, with a change to the configuration that takes up to 64 rows, and to its launch.
pub fn changed(change: impl Fn(&mut Vec<Step>, &mut Launch)) -> Contents {
    let mut contents = contents();
    for (.., table) in &mut contents.tables {
        let steps = &mut table.configurations[1].steps;
        let Some(Step::Launch(mut launch)) = std::mem::take(steps).pop() else { unreachable!() };
        change(steps, &mut launch);
        steps.push(Step::Launch(launch));
    }
    contents
}

/// What the driver saw of a 2 x 3 x 4 product without a bias, but for the load.
fn launched(change: impl Fn(&mut Vec<Step>, &mut Launch)) -> Notes {
    let planner = Planner::new(&changed(change).to_pack().unwrap(), H100).unwrap();
    let (plan, launcher) =
        (planner.plan(&f32_gemm(2, 3, 4)).unwrap(), Launcher::new(planner, Notes::default()));
    let buffers = [0xa00, 0xb00, 0xc00].map(|address| Some(Buffer::new(address, DType::F32, 100)));
    // SAFETY: this driver touches no memory.
    unsafe { launcher.launch(&(), &plan, &buffers, Some(Buffer::workspace(0xf00, 100))) }.unwrap();
    launcher.driver().calls.borrow_mut().retain(|call| !call.starts_with("load"));
    launcher.driver().clone()
}

fn refusal(change: impl Fn(&mut Vec<Step>, &mut Launch)) -> String {
    changed(change).to_pack().unwrap_err().to_string()
}

#[test]
fn attributes_are_worked_out_for_the_call() {
    let seen =
        |attributes: &[_]| launched(|_, launch| launch.attributes = attributes.into()).attributes.take();
    let (cluster, dependent) =
        (Attribute::Cluster([ONE, N.into(), M.into()]), Attribute::DependentLaunch(ONE));
    assert_eq!(seen(&[dependent, cluster]), [Attributes { cluster: Some([1, 3, 2]), is_dependent: true }]);
    assert_eq!(seen(&[Attribute::DependentLaunch(Var::IS_PREPARED.into())]), [Attributes::NONE]);
    assert_eq!(seen(&[]), [Attributes::NONE]);
    assert!(refusal(|_, launch| launch.attributes = vec![cluster; 2]).contains("repeats an attribute"));
    let undefined = Attribute::DependentLaunch(Var(100).into());
    assert!(refusal(|_, launch| launch.attributes = vec![undefined]).contains("attribute is undefined"));
}

#[test]
fn a_launch_with_attributes_is_not_chosen_before_hopper() {
    let pack =
        changed(|_, launch| launch.attributes = vec![Attribute::DependentLaunch(ONE)]).to_pack().unwrap();
    let chosen = |gpu| Planner::new(&pack, gpu).unwrap().choose(&f32_gemm(2, 3, 4)).unwrap().configuration;
    assert_eq!([H100, A100].map(chosen), [1, 0]);
}

#[test]
fn a_struct_is_one_parameter_with_zeros_between_its_members() {
    let members = [
        (8, Argument::Pointer(at(C, 4))),
        (0, Argument::Bits((-2).into(), 2)),
        (2, Argument::Bits(N.into(), 1)),
        (16, Argument::ScalarF32(ALPHA)),
    ];
    let arguments =
        [vec![Argument::Int32(M.into())], Argument::structure(24, members), vec![Argument::Int64(K.into())]]
            .concat();
    let notes = launched(|_, launch| launch.arguments = arguments.clone());
    let structure = "00000000_3f800000_0000000000000c04_0000000000_03_fffe".replace('_', "");
    assert_eq!(notes.calls.take(), [format!("general [1, 1, 1] 00000002 {structure} 0000000000000004")]);
}

#[test]
fn the_aligned_workspace_starts_at_the_next_multiple_of_256() {
    let pointer = Argument::Pointer(Pointer { memory: Memory::AlignedWorkspace, offset_bytes: 4.into() });
    let mut contents = changed(|_, launch| launch.arguments = vec![pointer.clone()]);
    contents.tables.iter_mut().for_each(|(.., table)| table.configurations[1].workspace_bytes = 300.into());
    let planner = Planner::new(&contents.to_pack().unwrap(), H100).unwrap();
    let (plan, launcher) =
        (planner.plan(&f32_gemm(2, 3, 4)).unwrap(), Launcher::new(planner, Notes::default()));
    let buffers = [0xa00, 0xb00, 0xc00].map(|address| Some(Buffer::new(address, DType::F32, 100)));
    for (workspace, passed) in [(0xf00, "0f04"), (0xf10, "1004")] {
        // SAFETY: this driver touches no memory.
        unsafe { launcher.launch(&(), &plan, &buffers, Some(Buffer::workspace(workspace, 300))) }.unwrap();
        assert!(launcher.driver().calls.take().pop().unwrap().ends_with(passed));
    }
}

#[test]
fn a_struct_holds_its_members_and_no_other_struct() {
    let word = || Argument::Int64(ONE);
    let nested =
        [vec![Argument::Struct { bytes: 16, offsets: vec![0] }], Argument::structure(8, [(0, word())])]
            .concat();
    let lacking = vec![Argument::Struct { bytes: 16, offsets: vec![0, 8] }, word()];
    for arguments in [Argument::structure(15, [(8, word())]), nested, lacking] {
        assert!(refusal(|_, launch| launch.arguments = arguments.clone()).contains("a struct's member"));
    }
    assert!(refusal(|_, launch| launch.arguments = Argument::structure(4097, [])).contains("too large"));
    assert!(
        refusal(|_, launch| launch.arguments = vec![word(); MAX_ARGUMENTS + 1])
            .contains("too many arguments")
    );
    let many = launched(|_, launch| {
        launch.arguments = Argument::structure(4096, (0..512).map(|index| (8 * index, word())))
    });
    assert!(many.calls.take()[0].ends_with(&"0000000000000001".repeat(512)));
}

#[test]
fn tensor_maps_of_both_kinds_are_worked_out_for_the_call() {
    let maps = launched(|_, launch| {
        launch.arguments = [tiled(A), im2col()].map(|map| Argument::TensorMap(map.into())).into()
    });
    let first = MapArguments {
        address: 0xa00,
        data_type: 7,
        swizzle: 0,
        rank: 2,
        sizes: [4, 2, 0, 0, 0],
        stride_bytes: [16, 0, 0, 0, 0],
        element_strides: [1, 1, 0, 0, 0],
        traversal: MapTraversal::Tiled { box_sizes: [4, 2, 0, 0, 0] },
        fill: Fill::Zero,
        l2_promotion: L2Promotion::Bytes128,
    };
    let second = MapArguments {
        address: 0xb20,
        data_type: 7,
        swizzle: 1,
        rank: 3,
        sizes: [4, 3, 1, 0, 0],
        stride_bytes: [16, 48, 0, 0, 0],
        element_strides: [1, 2, 1, 0, 0],
        traversal: MapTraversal::Im2col {
            lower_corner: [-1, 0, 0, 0, 0],
            upper_corner: [-2, 0, 0, 0, 0],
            channels: 4,
            pixels: 64,
        },
        fill: Fill::Nan,
        l2_promotion: L2Promotion::Bytes256,
    };
    assert_eq!(maps.maps.take(), [first, second]);
    let cornerless = TensorMap { traversal: im2col().traversal, ..tiled(A) };
    let error = refusal(|_, launch| launch.arguments = vec![Argument::TensorMap(cornerless.clone().into())]);
    assert!(error.contains("argument is undefined"), "{error}");
}

#[test]
fn a_launch_takes_sixteen_tensor_maps_and_one_of_an_absent_operand_is_zeros() {
    let map = |operand| Argument::TensorMap(tiled(operand).into());
    let arguments = [vec![map(A); 14], Argument::structure(320, [(64, map(B)), (192, map(BIAS))])].concat();
    let notes = launched(|_, launch| launch.arguments = arguments.clone());
    // The driver fills each map with its number.
    let bytes = |byte: usize, count| format!("{byte:02x}").repeat(count);
    let alone: Vec<_> = (1..=14).map(|number| bytes(number, 128)).collect();
    let expected =
        format!("general [1, 1, 1] {} {}{}{}", alone.join(" "), bytes(0, 128), bytes(15, 128), bytes(0, 64));
    assert_eq!(notes.calls.take(), [expected]);
    assert!(refusal(|_, launch| launch.arguments = vec![map(A); 17]).contains("too many tensor maps"));
}

#[test]
fn a_tensor_map_with_a_size_of_0_is_zeros_whatever_its_strides_are() {
    for dimension in 0..2 {
        let mut empty = tiled(C);
        (empty.sizes[dimension], empty.stride_bytes[0]) = (0.into(), (-3).into());
        let arguments = vec![Argument::TensorMap(empty.into()), Argument::TensorMap(tiled(A).into())];
        let notes = launched(|_, launch| launch.arguments = arguments.clone());
        // The driver fills each map with its number, so the second was the first that it saw.
        assert_eq!(
            notes.calls.take(),
            [format!("general [1, 1, 1] {} {}", "00".repeat(128), "01".repeat(128))]
        );
    }
}

#[test]
fn zeroing_stays_within_what_the_call_uses_of_an_output() {
    let zeroed = |start, bytes: i64| {
        let mut calls = launched(|steps, _| steps.push(Step::Zero(start, bytes.into()))).calls.take();
        calls.pop();
        calls.concat()
    };
    assert_eq!(zeroed(at(C, 8), 4), "zero 4 at c08");
    assert_eq!(zeroed(at(C, 8), 1000), "zero 16 at c08");
    assert_eq!(zeroed(at(C, 24), 4), "");
    assert_eq!(zeroed(Pointer { memory: Memory::Workspace, offset_bytes: 16.into() }, 1000), "zero 8 at f10");
    assert!(refusal(|steps, _| steps.push(Step::Zero(at(A, 0), ONE))).contains("a memset is of an input"));
}

#[test]
fn a_family_target_runs_on_the_later_revisions_of_its_architecture() {
    let runs = |target: &str| {
        let mut contents = contents();
        contents.kernels[2].target = Target::parse(target).unwrap();
        assert_eq!(contents.kernels[2].target.to_string(), target);
        let pack = contents.to_pack().unwrap();
        [(9, 0), (10, 0), (10, 1), (10, 3), (12, 0)].map(|(major, minor)| {
            let planner = Planner::new(&pack, Gpu::new(Capability::new(major, minor), 148, 232_448)).unwrap();
            planner.params(planner.choose(&f32_gemm(512, 64, 64)).unwrap()) == Some("wide")
        })
    };
    assert_eq!(runs("sm_100f"), [false, true, false, true, false]);
    assert_eq!(runs("sm_100a"), [false, true, false, false, false]);
    assert_eq!(runs("sm_100"), [false, true, true, true, true]);
}
