//! The parameters of the tiled kernels and of their reducer.

use kernelpack::{
    DType,
    format::{self, Argument},
};

use crate::{
    launch::{draft::constant, parameters::KernelParameters},
    ptx::{Param, TensorMap},
    tiled::{
        blueprint::Blueprint,
        epilogue::destination::{Destination, Matrices, MatrixParams},
        loader::{Transfer, gather},
        scheduler::{Grid, Tiling, WORK_ITEMS},
    },
};

/// A and B. In a convolution, the weights' stride is from one group to the next.
pub const OPERANDS: [MatrixParams; 2] =
    [MatrixParams::new("a", "lda", "stride_a"), MatrixParams::new("b", "ldb", "stride_b")];
pub const MAPS: [Param<TensorMap>; 2] = [Param::new("map_a"), Param::new("map_b")];
/// What the reducer must be told, since it serves every kernel.
pub const TILE_ROWS: Param<u32> = Param::new("tile_rows");
pub const TILE_COLUMNS: Param<u32> = Param::new("tile_columns");
pub const PARTS: Param<u32> = Param::new("parts");

/// What a launch of a tiled kernel is given. The default is enough to declare the parameters.
#[derive(Default)]
pub struct Arguments {
    pub operands: [Option<Matrices>; 2],
    pub maps: Vec<format::TensorMap>,
    pub gather: gather::Arguments,
    pub tiling: Tiling,
    pub destination: Destination,
}

impl Arguments {
    pub fn main(&self, blueprint: &Blueprint) -> KernelParameters {
        let mut parameters = KernelParameters::default();
        if blueprint.transfer == Transfer::Tma {
            parameters.declarations.extend(MAPS.map(Param::map_declaration));
            parameters.arguments.extend(self.maps.iter().map(|map| Argument::TensorMap(map.clone().into())));
        }
        if blueprint.grid == Grid::Persistent {
            parameters = parameters.int(WORK_ITEMS, self.tiling.work_items);
        }
        for (side, operand) in OPERANDS.iter().enumerate() {
            parameters = match blueprint.gather_of(side) {
                Some(kind) => self.gather.add_to(parameters, kind),
                None => operand.add_to(parameters, self.operands[side]),
            };
        }
        self.destination.add_to(self.tiling.add_to(parameters), blueprint.dtype)
    }

    /// For tiles of so many rows and columns.
    pub fn reducer(&self, dtype: DType, tile: [u32; 2]) -> KernelParameters {
        let own = KernelParameters::default()
            .ints([TILE_ROWS, TILE_COLUMNS], tile.map(constant))
            .int(PARTS, self.tiling.parts);
        self.destination.add_to(self.tiling.add_to(own), dtype)
    }
}
