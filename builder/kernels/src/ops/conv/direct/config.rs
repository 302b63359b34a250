//! The direct convolutions: their spelling, and which are worth timing.

use std::fmt;

use kernelpack::{
    Algorithm, DType, Gpu, TensorLayout,
    format::{Expr, conv as call, operands},
};

use super::{loops, stencil, store, transposed};
use crate::{
    config::{
        Unfit,
        fields::{Fields, ParseError, listed, named, number, numbers},
        require_all,
    },
    launch::draft::{Draft, constant, is_multiple, of, operand},
    ops::{
        conv::Signature,
        kernel_id::KernelId,
        recipe::{RecipeBuilder, Task},
    },
    ptx::{Bounds, Param, Ptx},
    streaming::{self, Isa, Launch},
};

pub(super) const THREADS: u32 = 128;
pub(super) const SOURCE: Param<u64> = Param::new("input");
pub(super) const WEIGHT: Param<u64> = Param::new("weight");

/// What a thread computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Role {
    /// One filter, over all channels of its group.
    Filter,
    /// A vector of filters, each of which has its own channel.
    Depthwise,
    /// A vector of filters, all of which read the same few channels.
    FewChannels,
    /// One of few filters, over its share of the vectors of channels. A team adds the shares up.
    FewFilters,
}

const ROLES: [(Role, &str); 4] = [
    (Role::Filter, "filter"),
    (Role::Depthwise, "depthwise"),
    (Role::FewChannels, "few_channels"),
    (Role::FewFilters, "few_filters"),
];

/// A square window without dilation, in two dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Stencil {
    pub side: u32,
    pub stride: u32,
}

/// All that decides a direct kernel's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kernel {
    /// `None` for any window.
    pub(super) stencil: Option<Stencil>,
    pub(super) role: Role,
    pub(super) is_transposed: bool,
    pub(super) layout: TensorLayout,
    pub(super) dtype: DType,
    pub(super) isa: Isa,
}

/// A direct convolution's tunables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Config {
    dtype: DType,
    stencil: Option<Stencil>,
    role: Role,
    is_transposed: bool,
    isa: Isa,
    /// The threads that share an output.
    team: u32,
}

impl Kernel {
    pub(super) fn channels_last(self) -> bool {
        self.layout == TensorLayout::Nhwc
    }

    pub(super) fn sum_bytes(self) -> u32 {
        self.dtype.accumulator().bytes()
    }

    /// The weights that a thread holds for each tap. A large window leaves registers for half as many.
    pub(super) fn vector(self) -> u32 {
        match (self.role, self.stencil) {
            (Role::Filter, _) => 1,
            (_, Some(Stencil { side: 4.., .. })) => 8 / self.sum_bytes(),
            _ => 16 / self.sum_bytes(),
        }
    }

    /// The channels of one load of the input.
    pub(super) fn channels(self) -> u32 {
        if self.role == Role::FewChannels { 1 } else { self.vector() }
    }

    /// The filters of one thread.
    pub(super) fn filters(self) -> u32 {
        if self.role == Role::FewFilters { 1 } else { self.vector() }
    }

    /// The size of the input, the weight and the output together.
    pub(super) fn unique_bytes(self) -> Expr {
        let read = call::BATCH * call::CHANNELS * call::INPUT_PIXELS
            + call::FILTERS * call::GROUP_CHANNELS * call::TAPS;
        read * constant(self.dtype.bytes()) + store::output_bytes()
    }

    fn launch(self, draft: &mut Draft, team: u32) -> Launch {
        match self.role {
            Role::Filter if self.stencil.is_none() && !self.is_transposed => {
                // Each filter loads the input again, so with more of them a product is many times faster.
                let permits_product = call::ALGORITHMS & constant(1 << Algorithm::Implicit as u32);
                draft.guard(of(call::GROUP_FILTERS).at_most(stencil::FEW).or(permits_product.equals(0)));
            }
            Role::Filter => {}
            Role::Depthwise => draft.guard((call::GROUP_CHANNELS | call::GROUP_FILTERS).equals(1)),
            Role::FewChannels | Role::FewFilters => draft.guard(of(call::GROUPS).equals(1)),
        }
        draft.guard(is_multiple(call::FILTERS, self.filters()));
        if self.channels() > 1 {
            draft.guard(is_multiple(call::CHANNELS, self.channels()));
            draft.guard(is_multiple(
                call::ALIGN_INPUT | call::ALIGN_WEIGHT,
                self.channels() * self.dtype.bytes(),
            ));
        }
        let launch = match self.stencil {
            Some(stencil) => stencil::launch(self, stencil, draft, team),
            None if self.is_transposed => transposed::launch(self, draft),
            None => loops::launch(self, draft),
        };
        let parameters = (launch.parameters.pointer(SOURCE, operand(operands::INPUT)))
            .pointer(WEIGHT, operand(operands::WEIGHT));
        Launch { parameters: store::add_to(self, draft, parameters), ..launch }
    }

    pub(crate) fn generate(self) -> Ptx {
        let Self { stencil, role, is_transposed, layout, dtype, isa } = self;
        let window =
            stencil.map_or("any".to_owned(), |Stencil { side, stride }| format!("{side}x{side}_by{stride}"));
        let name = if is_transposed { "conv_transpose" } else { "conv" };
        let entry = format!("{name}_{dtype}_{layout}_{}_{window}_{}", ROLES[role as usize].1, isa.name());
        let body = match (stencil, dtype.accumulator()) {
            (_, DType::F64) if is_transposed => transposed::body::<f64>,
            (_, DType::S32) if is_transposed => transposed::body::<i32>,
            _ if is_transposed => transposed::body::<f32>,
            (Some(_), DType::F64) => stencil::body::<f64>,
            (Some(_), DType::S32) => stencil::body::<i32>,
            (Some(_), _) => stencil::body::<f32>,
            (None, DType::F64) => loops::body::<f64>,
            (None, DType::S32) => loops::body::<i32>,
            (None, _) => loops::body::<f32>,
        };
        let registers = match stencil {
            Some(stencil) => stencil::registers(self, stencil),
            None if is_transposed => transposed::REGISTERS,
            None => loops::registers(self),
        };
        // The assembler hoists as many loads as its registers allow, and with fewer than these it spills.
        let bounds = Bounds { threads: THREADS, blocks: (65_536 / THREADS / (registers + 24)).max(1) };
        streaming::kernel(entry, bounds, |draft| self.launch(draft, 1), || body(self))
    }
}

impl Config {
    /// The names of [`Config::parameters`].
    pub(crate) const PARAMETERS: [&str; 4] = ["direct_role", "direct_window", "direct_stride", "direct_team"];

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn is_transposed(&self) -> bool {
        self.is_transposed
    }

    /// Scalar instructions multiply `tf32` as the `f32` that it is stored as.
    pub(crate) fn kernel(&self, layout: TensorLayout) -> Kernel {
        let Self { stencil, role, is_transposed, isa, .. } = *self;
        Kernel { stencil, role, is_transposed, layout, dtype: self.dtype.storage(), isa }
    }

    pub(crate) fn check(&self, gpu: &Gpu) -> Result<(), Unfit> {
        self.isa.check(gpu)
    }

    pub(crate) fn validate(&self, layout: TensorLayout) -> Result<(), Unfit> {
        let Self { dtype, stencil, role, team, .. } = *self;
        let is_few = matches!(role, Role::FewChannels | Role::FewFilters);
        require_all([
            (!matches!(dtype, DType::E4m3 | DType::E5m2 | DType::S32), "no direct kernel takes this type"),
            (
                if layout == TensorLayout::Nhwc {
                    role != Role::Filter || stencil.is_none()
                } else {
                    role == Role::Filter
                },
                "the role is `filter` for nchw, and for nhwc only with `stencil=any`",
            ),
            (
                !self.is_transposed || (role, stencil) == (Role::Filter, None),
                "a transposed kernel has `role=filter stencil=any`",
            ),
            (
                stencil.is_none_or(|Stencil { side, stride }| (2..=7).contains(&side) && stride <= 2),
                "a stencil has a side of 2 to 7, and a stride of 1 or 2",
            ),
            (
                !is_few || stencil.is_some_and(|stencil| stencil.side <= 3),
                "few channels or filters need a side of 2 or 3",
            ),
            (
                team == 1 || (role == Role::FewFilters && team.is_power_of_two() && team <= 32),
                "the team is 1, or a power of two up to 32 for few filters",
            ),
        ])
    }

    pub(crate) fn add(&self, recipe: &mut RecipeBuilder, layout: TensorLayout) {
        let kernel = self.kernel(layout);
        let launch = kernel.launch(&mut recipe.draft, self.team);
        recipe.launch(Task::streaming(KernelId::Direct(kernel), launch));
    }

    pub(crate) fn parameters(&self) -> [i64; 4] {
        let Stencil { side, stride } = self.stencil.unwrap_or(Stencil { side: 0, stride: 0 });
        [self.role as u32, side, stride, self.team].map(i64::from)
    }

    pub(crate) fn read(fields: &mut Fields<'_>) -> Result<Self, ParseError> {
        let stencil = |text: &str| match text.split_once('/') {
            Some((window, stride)) => {
                let [side, _] = numbers(window).filter(|[height, width]| height == width)?;
                Some(Some(Stencil { side, stride: number(stride)? }))
            }
            None => (text == "any").then_some(None),
        };
        Ok(Self {
            dtype: fields.take("dtype", "f16", named)?,
            isa: Isa::read(fields)?,
            role: fields
                .take("role", "filter|depthwise|few_channels|few_filters", |text| listed(&ROLES, text))?,
            stencil: fields.take("stencil", "any|3x3/1", stencil)?,
            is_transposed: fields
                .take_if_given("direction", "transposed", |text| (text == "transposed").then_some(()))?
                .is_some(),
            team: fields.take("team", "1", number)?,
        })
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dtype, stencil, role, is_transposed, isa, team } = *self;
        let stencil =
            stencil.map_or("any".to_owned(), |Stencil { side, stride }| format!("{side}x{side}/{stride}"));
        write!(
            f,
            "dtype={dtype} isa={} role={} stencil={stencil} team={team}",
            isa.name(),
            ROLES[role as usize].1
        )?;
        if is_transposed { write!(f, " direction=transposed") } else { Ok(()) }
    }
}

/// The configuration that takes every convolution, at least where the caller forces it.
pub fn required(Signature { dtype, is_transposed, .. }: Signature, gpu: &Gpu) -> Config {
    Config {
        dtype,
        stencil: None,
        role: Role::Filter,
        is_transposed,
        isa: Isa::best(gpu, dtype.bytes() == 2),
        team: 1,
    }
}

/// The candidates, in families that share their kernel.
pub fn space(signature: Signature, gpu: &Gpu) -> Vec<Vec<Config>> {
    // The windows of MobileNet, EfficientNet and ConvNeXt.
    let stencils =
        [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)].map(|(side, stride)| Some(Stencil { side, stride }));
    let mut families = Vec::new();
    for stencil in [None].into_iter().chain(stencils) {
        for (role, _) in ROLES {
            // A last layer does not shrink the image.
            let is_useful = role != Role::FewFilters || stencil.is_some_and(|stencil| stencil.stride == 1);
            let teams: &[u32] = if role == Role::FewFilters { &[4, 8, 16] } else { &[1] };
            let configs =
                teams.iter().map(|&team| Config { stencil, role, team, ..required(signature, gpu) });
            families.push(
                configs.filter(|config| is_useful && config.validate(signature.layout).is_ok()).collect(),
            );
        }
    }
    families.retain(|family: &Vec<_>| !family.is_empty());
    families
}
