//! Calls, which are inlined. An indirect one becomes a choice among the functions that its pointer can lead to.

use super::globals::function_address;
use super::names::{Meaning, Scope};
use super::{Decoded, Decoder};
use crate::syntax::Operand::{self, Name};
use crate::syntax::{Function, Instruction, Space, Type, Variable};
use crate::{Error, isa};

const MAX_CALL_DEPTH: usize = 64;
/// What the instructions that a call turns into name their own register or variable.
const OWN: &str = "(call)";

struct Call<'a> {
    line: u32,
    results: &'a [Operand<'a>],
    arguments: &'a [Operand<'a>],
}

impl<'a> Call<'a> {
    /// Each of a function's parameters with its argument, and then each result with its destination.
    fn pairs(
        &self,
        callee: &'a Function<'a>,
    ) -> impl Iterator<Item = (&'a Variable<'a>, &'a Operand<'a>)> + use<'a> {
        callee.params.iter().zip(self.arguments).chain(callee.results.iter().zip(self.results))
    }

    fn has_arity_of(&self, callee: &Function) -> bool {
        (self.results.len(), self.arguments.len()) == (callee.results.len(), callee.params.len())
    }

    /// An instruction that stands in for a part of the call.
    fn part(&self, opcode: &'a str, operands: Vec<Operand<'a>>) -> Instruction<'a> {
        Instruction { line: self.line, guard: None, opcode, operands }
    }
}

fn list<'a>(operands: &mut &'a [Operand<'a>]) -> &'a [Operand<'a>] {
    let [Operand::Vector(items), rest @ ..] = *operands else { return &[] };
    *operands = rest;
    items
}

fn at(name: &str) -> Operand<'_> {
    Operand::Address { base: Some(name), offset: 0, coordinates: Vec::new() }
}

impl<'a> Decoder<'a> {
    pub(super) fn call(&mut self, text: &'a Instruction<'a>) -> Result<(), Error> {
        let (line, mut rest) = (text.line, &text.operands[..]);
        let (results, target, arguments) = (list(&mut rest), rest.split_off_first(), list(&mut rest));
        let (call, end) = (Call { line, results, arguments }, self.new_label());
        let (Some(&Name(name)), [] | [Name(_)]) = (target, rest) else {
            return Err(Error::at(line, "expected `call (results), function, (arguments)`"));
        };
        self.instruction(text, |form| Ok(form.skip_unless_guard(end)))?;
        match (self.look_up(name), name) {
            (Ok(Meaning::Function(index)), _) => self.inline(&call, &self.source.functions[index])?,
            (Ok(Meaning::Register(..)), _) => self.call_through(&call, name, end)?,
            (_, "__assertfail") => self.trap(&call, "an assertion failed")?,
            (_, "vprintf") => self.print(&call)?,
            _ => return Err(Error::at(line, format!("the module does not define the function `{name}`"))),
        }
        self.labels[end] = self.instructions.len();
        Ok(())
    }

    fn trap(&mut self, call: &Call<'a>, message: &'static str) -> Result<(), Error> {
        self.instruction(&call.part("call", Vec::new()), |_| Ok(isa::trap(message)))
    }

    fn print(&mut self, call: &Call<'a>) -> Result<(), Error> {
        let operands = match (call.results, call.arguments) {
            ([] | [Name("_")], [Name(format), _]) => vec![at(format)],
            ([Name(count)], [Name(format), _]) => vec![at(format), at(count)],
            _ => return Err(Error::at(call.line, "the call does not match the declaration of `vprintf`")),
        };
        self.instruction(&call.part("vprintf", operands), isa::print)
    }

    fn call_through(&mut self, call: &Call<'a>, pointer: &'a str, end: usize) -> Result<(), Error> {
        let candidates = self.globals.pointed_to();
        self.globals.grow(candidates.len());
        for &index in candidates {
            let callee = &self.source.functions[index];
            if self.is_active(callee) || !self.fits(call, callee) {
                continue;
            }
            let (next, differs) = (self.new_label(), self.new_register(pointer, (Type::Pred, 1)));
            let operands = vec![Name(OWN), Name(pointer), Operand::Integer(function_address(index) as i64)];
            self.with_own(differs, |decoder| {
                decoder.instruction(&call.part("setp.ne.u64", operands), isa::decode)?;
                let unless = Instruction { guard: Some(Operand::Not(OWN)), ..call.part("call", Vec::new()) };
                decoder.instruction(&unless, |form| Ok(form.skip_unless_guard(next)))
            })?;
            self.inline(call, callee)?;
            self.with_own(Meaning::Label(end), |decoder| {
                decoder.instruction(&call.part("bra", vec![Name(OWN)]), isa::decode)
            })?;
            self.labels[next] = self.instructions.len();
        }
        self.trap(call, "the pointer leads to no function with these parameters, or the call is recursive")
    }

    fn with_own(
        &mut self,
        meaning: Meaning<'a>,
        work: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.scopes.push(Scope::default());
        self.declare(0, OWN, meaning)?;
        work(self).map(|()| _ = self.scopes.pop())
    }

    fn is_active(&self, callee: &Function) -> bool {
        self.calls.iter().any(|&(active, _)| active == callee.name)
    }

    /// Whether a function takes and gives values of the sizes that a call has.
    fn fits(&mut self, call: &Call<'a>, callee: &'a Function<'a>) -> bool {
        call.has_arity_of(callee)
            && call.pairs(callee).all(|(formal, actual)| match self.meaning_of(actual) {
                Some(Meaning::Address(_, address)) => {
                    self.argument_bytes.get(&address) == Some(&formal.bytes)
                }
                Some(Meaning::Register(_, ty)) => u64::from(ty.bytes()) == formal.bytes,
                _ => true,
            })
    }

    fn meaning_of(&mut self, operand: &Operand<'a>) -> Option<Meaning<'a>> {
        if let Name(name) = operand { self.look_up(name).ok() } else { None }
    }

    /// A `.param` of the callee becomes another name for the caller's. Anything else is passed by a copy.
    fn inline(&mut self, call: &Call<'a>, callee: &'a Function<'a>) -> Result<(), Error> {
        let name = callee.name;
        if self.calls.len() == MAX_CALL_DEPTH || self.is_active(callee) {
            let message = format!("the call of `{name}` is recursive or too deeply nested to be emulated");
            return Err(Error::at(call.line, message));
        }
        if !call.has_arity_of(callee) {
            return Err(Error::at(call.line, format!("the call does not match the declaration of `{name}`")));
        }
        self.globals.grow(callee.text_bytes);
        let (mut scope, mut returned) = (Scope::default(), Vec::new());
        for (index, (formal, actual)) in call.pairs(callee).enumerate() {
            let given =
                self.meaning_of(actual).filter(|given| matches!(given, Meaning::Address(Space::Local, _)));
            let own = match (formal.register, given) {
                (Some(ty), _) => self.new_register(formal.name, (ty, 1)),
                (None, given) => given.unwrap_or_else(|| self.place(formal)),
            };
            scope.names.insert(formal.name, own);
            if formal.register.is_some() || given.is_none() {
                let is_result = index >= callee.params.len();
                let copy = copy(call, formal, actual, given.is_some(), is_result);
                let copy = copy.map_err(|why| Error::at(call.line, why))?;
                match is_result {
                    true => returned.push((own, copy)),
                    false => self.with_own(own, |decoder| decoder.instruction(&copy, isa::decode))?,
                }
            }
        }
        let (end, outer) = (self.new_label(), self.scopes.split_off(1));
        self.scopes.push(scope);
        self.calls.push((name, end));
        self.body(&callee.body)?;
        self.calls.pop();
        self.scopes.splice(1.., outer);
        self.labels[end] = self.instructions.len();
        returned
            .into_iter()
            .try_for_each(|(own, copy)| self.with_own(own, |decoder| decoder.instruction(&copy, isa::decode)))
    }
}

/// The instruction that passes one value, of whose two ends at most one is in memory.
fn copy<'a>(
    call: &Call<'a>,
    formal: &Variable,
    actual: &Operand<'a>,
    is_in_memory: bool,
    is_result: bool,
) -> Decoded<Instruction<'a>> {
    let [moves, loads, stores] = match formal.bytes {
        0 if formal.register.is_some() && !is_in_memory => ["mov.pred"; 3],
        2 => ["mov.b16", "ld.param.b16", "st.param.b16"],
        4 => ["mov.b32", "ld.param.b32", "st.param.b32"],
        8 => ["mov.b64", "ld.param.b64", "st.param.b64"],
        _ => return Err(format!("`{}` cannot be passed in a register", formal.name)),
    };
    let own = if formal.register.is_some() { Name(OWN) } else { at(OWN) };
    let theirs = match actual {
        Name(name) if is_in_memory => at(name),
        _ => actual.clone(),
    };
    let operands = if is_result { vec![theirs, own] } else { vec![own, theirs] };
    let opcode = match operands[..] {
        [Operand::Address { .. }, _] => stores,
        [_, Operand::Address { .. }] => loads,
        _ => moves,
    };
    Ok(call.part(opcode, operands))
}
