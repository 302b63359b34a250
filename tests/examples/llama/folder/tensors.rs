//! The tensors of one safetensors file or of several shards. Only one at a time is in the host's memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    error::Error,
    fs::File,
    io::{BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use kernelpack::DType;
use kernelpack_tests::session::{Result, at};
use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};
use serde::Deserialize;

use super::read_json;
use crate::model::{Float, decode};

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, PathBuf>,
}

struct Stored {
    file: PathBuf,
    /// Where the file's data starts, which the tensor's offsets count from.
    data_start: u64,
    info: TensorInfo,
}

/// Those that have not been taken yet.
pub struct Tensors(BTreeMap<String, Stored>);

impl Tensors {
    pub fn open(folder: &Path) -> Result<Self> {
        let (whole, index) = (folder.join("model.safetensors"), folder.join("model.safetensors.index.json"));
        let files: BTreeSet<_> = match whole.exists() || !index.exists() {
            true => [whole].into(),
            false => {
                read_json::<Index>(&index)?.weight_map.values().map(|shard| folder.join(shard)).collect()
            }
        };
        let mut tensors = BTreeMap::new();
        for file in files {
            let (data_start, header) = read_header(&file).map_err(at(&file))?;
            for (name, info) in header.tensors() {
                tensors.insert(name, Stored { file: file.clone(), data_start, info: info.clone() });
            }
        }
        // Older checkpoints store these, though they follow from config.json.
        tensors.retain(|name, _| !name.ends_with(".rotary_emb.inv_freq"));
        Ok(Self(tensors))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn dtype(&self, name: &str) -> Result<DType> {
        match self.0.get(name).ok_or_else(|| format!("the tensor `{name}` is missing"))?.info.dtype {
            Dtype::BF16 => Ok(DType::Bf16),
            Dtype::F16 => Ok(DType::F16),
            Dtype::F32 => Ok(DType::F32),
            other => Err(format!("`{name}` has the type {other}; expected BF16, F16 or F32").into()),
        }
    }

    /// A tensor's values, rounded to `T`.
    pub fn take<T: Float>(&mut self, name: &str, shape: &[usize]) -> Result<Vec<T>> {
        let dtype = self.dtype(name)?;
        let stored = &self.0[name];
        if stored.info.shape != shape {
            let found = &stored.info.shape;
            return Err(format!("`{name}` has the shape {found:?}, but config.json gives {shape:?}").into());
        }
        let bytes = stored.read().map_err(at(&stored.file))?;
        self.0.remove(name);
        Ok(decode(&bytes, dtype))
    }

    /// Fails if a tensor is left over: without its layer, the text would be wrong.
    pub fn finish(self) -> Result<()> {
        let unused = self.0.keys().next();
        unused.map_or(Ok(()), |name| Err(format!("the model of config.json has no use for `{name}`").into()))
    }
}

impl Stored {
    fn read(&self) -> Result<Vec<u8>> {
        let (start, end) = self.info.data_offsets;
        let (mut file, mut bytes) = (File::open(&self.file)?, vec![0; end - start]);
        file.seek(SeekFrom::Start(self.data_start + start as u64))?;
        file.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

/// The header's size and contents. The library's own reader wants the whole file in memory.
fn read_header(path: &Path) -> Result<(u64, Metadata)> {
    let (mut file, mut length) = (BufReader::new(File::open(path)?), [0; 8]);
    let refusal = |error: &dyn Error| format!("not a safetensors file: {error}");
    file.read_exact(&mut length).map_err(|error| refusal(&error))?;
    let header: Metadata = serde_json::from_reader(file.by_ref().take(u64::from_le_bytes(length)))
        .map_err(|error| refusal(&error))?;
    let data_start = file.stream_position()?;
    let (has, needs) = (file.get_ref().metadata()?.len() - data_start, header.data_len() as u64);
    if has < needs {
        return Err(format!("it is cut short: its tensors have {has} of their {needs} bytes").into());
    }
    Ok((data_start, header))
}
