//! Moves and conversions.

use super::bits::bitwise;
use super::float::{self, Output, ROUNDINGS};
use super::{SCALARS, lanewise, operands};
use crate::decode::{Decoded, Form};
use crate::lanes::{Lanes, WARP, array};
use crate::machine::{Registers, Row, rank_of, space_of, window};
use crate::numbers::{Rounding, to_odd};
use crate::program::{Flow, Op, Value};
use crate::syntax::Type::{self, *};
use crate::syntax::{Operand, Space};

const TO_INTEGER: &[(&str, Rounding)] =
    &[("rni", Rounding::Nearest), ("rzi", Rounding::Zero), ("rmi", Rounding::Down), ("rpi", Rounding::Up)];

pub fn mov(form: &mut Form) -> Decoded<Op> {
    let ty = form.ty(&[SCALARS, &[Pred, B128]].concat())?;
    if !matches!(ty, Pred | B128)
        && let Some(count) = form.choice(&[("v2", 2), ("v4", 4)])
    {
        let (dests, sources) = (form.vector(count, ty, Form::write)?, form.vector(count, ty, Form::read)?);
        form.flow = Some(Flow::Pick);
        return Ok(Op::compute(move |registers, lanes| {
            let written = Vec::from_iter(sources.iter().map(|source| registers.monitor.written(source.slot)));
            copy_words(registers, lanes, &sources, &dests);
            dests
                .iter()
                .zip(written)
                .for_each(|(dest, has)| registers.monitor.set_written(dest.slot, lanes, has));
        }));
    }
    let operands = form.operands_left();
    match [0, 1].map(|index| Some(form.elements(operands.get(index)?)?.len())) {
        counts if ty == B128 => move_wide(form, counts),
        [Some(count), _] => unpack(form, ty, count),
        [_, Some(count)] => pack(form, ty, count),
        _ => offset(form, ty, 0),
    }
}

/// Copies the slots of some registers to those of others, which may be among them.
fn copy_words(registers: &mut Registers, lanes: Lanes, sources: &[Value], dests: &[Value]) {
    let rows: Vec<Row> =
        sources.iter().flat_map(|source| source.slots()).map(|slot| *registers.row(slot)).collect();
    dests
        .iter()
        .flat_map(|dest| dest.slots())
        .zip(&rows)
        .for_each(|(slot, row)| registers.set_row(slot, lanes, row));
}

/// Copies a register, a literal or the address of a variable, plus a constant.
fn offset(form: &mut Form, ty: Type, mut amount: u64) -> Decoded<Op> {
    let dest = form.dest(ty)?;
    let source = match *form.operand()? {
        Operand::Displaced(name, displacement) => {
            amount = amount.wrapping_add_signed(displacement);
            form.read(&Operand::Name(name), ty)?
        }
        ref other => form.read(other, ty)?,
    };
    Ok(match amount {
        0 => bitwise((dest, [source]), |[a]| a),
        _ => lanewise((dest, [source]), move |[a]| a.wrapping_add(amount)),
    })
}

fn part_type(whole: Type, count: usize) -> Decoded<Type> {
    match (whole, count) {
        (B16, 2) | (B32, 4) => Ok(B8),
        (B32, 2) | (B64, 4) => Ok(B16),
        (B64, 2) | (B128, 4) => Ok(B32),
        (B128, 2) => Ok(B64),
        (_, 1) => Ok(whole),
        _ => Err(format!(".{} does not split into {count} parts", whole.name())),
    }
}

fn pack(form: &mut Form, ty: Type, count: usize) -> Decoded<Op> {
    let part = part_type(ty, count)?;
    let (dest, parts) = (form.dest(ty)?, form.vector(count, part, Form::read)?);
    Ok(Op::compute(move |registers, lanes| {
        let mut whole = [0; WARP];
        for (index, &source) in (0..).zip(&parts) {
            let values = registers.get(source);
            whole = array(|lane| whole[lane] | values[lane] << (index * part.bits()));
        }
        registers.set(dest, lanes, &whole);
    }))
}

/// `mov.b128`, with the number of parts that each side has if it is a vector.
fn move_wide(form: &mut Form, [to, from]: [Option<usize>; 2]) -> Decoded<Op> {
    form.needs(70, (8, 3))?;
    let dests = match to {
        Some(count) => form.vector(count, part_type(B128, count)?, Form::write)?,
        None => vec![form.dest(B128)?],
    };
    let sources = match from {
        Some(count) => form.vector(count, part_type(B128, count)?, Form::read)?,
        None => vec![form.source(B128)?],
    };
    Ok(Op::compute(move |registers, lanes| copy_words(registers, lanes, &sources, &dests)))
}

fn unpack(form: &mut Form, ty: Type, count: usize) -> Decoded<Op> {
    let part = part_type(ty, count)?;
    let (parts, source) = (form.vector(count, part, Form::write)?, form.source(ty)?);
    Ok(Op::compute(move |registers, lanes| {
        let whole = registers.get(source);
        for (index, &dest) in (0..).zip(&parts) {
            registers.set(dest, lanes, &array(|lane| whole[lane] >> (index * part.bits())));
        }
    }))
}

pub fn convert_address(form: &mut Form) -> Decoded<Op> {
    let to_space = form.flag("to");
    let space = form.space(&[
        Space::Global,
        Space::Shared,
        Space::Cluster,
        Space::Local,
        Space::Const,
        Space::Param,
    ])?;
    if space == Space::Param {
        form.needs(70, (7, 7))?;
    }
    let ty = form.ty(&[U64])?;
    offset(form, ty, if to_space { window(space).wrapping_neg() } else { window(space) })
}

/// `isspacep`.
pub fn is_in_space(form: &mut Form) -> Decoded<Op> {
    use Space::*;
    let space = form.space(&[Global, Shared, Cluster, Local, Const, Param])?;
    let ((dest, [address]), rank) = (operands(form, Pred, [U64])?, form.rank());
    // Constants are allocated as global memory is.
    let constants = if matches!(space, Global | Const) { form.constants() } else { Vec::new() };
    Ok(Op::compute(move |registers, lanes| {
        let (addresses, rank) = (registers.get(address), registers.row(rank.slot)[0] as usize);
        let constants =
            Vec::from_iter(constants.iter().map(|&(start, bytes)| (registers.get(start)[0], bytes)));
        let is_inside = |address: u64| match space_of(address) {
            _ if constants.iter().any(|&(start, bytes)| address.wrapping_sub(start) < bytes) => {
                space == Const
            }
            Cluster if space == Shared => rank_of(address as u32) == rank,
            // The window of the parameters lies in the global one.
            found => found == space || (found, space) == (Param, Global),
        };
        registers.set(dest, lanes, &addresses.map(|address| is_inside(address).into()));
    }))
}

pub fn convert(form: &mut Form) -> Decoded<Op> {
    const WHOLE: &[Type] = &[U8, U16, U32, U64, S8, S16, S32, S64, F16, Bf16, F32, F64];
    const PAIRS: &[Type] = &[F16x2, Bf16x2, E4m3x2, E5m2x2, E2m1x2, E2m3x2, E3m2x2, Ue8m0x2];
    let (to, from) = (form.ty(&[WHOLE, PAIRS, &[Tf32]].concat())?, form.ty(&[WHOLE, PAIRS].concat())?);
    match (to, from) {
        (E4m3x2 | E5m2x2, F32 | F16x2) | (F16x2, E4m3x2 | E5m2x2) if form.target().sm == 89 => {
            form.needs(89, (8, 1))?
        }
        (E4m3x2 | E5m2x2, F32 | F16x2) | (F16x2, E4m3x2 | E5m2x2) => form.needs(89, (7, 8))?,
        (E2m1x2 | E2m3x2 | E3m2x2, F32) | (F16x2, E2m1x2 | E2m3x2 | E3m2x2) => {
            form.needs_specific(100, (8, 6))?
        }
        (E4m3x2 | E5m2x2, Bf16x2) | (E2m1x2 | E2m3x2 | E3m2x2, F16x2 | Bf16x2) => {
            form.needs_specific(100, (9, 1))?
        }
        (Bf16x2, E4m3x2 | E5m2x2 | E2m1x2 | E2m3x2 | E3m2x2) => form.needs_specific(100, (9, 2))?,
        (Ue8m0x2, F32 | Bf16x2) | (Bf16x2, Ue8m0x2) => return scales(form, to, from),
        (F16x2 | Bf16x2 | Bf16 | Tf32, F32) => form.needs(80, (7, 0))?,
        (F32, Bf16) => form.needs(80, (7, 1))?,
        (Bf16, U8 | S8) => return Err("there is no such conversion".into()),
        _ if !WHOLE.contains(&to) || !WHOLE.contains(&from) => {
            return Err("there is no such conversion".into());
        }
        (Bf16, _) | (_, Bf16) => form.needs(90, (7, 8))?,
        _ => {}
    }
    let dest = form.operand().and_then(|operand| form.write_extended(operand, to))?;
    let source = form.operand().and_then(|operand| form.read_low(operand, from))?;
    if to.is_float() { to_float(form, to, dest, source) } else { to_integer(form, to, dest, source) }
}

/// To or from two block scales, which are powers of two: an exponent with the bias of f32, or 255 for NaN.
fn scales(form: &mut Form, to: Type, from: Type) -> Decoded<Op> {
    form.needs_specific(100, (8, 6))?;
    if from == Ue8m0x2 {
        form.flags(&["rn"])?;
        let value = |scale: u64| match scale {
            0 => 0x40,
            0xFF => 0x7FFF,
            _ => scale << 7,
        };
        return Ok(lanewise(operands(form, to, [from])?, move |[a]| value(a >> 8) << 16 | value(a & 0xFF)));
    }
    let (rounds_up, highest) =
        (form.one_of(&["rz", "rp"])? == "rp", 0xFF - u64::from(form.flag("satfinite")));
    let scale = move |single: u64| match single & 0x7FFF_FFFF {
        0x7F80_0001.. => 0xFF,
        // The least scale is a subnormal f32.
        ..=0x40_0000 => 0,
        bits => if rounds_up { bits.div_ceil(1 << 23) } else { bits >> 23 }.min(highest),
    };
    Ok(match from {
        F32 => lanewise(operands(form, to, [from; 2])?, move |[high, low]| scale(high) << 8 | scale(low)),
        _ => lanewise(operands(form, to, [from])?, move |[a]| scale(a >> 16 << 16) << 8 | scale(a << 16)),
    })
}

fn to_integer(form: &mut Form, to: Type, dest: Value, source: Value) -> Decoded<Op> {
    let from = source.ty;
    let always_fits =
        from.is_integer() && (to == from || to.bits() > from.bits() && (to.is_signed() || !from.is_signed()));
    let saturates = !always_fits && from != Bf16 && form.flag("sat");
    if from.is_float() {
        let rounding = form.choice(TO_INTEGER).ok_or("expected .rni, .rzi, .rmi or .rpi")?;
        let flushes = from == F32 && form.flag("ftz");
        let of_nan = if from == F64 || to.bits() == 64 { to.extend(1 << (to.bits() - 1)) } else { 0 };
        return Ok(lanewise((dest, [source]), move |[a]| match float::value(from, flushes, a) {
            value if value.is_nan() => of_nan,
            value => to.clamp(rounding.to_integer(value) as i128) as u64,
        }));
    }
    Ok(match (saturates, from.is_signed()) {
        (true, true) => lanewise((dest, [source]), move |[a]| to.clamp((a as i64).into()) as u64),
        (true, false) => lanewise((dest, [source]), move |[a]| to.clamp(a.into()) as u64),
        _ if dest.ty.bits() == to.bits() => lanewise((dest, [source]), |[a]| a),
        _ => lanewise((dest, [source]), move |[a]| to.extend(a)),
    })
}

/// The rounding of the result, and the rounding to an integer that comes first.
fn float_roundings(form: &mut Form, to: Type, from: Type) -> Decoded<(Rounding, Option<Rounding>)> {
    if to == from {
        return Ok((Rounding::Nearest, form.choice(TO_INTEGER)));
    }
    if from.is_float() && to.bits() > from.bits() && !to.is_pair() {
        return Ok((Rounding::Nearest, None));
    }
    let rounding = match to {
        Tf32 if form.flag("rna") => Some(Rounding::NearestAway),
        Tf32 => form.needs(90, (7, 8)).map(|()| form.choice(&ROUNDINGS[..2]))?,
        F16x2 | Bf16x2 if from == F32 => form.choice(&ROUNDINGS[..2]),
        _ if to.is_pair() => form.choice(&ROUNDINGS[..1]),
        F16 | Bf16 if matches!(from, F16 | Bf16) => form.choice(ROUNDINGS).or(Some(Rounding::Nearest)),
        _ => form.choice(ROUNDINGS),
    };
    Ok((rounding.ok_or("expected a rounding modifier that this conversion has")?, None))
}

fn to_float(form: &mut Form, to: Type, dest: Value, source: Value) -> Decoded<Op> {
    let from = source.ty;
    let (rounding, to_integer) = float_roundings(form, to, from)?;
    let flushes = (to == F32 || from == F32) && !to.is_pair() && to != Tf32 && form.flag("ftz");
    let is_narrowing = !matches!(to, F32 | F64) && (from == F32 || from.is_pair());
    let relu = is_narrowing && rounding != Rounding::NearestAway && form.flag("relu");
    let finite = is_narrowing && from.bits() == 32 && form.flag("satfinite");
    match to {
        E4m3x2 | E5m2x2 | E2m1x2 | E2m3x2 | E3m2x2 if !finite => {
            return Err("expected the modifier .satfinite".into());
        }
        E4m3x2 | E5m2x2 | E2m1x2 | E2m3x2 | E3m2x2 => {}
        Tf32 if finite && rounding != Rounding::NearestAway => form.needs(100, (8, 6))?,
        _ if finite => form.needs(80, (8, 1))?,
        _ if relu => form.needs(80, (7, 0))?,
        _ => {}
    }
    let saturates = matches!(to, F16 | F32 | F64) && from != Bf16 && form.flag("sat");
    let output = Output { ty: to, rounding, flushes: flushes && to == F32, saturates, relu };
    let limit = to.format().filter(|_| finite);
    let one = move |bits: u64| {
        let value = match from {
            _ if from.is_float() => float::value(from, flushes && from == F32, bits),
            _ => integer_value(if from.is_signed() { (bits as i64).into() } else { bits.into() }, output),
        };
        let value = to_integer.map_or(value, |rounding| rounding.to_integer(value));
        output.encode(limit.map_or(value, |format| format.clamp(value))) << if to == Tf32 { 13 } else { 0 }
    };
    let half = to.bits() / 2;
    Ok(match (to.is_pair(), from.is_pair()) {
        (true, true) => lanewise((dest, [source]), move |[a]| one(a >> (from.bits() / 2)) << half | one(a)),
        (true, false) => {
            lanewise((dest, [source, form.source(from)?]), move |[high, low]| one(high) << half | one(low))
        }
        _ => lanewise((dest, [source]), move |[a]| one(a)),
    })
}

/// An integer as an f64 that can be stored without rounding twice.
fn integer_value(number: i128, Output { ty, rounding, .. }: Output) -> f64 {
    match i32::try_from(number) {
        Ok(small) => small.into(),
        Err(_) if ty == F64 => rounding.correct(number as f64, || number.cmp(&(number as f64 as i128))),
        Err(_) => to_odd(number as f64, (number - number as f64 as i128) as f64),
    }
}
