//! What a timed call's buffers hold before it, and should hold after it.

use kernelpack::DType;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::Expected;
use crate::input::array::element;

/// Random inputs repeat after this many elements: a prime, so that no two rows or tiles are alike.
const PERIOD: usize = 65_521;

/// All that timing needs to know of an operation, for one call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TimingData {
    /// In the launcher's order; `None` for one that is left out.
    pub operands: Vec<Option<BufferData>>,
    /// The name and the bytes of each `__constant__` symbol.
    pub constants: Vec<(String, Vec<u8>)>,
}

/// One buffer. If it has contents and is also written, the call works in place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BufferData {
    pub dtype: DType,
    pub elements: u64,
    /// Repeated until the buffer is full. Without any, it is poisoned.
    pub initial: Vec<u8>,
    pub written: bool,
    /// Some elements, and their right values after one call.
    pub expected: Vec<(usize, Expected)>,
}

impl BufferData {
    pub fn bytes(&self) -> u64 {
        self.elements.saturating_mul(self.dtype.bytes().into())
    }

    /// Random data, since zeros draw less power and so run faster.
    pub fn random(dtype: DType, elements: u64, seed: u64) -> Self {
        let (mut rng, size) = (ChaCha8Rng::seed_from_u64(seed), dtype.bytes() as usize);
        let mut initial = vec![0; size * elements.min(PERIOD as u64) as usize];
        for bytes in initial.chunks_exact_mut(size) {
            element::encode(dtype, element::round(dtype, element::draw(dtype, &mut rng)), bytes);
        }
        Self { dtype, elements, initial, written: false, expected: Vec::new() }
    }

    /// What an element is before the call, unless it is poison.
    pub fn get(&self, index: usize) -> Option<f64> {
        let size = self.dtype.bytes() as usize;
        let start = index.checked_rem(self.initial.len() / size)? * size;
        Some(element::decode(self.dtype, &self.initial[start..start + size]))
    }
}
