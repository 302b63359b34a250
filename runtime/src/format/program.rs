//! Expressions as straight-line code for one GPU, which is what planning spends its time in.
//!
//! [`Expr::eval`] and [`Configuration::admit`] say what the results are. This gives the same with less work:
//! nothing is called for each expression, and what is constant is decided once.

use super::{Configuration, Expr, Frame, Op, Value, Var, expr::Term};
use crate::gpu::Gpu;

/// This variable is never derived, and so stays 0. That makes a constant an operand like any other.
const ZERO: Var = Var(Frame::LEN as u8 - 1);

/// Instructions that read and write a frame. They may leave anything in the variables that are not yet derived.
#[derive(Debug)]
pub(crate) struct Program {
    instructions: Vec<Instruction>,
    /// Those of them that decide whether a configuration is legal. The others only work out its arguments.
    decisive: Vec<Instruction>,
    /// What is left to [`Expr::eval`].
    others: Vec<Expr>,
    gpu: Gpu,
}

/// How much of a program is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    Whole,
    /// A configuration's guards, the limits of its launches and the size of its memory.
    Legality,
}

/// `target = left code right`, where each operand is a variable or a constant, and the other of the two is 0.
#[derive(Clone, Copy, Debug)]
struct Instruction {
    code: Code,
    op: Op,
    target: Var,
    vars: [Var; 2],
    constants: [i64; 2],
}

#[derive(Clone, Copy, Debug)]
enum Code {
    /// The instruction's `op`. The next eight spare the commonest ones a second jump.
    Apply,
    Add,
    Mul,
    Min,
    Max,
    BitAnd,
    FloorDiv,
    CeilDiv,
    Mod,
    /// Divisions by the power of two whose exponent is on the right.
    FloorShift,
    CeilShift,
    /// The one of `others` whose index is on the left.
    Other,
    /// Fails if the left is 0.
    Require,
    /// Fails if the two have a bit in common.
    Lacks,
    /// Fails unless the left is from 0 to the right.
    Within,
}

impl Program {
    fn new(gpu: Gpu) -> Self {
        Self { instructions: Vec::new(), decisive: Vec::new(), others: Vec::new(), gpu }
    }

    /// One that finds a tree's feature, and the variable where it then is.
    pub fn of_feature(feature: &Expr, gpu: Gpu) -> (Self, Var) {
        let mut program = Self::new(gpu);
        match feature.as_value() {
            Some(Value::Var(var)) => return (program, var),
            _ => program.assign(feature, Var::FIRST_DERIVED),
        }
        (program, Var::FIRST_DERIVED)
    }

    /// One that derives a configuration's values, and fails unless its guards hold and its launches are possible.
    pub fn of_configuration(configuration: &Configuration, gpu: Gpu) -> Self {
        let mut program = Self::new(gpu);
        for guard in &configuration.guards {
            let (code, left, right) = match guard.rest[..] {
                [(Op::BitAnd, Term::Value(bits)), (Op::Equal, Term::Value(Value::Const(0)))] => {
                    (Code::Lacks, guard.first, bits)
                }
                _ => (Code::Require, program.compute(&program.on_gpu(guard), Var::FIRST_DERIVED), 0.into()),
            };
            program.push(code, Op::Add, ZERO, [left, right]);
        }
        for (expr, target) in configuration.derived.iter().zip(Var::FIRST_DERIVED.0..ZERO.0) {
            program.assign(expr, Var(target));
        }
        for (value, most) in configuration.limits() {
            match [value, most].map(|one| program.known(one)) {
                [Value::Const(value), Value::Const(most)] if (0..=most).contains(&value) => {}
                operands => program.push(Code::Within, Op::Add, ZERO, operands),
            }
        }
        program.find_decisive([configuration.workspace_bytes, configuration.prepared_bytes]);
        program
    }

    /// Keeps the conditions, and all that they and `results` are computed from.
    fn find_decisive(&mut self, results: [Value; 2]) {
        let bit = |var: Var| 1_u128.wrapping_shl(var.0.into());
        let of_value = |value| if let Value::Var(var) = value { bit(var) } else { 0 };
        let mut needed = results.into_iter().map(of_value).fold(0, |all, one| all | one);
        for &instruction @ Instruction { code, target, vars: [left, right], .. } in
            self.instructions.iter().rev()
        {
            if target == ZERO || needed & bit(target) != 0 {
                let read = if matches!(code, Code::Other) { u128::MAX } else { bit(left) | bit(right) };
                needed = needed & !bit(target) | read;
                self.decisive.push(instruction);
            }
        }
        self.decisive.reverse();
    }

    fn known(&self, value: Value) -> Value {
        match value {
            Value::Var(Var::MULTIPROCESSORS) => Value::Const(self.gpu.multiprocessors.into()),
            Value::Var(Var::SHARED_BYTES) => Value::Const(self.gpu.shared_bytes.into()),
            other => other,
        }
    }

    fn on_gpu(&self, expr: &Expr) -> Expr {
        expr.substitute(&|value| self.known(value).into())
    }

    fn assign(&mut self, expr: &Expr, target: Var) {
        let value = self.compute(&self.on_gpu(expr), target);
        if value != target.into() {
            self.push(Code::Add, Op::Add, target, [value, 0.into()]);
        }
    }

    /// Returns where the result will be. It may write `target` and the variables after it.
    fn compute(&mut self, expr: &Expr, target: Var) -> Value {
        let spare = Var(target.0 + 1);
        // The right side of `and` and `or` must not fail where it is not needed.
        let is_plain = |(op, term): &(Op, Term)| {
            matches!(term, Term::Value(_)) || (spare < ZERO && !matches!(op, Op::And | Op::Or))
        };
        if !expr.rest.iter().all(is_plain) {
            self.push(Code::Other, Op::Add, target, [(self.others.len() as i64).into(), 0.into()]);
            self.others.push(expr.clone());
            return target.into();
        }
        expr.rest.iter().fold(expr.first, |left, (op, term)| {
            let right = match term {
                Term::Value(value) => *value,
                Term::Nested(nested) => self.compute(nested, spare),
            };
            let exponent = match right {
                Value::Const(divisor @ 1..) if divisor.count_ones() == 1 => Some(i64::from(divisor.ilog2())),
                _ => None,
            };
            let (code, right) = match (op, exponent) {
                (Op::FloorDiv, Some(exponent)) => (Code::FloorShift, exponent.into()),
                (Op::CeilDiv, Some(exponent)) => (Code::CeilShift, exponent.into()),
                (Op::Add, _) => (Code::Add, right),
                (Op::Mul, _) => (Code::Mul, right),
                (Op::Min, _) => (Code::Min, right),
                (Op::Max, _) => (Code::Max, right),
                (Op::BitAnd, _) => (Code::BitAnd, right),
                (Op::FloorDiv, _) => (Code::FloorDiv, right),
                (Op::CeilDiv, _) => (Code::CeilDiv, right),
                (Op::Mod, _) => (Code::Mod, right),
                _ => (Code::Apply, right),
            };
            self.push(code, *op, target, [left, right]);
            target.into()
        })
    }

    fn push(&mut self, code: Code, op: Op, target: Var, operands: [Value; 2]) {
        let [(left, a), (right, b)] = operands.map(|operand| match operand {
            Value::Var(var) => (var, 0),
            Value::Const(constant) => (ZERO, constant),
        });
        self.instructions.push(Instruction { code, op, target, vars: [left, right], constants: [a, b] });
    }

    /// `None` if a condition fails, on overflow and on division by zero.
    #[inline(always)]
    pub fn run(&self, frame: &mut Frame, extent: Extent) -> Option<()> {
        let instructions = if extent == Extent::Whole { &self.instructions } else { &self.decisive };
        for &Instruction { code, ref op, target, vars: [left, right], constants: [a, b] } in instructions {
            let (a, b) = (*frame.place(left) | a, *frame.place(right) | b);
            *frame.place(target) = match code {
                Code::FloorDiv if let Some((quotient, _)) = divide(a, b) => quotient,
                Code::CeilDiv if let Some((quotient, rest)) = divide(a, b) => quotient + i64::from(rest != 0),
                Code::Mod if let Some((_, rest)) = divide(a, b) => rest,
                Code::Apply | Code::FloorDiv | Code::CeilDiv | Code::Mod => apply(*op, a, b)?,
                Code::BitAnd => a & b,
                Code::Add => a.checked_add(b)?,
                Code::Mul => a.checked_mul(b)?,
                Code::Min => a.min(b),
                Code::Max => a.max(b),
                Code::FloorShift => a >> b,
                Code::CeilShift => (a >> b) + i64::from(a >> b << b != a),
                Code::Other => self.others.get(a as usize)?.eval_nested(frame)?,
                Code::Require => (a != 0).then_some(0)?,
                Code::Lacks => (a & b == 0).then_some(0)?,
                Code::Within => (0..=b).contains(&a).then_some(0)?,
            };
        }
        Some(())
    }
}

/// The quotient and the remainder where both numbers fit in 32 bits, as sizes do. No sign then needs care.
#[inline(always)]
fn divide(a: i64, b: i64) -> Option<(i64, i64)> {
    let (a, b) = (u32::try_from(a).ok()?, u32::try_from(b).ok()?);
    Some((a.checked_div(b)?.into(), a.checked_rem(b)?.into()))
}

/// Out of line, so that the rarer operations are in the application only once.
#[inline(never)]
fn apply(op: Op, a: i64, b: i64) -> Option<i64> {
    op.apply(a, b)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    use super::*;
    use crate::{
        format::{Launch, Step},
        gpu::Capability,
    };

    const GPU: Gpu = Gpu::new(Capability::new(8, 0), 108, 1000);
    const NUMBERS: &[i64] = &[0, 0, 1, 1, 2, 3, 7, 16, 100, 1 << 20, 1 << 62, -1, -8, -9, i64::MIN, i64::MAX];

    fn expr() -> impl Strategy<Value = Expr> {
        use Op::*;
        const OPS: &[Op] = &[
            Add, Sub, Mul, FloorDiv, CeilDiv, Mod, Min, Max, BitAnd, BitOr, Less, AtMost, Equal, And, Or,
            Pow, CeilLog,
        ];
        let leaf =
            prop_oneof![select(NUMBERS).prop_map(Expr::from), (0..8_u8).prop_map(|var| Var(var).into())];
        leaf.prop_recursive(4, 12, 2, |inner| {
            (inner.clone(), select(OPS), inner).prop_map(|(a, op, b)| a.binary(op, b))
        })
    }

    fn frame() -> impl Strategy<Value = Frame> {
        prop::collection::vec(select(NUMBERS), 4).prop_map(|sizes| {
            let (mut frame, fixed) =
                (Frame::default(), [GPU.multiprocessors.into(), GPU.shared_bytes.into(), 0, 0]);
            fixed.into_iter().chain(sizes).zip(0..).for_each(|(value, var)| frame.set(Var(var), value));
            frame
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_feature_has_the_value_of_its_expression(expr in expr(), mut frame in frame()) {
            let (expected, (program, var)) = (expr.eval(&frame), Program::of_feature(&expr, GPU));
            prop_assert_eq!(program.run(&mut frame, Extent::Whole).map(|()| frame.get(var)), expected);
        }

        /// With enough values before it, the last has no room for a nested part.
        #[test]
        fn a_configuration_is_admitted_and_derived_alike(
            guard in prop_oneof![expr(), select(NUMBERS).prop_map(|bits| (Var(4) & bits).equals(0))],
            [first, last] in [expr(), expr()],
            count in select(&[2, 61, 62, Configuration::MAX_DERIVED][..]),
            frame in frame(),
        ) {
            let (one, vars) = (Value::Const(1), Vec::from_iter((Var::FIRST_DERIVED.0..).take(count).map(Var)));
            let grid = [one, vars[count - 1].into(), one];
            let launch = Launch { kernel: 0, grid, block: [one; 3], shared_bytes: vars[0].into(), ..Launch::default() };
            let configuration = Configuration {
                guards: vec![guard],
                derived: [vec![first; count - 1], vec![Expr::from(vars[0]).lesser(last)]].concat(),
                steps: vec![Step::Launch(launch)],
                ..Configuration::default()
            };
            let derived = |admit: &dyn Fn(&mut Frame) -> bool| {
                let mut frame = frame;
                admit(&mut frame).then(|| Vec::from_iter(vars.iter().chain([&ZERO]).map(|var| frame.get(*var))))
            };
            let program = Program::of_configuration(&configuration, GPU);
            prop_assert_eq!(derived(&|frame| program.run(frame, Extent::Whole).is_some()), derived(&|frame| configuration.admit(frame)));

            // Where no value overflows, legality alone comes to the same.
            let (mut whole, mut part) = (frame, frame);
            let has_values = Configuration { guards: Vec::new(), steps: Vec::new(), ..configuration.clone() }.admit(&mut whole);
            if has_values {
                prop_assert_eq!(program.run(&mut part, Extent::Legality), program.run(&mut whole, Extent::Whole));
            }
        }
    }
}
