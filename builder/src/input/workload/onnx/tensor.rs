//! What is known of a tensor without running the model.

use kernelpack::DType;

use super::proto::Stored;

/// ONNX's numbers for types.
pub(super) const F32: i32 = 1;
pub(super) const U8: i32 = 2;
pub(super) const S32: i32 = 6;
pub(super) const S64: i32 = 7;
pub(super) const BOOL: i32 = 9;

/// Models compute their shapes in tensors of a few elements.
pub(super) const MAX_VALUES: i64 = 64;
const MAX_RANK: usize = 16;
/// No product of some of a tensor's sizes overflows.
const MAX_ELEMENTS: i64 = 1 << 56;

#[derive(Clone, Debug)]
pub(super) struct Tensor {
    pub element: i32,
    pub shape: Vec<i64>,
    /// In row-major order, where they are few and do not depend on the inputs' data.
    pub values: Option<Vec<f64>>,
    /// Whether it is made of weights alone.
    pub is_constant: bool,
    pub origin: Origin,
}

/// Exporters spell some operations as several nodes, and this is how far such a chain has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    Other,
    /// Its last axis but one was the last in memory.
    Transposed,
    Difference,
    Square {
        is_centred: bool,
    },
    /// The product of queries and keys of so many elements.
    Scores {
        dim: i64,
        has_mask: bool,
    },
    Probabilities {
        dim: i64,
        has_mask: bool,
    },
}

impl Tensor {
    /// `None` for sizes that no tensor has.
    pub fn new(element: i32, shape: Vec<i64>) -> Option<Self> {
        let elements = shape.iter().try_fold(1i64, |all, &size| all.checked_mul(size.max(1)))?;
        let is_valid = shape.iter().all(|size| (0..=i32::MAX.into()).contains(size));
        let tensor = Self { element, shape, values: None, is_constant: false, origin: Origin::Other };
        (is_valid && elements <= MAX_ELEMENTS && tensor.rank() <= MAX_RANK).then_some(tensor)
    }

    pub fn list(element: i32, values: Vec<f64>) -> Option<Self> {
        Some(Self::new(element, vec![values.len() as i64])?.with_values(Some(values)))
    }

    pub fn of_stored(stored: &Stored) -> Option<Self> {
        let tensor = Self { is_constant: true, ..Self::new(stored.element, stored.shape.clone())? };
        let values = (tensor.elements() <= MAX_VALUES).then(|| stored_values(stored)).flatten();
        Some(tensor.with_values(values))
    }

    pub fn with_values(mut self, values: Option<Vec<f64>>) -> Self {
        self.values =
            values.filter(|all| all.len() as i64 == self.elements() && self.elements() <= MAX_VALUES);
        self
    }

    pub fn with_origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// Another tensor of its type.
    pub fn like(&self, shape: Vec<i64>) -> Option<Self> {
        Self::new(self.element, shape)
    }

    /// The same elements in another shape.
    pub fn viewed(&self, shape: Vec<i64>) -> Option<Self> {
        let view = self.like(shape).filter(|view| view.elements() == self.elements())?;
        let keeps_matrices = view.shape.last_chunk::<2>() == self.shape.last_chunk();
        Some(view.with_values(self.values.clone()).with_origin(if keeps_matrices {
            self.origin
        } else {
            Origin::Other
        }))
    }

    /// A tensor whose element at each index is ours at the index that `source` makes of it.
    pub fn picked(&self, shape: Vec<i64>, source: impl Fn(&[i64]) -> Option<Vec<i64>>) -> Option<Self> {
        let result = self.like(shape)?;
        let value = |values: &[f64], mut flat: i64| {
            let mut index = result.shape.clone();
            for place in index.iter_mut().rev() {
                (*place, flat) = (flat % *place, flat / *place);
            }
            let step = |flat, (&at, &size): (&i64, &i64)| (0..size).contains(&at).then(|| flat * size + at);
            values.get(source(&index)?.iter().zip(&self.shape).try_fold(0, step)? as usize).copied()
        };
        let values = self.values.as_deref().filter(|_| result.elements() <= MAX_VALUES);
        let values =
            values.and_then(|values| (0..result.elements()).map(|flat| value(values, flat)).collect());
        Some(result.with_values(values))
    }

    pub fn broadcast_to(&self, shape: &[i64]) -> Option<Self> {
        let added = shape.len().checked_sub(self.rank())?;
        let source = |index: &[i64]| {
            Some(index[added..].iter().zip(&self.shape).map(|(&at, size)| at.min(size - 1)).collect())
        };
        self.picked(shape.to_vec(), source)
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> i64 {
        self.shape.iter().product()
    }

    /// A negative one counts from the end.
    pub fn axis(&self, axis: i64) -> Option<usize> {
        place(axis, self.rank())
    }

    /// As a matrix whose columns are the axes from this one on.
    pub fn matrix(&self, axis: usize) -> [i64; 2] {
        let (rows, columns) = self.shape.split_at(axis);
        [rows.iter().product(), columns.iter().product()]
    }

    pub fn integers(&self) -> Option<Vec<i64>> {
        Some(self.values.as_ref()?.iter().map(|&value| value as i64).collect())
    }

    pub fn is_float(&self) -> bool {
        is_float(self.element)
    }

    /// Unsigned bytes are multiplied as signed ones with another zero point.
    pub fn dtype(&self) -> Option<DType> {
        Some(match self.element {
            F32 => DType::F32,
            U8 | 3 => DType::S8,
            10 => DType::F16,
            11 => DType::F64,
            16 => DType::Bf16,
            17 | 18 => DType::E4m3,
            19 | 20 => DType::E5m2,
            _ => return None,
        })
    }
}

pub(super) fn is_float(element: i32) -> bool {
    matches!(element, F32 | 10 | 11 | 16..=20)
}

pub(super) fn place(axis: i64, rank: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank)
}

/// The shape that two broadcast to.
pub(super) fn broadcast(a: &[i64], b: &[i64]) -> Option<Vec<i64>> {
    let size = |shape: &[i64], from_end: usize| shape.iter().nth_back(from_end).copied().unwrap_or(1);
    let joined = |from_end| match (size(a, from_end), size(b, from_end)) {
        (1, size) | (size, 1) => Some(size),
        (a, b) => (a == b).then_some(a),
    };
    (0..a.len().max(b.len())).rev().map(joined).collect()
}

fn stored_values(stored: &Stored) -> Option<Vec<f64>> {
    fn decoded<const BYTES: usize>(raw: &[u8], value: fn([u8; BYTES]) -> f64) -> Vec<f64> {
        raw.as_chunks().0.iter().take(MAX_VALUES as usize).map(|&bytes| value(bytes)).collect()
    }
    fn listed<T: Copy>(all: &[T], value: fn(T) -> f64) -> Vec<f64> {
        all.iter().take(MAX_VALUES as usize).map(|&one| value(one)).collect()
    }
    Some(match (stored.element, stored.raw.is_empty()) {
        (F32, true) => listed(&stored.floats, f64::from),
        (S32 | BOOL, true) => listed(&stored.narrow_integers, f64::from),
        (S64, true) => listed(&stored.integers, |value| value as f64),
        (F32, false) => decoded(&stored.raw, |bytes| f32::from_le_bytes(bytes).into()),
        (S32, false) => decoded(&stored.raw, |bytes| i32::from_le_bytes(bytes).into()),
        (S64, false) => decoded(&stored.raw, |bytes| i64::from_le_bytes(bytes) as f64),
        (BOOL, false) => decoded(&stored.raw, |[byte]| byte.into()),
        _ => return None,
    })
}
