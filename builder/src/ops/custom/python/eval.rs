//! The order of evaluation. What an operation gives is in [`known`] or, for open values, in [`open`].

use std::cell::{Cell, RefCell};

use kernelpack::format::{Expr, Op};

use super::{Fault, Function, Kind, Operator, Relation, Tree, Value, known, open};

/// The most items of lists and bytes of text that one evaluation builds, kept or not.
const MAX_BUILT: usize = 1 << 18;

struct Evaluation<'a> {
    /// One for each name.
    values: &'a [Value],
    /// Those of the comprehensions that are under way.
    bound: RefCell<Vec<Value>>,
    built: Cell<usize>,
}

impl Evaluation<'_> {
    /// Passes on the result of an operation, unless too much has been built.
    fn count(&self, result: Value) -> Result<Value, String> {
        let size = match &result {
            Value::List(items) => items.len(),
            Value::Text(text) => text.len(),
            _ => return Ok(result),
        };
        self.built.set(self.built.get() + size);
        if self.built.get() > MAX_BUILT {
            return Err(format!(
                "the lists and texts that an expression builds have {MAX_BUILT} items at most"
            ));
        }
        Ok(result)
    }
}

impl Tree {
    /// `values` has one for each name.
    pub fn eval(&self, values: &[Value]) -> Result<Value, Fault> {
        self.value(&Evaluation { values, bound: RefCell::default(), built: Cell::new(0) })
    }

    fn value(&self, of: &Evaluation) -> Result<Value, Fault> {
        let all = |trees: &[Tree]| trees.iter().map(|tree| tree.value(of)).collect::<Result<Vec<_>, _>>();
        let result = match &self.kind {
            Kind::Literal(value) => Ok(value.clone()),
            Kind::Name(name) => Ok(of.values[*name].clone()),
            Kind::Bound(depth) => Ok(of.bound.borrow()[*depth].clone()),
            Kind::List(items) => Ok(Value::List(all(items)?.into())),
            Kind::Comprehension(parts) => {
                let mut items = Vec::new();
                parts[0].gather(&parts[1..], of, &mut items)?;
                Ok(Value::List(items.into()))
            }
            Kind::Call(function, arguments) => {
                call(*function, &all(arguments)?).and_then(|result| of.count(result))
            }
            Kind::Binary(operator, pair) => binary(*operator, &pair[0].value(of)?, &pair[1].value(of)?)
                .and_then(|result| of.count(result)),
            Kind::Chain(operands, relations) => return self.chain(operands, relations, of),
            Kind::And(pair) | Kind::Or(pair) => {
                let (is_and, left) = (matches!(self.kind, Kind::And(_)), pair[0].value(of)?);
                match left.truth() {
                    Some(truth) if truth != is_and => Ok(left),
                    Some(_) => return pair[1].value(of),
                    None => open::logic(if is_and { Op::And } else { Op::Or }, &left, &pair[1].value(of)?),
                }
            }
            Kind::Choice(parts) => {
                let condition = parts[0].value(of)?;
                match condition.truth() {
                    Some(truth) => return parts[if truth { 1 } else { 2 }].value(of),
                    None => open::choice(&condition, &parts[1].value(of)?, &parts[2].value(of)?),
                }
            }
        };
        result.map_err(|cause| self.fault(cause))
    }

    /// Adds this item for each turn of a comprehension's clauses, which are lists and conditions in turn.
    fn gather(&self, clauses: &[Tree], of: &Evaluation, items: &mut Vec<Value>) -> Result<(), Fault> {
        let [list, condition, inner @ ..] = clauses else {
            return self.value(of).map(|item| items.push(item));
        };
        // Each turn counts as an item, which also bounds the time.
        let Value::List(turns) = of.count(list.value(of)?).map_err(|cause| list.fault(cause))? else {
            return Err(list.fault("`for` takes a list or a range"));
        };
        for turn in turns.iter() {
            of.bound.borrow_mut().push(turn.clone());
            let holds = condition.value(of)?.truth();
            if holds.ok_or_else(|| condition.fault("a list's items cannot depend on the call"))? {
                self.gather(inner, of, items)?;
            }
            of.bound.borrow_mut().pop();
        }
        Ok(())
    }

    /// The value as a whole number, for the pack.
    pub fn lower(&self, values: &[Value]) -> Result<Expr, Fault> {
        open::whole(&self.eval(values)?).map_err(|cause| self.fault(cause))
    }

    /// For the pack, something that is 0 where the value is false.
    pub fn lower_condition(&self, values: &[Value]) -> Result<Expr, Fault> {
        open::condition(&self.eval(values)?).map_err(|cause| self.fault(cause))
    }

    fn chain(&self, operands: &[Tree], relations: &[Relation], of: &Evaluation) -> Result<Value, Fault> {
        let (mut holds, mut left) = (Value::from(true), operands[0].value(of)?);
        for (&relation, right) in relations.iter().zip(&operands[1..]) {
            let right = right.value(of)?;
            let link = match left.is_open() || right.is_open() {
                true => open::relate(relation, &left, &right),
                false => known::relate(relation, &left, &right).map(Value::from),
            };
            let all =
                link.and_then(
                    |link| if holds.is_open() { open::logic(Op::And, &holds, &link) } else { Ok(link) },
                );
            (holds, left) = (all.map_err(|cause| self.fault(cause))?, right);
            if holds.truth() == Some(false) {
                break;
            }
        }
        Ok(holds)
    }
}

fn binary(operator: Operator, a: &Value, b: &Value) -> Result<Value, String> {
    if a.is_open() || b.is_open() { open::binary(operator, a, b) } else { known::binary(operator, a, b) }
}

/// The parser has checked the number of arguments.
fn call(function: Function, arguments: &[Value]) -> Result<Value, String> {
    let minus = |value: &Value| binary(Operator::Multiply, value, &Value::Integer(-1));
    match (function, arguments) {
        (Function::Plus, [value]) => binary(Operator::Multiply, value, &Value::Integer(1)),
        (Function::List, [list @ Value::List(_)]) => Ok(list.clone()),
        (Function::List, _) => Err("this takes a list or a range".into()),
        (Function::Minus, [value]) => minus(value),
        (Function::Invert, [value]) => binary(Operator::BitXor, value, &Value::Integer(-1)),
        (Function::CeilDiv, [a, b]) if !a.is_open() && !b.is_open() => {
            minus(&binary(Operator::FloorDivide, &minus(a)?, b)?)
        }
        (Function::Min | Function::Max, [Value::List(items)]) if !items.is_empty() => apply(function, items),
        (Function::Min | Function::Max, [_]) => Err("this takes several values, or a list of some".into()),
        _ => apply(function, arguments),
    }
}

fn apply(function: Function, arguments: &[Value]) -> Result<Value, String> {
    if arguments.iter().any(Value::is_open) {
        open::call(function, arguments)
    } else {
        known::call(function, arguments)
    }
}
