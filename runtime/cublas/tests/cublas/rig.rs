//! The library, a GPU of a test's own with a handle on it, and matrices in its memory.

use std::{
    env,
    ffi::c_void,
    path::PathBuf,
    ptr,
    sync::{Arc, LazyLock},
};

use cudarc::driver::{
    CudaContext, CudaGraph, CudaStream, result,
    sys::{CUgraphInstantiate_flags, CUstreamCaptureMode},
};
use half::{bf16, f16};
use kernelpack_standin::{Gpu, add_gpu};
use libloading::Library;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// The numbers of `cublas_api.h`.
pub const NOT_INITIALIZED: i32 = 1;
pub const INVALID_VALUE: i32 = 7;
pub const NOT_SUPPORTED: i32 = 15;
pub const COMPUTE_32F: i32 = 68;

/// Cargo builds it into the folder that holds the test programs.
pub fn library_path() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libkernelpack_cublas.so")
}

// SAFETY: it runs no code when it is loaded.
pub static LIBRARY: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new(library_path()) }.unwrap());

/// Calls a function of the library, and gives its status. The arguments must have the prototype's very types.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        let name = stringify!($name);
        // SAFETY: each test passes what the function takes, or what it must refuse without following it.
        unsafe { crate::rig::LIBRARY.get::<extern "C" fn($(call!(@ $argument)),*) -> i32>(name) }.unwrap()($($argument),*)
    }};
    (@ $argument:expr) => { _ };
}

/// The same for a call that must succeed.
macro_rules! succeed {
    ($name:ident $arguments:tt) => {
        assert_eq!(call!($name $arguments), 0, stringify!($name))
    };
}

/// A `cudaDataType`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(i32)]
pub enum Data {
    F32 = 0,
    F64 = 1,
    F16 = 2,
    S8 = 3,
    S32 = 10,
    Bf16 = 14,
}

impl Data {
    pub fn encode(self, values: &[f64]) -> Vec<u8> {
        let bytes = |&value: &f64| match self {
            Self::F32 => (value as f32).to_le_bytes().to_vec(),
            Self::F64 => value.to_le_bytes().to_vec(),
            Self::F16 => f16::from_f64(value).to_le_bytes().to_vec(),
            Self::S8 => (value as i8).to_le_bytes().to_vec(),
            Self::S32 => (value as i32).to_le_bytes().to_vec(),
            Self::Bf16 => bf16::from_f64(value).to_le_bytes().to_vec(),
        };
        // Adding 0 takes the sign from a zero.
        values.iter().map(|value| value + 0.0).flat_map(|value| bytes(&value)).collect()
    }

    pub fn bytes(self) -> usize {
        self.encode(&[0.0]).len()
    }
}

/// Small whole numbers, whose sums are exact.
pub fn whole_numbers(count: usize, seed: u64) -> Vec<f64> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| rng.random_range(-2..=2).into()).collect()
}

pub struct Rig {
    pub gpu: Gpu,
    pub context: Arc<CudaContext>,
    pub handle: *mut c_void,
}

impl Rig {
    pub fn new(gpu: &str) -> Self {
        Self::on(add_gpu(gpu).unwrap())
    }

    pub fn on(gpu: Gpu) -> Self {
        let (context, mut handle) = (CudaContext::new(gpu.ordinal()).unwrap(), ptr::null_mut());
        succeed!(cublasCreate_v2(&raw mut handle));
        Self { gpu, context, handle }
    }

    pub fn upload(&self, bytes: &[u8]) -> u64 {
        self.context.bind_to_thread().unwrap();
        // SAFETY: the memory is filled at once, and lasts as long as the context.
        let address = unsafe { result::malloc_sync(bytes.len().max(1)) }.unwrap();
        self.write(address, bytes);
        address
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        // SAFETY: the stand-in checks the range.
        unsafe { result::memcpy_htod_sync(address, bytes) }.unwrap();
    }

    /// Whether the memory holds these values, once all work has run.
    pub fn holds(&self, address: u64, data: Data, values: &[f64]) -> bool {
        self.context.synchronize().unwrap_or_else(|_| panic!("{:?}", self.gpu.last_error()));
        let mut bytes = vec![0_u8; values.len() * data.bytes()];
        // SAFETY: as above.
        unsafe { result::memcpy_dtoh_sync(&mut bytes, address) }.unwrap();
        let is_zero = |element: &[u8]| {
            element == data.encode(&[0.0]) || Some(element) == negative_zero(data).as_deref()
        };
        let expected = data.encode(values);
        let mut pairs = bytes.chunks(data.bytes()).zip(expected.chunks(data.bytes()));
        pairs.all(|(got, wanted)| got == wanted || (is_zero(got) && is_zero(wanted)))
    }

    /// Makes a new stream the handle's, and captures what `queue` puts there in the strictest mode.
    pub fn capture(&self, queue: impl FnOnce()) -> (Arc<CudaStream>, CudaGraph) {
        let stream = self.context.new_stream().unwrap();
        succeed!(cublasSetStream_v2(self.handle, stream.cu_stream()));
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        queue();
        let graph = stream.end_capture(CUgraphInstantiate_flags(0)).unwrap().unwrap();
        (stream, graph)
    }
}

fn negative_zero(data: Data) -> Option<Vec<u8>> {
    (![Data::S8, Data::S32].contains(&data)).then(|| [vec![0; data.bytes() - 1], vec![0x80]].concat())
}

/// A column-major product of one matrix with another, in memory.
pub struct Product {
    pub transposes: [i32; 2],
    pub sizes: [i32; 3],
    pub leading: [i32; 3],
    /// A, B and C, with their gaps.
    pub values: [Vec<f64>; 3],
    pub addresses: [u64; 3],
    pub types: [Data; 3],
}

impl Product {
    /// Each column has a `gap`, and each matrix starts `skew` elements past an aligned address.
    pub fn new(
        rig: &Rig,
        [input, output]: [Data; 2],
        transposes: [i32; 2],
        sizes: [i32; 3],
        [gap, skew]: [usize; 2],
    ) -> Self {
        let [m, n, k] = sizes.map(|size| size as usize);
        let stored = |side: usize, rows, columns| {
            if transposes[side] == 0 { (rows, columns) } else { (columns, rows) }
        };
        let (shapes, types) = ([stored(0, m, k), stored(1, k, n), (m, n)], [input, input, output]);
        let leading = shapes.map(|(rows, _)| rows.max(1) + gap);
        let seed = rig.upload(&[]);
        let values = [0, 1, 2].map(|side| whole_numbers(leading[side] * shapes[side].1, seed + side as u64));
        let addresses = [0, 1, 2].map(|side| {
            let bytes = types[side].encode(&[&vec![0.0; skew][..], &values[side]].concat());
            rig.upload(&bytes) + (skew * types[side].bytes()) as u64
        });
        Self { transposes, sizes, leading: leading.map(|elements| elements as i32), values, addresses, types }
    }

    pub fn f32(rig: &Rig, sizes: [i32; 3]) -> Self {
        Self::new(rig, [Data::F32; 2], [0, 0], sizes, [0, 0])
    }

    /// `cublasGemmEx`.
    pub fn call(&self, handle: *mut c_void, [alpha, beta]: [*const u8; 2], compute: i32) -> i32 {
        let Self {
            transposes: [ta, tb],
            sizes: [m, n, k],
            leading: [lda, ldb, ldc],
            addresses: [a, b, c],
            types,
            ..
        } = *self;
        call!(cublasGemmEx(
            handle, ta, tb, m, n, k, alpha, a, types[0], lda, b, types[1], ldb, beta, c, types[2], ldc,
            compute, -1
        ))
    }

    /// The same with f32 factors on the host.
    pub fn run(&self, handle: *mut c_void, factors: [f32; 2]) -> i32 {
        self.call(handle, factors.each_ref().map(|factor| ptr::from_ref(factor).cast()), COMPUTE_32F)
    }

    /// Whether C is what one call with these factors makes of it, and its gaps are as they were.
    pub fn is_right(&self, rig: &Rig, [alpha, beta]: [f64; 2]) -> bool {
        let ([m, n, k], leading) =
            (self.sizes.map(|size| size as usize), self.leading.map(|size| size as usize));
        let at = |side: usize, row: usize, column: usize| match self.transposes[side] {
            0 => self.values[side][column * leading[side] + row],
            _ => self.values[side][row * leading[side] + column],
        };
        let mut expected = self.values[2].clone();
        for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
            let old = &mut expected[j * leading[2] + i];
            *old = alpha * (0..k).map(|l| at(0, i, l) * at(1, l, j)).sum::<f64>() + beta * *old;
        }
        rig.holds(self.addresses[2], self.types[2], &expected)
    }
}

/// The arrays with the addresses of A, B and C of some products.
pub fn address_arrays(products: &[Product]) -> [Vec<u8>; 3] {
    [0, 1, 2].map(|side| products.iter().flat_map(|product| product.addresses[side].to_le_bytes()).collect())
}
