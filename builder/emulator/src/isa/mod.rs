//! The meaning of each instruction. A file holds one family: what it accepts, and what it does.

mod arithmetic;
mod atomic;
mod barrier;
mod bits;
mod bulk;
mod cache;
mod cluster;
mod compare;
mod convert;
mod copy;
mod descriptor;
mod float;
mod fragment;
mod mbarrier;
mod mma;
mod print;
mod quad_pairs;
mod simd;
mod tcgen05;
mod tensor;
mod tensormap;
mod transfer;
mod warp;
mod wgmma;
mod wmma;

pub use print::print;

use crate::decode::{Decoded, Form};
use crate::lanes::{WARP, array, first, vectorised};
use crate::program::{Op, Value};
use crate::syntax::Type::{self, *};
use crate::{Class, FaultKind};

const INTEGERS: &[Type] = &[U16, U32, U64, S16, S32, S64];
/// The types of whole registers.
const SCALARS: &[Type] = &[B16, B32, B64, U16, U32, U64, S16, S32, S64, F32, F64];
/// The rest of the ISA: textures, surfaces, a stack that grows, memory on several GPUs, scalar video instructions
/// and the events of a profiler.
#[rustfmt::skip]
const LEFT_OUT: &[&str] = &[
    "tex", "tld4", "txq", "suld", "sust", "sured", "suq", "istypep", "alloca", "stacksave", "stackrestore", "multimem",
    "vadd", "vsub", "vabsdiff", "vmin", "vmax", "vshl", "vshr", "vmad", "vset", "pmevent",
];

pub fn decode(form: &mut Form) -> Decoded<Op> {
    type Meaning = fn(&mut Form) -> Decoded<Op>;
    let is_float = form.peek_type().is_some_and(Type::is_float);
    let (class, meaning): (Class, Meaning) = match form.name {
        "add" | "sub" | "mul" | "mad" | "div" | "min" | "max" | "abs" | "neg" if is_float => {
            (Class::Float, float::decode)
        }
        "fma" | "rcp" | "sqrt" | "rsqrt" | "ex2" | "lg2" | "sin" | "cos" | "tanh" | "copysign" => {
            (Class::Float, float::decode)
        }
        "add" | "min" | "max" if matches!(form.peek_type(), Some(U16x2 | S16x2)) => {
            (Class::Integer, simd::halves)
        }
        "vadd2" | "vsub2" | "vavrg2" | "vabsdiff2" | "vmin2" | "vmax2" | "vset2" => {
            (Class::Integer, simd::video)
        }
        "vadd4" | "vsub4" | "vavrg4" | "vabsdiff4" | "vmin4" | "vmax4" | "vset4" => {
            (Class::Integer, simd::video)
        }
        "sad" => (Class::Integer, arithmetic::add_distance),
        "addc" | "subc" | "madc" => (Class::Integer, arithmetic::with_carry),
        "add" | "sub" | "mad" if form.has_modifier("cc") => (Class::Integer, arithmetic::with_carry),
        "add" | "sub" | "div" | "rem" | "min" | "max" | "abs" | "neg" => (Class::Integer, arithmetic::simple),
        "mul" | "mad" | "mul24" | "mad24" => (Class::Integer, arithmetic::multiply),
        "dp4a" | "dp2a" => (Class::Integer, arithmetic::dot),
        "and" | "or" | "xor" | "not" | "cnot" => (Class::Integer, bits::logic),
        "shl" | "shr" | "shf" => (Class::Integer, bits::shift),
        "bfe" | "bfi" => (Class::Integer, bits::field),
        "popc" | "clz" | "brev" | "bfind" => (Class::Integer, bits::scan),
        "bmsk" | "szext" => (Class::Integer, bits::mask),
        "fns" => (Class::Integer, bits::find_set),
        "prmt" => (Class::Integer, bits::permute),
        "lop3" => (Class::Integer, bits::look_up),
        "setp" => (if is_float { Class::Float } else { Class::Integer }, compare::set_predicate),
        "set" => (if is_float { Class::Float } else { Class::Integer }, compare::set),
        "testp" => (Class::Float, compare::test),
        "selp" | "slct" => (Class::Integer, compare::select),
        "mov" => (Class::Move, convert::mov),
        "cvt" if form.has_modifier("pack") => (Class::Move, simd::pack),
        "cvt" => (Class::Move, convert::convert),
        "cvta" => (Class::Move, convert::convert_address),
        "isspacep" => (Class::Move, convert::is_in_space),
        "mapa" => (Class::Move, cluster::map_address),
        "getctarank" => (Class::Move, cluster::rank),
        "ld" | "ldu" => (Class::Global, transfer::load),
        "st" if form.has_modifier("async") => (Class::Shared, cluster::store_async),
        "st" => (Class::Global, transfer::store),
        "prefetch" | "prefetchu" => (Class::Global, cache::prefetch),
        "applypriority" | "discard" => (Class::Global, cache::line),
        "createpolicy" => (Class::Move, cache::create_policy),
        "tensormap" => (Class::Copy, tensormap::decode),
        "movmatrix" => (Class::Move, transfer::move_matrix),
        "ldmatrix" | "stmatrix" => (Class::Shared, transfer::matrix),
        "atom" | "red" => (Class::Global, atomic::decode),
        "cp" => (Class::Copy, copy::decode),
        "shfl" => (Class::Move, warp::shuffle),
        "vote" => (Class::Move, warp::vote),
        "match" => (Class::Move, warp::matching),
        "redux" => (Class::Integer, warp::reduce),
        "elect" => (Class::Move, warp::elect),
        "activemask" => (Class::Move, warp::active_mask),
        "barrier" if form.has_modifier("cluster") => (Class::Sync, cluster::barrier),
        "griddepcontrol" => (Class::Sync, barrier::grid_dependency),
        "bar" | "barrier" => (Class::Sync, barrier::decode),
        "fence" | "membar" => (Class::Sync, barrier::fence),
        "setmaxnreg" => (Class::Sync, barrier::set_register_budget),
        "mbarrier" => (Class::Sync, mbarrier::decode),
        "mma" => (Class::Tensor, mma::decode),
        "wmma" => (Class::Tensor, wmma::decode),
        "wgmma" => (Class::Sync, wgmma::decode),
        "tcgen05" => (Class::Sync, tcgen05::decode),
        "clusterlaunchcontrol" => (Class::Sync, cluster::launch_control),
        "bra" | "brx" | "ret" | "exit" | "trap" | "brkpt" | "nanosleep" => (Class::Control, control),
        name if LEFT_OUT.contains(&name) => return Err("this instruction is not emulated".into()),
        _ => return Err("unknown instruction".into()),
    };
    form.class = class;
    meaning(form)
}

fn control(form: &mut Form) -> Decoded<Op> {
    Ok(match form.name {
        "bra" => Op::Branch { uniform: form.flag("uni"), to: form.label()? },
        "ret" => {
            let uniform = form.flag("uni");
            form.return_label().map_or(Op::Exit, |to| Op::Branch { to, uniform })
        }
        "brx" => {
            form.needs(30, (6, 0))?;
            form.flags(&["idx"])?;
            form.flag("uni");
            Op::Table { index: form.source(U32)?.slot, targets: form.labels()? }
        }
        "exit" => Op::Exit,
        "trap" => trap("the kernel aborted itself"),
        "brkpt" => trap("the kernel reached a breakpoint"),
        _ => {
            form.needs(70, (6, 3))?;
            form.ty(&[U32]).and_then(|ty| form.source(ty))?;
            Op::nothing()
        }
    })
}

pub fn trap(message: &'static str) -> Op {
    Op::effect(move |_, _, lanes| Err(FaultKind::Trap.by(first(lanes), message)))
}

/// Takes a destination and then sources of these types.
fn operands<const N: usize>(form: &mut Form, dest: Type, sources: [Type; N]) -> Decoded<(Value, [Value; N])> {
    let dest = form.dest(dest)?;
    let mut values = [dest; N];
    for (value, ty) in values.iter_mut().zip(sources) {
        *value = form.source(ty)?;
    }
    Ok((dest, values))
}

/// Applies a function in each lane, to values of any type, extended to 64 bits by their signs.
fn lanewise<const N: usize>(
    (dest, sources): (Value, [Value; N]),
    function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> Op {
    Op::compute(move |registers, lanes| {
        let inputs = sources.map(|source| registers.get(source));
        let results: [u64; WARP] = array(|lane| function(array(|index| inputs[index][lane])));
        registers.set(dest, lanes, &results);
    })
}

/// [`lanewise`] for the common instructions on values of at most 32 bits: a few vector instructions for a warp.
fn wordwise<const N: usize>(
    (dest, sources): (Value, [Value; N]),
    function: impl Fn([u32; N]) -> u32 + Send + Sync + 'static,
) -> Op {
    let slots = sources.map(|source| source.slot);
    Op::compute(move |registers, lanes| {
        vectorised(
            #[inline(always)]
            || {
                let mut rows = [&[0; WARP]; N];
                for (row, slot) in rows.iter_mut().zip(slots) {
                    *row = registers.row(slot);
                }
                let results = array(
                    #[inline(always)]
                    |lane| function(array(|index| rows[index][lane])),
                );
                registers.set_row(dest.slot, lanes, &results);
            },
        );
    })
}

/// For a function whose low bits depend only on the low bits of its inputs, so that one serves every width.
fn modular<const N: usize>(
    operands: (Value, [Value; N]),
    function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> Op {
    match operands.0.ty.bits() {
        16 | 32 => wordwise(operands, move |words| function(array(|index| words[index].into())) as u32),
        _ => lanewise(operands, function),
    }
}
