//! A user's own kernels, through their generated functions.

use std::{process::Command, sync::Arc};

use cudarc::driver::{
    CudaStream,
    sys::{CUgraphInstantiate_flags, CUstreamCaptureMode},
};
use half::f16;
use kernelpack::{
    DType, Error, Pack,
    cudarc_0_19::{Argument, Kernels, Operands, context},
    format::Name,
};
use kernelpack_standin::{Settings, add_gpu, environment};
use kernelpack_tests::custom::{PACK, filter, rms_norm, vector_add};

fn bind(gpu: &str) -> (Kernels, Arc<CudaStream>) {
    let context = context(add_gpu(gpu).unwrap().ordinal()).unwrap();
    // SAFETY: the kernels keep to their lengths, and the stand-in checks that they do.
    (unsafe { Kernels::bind_trusted(&[PACK.open().unwrap()], &context) }.unwrap(), context.default_stream())
}

#[test]
fn the_example_prints_the_right_results() {
    let mut example = Command::new(env!("CARGO_BIN_EXE_custom"));
    let output = example.envs(environment("t4", &Settings::default()).unwrap()).output().unwrap();
    let expected = "vector_add: [11.0, 12.0, 13.0, 14.0, 15.0]\n\
                    rms_norm: [1.0, -2.0, 3.0, -4.0, 0.0, 0.0, 6.0, 0.0]\n\
                    filter: [2.0, 1.0, -4.0, -10.0, -8.0, -16.0]\n";
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{output:?}");
}

#[test]
fn misaligned_views_and_empty_shapes_run_on_a_newer_gpu() {
    let (kernels, stream) = bind("h100");
    let values: Vec<f32> = (0..100_003).map(|index| index as f32).collect();
    let (a, mut sum) = (stream.clone_htod(&values).unwrap(), stream.alloc_zeros(values.len()).unwrap());
    for (offset, n) in [(0, 0), (0, 100_001), (1, 100_001), (2, 100_001)] {
        vector_add(&kernels, &stream, vector_add::Shape { n }, &mut sum, &a, &a.slice(offset..)).unwrap();
        let right = (0..values.len()).map(|index| if index < n { (2 * index + offset) as f32 } else { 0.0 });
        assert!(stream.clone_dtoh(&sum).unwrap().into_iter().eq(right), "offset {offset}");
    }
}

#[test]
fn a_constant_reaches_every_kernel_of_its_radius_and_no_other() {
    let (kernels, stream) = bind("t4");
    let (image, mut filtered) =
        (stream.clone_htod(&[1f32; 64_000]).unwrap(), stream.alloc_zeros(64_000).unwrap());
    let mut corner = |height, width, radius| {
        filter(&kernels, &stream, filter::Shape { height, width, radius }, &mut filtered, &image)?;
        Ok(stream.clone_dtoh(&filtered).unwrap()[0])
    };
    filter::set_weights(&kernels, &stream, 1, &[1.0; 9]).unwrap();
    assert!(matches!(corner(8, 8, 2), Err(Error::UnsetConstant { name: "weights", .. })));
    assert!(matches!(corner(8, 8, 3), Err(Error::NotCompiled { .. })));
    assert!(matches!(
        filter::set_weights(&kernels, &stream, 2, &[1.0; 9]),
        Err(Error::WrongArguments { .. })
    ));
    filter::set_weights(&kernels, &stream, 2, &[10.0; 25]).unwrap();
    for (height, width) in [(32, 32), (32, 2000), (2000, 32), (250, 250)] {
        assert_eq!([1, 2].map(|radius| corner(height, width, radius).unwrap()), [4.0, 90.0]);
    }
}

#[test]
fn wrong_calls_are_errors() {
    let (kernels, stream) = bind("t4");
    let (x, mut y) = (stream.alloc_zeros::<f16>(12).unwrap(), stream.alloc_zeros::<f16>(12).unwrap());
    let mut norm = |rows, columns| {
        rms_norm(&kernels, &stream, rms_norm::Shape { rows, columns }, &mut y, &x, &x.slice(..4), 1.0)
    };
    norm(3, 4).unwrap();
    assert!(matches!(norm(2, 6), Err(Error::ShortBuffer { operand: "weight", given: 4, needed: 6, .. })));
    assert!(matches!(norm(0, 1 << 31), Err(Error::NoConfiguration { .. })));
    assert!(matches!(norm(usize::MAX, 1), Err(Error::InvalidProblem { parameter: "rows", .. })));
    assert!(matches!(kernels.custom("softmax", &[]), Err(Error::UnknownOperation { .. })));

    let (a, mut sum) = (stream.alloc_zeros::<f32>(4).unwrap(), stream.alloc_zeros::<f32>(4).unwrap());
    let add = kernels.custom("vector_add", &[4]).unwrap();
    let call = |arguments: Vec<Argument>| kernels.call(&stream, &add, arguments, None).unwrap_err();
    assert_eq!(call(vec![Argument::input(&a)]).to_string(), "`vector_add` takes an output for `sum`");
    assert_eq!(call(vec![Argument::output(&mut sum)]).to_string(), "`vector_add` takes 3 arguments");
    let halves = call(vec![Argument::output(&mut sum), Argument::input(&a), Argument::input(&x)]);
    assert!(matches!(halves, Error::WrongType { operand: "b", given: DType::F16, .. }));
    // This would lend the first operand for reading, and the kernel writes it.
    assert!(matches!(
        kernels.run(&stream, &add, Operands::new(&a, &a, &mut sum)),
        Err(Error::WrongArguments { .. })
    ));
    assert!(matches!(Kernels::bind(&PACK, stream.context()), Err(Error::CustomKernels)));
}

#[test]
fn a_pack_whose_names_are_code_does_not_open() {
    let mut contents = Pack::from_bytes(PACK.open().unwrap().as_bytes().into()).unwrap().contents().unwrap();
    contents.to_pack().unwrap();
    contents.operations[0].0.parameters[0].name = Name::new("x: ()) {} fn other(y");
    assert!(matches!(contents.to_pack(), Err(Error::Damaged { .. })));
}

#[test]
fn a_constant_cannot_be_set_inside_a_graph() {
    let (kernels, stream) = bind("t4");
    let stream = stream.context().new_stream().unwrap();
    filter::set_weights(&kernels, &stream, 1, &[1.0; 9]).unwrap();
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    let refusal = filter::set_weights(&kernels, &stream, 1, &[2.0; 9]).unwrap_err();
    assert!(refusal.to_string().contains("before a graph's capture"), "{refusal}");
    stream.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH).unwrap();
}

#[test]
fn recorded_calls_get_a_file_that_no_built_in_operation_has() {
    let (kernels, stream) = bind("t4");
    let (a, mut sum) = (stream.alloc_zeros::<f32>(4).unwrap(), stream.alloc_zeros(4).unwrap());
    let (recorder, folder) = (kernels.record(), tempfile::tempdir().unwrap());
    vector_add(&kernels, &stream, vector_add::Shape { n: 4 }, &mut sum, &a, &a).unwrap();
    assert_eq!(recorder.save(&folder).unwrap(), [folder.path().join("custom-vector_add.csv")]);
    assert_eq!(
        std::fs::read_to_string(folder.path().join("custom-vector_add.csv")).unwrap(),
        "n,count\n4,1\n"
    );
}
