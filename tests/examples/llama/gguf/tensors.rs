//! The tensors of a GGUF file.

use std::{collections::BTreeSet, fs::File, io::BufReader, path::Path, sync::Arc};

use cudarc::driver::CudaStream;
use gguf_rs_lib::{format::Metadata, reader::GGUFFileReader, tensor::TensorInfo};
use kernelpack::{DType, QuantizedWeights, WeightFormat};
use kernelpack_tests::session::Result;

use crate::model::{Float, Linear, Weight, decode};

#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    Floats(DType),
    Blocks(WeightFormat),
}

/// Rows as the file has them.
pub struct Matrix {
    /// That of its first tensor.
    name: String,
    pub storage: Storage,
    shape: [usize; 2],
    bytes: Vec<u8>,
}

impl Matrix {
    /// Takes more rows, which are stored alike.
    pub fn append(&mut self, mut more: Self) {
        self.shape[0] += more.shape[0];
        self.bytes.append(&mut more.bytes);
    }

    pub fn row<T: Float>(&self, row: usize) -> Result<Vec<T>> {
        let [rows, columns] = self.shape;
        let bytes = self.bytes.chunks(self.bytes.len() / rows).nth(row).ok_or("there is no such row")?;
        Ok(match self.storage {
            Storage::Floats(dtype) => decode(bytes, dtype),
            Storage::Blocks(format) => self
                .arrange(format, [1, columns], bytes)?
                .row(0)
                .into_iter()
                .flatten()
                .map(T::nearest)
                .collect(),
        })
    }

    pub fn upload<T: Float>(&self, bias: Option<&Vec<T>>, stream: &Arc<CudaStream>) -> Result<Linear<T>> {
        let weight = match self.storage {
            Storage::Floats(dtype) => Weight::Plain(stream.clone_htod(&decode(&self.bytes, dtype))?.into()),
            Storage::Blocks(format) if T::DTYPE == DType::F32 => {
                return Err(format!("`{}` is {format}, which needs --dtype f16 or bf16", self.name).into());
            }
            Storage::Blocks(format) => {
                let weights = self.arrange(format, self.shape, &self.bytes)?;
                Weight::Quantized(weights.quantization(), stream.clone_htod(weights.words())?)
            }
        };
        Ok(Linear { shape: self.shape, weight, bias: bias.map(|bias| stream.clone_htod(bias)).transpose()? })
    }

    fn arrange(&self, format: WeightFormat, shape: [usize; 2], bytes: &[u8]) -> Result<QuantizedWeights> {
        Ok(QuantizedWeights::from_gguf(format, shape, bytes)
            .map_err(|error| format!("`{}`: {error}", self.name))?)
    }
}

pub struct Tensors {
    reader: GGUFFileReader<BufReader<File>>,
    untaken: BTreeSet<String>,
}

impl Tensors {
    pub fn open(path: &Path) -> Result<Self> {
        let reader = GGUFFileReader::new(BufReader::new(File::open(path)?))
            .map_err(|error| format!("cannot read it as GGUF version 3: {error}"))?;
        if reader.metadata().get_u64("split.count").is_some_and(|parts| parts > 1) {
            return Err("it is one part of several; join them with `llama-gguf-split --merge`".into());
        }
        // So that a file which cannot be run is refused before any of it is loaded.
        reader.tensor_infos().iter().try_for_each(|info| storage(info).map(drop))?;
        Ok(Self { untaken: reader.tensor_names().into_iter().map(String::from).collect(), reader })
    }

    pub fn metadata(&self) -> &Metadata {
        self.reader.metadata()
    }

    pub fn has(&self, name: &str) -> bool {
        self.untaken.contains(name)
    }

    /// Its rows, and their length.
    pub fn shape(&self, name: &str) -> Result<[usize; 2]> {
        // The file has the innermost extent first.
        match *self.info(name)?.shape().dims() {
            [columns] => Ok([1, columns as usize]),
            [columns, rows] => Ok([rows as usize, columns as usize]),
            _ => Err(format!("`{name}` is neither a vector nor a matrix").into()),
        }
    }

    pub fn matrix(&mut self, name: &str, shape: [usize; 2]) -> Result<Matrix> {
        let (found, storage) = (self.shape(name)?, storage(self.info(name)?)?);
        if found != shape {
            return Err(format!("`{name}` has the shape {found:?}, but the metadata gives {shape:?}").into());
        }
        let data = self.reader.load_tensor_data(name).map_err(|error| format!("`{name}`: {error}"))?;
        self.untaken.remove(name);
        Ok(Matrix {
            name: name.into(),
            storage,
            shape,
            bytes: data.map_or(Vec::new(), |data| data.as_slice().into()),
        })
    }

    pub fn vector<T: Float>(&mut self, name: &str, length: usize) -> Result<Vec<T>> {
        self.matrix(name, [1, length])?.row(0)
    }

    /// Fails if a tensor is left over: without its layer, the text would be wrong.
    pub fn finish(self) -> Result<()> {
        self.untaken.first().map_or(Ok(()), |name| Err(format!("the model has no use for `{name}`").into()))
    }

    fn info(&self, name: &str) -> Result<&TensorInfo> {
        self.reader.get_tensor_info(name).ok_or_else(|| format!("the tensor `{name}` is missing").into())
    }
}

fn storage(info: &TensorInfo) -> Result<Storage> {
    match info.tensor_type().name() {
        float @ ("F32" | "F16" | "BF16") => Ok(Storage::Floats(float.to_lowercase().parse()?)),
        other => other.to_lowercase().parse().map(Storage::Blocks).map_err(|_| {
            let name = info.name();
            format!("`{name}` has the type {other}; expected Q4_0, Q8_0, Q4_K, Q5_K, Q6_K, F16, BF16 or F32")
                .into()
        }),
    }
}
