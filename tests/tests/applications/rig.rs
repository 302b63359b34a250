//! An application in miniature: a GPU of its own, a stream, and bound packs.

use std::{fs, sync::Arc};

use cudarc::driver::{CudaSlice, CudaStream};
use half::f16;
use kernelpack::{
    DType, Embedded, Gemm, Plan,
    cudarc_0_19::{Kernels, context},
    format::{Launch, Step},
};
use kernelpack_standin::{Gpu, Settings, add_gpu};

pub struct Rig {
    pub gpu: Gpu,
    pub stream: Arc<CudaStream>,
    pub kernels: Kernels,
}

impl Rig {
    pub fn new(gpu: &str, pack: &'static Embedded) -> Self {
        Self::on(add_gpu(gpu).unwrap(), &[pack])
    }

    pub fn on(gpu: Gpu, packs: &[&'static Embedded]) -> Self {
        let context = context(gpu.ordinal()).unwrap();
        // SAFETY: all work is queued on the one stream below. Tracking would wait on old events in a capture.
        unsafe { context.disable_event_tracking() };
        Self {
            gpu,
            stream: context.new_stream().unwrap(),
            kernels: Kernels::bind_all(packs, &context).unwrap(),
        }
    }

    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        let mut settings = self.gpu.settings();
        change(&mut settings);
        self.gpu.configure(&settings);
    }

    /// Runs an f16 product, and compares it with the exact one.
    #[track_caller]
    pub fn check(&self, m: usize, n: usize, k: usize) {
        let mut product = Product::new(self, m, n, k);
        product.run(self).unwrap();
        assert!(product.is_right(self), "{m} x {n} x {k}: {}", self.params(&product.gemm));
    }

    pub fn params(&self, gemm: &Gemm) -> &str {
        self.kernels.planner().params(self.kernels.plan(gemm).unwrap().choice()).unwrap()
    }

    /// The launches of a plan that have any blocks, the main one first.
    pub fn launches(&self, plan: &Plan) -> Vec<&Launch> {
        let steps = &self.kernels.planner().configuration(plan.choice()).unwrap().steps;
        let runs = |launch: &Launch| launch.grid.iter().all(|size| plan.call().frame.get(*size) > 0);
        let launches = steps.iter().filter_map(|step| match step {
            Step::Launch(launch) if runs(launch) => Some(launch),
            _ => None,
        });
        launches.collect()
    }

    pub fn blocks(&self, plan: &Plan) -> u32 {
        plan.call().frame.get(self.launches(plan)[0].grid[0]) as u32
    }
}

/// A built-in GPU with some lines of its specification replaced.
pub fn gpu_like(name: &str, lines: &[&str]) -> Gpu {
    let original = fs::read_to_string(format!("{}/../profiles/gpus/{name}.toml", env!("CARGO_MANIFEST_DIR")));
    let key = |line: &str| line.split(' ').next().map(str::to_owned);
    let changed = |line| *lines.iter().find(|new| key(new) == key(line)).unwrap_or(&line);
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    fs::write(&file, original.as_ref().unwrap().lines().map(changed).collect::<Vec<_>>().join("\n")).unwrap();
    add_gpu(file.path().to_str().unwrap()).unwrap()
}

/// Small whole numbers without a short period. Their sums are exact in f32, in any order.
pub fn whole_numbers(count: usize, seed: usize) -> Vec<f32> {
    (0..count).map(|i| (((i + seed).wrapping_mul(2_654_435_761) >> 13) % 7) as f32 - 3.0).collect()
}

pub fn multiply(a: &[f32], b: &[f32], [m, n, k]: [usize; 3]) -> Vec<f32> {
    (0..m * n).map(|at| (0..k).map(|i| a[at / n * k + i] * b[i * n + at % n]).sum()).collect()
}

pub fn halves(values: &[f32]) -> Vec<f16> {
    values.iter().map(|&value| f16::from_f32(value)).collect()
}

/// An f16 product with an f32 output, on the device, and its exact result.
pub struct Product {
    pub gemm: Gemm,
    pub a: CudaSlice<f16>,
    pub b: CudaSlice<f16>,
    pub c: CudaSlice<f32>,
    expected: Vec<f32>,
}

impl Product {
    pub fn new(rig: &Rig, m: usize, n: usize, k: usize) -> Self {
        let (a, b) = (whole_numbers(m * k, 1), whole_numbers(k * n, 2));
        Self {
            gemm: Gemm::new(DType::F16, m, n, k).output(DType::F32),
            a: rig.stream.clone_htod(&halves(&a)).unwrap(),
            b: rig.stream.clone_htod(&halves(&b)).unwrap(),
            c: rig.stream.clone_htod(&vec![f32::NAN; m * n]).unwrap(),
            expected: multiply(&a, &b, [m, n, k]),
        }
    }

    pub fn run(&mut self, rig: &Rig) -> kernelpack::Result<()> {
        rig.kernels.gemm(&rig.stream, &self.gemm, &self.a, &self.b, &mut self.c)
    }

    pub fn is_right(&self, rig: &Rig) -> bool {
        rig.stream.clone_dtoh(&self.c).unwrap() == self.expected
    }
}
