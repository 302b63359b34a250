//! Arrays on the host, and their `.npy` files.

pub(crate) mod element;
mod npy;

use std::{fmt::Display, path::PathBuf};

use kernelpack::DType;

use crate::{Error, Result};

/// Numbers in row-major order. An `f64` holds every value of every element type exactly.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// What errors call it: its file, if it has one.
    pub name: String,
    /// The type that it is stored as, unless kernels have no such type.
    pub dtype: Option<DType>,
    /// The extent of each axis.
    pub shape: Vec<usize>,
    /// As many as the product of the extents.
    pub values: Vec<f64>,
}

impl Array {
    /// Reads a `.npy` file, if one is named.
    pub fn read_optional(path: &Option<PathBuf>) -> Result<Option<Self>> {
        path.as_deref().map(Self::read).transpose()
    }

    /// Bad input that concerns this array.
    pub(crate) fn error(&self, cause: impl Display) -> Error {
        Error::input(cause).at(&self.name)
    }

    /// Its shape, which must have the `axes`.
    pub(crate) fn axes<const N: usize>(&self, axes: &str) -> Result<[usize; N]> {
        let shape = &self.shape;
        shape[..]
            .try_into()
            .map_err(|_| self.error(format_args!("its shape is {shape:?}, but must be [{axes}]")))
    }

    pub(crate) fn require_shape(&self, needed: &[usize]) -> Result<()> {
        match self.shape == needed {
            true => Ok(()),
            false => Err(self.error(format_args!("its shape is {:?}, but must be {needed:?}", self.shape))),
        }
    }

    /// Refuses values that a conversion would ruin: those that overflow, and fractions for an integer type.
    pub(crate) fn check_fits(&self, dtype: DType) -> Result<()> {
        let fits = |value: f64| match element::is_integer(dtype) {
            true => element::round(dtype, value) == value,
            false => !value.is_finite() || element::round(dtype, value).is_finite(),
        };
        let Some(position) = self.values.iter().position(|&value| !fits(value)) else { return Ok(()) };
        let (index, value) = (self.index_of(position), self.values[position]);
        Err(self.error(format_args!("element {index:?} is {value:?}, which {dtype} cannot hold")))
    }

    fn index_of(&self, mut position: usize) -> Vec<usize> {
        let mut index = vec![0; self.shape.len()];
        for (coordinate, extent) in index.iter_mut().zip(&self.shape).rev() {
            (*coordinate, position) = (position % extent, position / extent);
        }
        index
    }
}
