//! The specification of an attached GPU: its limits from the driver, and its rates by measurement.

use std::collections::BTreeMap;

use cudarc::driver::sys::CUdevice_attribute as Attribute;
use kernelpack::{
    DType, Source,
    driver::{Driver, Geometry, Image},
};
use kernelpack_kernels::{Math, rates::Burner};
use kernelpack_profiles::{GpuSpec, TensorRates};
use serde::Serialize;

use crate::{
    Context, Error, Result,
    device::{Attached, Memory, Session},
    model,
    support::Progress,
};

const FMA_TYPES: [(&str, DType); 3] = [("f32", DType::F32), ("f64", DType::F64), ("s32", DType::S32)];
const TENSOR_TYPES: [(&str, DType); 6] = [
    ("f16", DType::F16),
    ("bf16", DType::Bf16),
    ("tf32", DType::Tf32),
    ("f64", DType::F64),
    ("s8", DType::S8),
    ("fp8", DType::E4m3),
];
/// The keys that the driver knows, and what to divide its figure by.
const ATTRIBUTES: [(&str, Attribute, u32); 6] = [
    ("clock_mhz", Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1000),
    ("l2_bytes", Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 1),
    (
        "shared_bytes_per_multiprocessor",
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
        1,
    ),
    ("registers_per_multiprocessor", Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 1),
    ("threads_per_multiprocessor", Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 1),
    ("blocks_per_multiprocessor", Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 1),
];

/// What a probe found.
#[derive(Clone, Debug, Serialize)]
pub struct Probed {
    /// For profiles and `--gpu`.
    pub specification: GpuSpec,
    /// What the timings behind its bandwidth and its rates are.
    pub source: Source,
    /// 10¹² operations a second as they were timed, by names such as `fma.f32` and `tensor.f16`.
    pub tflops: BTreeMap<String, f64>,
    /// The specification's file.
    #[serde(skip)]
    pub toml: String,
}

/// How much work makes a timing. Every launch on the stand-in costs a whole emulation.
struct Effort {
    least_ms: f64,
    repeats: usize,
    blocks_per_multiprocessor: u32,
    copy_bytes: u64,
}

struct Prober<'a> {
    session: Session,
    attached: &'a Attached,
    effort: Effort,
}

/// Measures a GPU for a second or two. Without a `name`, one is made of the driver's.
pub fn probe(attached: &Attached, name: Option<&str>, progress: &Progress) -> Result<Probed> {
    let (session, gpu, source) = (attached.session()?, attached.gpu(), attached.source());
    let effort = match source {
        Source::Emulated => {
            Effort { least_ms: 0.0, repeats: 1, blocks_per_multiprocessor: 1, copy_bytes: 1 << 20 }
        }
        _ => {
            let copy_bytes = (session.spare_bytes()? / 8).min(1 << 30);
            Effort { least_ms: 10.0, repeats: 5, blocks_per_multiprocessor: 4, copy_bytes }
        }
    };
    let prober = Prober { session, attached, effort };
    let mut tflops = BTreeMap::new();
    for (key, dtype) in FMA_TYPES {
        tflops.insert(format!("fma.{key}"), prober.tflops(&Burner::fma(dtype))?);
    }
    let timed = TENSOR_TYPES.iter().filter(|(_, dtype)| !is_widened(attached, *dtype));
    for (key, burner) in timed.filter_map(|&(key, dtype)| Some((key, Burner::mma(dtype, &gpu)?))) {
        match prober.tflops(&burner) {
            Ok(rate) => drop(tflops.insert(format!("tensor.{key}"), rate)),
            Err(error) => progress.note(format_args!("the tensor cores' {key} rate is left out: {error}")),
        }
    }
    let toml = prober.describe(name, &tflops)?;
    let specification = GpuSpec::parse(&toml).or_failed("this GPU's figures make no specification")?;
    Ok(Probed { specification, source, tflops, toml })
}

/// `NVIDIA GeForce RTX 4090` becomes `rtx-4090`.
fn short_name(product: &str) -> String {
    let words = product.split(|c: char| !c.is_ascii_alphanumeric()).map(str::to_lowercase);
    let words = words.filter(|word| !["", "nvidia", "geforce", "tesla"].contains(&word.as_str()));
    let name: String = words.collect::<Vec<_>>().join("-").chars().take(64).collect();
    if name.is_empty() { "gpu".into() } else { name }
}

/// Units come in powers of two, so rounding to one removes the loop's cost and the clock's wandering.
fn power_of_two(rate: f64, most: u32) -> u32 {
    (rate.log2().round().exp2() as u32).clamp(1, most)
}

impl Prober<'_> {
    /// The time of one unit of work. It is that which a second helping adds, so that what a launch costs drops out.
    fn unit_ms(&self, queue: impl Fn(u32) -> Result<()>) -> Result<f64> {
        let time = |units| self.session.stopwatch.time_ms(|| queue(units));
        let mut units = 1;
        // This also warms the GPU up.
        while self.effort.least_ms > 0.0
            && time(units)?.min(time(units)?) < self.effort.least_ms
            && units < 1 << 24
        {
            units *= 2;
        }
        let shortest = |units| {
            (0..self.effort.repeats).try_fold(f64::INFINITY, |least, _| time(units).map(|ms| ms.min(least)))
        };
        let unit_ms = (shortest(2 * units)? - shortest(units)?) / f64::from(units);
        let refusal = || Error::failed("more work took no longer; is another process using the GPU?");
        Some(unit_ms).filter(|&milliseconds| milliseconds > 0.0).ok_or_else(refusal)
    }

    fn tflops(&self, burner: &Burner) -> Result<f64> {
        let session = &self.session;
        session.free_all();
        let blocks = self.attached.gpu().multiprocessors * self.effort.blocks_per_multiprocessor;
        let bytes = (blocks * Burner::THREADS * Burner::ROW_BYTES) as usize;
        let (rows, geometry) =
            (session.alloc(bytes as u64)?, Geometry::new([blocks, 1, 1], [Burner::THREADS, 1, 1], 0));
        // SAFETY: the kernel was generated here.
        let kernel = unsafe { session.load(Image::Ptx(burner.ptx.text.as_bytes()), &burner.ptx.entry) }
            .map_err(Error::failed)?;
        // SAFETY: the range was just allocated. Zeros draw little power, so the clock stays up.
        unsafe { session.zero(&(), rows, bytes) }.map_err(Error::failed)?;
        let step_ms = self.unit_ms(|steps| {
            // SAFETY: these are a burner's parameters, and each thread has its row.
            unsafe { session.launch(&(), &kernel, geometry, &[&rows.to_le_bytes(), &steps.to_le_bytes()]) }
                .map_err(Error::failed)
        })?;
        Ok(2.0 * f64::from(burner.multiply_adds) * f64::from(blocks) / step_ms * 1e-9)
    }

    /// Read and written together, by copies that are far larger than L2.
    fn gb_per_s(&self) -> Result<f64> {
        let (session, bytes) = (&self.session, self.effort.copy_bytes);
        session.free_all();
        let (from, to) = (session.alloc(2 * bytes)?, session.alloc(2 * bytes)?);
        let time = |bytes| self.unit_ms(|copies| (0..copies).try_for_each(|_| session.copy(to, from, bytes)));
        Ok(2.0 * bytes as f64 / (time(2 * bytes)? - time(bytes)?) * 1e-6)
    }

    fn describe(&self, name: Option<&str>, tflops: &BTreeMap<String, f64>) -> Result<String> {
        let (attached, gpu, source) = (self.attached, self.attached.gpu(), self.attached.source());
        let quoted = |text: &str| toml::Value::from(text).to_string();
        let mut lines = vec![
            format!("name = {}", quoted(&name.map_or_else(|| short_name(attached.name()), String::from))),
            format!("product = {}", quoted(attached.name())),
            format!("compute_capability = [{}, {}]", gpu.capability.major, gpu.capability.minor),
            format!("multiprocessors = {}", gpu.multiprocessors),
            format!("memory_gib = {}", attached.memory_bytes()?.div_ceil(1 << 30)),
            format!("dram_gb_per_s = {:.0}", self.gb_per_s()?),
            format!("shared_bytes_per_block = {}", gpu.shared_bytes),
        ];
        for (key, attribute, divisor) in ATTRIBUTES {
            lines.push(format!("{key} = {}", attached.attribute(attribute)? / divisor));
        }
        let hertz = 1e3 * f64::from(attached.attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?);
        let per_clock =
            |key: String| Some(tflops.get(&key)? * 1e12 / 2.0 / f64::from(gpu.multiprocessors) / hertz);
        let fma_rate = |key: &str| Some(power_of_two(per_clock(format!("fma.{key}"))?, 4096));
        let fma = FMA_TYPES.iter().filter_map(|(key, _)| Some(format!("{key} = {}", fma_rate(key)?)));
        let tensor = TENSOR_TYPES.iter().filter_map(|&(key, dtype)| {
            let (timed, dtype) = if is_widened(attached, dtype) { ("s8", DType::S8) } else { (key, dtype) };
            let peak = per_clock(format!("tensor.{timed}"))? / mma_share(attached, dtype)?;
            // A GTX 1650 runs `mma.sync` without tensor cores, and gains nothing by it. Only they multiply tf32 and fp8.
            let rate = power_of_two(peak, 1 << 20);
            let is_useful = matches!(key, "tf32" | "fp8") || rate > fma_rate(dtype.accumulator().name())?;
            is_useful.then(|| format!("{key} = {rate}"))
        });
        let timed: Vec<_> = tflops.iter().map(|(key, rate)| format!("{key} {rate:.2}")).collect();
        Ok(format!(
            "{}\n\n# Multiply-adds per clock on one multiprocessor.\nfma = {{ {} }}\ntensor = {{ {} }}\n\nsources = [\n    \
             \"limits and clock: the driver, for CUDA {}\",\n    \
             \"bandwidth: {source} by kernelpack probe, on copies within the GPU\",\n    \
             \"math rates: rounded from TFLOPS {source} by kernelpack probe, with FMA and mma.sync: {}\",\n]\n",
            lines.join("\n"),
            fma.collect::<Vec<_>>().join(", "),
            tensor.collect::<Vec<_>>().join(", "),
            attached.driver_version(),
            timed.join(", ")
        ))
    }
}

/// Where the assembler turns fp8 into f16, it moves the products out of a burner's loop. The peak is that of s8.
fn is_widened(attached: &Attached, dtype: DType) -> bool {
    dtype == DType::E4m3 && mma_share(attached, dtype) < mma_share(attached, DType::F16)
}

/// The share of the tensor cores' peak that the cost model expects of `mma.sync` on this architecture.
fn mma_share(attached: &Attached, dtype: DType) -> Option<f64> {
    let (mut like, capability) = (GpuSpec::all().first()?.clone(), attached.gpu().capability);
    like.compute_capability = (capability.major.into(), capability.minor.into());
    like.tensor = TensorRates { f16: 1, bf16: 1, tf32: 1, f64: 1, s8: 1, fp8: 1 };
    model::math_rate(&like, Math::Mma, dtype)
}
