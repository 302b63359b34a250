//! A 512-cubed f16 GEMM on the emulator, beside a naive scalar triple loop. Both get one thread.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use criterion::Criterion;
use half::f16;
use kernelpack_emulator::{Device, Error, Gpu, Kernel, Launch, Module, Options};

const SIZE: usize = 512;
/// Triton's pipelined `mma.sync` kernel, with 64 x 64 x 32 tiles.
const PTX: &str = include_str!("../tests/corpus/sm80_f16_nn/kernel.ptx");
const A100: Gpu =
    Gpu { capability: (8, 0), multiprocessors: 108, shared_bytes_per_block: 166_912, memory_bytes: 1 << 35 };

fn naive(a: &[f32], b: &[f32]) -> Vec<f32> {
    let mut c = vec![0.0; SIZE * SIZE];
    for i in 0..SIZE {
        for j in 0..SIZE {
            let mut sum = 0.0;
            for k in 0..SIZE {
                sum += a[i * SIZE + k] * b[k * SIZE + j];
            }
            c[i * SIZE + j] = sum;
        }
    }
    c
}

struct Emulated {
    device: Device,
    kernel: Kernel,
    /// A, B and C.
    addresses: [u64; 3],
}

impl Emulated {
    fn new(a: &[f32], b: &[f32]) -> Result<Self, Error> {
        let mut device = Device::new(A100);
        let mut addresses = [0; 3];
        for (address, values) in addresses.iter_mut().zip([a, b, &[]]) {
            let bytes: Vec<u8> =
                values.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes()).collect();
            *address = device.alloc(4 * (SIZE * SIZE) as u64)?;
            device.write(*address, &bytes)?;
        }
        Ok(Self { device, kernel: Module::parse(PTX, &A100)?.kernel("gemm")?, addresses })
    }

    fn multiply(&mut self, hazards: bool) -> Result<Vec<f32>, Error> {
        let ([a, b, c], size, null) =
            (&self.addresses.map(u64::to_le_bytes), &(SIZE as u32).to_le_bytes(), &[0; 8]);
        let params: &[&[u8]] = &[a, b, c, size, size, size, size, size, size, null, null];
        let launch = Launch {
            grid: [SIZE as u32 / 64, SIZE as u32 / 64, 1],
            block: [128, 1, 1],
            shared_bytes: 16_384,
            params,
        };
        self.device.launch(&self.kernel, &launch, &Options { hazards, ..Options::default() })?;
        let mut bytes = vec![[0; 4]; SIZE * SIZE];
        self.device.read(self.addresses[2], bytes.as_flattened_mut())?;
        Ok(bytes.into_iter().map(f32::from_le_bytes).collect())
    }
}

/// Benchmarks `work`, and returns its fastest run unless a filter skipped it.
fn fastest<T>(criterion: &mut Criterion, name: &str, mut work: impl FnMut() -> T) -> Option<Duration> {
    let mut times = Vec::new();
    criterion.bench_function(name, |bencher| {
        bencher.iter(|| {
            let start = Instant::now();
            black_box(work());
            times.push(start.elapsed());
        })
    });
    times.into_iter().min()
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    rayon::ThreadPoolBuilder::new().num_threads(1).build_global()?;
    let matrix =
        |step: usize| (0..SIZE * SIZE).map(|i| (i * step % 17) as f32 / 4.0 - 2.0).collect::<Vec<_>>();
    let (a, b) = (matrix(7), matrix(11));
    let mut emulated = Emulated::new(&a, &b)?;
    assert!(emulated.multiply(true)? == naive(&a, &b), "the emulated product is wrong");

    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let baseline = fastest(&mut criterion, "naive loop", || naive(black_box(&a), black_box(&b)));
    let mut code = ExitCode::SUCCESS;
    for (name, hazards, limit) in [("hazards off", false, 3.0), ("hazards on", true, 10.0)] {
        let time = fastest(&mut criterion, name, || emulated.multiply(hazards));
        if let Some(ratio) = time.zip(baseline).map(|(time, baseline)| time.div_duration_f64(baseline)) {
            println!("{name}: {ratio:.2} times the naive loop; the limit is {limit}\n");
            code = if ratio > limit { ExitCode::FAILURE } else { code };
        }
    }
    Ok(code)
}
