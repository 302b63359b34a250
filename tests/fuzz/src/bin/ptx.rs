//! Any text is refused or gives kernels, and a short launch of one ends or faults.
#![no_main]

use kernelpack_emulator::{Device, Error, Gpu, Kernel, Launch, Module, Options, TensorMap};
use kernelpack_fuzz::fuzz_target;
use libfuzzer_sys::{fuzz_mutator, fuzzer_mutate};

const GPU: Gpu =
    Gpu { capability: (9, 0), multiprocessors: 132, shared_bytes_per_block: 232_448, memory_bytes: 1 << 24 };
const BUFFER_BYTES: u64 = 1 << 16;
/// The first that the kernel allows is taken.
const THREADS: [u32; 5] = [128, 256, 384, 64, 32];
const NUMBERS: [&str; 12] = [
    "0",
    "1",
    "-1",
    "16",
    "31",
    "32",
    "64",
    "1024",
    "65536",
    "0x7FFFFFFF",
    "0x80000000",
    "0x8000000000000000",
];

fuzz_target!(|input: &[u8]| {
    let Ok(module) = Module::parse(&String::from_utf8_lossy(input), &GPU) else { return };
    if let Some(first) = module.kernels().first() {
        _ = launch(&module.kernel(first.name()).unwrap(), input.len());
    }
});

// Few changes of bytes leave valid PTX, so half of the mutations replace a word by a number or by another word.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    if seed.is_multiple_of(2) || size == 0 {
        return fuzzer_mutate(data, size, max_size);
    }
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"%_$".contains(byte);
    let mut pieces: Vec<_> = data[..size].chunk_by(|a, b| is_word(a) == is_word(b)).collect();
    // Words and what parts them take turns, so an even step leads to a piece of the same kind.
    let (at, choice) = ((seed >> 1) as usize % pieces.len(), (seed >> 16) as usize);
    pieces[at] = match choice % 2 {
        0 if is_word(&pieces[at][0]) => NUMBERS[choice / 2 % NUMBERS.len()].as_bytes(),
        _ => pieces[(at + choice / 2 * 2) % pieces.len().next_multiple_of(2) % pieces.len()],
    };
    let text = pieces.concat();
    let size = text.len().min(max_size);
    data[..size].copy_from_slice(&text[..size]);
    size
});

/// `variety` picks among the ways to run, so that an input is all text.
fn launch(kernel: &Kernel, variety: usize) -> Result<(), Error> {
    let mut device = Device::new(GPU);
    let address = device.alloc(BUFFER_BYTES)?;
    device.fill(address, BUFFER_BYTES, &[0])?;
    let map = TensorMap {
        data_type: 6,
        address,
        dims: vec![64, 64],
        strides: vec![128],
        box_dims: vec![16, 64],
        element_strides: vec![1, 1],
        swizzle: 1,
        ..TensorMap::default()
    };
    let argument = |bytes| match bytes {
        4 => 64_u32.to_le_bytes().to_vec(),
        8 => address.to_le_bytes().to_vec(),
        128 => map.encode().unwrap().to_vec(),
        _ => vec![1; bytes],
    };
    let arguments: Vec<_> = kernel.param_sizes().map(argument).collect();
    let params: Vec<_> = arguments.iter().map(Vec::as_slice).collect();
    let options = Options { hazards: variety.is_multiple_of(2), step_limit: 3000, ..Options::default() };
    let launches =
        THREADS.map(|x| Launch { grid: [1; 3], block: [x, 1, 1], shared_bytes: 1 << 15, params: &params });
    match launches.iter().find(|launch| device.check_launch(kernel, launch).is_ok()) {
        Some(launch) => device.launch(kernel, launch, &options).map(drop),
        None => Ok(()),
    }
}
