//! Each kernel's parameters beside the arguments that a launch passes for them, so that the two
//! cannot drift apart.

use kernelpack::{
    DType,
    format::{self, Argument, Value, gemm as call},
};

use super::Blueprint;
use crate::{
    Math,
    epilogue::output,
    ptx::{Declaration, Param, TensorMap},
    scheduler,
};

/// A and B as pointers.
pub const MATRICES: [Param<u64>; 2] = [Param::new("a"), Param::new("b")];
pub const LEADING: [Param<u32>; 2] = [Param::new("lda"), Param::new("ldb")];
pub const STRIDES: [Param<u64>; 2] = [Param::new("stride_a"), Param::new("stride_b")];
/// A and B as tensor maps.
pub const MAPS: [Param<TensorMap>; 2] = [Param::new("map_a"), Param::new("map_b")];
/// All work items, of which a persistent block takes every so many.
pub const WORK_ITEMS: Param<u32> = Param::new("work_items");
/// What the reducer must be told, since it serves every kernel.
pub const TILE_ROWS: Param<u32> = Param::new("tile_rows");
pub const TILE_COLUMNS: Param<u32> = Param::new("tile_columns");
pub const PARTS: Param<u32> = Param::new("parts");

/// The values of the scheduler's parameters with these names.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub tiles_m: Value,
    pub tiles_n: Value,
    pub band: Value,
    pub whole_tiles: Value,
    pub split_tiles: Value,
    pub parts: Value,
    pub part_k: Value,
    pub work_items: Value,
    pub slot_rows: Value,
    pub slot_columns: Value,
}

impl Tiling {
    /// Enough where only the declarations matter.
    pub const BLANK: Self = {
        let zero = Value::Const(0);
        Self {
            tiles_m: zero,
            tiles_n: zero,
            band: zero,
            whole_tiles: zero,
            split_tiles: zero,
            parts: zero,
            part_k: zero,
            work_items: zero,
            slot_rows: zero,
            slot_columns: zero,
        }
    };
}

/// A kernel's parameters, each with its argument.
#[derive(Default)]
pub struct Signature {
    pub declarations: Vec<Declaration>,
    pub arguments: Vec<Argument>,
}

impl Signature {
    /// The main kernel's. Only one that uses TMA takes `maps`.
    pub fn main(blueprint: &Blueprint, tiling: &Tiling, maps: Option<[format::TensorMap; 2]>) -> Self {
        let mut signature = Self::default();
        if blueprint.math == Math::Wgmma {
            signature.declarations.extend(MAPS.map(Param::map_declaration));
            signature.arguments.extend(maps.into_iter().flatten().map(|map| Argument::TensorMap(map.into())));
            signature.int(WORK_ITEMS, tiling.work_items);
        } else {
            signature.pointer(MATRICES[0], call::A).pointer(MATRICES[1], call::B);
            signature.int(LEADING[0], call::LDA).int(LEADING[1], call::LDB);
        }
        signature.long(STRIDES[0], call::STRIDE_A).long(STRIDES[1], call::STRIDE_B);
        signature.int(scheduler::K, call::K).int(scheduler::PART_K, tiling.part_k);
        signature.with_output(blueprint.dtype, tiling)
    }

    /// The reducer's, for tiles of so many rows and columns.
    pub fn reducer(dtype: DType, tiling: &Tiling, [rows, columns]: [u32; 2]) -> Self {
        let mut signature = Self::default();
        signature
            .int(TILE_ROWS, i64::from(rows))
            .int(TILE_COLUMNS, i64::from(columns))
            .int(PARTS, tiling.parts);
        signature.with_output(dtype, tiling)
    }

    /// Adds what finding an output tile and writing it take.
    fn with_output(mut self, dtype: DType, tiling: &Tiling) -> Self {
        self.int(scheduler::M, call::M)
            .int(scheduler::N, call::N)
            .int(scheduler::TILES_M, tiling.tiles_m)
            .int(scheduler::TILES_N, tiling.tiles_n)
            .int(scheduler::BAND, tiling.band)
            .int(scheduler::WHOLE_TILES, tiling.whole_tiles)
            .int(scheduler::SPLIT_TILES, tiling.split_tiles)
            .int(scheduler::SLOT_ROWS, tiling.slot_rows)
            .int(scheduler::SLOT_COLUMNS, tiling.slot_columns)
            .add(scheduler::WORKSPACE.declaration(), Argument::Workspace)
            .pointer(output::C, call::C)
            .long(output::STRIDE_C, call::STRIDE_C)
            .pointer(output::BIAS, call::BIAS)
            .pointer(output::SCALE_A, call::SCALE_A)
            .pointer(output::SCALE_B, call::SCALE_B)
            .int(output::LDC, call::LDC)
            .int(output::ALIGN_C, call::ALIGN_C)
            .int(output::OUTPUT_TYPE, call::OUTPUT_TYPE)
            .int(output::ACTIVATION, call::ACTIVATION);
        if dtype == DType::F64 {
            self.add(output::alpha::<f64>().declaration(), Argument::ScalarF64(call::ALPHA));
            self.add(output::beta::<f64>().declaration(), Argument::ScalarF64(call::BETA));
        } else {
            self.add(output::alpha::<f32>().declaration(), Argument::ScalarF32(call::ALPHA));
            self.add(output::beta::<f32>().declaration(), Argument::ScalarF32(call::BETA));
        }
        self
    }

    fn add(&mut self, declaration: Declaration, argument: Argument) -> &mut Self {
        self.declarations.push(declaration);
        self.arguments.push(argument);
        self
    }

    fn int(&mut self, parameter: Param<u32>, value: impl Into<Value>) -> &mut Self {
        self.add(parameter.declaration(), Argument::Int32(value.into()))
    }

    fn long(&mut self, parameter: Param<u64>, value: impl Into<Value>) -> &mut Self {
        self.add(parameter.declaration(), Argument::Int64(value.into()))
    }

    fn pointer(&mut self, parameter: Param<u64>, operand: u8) -> &mut Self {
        self.add(parameter.declaration(), Argument::Operand(operand))
    }
}
