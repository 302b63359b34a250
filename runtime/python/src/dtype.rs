//! Element types, as Python, DLPack and the CUDA array interface spell them.

use dlpark::ffi::{DLDataType, DLDataTypeCode};
use kernelpack::DType;
use pyo3::prelude::*;

use crate::error::{Result, raise};

pub struct Spelling {
    pub dtype: DType,
    /// PyTorch's, which is also numpy's where that has the type.
    pub name: &'static str,
    pub dlpack: DLDataType,
    /// The array interface has none for the types that numpy lacks.
    pub typestr: Option<&'static str>,
}

const fn spelling(
    dtype: DType,
    name: &'static str,
    code: DLDataTypeCode,
    typestr: Option<&'static str>,
) -> Spelling {
    Spelling { dtype, name, dlpack: DLDataType::scalar(code, dtype.bytes() as u8 * 8), typestr }
}

static SPELLINGS: &[Spelling] = &[
    spelling(DType::F16, "float16", DLDataTypeCode::FLOAT, Some("<f2")),
    spelling(DType::Bf16, "bfloat16", DLDataTypeCode::BFLOAT, None),
    spelling(DType::F32, "float32", DLDataTypeCode::FLOAT, Some("<f4")),
    spelling(DType::F64, "float64", DLDataTypeCode::FLOAT, Some("<f8")),
    spelling(DType::E4m3, "float8_e4m3fn", DLDataTypeCode::FLOAT8_E4M3FN, None),
    spelling(DType::E5m2, "float8_e5m2", DLDataTypeCode::FLOAT8_E5M2, None),
    spelling(DType::S8, "int8", DLDataTypeCode::INT, Some("|i1")),
    spelling(DType::S16, "int16", DLDataTypeCode::INT, Some("<i2")),
    spelling(DType::S32, "int32", DLDataTypeCode::INT, Some("<i4")),
    spelling(DType::S64, "int64", DLDataTypeCode::INT, Some("<i8")),
    spelling(DType::U8, "uint8", DLDataTypeCode::UINT, Some("|u1")),
    spelling(DType::U16, "uint16", DLDataTypeCode::UINT, Some("<u2")),
    spelling(DType::U32, "uint32", DLDataTypeCode::UINT, Some("<u4")),
    spelling(DType::U64, "uint64", DLDataTypeCode::UINT, Some("<u8")),
];

pub fn spelling_of(dtype: DType) -> &'static Spelling {
    let found = SPELLINGS.iter().find(|one| one.dtype == dtype.storage());
    found.expect("every type of the runtime's is listed")
}

pub fn name(dtype: DType) -> &'static str {
    spelling_of(dtype).name
}

/// The type with a spelling. An error says that `given` is none of ours.
pub fn find(is_it: impl Fn(&Spelling) -> bool, given: impl FnOnce() -> String) -> Result<DType> {
    if let Some(found) = SPELLINGS.iter().find(|one| is_it(one)) {
        return Ok(found.dtype);
    }
    let known = Vec::from_iter(SPELLINGS.iter().map(|one| one.name)).join(", ");
    raise!(PyTypeError, "{}, and kernelpack takes only {known}", given())
}

/// A `dtype` argument: a name, or a type of numpy's or PyTorch's.
pub fn parse(argument: &Bound<PyAny>) -> Result<DType> {
    let text = argument.getattr_opt("__name__")?.unwrap_or_else(|| argument.clone()).to_string();
    let text = text.strip_prefix("torch.").unwrap_or(&text);
    let alias = text.parse().ok().filter(|dtype: &DType| dtype.name() == text);
    find(|one| one.name == text || Some(one.dtype) == alias, || format!("`dtype` is {text}"))
}
