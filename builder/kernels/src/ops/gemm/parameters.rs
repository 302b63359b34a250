//! The parameters of the tiled kernels.

use kernelpack::format::{self, Argument, Value, gemm::Variant};

use crate::{
    launch::parameters::KernelParameters,
    ptx::{Param, TensorMap},
    tiled::{
        blueprint::Blueprint,
        epilogue::{
            Store,
            destination::{Destination, MAP_C, Matrices, MatrixParams},
        },
        loader::{Transfer, gather, im2col::VOLUME_MAP},
        main_loop::block_scales,
        scheduler::Tiling,
        weights::loader::{self as weights, RECORDS_MAP},
    },
};

/// A and B. In a convolution, the weights' stride is from one group to the next.
pub const OPERANDS: [MatrixParams; 2] =
    [MatrixParams::new("a", "lda", "stride_a"), MatrixParams::new("b", "ldb", "stride_b")];
pub const MAPS: [Param<TensorMap>; 2] = [Param::new("map_a"), Param::new("map_b")];
pub const HAS_CONSTANT_WEIGHTS: Param<u32> = Param::new("has_constant_weights");

/// What a launch of a tiled kernel is given. The default is enough to declare the parameters.
#[derive(Default)]
pub struct Arguments {
    pub operands: [Option<Matrices>; 2],
    pub maps: Vec<format::TensorMap>,
    pub gather: gather::Arguments,
    pub weights: weights::Arguments,
    pub block_scales: block_scales::Arguments,
    pub tiling: Tiling,
    pub destination: Destination,
    pub has_constant_weights: Value,
}

impl Arguments {
    pub fn of(&self, blueprint: &Blueprint) -> KernelParameters {
        let mut parameters = KernelParameters::default();
        if blueprint.transfer == Transfer::Tma {
            let map_c = (blueprint.store() == Store::Tma).then_some(MAP_C);
            let records = blueprint.weights().filter(|tile| tile.parts().len() > 1).map(|_| RECORDS_MAP);
            let maps =
                MAPS.into_iter().chain(records).chain(map_c).chain(blueprint.gather.map(|_| VOLUME_MAP));
            parameters.declarations.extend(maps.map(Param::map_declaration));
            parameters.arguments.extend(self.maps.iter().map(|map| Argument::TensorMap(map.clone().into())));
            parameters = parameters.int(HAS_CONSTANT_WEIGHTS, self.has_constant_weights);
        }
        for (side, operand) in OPERANDS.iter().enumerate() {
            parameters = match blueprint.gather_of(side) {
                Some(kind) => self.gather.add_to(parameters, kind, blueprint.gather_share()),
                None => operand.add_to(parameters, self.operands[side]),
            };
        }
        let parameters = match blueprint.variant {
            Variant::Quantized(_) => self.weights.add_to(parameters),
            Variant::BlockScaled => self.block_scales.add_to(parameters),
            Variant::Plain | Variant::Gated | Variant::Scaled | Variant::Grouped => parameters,
        };
        let parameters = self.tiling.add_to(parameters, blueprint);
        if blueprint.is_gated() {
            return self.destination.add_gated_to(parameters);
        }
        let parameters = self.destination.add_to(parameters, blueprint.dtype);
        if blueprint.gather.is_some() {
            parameters
        } else {
            self.destination.add_dense_to(parameters, blueprint)
        }
    }
}
