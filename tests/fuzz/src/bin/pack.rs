//! Whatever opens as a pack can be bound, planned and launched.
//!
//! An input is a byte that picks the format's version, a directory without its list of sections, and then the
//! expanded sections. The list, the compression and the checksums are added here, since no mutation would get past them.
#![no_main]

use kernelpack::{
    Buffer, Capability, Conv, DType, DriverError, Gemm, Gpu, Layout, Pack, Plan, Planner, Pool, Problem,
    TensorLayout, Transform,
    driver::{Driver, EncodedTensorMap, Geometry, Image, Launcher, MapArguments},
    format::{self, Interface, Section, SignatureParts, operands},
};
use kernelpack_fuzz::{SEPARATOR, fuzz_target};

const GPUS: [Gpu; 2] =
    [Gpu::new(Capability::new(8, 0), 108, 166_912), Gpu::new(Capability::new(9, 0), 132, 232_448)];
const SIZES: [usize; 4] = [0, 3, 64, 1 << 20];
const SCRATCH: Option<Buffer> = Some(Buffer::workspace(1 << 20, usize::MAX));

fuzz_target!(|input: &[u8]| {
    let Some((&version, input)) = input.split_first() else { return };
    let Ok(pack) = Pack::from_bytes(file(if version == 1 { 1 } else { format::VERSION }, input)) else {
        return;
    };
    if let Ok(contents) = pack.contents() {
        // Its bytes are compared, since a NaN is not equal to itself.
        let again = contents.to_pack().and_then(|pack| pack.contents()?.to_stored());
        assert_eq!(again.unwrap(), contents.to_stored().unwrap(), "rewriting changes it");
    }
    for planner in GPUS.into_iter().filter_map(|gpu| Planner::new(&pack, gpu).ok()) {
        planner.gpu_match();
        let launcher = Launcher::new(planner, Idle);
        for size in SIZES {
            pack.directory()
                .tables
                .iter()
                .take(4)
                .for_each(|table| built_in(&launcher, &table.signature, size));
            pack.directory().operations.iter().take(4).for_each(|(one, _)| custom(&launcher, one, size));
        }
    }
});

fn file(version: u32, mut input: &[u8]) -> Vec<u8> {
    let mut stored = Vec::new();
    let mut sections = Vec::new();
    while let Some(at) = input.windows(SEPARATOR.len()).rposition(|bytes| bytes == SEPARATOR) {
        let expanded = &input[at + SEPARATOR.len()..];
        let frame = zstd::bulk::compress(expanded, 1).unwrap();
        let (stored_bytes, expanded_bytes) = (frame.len() as u32, expanded.len() as u32);
        sections.insert(0, Section { stored_bytes, expanded_bytes, checksum: crc32fast::hash(&frame) });
        stored.insert(0, frame);
        input = &input[..at];
    }
    // An input without sections brings its own list, and so can lie in it.
    let list = if sections.is_empty() { Vec::new() } else { format::encode(&sections).unwrap() };
    let mut directory = [input, &list].concat();
    if version > 1 {
        directory =
            [&(directory.len() as u32).to_le_bytes()[..], &zstd::bulk::compress(&directory, 1).unwrap()]
                .concat();
    }
    let head =
        [&format::MAGIC[..], &version.to_le_bytes(), &(directory.len() as u32).to_le_bytes(), &directory]
            .concat();
    [&head[..], &crc32fast::hash(&head).to_le_bytes(), &stored.concat()].concat()
}

fn built_in(launcher: &Launcher<Idle>, signature: &str, size: usize) {
    let parts = SignatureParts::of(signature);
    let Some(dtype) = parts.parse_dtype() else { return };
    if let Some(layout) = parts.parse_layout::<Layout>() {
        launch(launcher, &Gemm::new(dtype, size, 128, size).layout(layout).workspace_limit(usize::MAX));
    }
    if let Some(layout) = parts.parse_layout::<TensorLayout>() {
        let input = [size, 16, 16, 16];
        let conv = Conv::new(dtype, layout, &input, &[16, 16, 3, 3]).workspace_limit(usize::MAX);
        launch(launcher, &conv);
        launch(launcher, &conv.prepared());
        launch(launcher, &Pool::max(dtype, layout, &input).window(&[2]));
        launch(launcher, &Pool::average(dtype, layout, &input));
        launch(launcher, &Transform::new(dtype, layout, &input).to(DType::F32, TensorLayout::Nhwc));
    }
}

fn launch(launcher: &Launcher<Idle>, problem: &impl Problem) {
    for plan in plans(launcher.planner(), problem) {
        let mut buffers = plan.call().operands.map(|operand| operand.map(|one| endless(one.dtype)));
        buffers[usize::from(operands::PREPARED)] = SCRATCH;
        // SAFETY: this driver touches no memory.
        unsafe {
            _ = launcher.prepare(plan.call().signature);
            _ = launcher.launch_preparation(&(), &plan, &buffers);
            _ = launcher.launch(&(), &plan, &buffers, SCRATCH);
        }
    }
}

fn custom(launcher: &Launcher<Idle>, interface: &Interface, size: usize) {
    for constant in &interface.constants {
        let bytes = vec![0; (constant.elements.min(4096) * constant.dtype.bytes()) as usize];
        // SAFETY: this driver touches no memory.
        _ = unsafe {
            launcher.set_constant(&(), interface.signature.as_str(), constant.name.as_str(), &bytes)
        };
    }
    let sizes = interface.dimensions.iter().map(|one| one.compiled.map_or(size, |value| value as usize));
    let Ok(problem) = launcher.planner().custom(interface.name.as_str(), &sizes.collect::<Vec<_>>()) else {
        return;
    };
    let buffers: Vec<_> = interface.buffers().map(|(parameter, ..)| Some(endless(parameter.dtype))).collect();
    for plan in plans(launcher.planner(), &problem) {
        // SAFETY: this driver touches no memory.
        _ = unsafe { launcher.launch(&(), &plan, &buffers, SCRATCH) };
    }
}

/// The table's own choice, and its first configuration.
fn plans(planner: &Planner, problem: &impl Problem) -> impl Iterator<Item = Plan> {
    [planner.plan(problem), planner.plan_with(problem, 0)].into_iter().flatten()
}

fn endless(dtype: DType) -> Buffer {
    Buffer::new(1 << 20, dtype, usize::MAX)
}

/// Does nothing, but refuses an empty image.
struct Idle;

impl Driver for Idle {
    type Function = ();
    type Stream = ();

    unsafe fn load(
        &self,
        (Image::Cubin(bytes) | Image::Ptx(bytes)): Image<'_>,
        _: &str,
    ) -> Result<(), DriverError> {
        if bytes.is_empty() { Err(DriverError::new("loading", 200, "the image is empty")) } else { Ok(()) }
    }

    fn encode_tensor_map(&self, _: &MapArguments) -> Result<EncodedTensorMap, DriverError> {
        Ok(EncodedTensorMap([0; 128]))
    }

    unsafe fn launch(&self, _: &(), _: &(), _: Geometry, _: &[&[u8]]) -> Result<(), DriverError> {
        Ok(())
    }

    unsafe fn zero(&self, _: &(), _: u64, _: usize) -> Result<(), DriverError> {
        Ok(())
    }

    unsafe fn write_symbol(&self, _: &(), _: &(), _: &str, _: &[u8]) -> Result<(), DriverError> {
        Ok(())
    }
}
