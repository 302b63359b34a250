//! What a timing is filed under: a digest of all that decides it, but for the shape and the GPU.
//!
//! A measurement is lost when its key changes, so the text that is digested is frozen here, apart from the
//! pack's format. A new field or variant of that format does not compile until it is spelled below, and must
//! add nothing to the text where it has the meaning that configurations had without it.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::format::{
    Argument, Attribute, Configuration, Expr, Fill, L2Promotion, Launch, Memory, Op, Pointer, Step,
    TensorMap, Token, Traversal, Value, Var,
};
use kernelpack_kernels::KernelId;
use rayon::prelude::*;

use crate::{device::LaunchBundle, operation::Candidate, support::Digest};

/// Makes keys, and remembers the digest of each kernel's PTX.
#[derive(Default)]
pub(crate) struct Keys(BTreeMap<KernelId, Digest>);

impl Keys {
    /// `model` is the cost model's digest, if the timings are its own.
    pub fn of(&mut self, candidates: &[&Candidate], model: Option<&Digest>) -> Vec<Digest> {
        let kernels = candidates.iter().flat_map(|candidate| &candidate.recipe.kernels);
        let new: BTreeSet<_> = kernels.filter(|kernel| !self.0.contains_key(kernel)).collect();
        let digest = |kernel: &KernelId| (*kernel, Digest::of_bytes([&LaunchBundle::kernel(kernel).ptx[..]]));
        self.0.par_extend(new.into_par_iter().map(digest));
        let key = |candidate: &&Candidate| {
            let kernels: Vec<_> = candidate.recipe.kernels.iter().map(|kernel| &self.0[kernel]).collect();
            let model = model.map(|model| [model.to_string(), format!("{:?}", candidate.traits)]);
            key(&candidate.recipe.configuration, &kernels, model)
        };
        candidates.iter().map(key).collect()
    }
}

fn key(launches: &Configuration, kernels: &[&Digest], model: Option<[String; 2]>) -> Digest {
    let kernels = list(kernels, |digest| quoted(&digest.to_string()));
    let model = model.map_or("null".into(), |parts| list(&parts, |part| quoted(part)));
    Digest::of_bytes([format!("[{},{kernels},{model}]", configuration(launches)).as_bytes()])
}

fn configuration(configuration: &Configuration) -> String {
    // The last three describe the launches, and change none.
    let Configuration {
        params,
        guards,
        derived,
        workspace_bytes,
        steps,
        prepared_bytes,
        preparation,
        main_launch: _,
        algorithm: _,
        verified: _,
    } = configuration;
    object([
        ("params", quoted(params)),
        ("guards", list(guards, expression)),
        ("derived", list(derived, expression)),
        ("workspace_bytes", value(workspace_bytes)),
        ("steps", list(steps, step)),
        ("prepared_bytes", value(prepared_bytes)),
        ("preparation", list(preparation, step)),
    ])
}

fn step(step: &Step) -> String {
    match step {
        Step::Launch(Launch { kernel, grid, block, shared_bytes, arguments, attributes }) => {
            let first = [
                ("kernel", kernel.to_string()),
                ("grid", list(grid, value)),
                ("block", list(block, value)),
                ("shared_bytes", value(shared_bytes)),
                ("arguments", list(arguments, argument)),
            ];
            let later = (!attributes.is_empty()).then(|| ("attributes", list(attributes, attribute)));
            tagged("Launch", object(first.into_iter().chain(later)))
        }
        Step::ZeroWorkspace(bytes) => tagged("ZeroWorkspace", value(bytes)),
        Step::Zero(start, bytes) => tagged("Zero", format!("[{},{}]", pointer(start), value(bytes))),
    }
}

fn attribute(attribute: &Attribute) -> String {
    match attribute {
        Attribute::Cluster(blocks) => tagged("Cluster", list(blocks, value)),
        Attribute::DependentLaunch(is_allowed) => tagged("DependentLaunch", value(is_allowed)),
    }
}

fn argument(argument: &Argument) -> String {
    match argument {
        Argument::Int32(integer) => tagged("Int32", value(integer)),
        Argument::Int64(integer) => tagged("Int64", value(integer)),
        Argument::ScalarF32(index) => tagged("ScalarF32", index),
        Argument::ScalarF64(index) => tagged("ScalarF64", index),
        Argument::Pointer(place) => tagged("Pointer", pointer(place)),
        Argument::TensorMap(map) => tagged("TensorMap", tensor_map(map)),
        Argument::Bits(bits, bytes) => tagged("Bits", format!("[{},{bytes}]", value(bits))),
        Argument::Struct { bytes, offsets } => {
            tagged("Struct", format!("[{bytes},{}]", list(offsets, u16::to_string)))
        }
    }
}

fn tensor_map(map: &TensorMap) -> String {
    let TensorMap {
        start,
        data_type,
        swizzle,
        sizes,
        stride_bytes,
        element_strides,
        traversal,
        fill,
        l2_promotion,
    } = map;
    // A box's sizes were plain numbers before they could be variables.
    let box_size = |size: &Value| match size {
        Value::Const(size) => size.to_string(),
        Value::Var(_) => value(size),
    };
    let first = [
        ("start", pointer(start)),
        ("data_type", data_type.to_string()),
        ("swizzle", swizzle.to_string()),
        ("sizes", list(sizes, value)),
        ("stride_bytes", list(stride_bytes, value)),
        match traversal {
            Traversal::Tiled { box_sizes } => ("box_sizes", list(box_sizes, box_size)),
            Traversal::Im2col { lower_corner, upper_corner, channels, pixels } => {
                ("im2col", list(&[&lower_corner[..], upper_corner, &[*channels, *pixels]].concat(), value))
            }
        },
    ];
    let is_dense = element_strides.iter().all(|stride| *stride == Value::Const(1));
    let later = [
        (!is_dense).then(|| ("element_strides", list(element_strides, value))),
        (*fill != Fill::Zero).then(|| ("fill", (*fill as u32).to_string())),
        (*l2_promotion != L2Promotion::Bytes128)
            .then(|| ("l2_promotion", (*l2_promotion as u32).to_string())),
    ];
    object(first.into_iter().chain(later.into_iter().flatten()))
}

fn pointer(Pointer { memory, offset_bytes }: &Pointer) -> String {
    let memory = match memory {
        Memory::Operand(index) => tagged("Operand", index),
        Memory::Workspace => quoted("Workspace"),
        Memory::Prepared => quoted("Prepared"),
        Memory::AlignedWorkspace => quoted("AlignedWorkspace"),
    };
    object([("memory", memory), ("offset_bytes", value(offset_bytes))])
}

fn expression(expr: &Expr) -> String {
    list(&Vec::<Token>::from(expr.clone()), |token| match token {
        Token::Value(operand) => tagged("Value", value(operand)),
        Token::Op(op) => tagged("Op", quoted(operator(*op))),
    })
}

fn operator(op: Op) -> &'static str {
    match op {
        Op::Add => "Add",
        Op::Sub => "Sub",
        Op::Mul => "Mul",
        Op::FloorDiv => "FloorDiv",
        Op::CeilDiv => "CeilDiv",
        Op::Mod => "Mod",
        Op::Min => "Min",
        Op::Max => "Max",
        Op::BitAnd => "BitAnd",
        Op::BitOr => "BitOr",
        Op::Less => "Less",
        Op::AtMost => "AtMost",
        Op::Equal => "Equal",
        Op::And => "And",
        Op::Or => "Or",
        Op::Pow => "Pow",
        Op::CeilLog => "CeilLog",
    }
}

fn value(value: &Value) -> String {
    match value {
        Value::Const(constant) => tagged("Const", constant),
        Value::Var(Var(index)) => tagged("Var", index),
    }
}

fn object<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let fields = fields.into_iter().map(|(name, text)| format!(r#""{name}":{text}"#));
    format!("{{{}}}", Vec::from_iter(fields).join(","))
}

fn tagged(tag: &str, content: impl ToString) -> String {
    object([(tag, content.to_string())])
}

fn list<T>(items: &[T], spell: impl Fn(&T) -> String) -> String {
    format!("[{}]", items.iter().map(spell).collect::<Vec<_>>().join(","))
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It has every field and variant of pack format 1.
    fn every_kind_of_launch() -> Configuration {
        use Op::*;
        let (constant, variable) = (Value::Const(-7), Value::Var(Var(9)));
        let ops = [
            Add, Sub, Mul, FloorDiv, CeilDiv, Mod, Min, Max, BitAnd, BitOr, Less, AtMost, Equal, And, Or,
            Pow, CeilLog,
        ];
        let start = Pointer { memory: Memory::Operand(1), offset_bytes: variable };
        let map = TensorMap::tiled(start, 6, 3, vec![variable, constant], vec![variable], &[64, 128]);
        let arguments = vec![
            Argument::Int32(constant),
            Argument::Int64(variable),
            Argument::ScalarF32(0),
            Argument::ScalarF64(1),
            Argument::Pointer(Memory::Workspace.into()),
            Argument::Pointer(Memory::Prepared.into()),
            Argument::TensorMap(map.into()),
            Argument::Bits(variable, 2),
        ];
        let (grid, block) = ([variable, constant, constant], [constant, variable, constant]);
        Configuration {
            params: r#"name="a\b" ü=1"#.into(),
            guards: ops.map(|op| Expr::from(variable).binary(op, Expr::from(Var(8)) + 3)).into(),
            derived: vec![constant.into()],
            workspace_bytes: variable,
            steps: vec![Step::Launch(Launch {
                kernel: 1,
                grid,
                block,
                shared_bytes: constant,
                arguments,
                attributes: Vec::new(),
            })],
            prepared_bytes: constant,
            preparation: vec![Step::ZeroWorkspace(variable)],
            ..Configuration::default()
        }
    }

    /// Never change the key: logs on users' disks hold keys like it.
    #[test]
    fn a_key_is_what_the_first_release_made_it() {
        let kernels = [Digest::of_bytes([&b"one"[..]]), Digest::of_bytes([&b"two"[..]])];
        assert_eq!(
            key(&every_kind_of_launch(), &kernels.each_ref(), None).to_string(),
            "8ca78c0fd18fbc0fe20b22e5"
        );
    }

    #[test]
    fn what_format_2_added_counts_where_it_changes_a_launch() {
        fn launch(configuration: &mut Configuration) -> &mut Launch {
            let Step::Launch(launch) = &mut configuration.steps[0] else { unreachable!() };
            launch
        }
        fn map(configuration: &mut Configuration) -> &mut TensorMap {
            let Argument::TensorMap(map) = &mut launch(configuration).arguments[6] else { unreachable!() };
            map
        }
        let changed = |change: fn(&mut Configuration)| {
            let mut configuration = every_kind_of_launch();
            change(&mut configuration);
            key(&configuration, &[], None)
        };
        assert_eq!(
            changed(|one| (one.main_launch, one.verified) = (1, kernelpack::format::Verified::OnGpu)),
            changed(|_| {})
        );
        let changes: [fn(&mut Configuration); 5] = [
            |_| {},
            |one| launch(one).attributes.push(Attribute::DependentLaunch(1.into())),
            |one| map(one).element_strides[1] = 2.into(),
            |one| map(one).fill = Fill::Nan,
            |one| map(one).l2_promotion = L2Promotion::None,
        ];
        assert_eq!(BTreeSet::from(changes.map(changed)).len(), changes.len());
    }
}
