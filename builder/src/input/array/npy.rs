//! NumPy's `.npy` files.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use half::f16;
use kernelpack::DType;
use npyz::{NpyFile, NpyHeader, Order, TypeChar, WriterBuilder};

use super::Array;
use crate::{Context, Error, Result, support::files};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit, with the bytes in front of the header.
const MAX_HEADER_BYTES: u64 = 10_012;

impl Array {
    /// The most elements of one array.
    pub const MAX_ELEMENTS: usize = 1 << 30;

    /// Reads a `.npy` file of floats, integers or booleans, in either byte order and either axis order.
    pub fn read(path: &Path) -> Result<Self> {
        let file = File::open(path).or_input(format_args!("cannot read {}", path.display()))?;
        Self::from_npy(path.display().to_string(), file).or_input(path.display())
    }

    fn from_npy(name: String, mut file: impl Read) -> io::Result<Self> {
        let mut start = Vec::new();
        file.by_ref().take(MAX_HEADER_BYTES).read_to_end(&mut start)?;
        let mut rest = start.as_slice();
        let header = read_header(&mut rest)?;
        let shape: Vec<usize> = header.shape().iter().map(|&extent| extent as usize).collect();
        let elements = shape.iter().try_fold(1, |product: usize, &extent| product.checked_mul(extent.max(1)));
        if elements.is_none_or(|elements| elements > Self::MAX_ELEMENTS) {
            return Err(io::Error::other(format!("the shape {shape:?} has more than 2^30 elements")));
        }
        let order = header.order();
        let data = NpyFile::with_header(header, io::BufReader::new(rest.chain(file)));
        let (dtype, values) = read_values(data).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                io::Error::other(format!("it is cut short for its shape {shape:?}"))
            }
            _ => error,
        })?;
        let mut array = Self { name, dtype, shape, values };
        if order == Order::Fortran {
            let in_file = |position| {
                let axes = array.index_of(position).into_iter().zip(&array.shape).rev();
                array.values[axes.fold(0, |at, (coordinate, extent)| at * extent + coordinate)]
            };
            array.values = (0..array.values.len()).map(in_file).collect();
        }
        Ok(array)
    }

    /// Writes a `.npy` file atomically. A type that NumPy lacks is written as `f32`.
    pub fn write(&self, path: &Path) -> Result<()> {
        let bytes = match self.dtype {
            Some(DType::F16) => self.to_npy(f16::from_f64),
            Some(DType::S8) => self.to_npy(|value| value as i8),
            Some(DType::S16) => self.to_npy(|value| value as i16),
            Some(DType::S32) => self.to_npy(|value| value as i32),
            Some(DType::S64) => self.to_npy(|value| value as i64),
            Some(DType::U8) => self.to_npy(|value| value as u8),
            Some(DType::U16) => self.to_npy(|value| value as u16),
            Some(DType::U32) => self.to_npy(|value| value as u32),
            Some(DType::U64) => self.to_npy(|value| value as u64),
            Some(DType::F64) | None => self.to_npy(|value| value),
            Some(_) => self.to_npy(|value| value as f32),
        };
        files::write_atomic(path, &bytes.map_err(|cause| Error::failed(cause).at(path.display()))?)
    }

    fn to_npy<T: npyz::AutoSerialize>(&self, convert: impl Fn(f64) -> T) -> io::Result<Vec<u8>> {
        let shape: Vec<u64> = self.shape.iter().map(|&extent| extent as u64).collect();
        let mut bytes = Vec::new();
        let mut writer =
            npyz::WriteOptions::new().default_dtype().shape(&shape).writer(&mut bytes).begin_nd()?;
        writer.extend(self.values.iter().map(|&value| convert(value)))?;
        writer.finish()?;
        Ok(bytes)
    }
}

/// Takes the header off the front of `bytes`.
fn read_header(bytes: &mut &[u8]) -> io::Result<NpyHeader> {
    let refuse = |cause: &str| Err(io::Error::other(cause));
    if bytes.starts_with(b"PK") {
        return refuse("this is an archive such as .npz; save one array with numpy.save");
    }
    let (length_bytes, text) = match bytes.strip_prefix(MAGIC) {
        Some([1, _, rest @ ..]) if rest.len() >= 2 => rest.split_at(2),
        Some([_, _, rest @ ..]) if rest.len() >= 4 => rest.split_at(4),
        _ => return refuse("this is not a .npy file; write it with numpy.save"),
    };
    let length = length_bytes.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    let Some(text) = text.get(..length) else { return refuse("its header is cut short, or too long") };
    // A plain array has one dictionary and one tuple. The parser's time grows exponentially with nesting.
    if text.iter().filter(|byte| b"{[(".contains(byte)).count() > 2 {
        return refuse("it holds records; save a plain array of numbers");
    }
    NpyHeader::from_reader(bytes)
        .or_else(|_| refuse("its header is damaged, or names a type that NumPy lacks"))
}

fn read_values<R: Read>(file: NpyFile<R>) -> io::Result<(Option<DType>, Vec<f64>)> {
    fn widen<T: npyz::Deserialize>(file: NpyFile<impl Read>, to_f64: fn(T) -> f64) -> io::Result<Vec<f64>> {
        file.data().map_err(io::Error::other)?.map(|value| value.map(to_f64)).collect()
    }
    let stored = file.dtype();
    let kind = match &stored {
        npyz::DType::Plain(plain) => Some((plain.type_char(), plain.size_field())),
        _ => None,
    };
    Ok(match kind {
        Some((TypeChar::Float, 2)) => (Some(DType::F16), widen(file, f16::to_f64)?),
        Some((TypeChar::Float, 4)) => (Some(DType::F32), widen::<f32>(file, f64::from)?),
        Some((TypeChar::Float, 8)) => (Some(DType::F64), widen::<f64>(file, f64::from)?),
        Some((TypeChar::Int, 1)) => (Some(DType::S8), widen::<i8>(file, f64::from)?),
        Some((TypeChar::Int, 2)) => (None, widen::<i16>(file, f64::from)?),
        Some((TypeChar::Int, 4)) => (Some(DType::S32), widen::<i32>(file, f64::from)?),
        Some((TypeChar::Int, 8)) => (None, widen(file, |value: i64| value as f64)?),
        Some((TypeChar::Uint, 1)) => (None, widen::<u8>(file, f64::from)?),
        Some((TypeChar::Uint, 2)) => (None, widen::<u16>(file, f64::from)?),
        Some((TypeChar::Uint, 4)) => (None, widen::<u32>(file, f64::from)?),
        Some((TypeChar::Uint, 8)) => (None, widen(file, |value: u64| value as f64)?),
        Some((TypeChar::Bool, 1)) => (None, widen::<bool>(file, f64::from)?),
        _ => {
            let cause = format!("its type is {}; save real numbers, such as float32", stored.descr());
            return Err(io::Error::other(cause));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Result<Array, String> {
        let header = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
        let file = [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat();
        Array::from_npy(String::new(), file.as_slice()).map_err(|error| error.to_string())
    }

    #[test]
    fn byte_order_and_axis_order_are_undone() {
        let data: Vec<u8> = [1i16, 4, 2, 5, 3, -6].iter().flat_map(|value| value.to_be_bytes()).collect();
        let array = read("'>i2'", "True", "(2, 3)", &data).unwrap();
        assert_eq!((array.shape, array.values), (vec![2, 3], vec![1.0, 2.0, 3.0, 4.0, 5.0, -6.0]));
    }

    #[test]
    fn what_is_no_array_of_numbers_is_refused() {
        let error = |descr, shape| read(descr, "False", shape, &[0; 16]).unwrap_err();
        assert!(error("'<f4'", "(5,)").contains("cut short"));
        assert!(error("'<f4'", "(100000, 100000)").contains("more than 2^30"));
        assert!(error("'<c8'", "(1,)").contains("real numbers"));
        assert!(error("[('x', '<f4')]", "(1,)").contains("records"));
        assert!(error("'<f4'", "(-1,)").contains("damaged"));
    }
}
