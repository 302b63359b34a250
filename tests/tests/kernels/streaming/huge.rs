//! Tensors of 2^32 elements, and grids to match. The emulator's memory is sparse, and only the last block runs.

use half::f16;
use kernelpack::{
    Conv, DType, Gpu, Pool, TensorLayout, Transform,
    format::{Argument, Call, Memory, Step, operands},
};

use kernelpack_emulator::{self as emulator, Launch, Module, Options};
use kernelpack_kernels::Recipe;

use super::{TensorProblem, admitting};
use crate::gpu;

/// The last output, where the weights are 1 and the input is 0 but for a 3 at its end.
pub fn last_output(recipe: &Recipe, mut call: Call, gpu: Gpu) -> f16 {
    let mut device = emulator::Device::new(emulator::Gpu {
        capability: (gpu.capability.major.into(), gpu.capability.minor.into()),
        multiprocessors: gpu.multiprocessors,
        shared_bytes_per_block: gpu.shared_bytes,
        memory_bytes: 1 << 40,
    });
    let [input, weight, output] = [0.0, 1.0, f32::NAN].map(f16::from_f32);
    let tensors = [(operands::INPUT, input), (operands::WEIGHT, weight), (operands::OUTPUT, output)].map(
        |(index, value)| {
            let bytes = call.operands[usize::from(index)].map_or(2, |operand| 2 * operand.elements);
            let start = device.alloc(bytes).unwrap();
            device.fill(start, bytes, &value.to_le_bytes()).unwrap();
            start..start + bytes
        },
    );
    device.write(tensors[0].end - 2, &f16::from_f32(3.0).to_le_bytes()).unwrap();

    assert!(recipe.configuration.admit(&mut call.frame));
    let prepared = device.alloc(call.frame.get(recipe.configuration.prepared_bytes).max(1) as u64).unwrap();
    let bytes_of = |argument: &Argument| match argument {
        Argument::Int32(value) => (call.frame.get(*value) as u32).to_le_bytes().to_vec(),
        Argument::Int64(value) => call.frame.get(*value).to_le_bytes().to_vec(),
        Argument::ScalarF32(index) => (call.scalars[usize::from(*index)] as f32).to_le_bytes().to_vec(),
        Argument::ScalarF64(index) => call.scalars[usize::from(*index)].to_le_bytes().to_vec(),
        Argument::Pointer(pointer) => {
            let start = match pointer.memory {
                Memory::Operand(index) => tensors.get(usize::from(index)).map_or(0, |tensor| tensor.start),
                Memory::Prepared => prepared,
                Memory::Workspace | Memory::AlignedWorkspace => unreachable!("there is no workspace"),
            };
            (start + call.frame.get(pointer.offset_bytes) as u64).to_le_bytes().to_vec()
        }
        other => unreachable!("none of these kernels takes {other:?}"),
    };
    let preparation = recipe.configuration.preparation.iter().map(|step| (step, true));
    for (step, is_preparation) in
        preparation.chain(recipe.configuration.steps.iter().map(|step| (step, false)))
    {
        let Step::Launch(launch) = step else { unreachable!("there is no workspace") };
        let [grid, block] =
            [launch.grid, launch.block].map(|sizes| sizes.map(|size| call.frame.get(size) as u32));
        if grid.contains(&0) {
            continue;
        }
        let ptx = recipe.kernels[launch.kernel as usize].generate();
        let kernel = Module::parse(&ptx.text, device.gpu()).unwrap().kernel(&ptx.entry).unwrap();
        let arguments: Vec<_> = launch.arguments.iter().map(bytes_of).collect();
        let params: Vec<_> = arguments.iter().map(Vec::as_slice).collect();
        let launch =
            Launch { grid, block, shared_bytes: call.frame.get(launch.shared_bytes) as u32, params: &params };
        // The first blocks of a preparation write the table of terms, and the last that of the last pixels.
        let first = (0..grid[0] - 1).take(if is_preparation { 64 } else { 0 }).map(|x| [x, 0, 0]);
        let options = Options {
            blocks: Some(first.chain([grid.map(|size| size - 1)]).collect()),
            ..Options::default()
        };
        device.launch(&kernel, &launch, &options).unwrap();
    }
    let mut last = [0; 2];
    device.read(tensors[2].end - 2, &mut last).unwrap();
    f16::from_le_bytes(last)
}

#[test]
fn the_last_element_of_a_tensor_above_2_to_the_31_is_right() {
    let (gpu, large) = (gpu("a100"), [1, 1024, 2048, 2048]);
    for &layout in TensorLayout::ALL {
        let conv =
            |input: &[usize], weight: &[usize]| Conv::new(DType::F16, layout, input, weight).padding(&[1]);
        let transform = Transform::new(DType::F16, layout, &large);
        let problems: [TensorProblem; 11] = [
            Pool::max(DType::F16, layout, &large).window(&[3]).stride(&[1]).padding(&[1]).into(),
            Pool::max(DType::F16, layout, &[1 << 21, 8, 16, 16]).window(&[2]).into(),
            Pool::max(DType::F16, layout, &[1 << 17, 128, 16, 16]).into(),
            // An output's coordinate times the input's extent is far beyond 32 bits.
            Pool::max(DType::F16, layout, &[1, 8, 2_000_000_011]).adaptive(&[123_456_789]).into(),
            transform.to(DType::F16, TensorLayout::Nchw).into(),
            transform.to(DType::F16, TensorLayout::Nhwc).into(),
            conv(&large, &[1024, 1, 3, 3]).into(),
            conv(&[1 << 17, 8, 64, 64], &[8, 1, 3, 3]).stride(&[2]).into(),
            conv(&[64, 16, 2048, 2048], &[1, 16, 3, 3]).into(),
            conv(&[16, 1, 2048, 2048], &[64, 1, 3, 3]).into(),
            conv(&[1 << 10, 1, 2048, 1024], &[4, 1, 3, 3]).stride(&[2]).into(),
        ];
        for problem in problems {
            for recipe in admitting(problem, &gpu) {
                let last = last_output(&recipe, Call::new(&problem, &gpu).unwrap(), gpu);
                assert_eq!(last.to_f32(), 3.0, "{} on {problem:?}", recipe.configuration.params);
            }
        }
    }
}
