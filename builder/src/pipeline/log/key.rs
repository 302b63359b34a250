//! What a timing is filed under: a digest of all that decides it, but for the shape and the GPU.
//!
//! A measurement is lost when its key changes, so the text that is digested is frozen here, apart from the
//! pack's format. A new field or variant of that format does not compile until it is spelled below, and must
//! add nothing to the text where it has the meaning that configurations had without it.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::format::{
    Argument, Configuration, Expr, Launch, Memory, Op, Pointer, Step, TensorMap, Token, Value, Var,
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
    let Configuration { params, guards, derived, workspace_bytes, steps, prepared_bytes, preparation } =
        configuration;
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
        Step::Launch(Launch { kernel, grid, block, shared_bytes, arguments }) => tagged(
            "Launch",
            object([
                ("kernel", kernel.to_string()),
                ("grid", list(grid, value)),
                ("block", list(block, value)),
                ("shared_bytes", value(shared_bytes)),
                ("arguments", list(arguments, argument)),
            ]),
        ),
        Step::ZeroWorkspace(bytes) => tagged("ZeroWorkspace", value(bytes)),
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
    }
}

fn tensor_map(TensorMap { start, data_type, swizzle, sizes, stride_bytes, box_sizes }: &TensorMap) -> String {
    object([
        ("start", pointer(start)),
        ("data_type", data_type.to_string()),
        ("swizzle", swizzle.to_string()),
        ("sizes", list(sizes, value)),
        ("stride_bytes", list(stride_bytes, value)),
        ("box_sizes", list(box_sizes, u32::to_string)),
    ])
}

fn pointer(Pointer { memory, offset_bytes }: &Pointer) -> String {
    let memory = match memory {
        Memory::Operand(index) => tagged("Operand", index),
        Memory::Workspace => quoted("Workspace"),
        Memory::Prepared => quoted("Prepared"),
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

fn object<const N: usize>(fields: [(&str, String); N]) -> String {
    format!("{{{}}}", fields.map(|(name, text)| format!(r#""{name}":{text}"#)).join(","))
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
        let map = TensorMap {
            start: Pointer { memory: Memory::Operand(1), offset_bytes: variable },
            data_type: 6,
            swizzle: 3,
            sizes: vec![variable, constant],
            stride_bytes: vec![variable],
            box_sizes: vec![64, 128],
        };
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
            steps: vec![Step::Launch(Launch { kernel: 1, grid, block, shared_bytes: constant, arguments })],
            prepared_bytes: constant,
            preparation: vec![Step::ZeroWorkspace(variable)],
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
}
