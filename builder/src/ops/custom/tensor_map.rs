//! A buffer that a kernel takes as a `CUtensorMap`, or as one of Triton's tensor descriptors.

use kernelpack::{
    DType,
    format::{self, Argument, Expr, Fill, MAX_RANK, Pointer, TensorMap},
};

use super::{
    compile::Passing,
    draft::{Draft, product},
    formula::{Formula, Reads, Scope},
    python::Value,
};
use crate::{
    Result,
    input::{array::element, toml::Node},
    operation::shape::VECTOR_BYTES,
};

/// The limits of `cuTensorMapEncodeTiled`.
const MAX_BOX: i64 = 256;
const MAX_STRIDE_BYTES: i64 = (1 << 40) - 1;
/// The bytes of a swizzled row, by their `CUtensorMapSwizzle`.
const SWIZZLES: [i64; 4] = [0, 32, 64, 128];

/// An argument's `map`. Its lists have the outermost dimension first, as an array's shape does.
pub(super) struct Tensor {
    shape: Vec<Formula>,
    /// In elements. Without them, it is contiguous.
    strides: Vec<Formula>,
    box_sizes: Vec<Formula>,
    swizzle: Option<Formula>,
    fill: Fill,
}

impl Tensor {
    pub fn read(node: Node, dtype: DType, scope: &Scope) -> Result<Self> {
        let fields = node.table(&["shape", "strides", "box", "swizzle", "fill"])?;
        let list = fields.require("shape", r#"["m", "k"]"#)?;
        let shape = scope.formulas(Some(list), Reads::All)?;
        if shape.len() > MAX_RANK {
            return Err(list.error(format_args!("a tensor map has {MAX_RANK} dimensions at most")));
        }
        let like_shape = |list: Node, reads| match scope.formulas(Some(list), reads)? {
            own if own.len() == shape.len() => Ok(own),
            _ => Err(list.error(format_args!("give {}, as `shape` has", shape.len()))),
        };
        let fill = |node: Node| match node.text()?.to_lowercase().as_str() {
            "zero" => Ok(Fill::Zero),
            "nan" if !element::is_integer(dtype) && dtype.bytes() > 1 => Ok(Fill::Nan),
            _ => Err(node.error("`fill` is \"zero\" or, for floats of 16 bits or more, \"nan\"")),
        };
        Ok(Self {
            strides: fields.read("strides", |list| like_shape(list, Reads::All))?.unwrap_or_default(),
            box_sizes: like_shape(fields.require("box", "[64, 64]")?, Reads::Tunables)?,
            swizzle: fields.read("swizzle", |node| scope.formula(node, Reads::Tunables))?,
            fill: fields.read("fill", fill)?.unwrap_or(Fill::Zero),
            shape,
        })
    }

    pub fn box_sizes(&self, values: &[Value]) -> Result<Vec<i64>> {
        self.box_sizes.iter().map(|size| size.integer(values)).collect()
    }

    /// The parameters that stand for it. A call is legal only if TMA can take its sizes and strides.
    pub fn arguments(
        &self,
        draft: &mut Draft,
        start: Pointer,
        dtype: DType,
        passing: &Passing,
    ) -> Result<Vec<Argument>> {
        let (shape, strides) = self.layout(draft.values)?;
        let (last, outer) = strides.split_last().expect("a list in a profile is not empty");
        draft.guard(last.clone().equals(1));
        shape.iter().for_each(|size| draft.guard(Expr::from(0).less_than(size.clone())));
        // A copy's coordinates are signed 32-bit integers.
        let sizes: Vec<_> = shape.into_iter().map(|size| draft.within(size, 0, i32::MAX.into())).collect();
        let mut stride_bytes = Vec::new();
        for bytes in outer.iter().rev().map(|stride| stride.clone() * i64::from(dtype.bytes())) {
            draft.guard((bytes.clone() % VECTOR_BYTES).equals(0));
            stride_bytes.push(draft.within(bytes, 0, MAX_STRIDE_BYTES));
        }
        let map = |swizzle: u32, box_sizes: &[i64]| {
            let box_sizes = Vec::from_iter(box_sizes.iter().rev().map(|&size| size as u32));
            let sizes = sizes.iter().rev().copied().collect();
            let map = TensorMap::tiled(start, data_type(dtype), swizzle, sizes, stride_bytes, &box_sizes);
            Argument::TensorMap(Box::new(TensorMap { fill: self.fill, ..map }))
        };
        let (own, flags) = match passing {
            Passing::Descriptor { map, flags } => (map, *flags),
            Passing::AsDeclared => {
                let (swizzle, box_sizes) = self.declared_box(draft.values, dtype)?;
                return Ok(vec![map(swizzle, &box_sizes)]);
            }
            Passing::Undecided | Passing::Pointer | Passing::CompiledIn => return Ok(Vec::new()),
        };
        let strides: Vec<_> = strides.into_iter().map(|stride| draft.derive(stride)).collect();
        let tensor = match own {
            Some(own) => vec![map(own.swizzle, &own.box_sizes)],
            None => self.without_tma(start, sizes.iter().chain(&strides), flags),
        };
        let layout =
            sizes.iter().copied().map(Argument::Int32).chain(strides.into_iter().map(Argument::Int64));
        Ok(tensor.into_iter().chain(layout).collect())
    }

    fn layout(&self, values: &[Value]) -> Result<(Vec<Expr>, Vec<Expr>)> {
        let lower = |list: &[Formula]| list.iter().map(|one| one.lower(values)).collect::<Result<Vec<_>>>();
        let shape = lower(&self.shape)?;
        let strides = if self.strides.is_empty() {
            (1..=shape.len()).map(|inner| product(&shape[inner..])).collect()
        } else {
            lower(&self.strides)?
        };
        Ok((shape, strides))
    }

    /// The swizzle and the box, if the driver would take them. If not, that is the failure of one configuration.
    fn declared_box(&self, values: &[Value], dtype: DType) -> Result<(u32, Vec<i64>)> {
        let (sizes, span) =
            (self.box_sizes(values)?, self.swizzle.as_ref().map_or(Ok(0), |one| one.integer(values))?);
        let row_bytes = sizes[sizes.len() - 1].saturating_mul(dtype.bytes().into());
        let fault = match SWIZZLES.iter().position(|&bytes| bytes == span) {
            None => "a `swizzle` is 0, 32, 64 or 128 bytes",
            _ if sizes.iter().any(|size| !(1..=MAX_BOX).contains(size)) => {
                "each size of a box is from 1 to 256"
            }
            _ if row_bytes % VECTOR_BYTES != 0 => "the rows of a box are a multiple of 16 bytes",
            Some(1..) if row_bytes > span => "the rows of a box are no longer than its `swizzle`",
            Some(swizzle) => return Ok((swizzle as u32, sizes)),
        };
        Err(crate::Error::failed(format!("it has a box of {sizes:?} with a swizzle of {span}, but {fault}")))
    }

    /// Before Hopper, Triton takes a pointer, the shape and the strides in place of a map.
    fn without_tma<'a>(
        &self,
        start: Pointer,
        layout: impl Iterator<Item = &'a format::Value>,
        flags: usize,
    ) -> Vec<Argument> {
        let flag = |index| Argument::Bits(i64::from(index == 0 && self.fill == Fill::Nan).into(), 1);
        let layout = layout.copied().map(Argument::Int64);
        [Argument::Pointer(start)].into_iter().chain(layout).chain((0..flags).map(flag)).collect()
    }
}

/// The `CUtensorMapDataType`, which a reduction adds in. One that has no type of its own is moved as bits.
fn data_type(dtype: DType) -> u32 {
    match (dtype, dtype.bytes()) {
        (DType::S32, _) => 3,
        (DType::U64, _) => 4,
        (DType::S64, _) => 5,
        (DType::F16, _) => 6,
        (DType::F32, _) => 7,
        (DType::F64, _) => 8,
        (DType::Bf16, _) => 9,
        (_, bytes) => bytes.ilog2(),
    }
}
