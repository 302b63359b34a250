//! Exchanges between the lanes of a warp. None of them orders accesses to memory.

use std::cmp::Ordering;

use super::float::{Output, extreme_of};
use super::operands;
use crate::decode::{Decoded, Form};
use crate::lanes::{WARP, array, contains, each, equal_to, first};
use crate::program::{Flow, Op, Slot};
use crate::syntax::Type::{self, *};

/// Takes `.sync` and its member mask. Code for GPUs before Volta may have neither, and then waits for no lane.
fn members(form: &mut Form) -> Decoded<Slot> {
    let target = form.target();
    if !form.has_modifier("sync") && (target.sm < 70 || target.version < (6, 4)) {
        return Ok(form.literal(u32::MAX.into(), B32).slot);
    }
    form.needs(30, (6, 0))?;
    form.flags(&["sync"])?;
    form.member_mask()
}

pub fn shuffle(form: &mut Form) -> Decoded<Op> {
    form.needs(30, (3, 0))?;
    form.ty(&[B32])?;
    let mode = form.one_of(&["up", "down", "bfly", "idx"])?.as_bytes()[0];
    let (dest, in_range) = form.dest_and_predicate(B32)?;
    let [data, distance, bounds] =
        [form.source(B32)?, form.source(B32)?, form.source(B32)?].map(|value| value.slot);
    let members = members(form)?;
    form.flow = Some(Flow::Pick);
    Ok(Op::compute(move |registers, lanes| {
        let (mut row, mut valid, mut written) = ([0; WARP], 0, 0);
        for lane in each(lanes) {
            let (own, b, c) =
                (lane as i32, registers.row(distance)[lane] as i32 & 31, registers.row(bounds)[lane] as i32);
            let segment = c >> 8 & 31;
            let limit = own & segment | c & 31 & !segment;
            let (from, is_valid) = match mode {
                b'u' => (own - b, own - b >= limit),
                b'd' => (own + b, own + b <= limit),
                b'b' => (own ^ b, own ^ b <= limit),
                _ => (own & segment | b & !segment, own & segment | b & !segment <= limit),
            };
            let from = if is_valid { from as usize } else { lane };
            row[lane] = registers.row(data)[from];
            valid |= u32::from(is_valid) << lane;
            // What comes from a lane that takes no part is undefined.
            let defined = registers.monitor.written(data) & registers.row(members)[lane] & lanes;
            written |= u32::from(contains(defined, from)) << lane;
        }
        let steered = registers.monitor.written(distance) & registers.monitor.written(bounds);
        registers.set_row(dest.slot, lanes, &row);
        registers.monitor.set_written(dest.slot, lanes, written & steered);
        if let Some(in_range) = in_range {
            registers.set_predicate(in_range.slot, lanes, valid);
            registers.monitor.set_written(in_range.slot, lanes, steered);
        }
    }))
}

pub fn vote(form: &mut Form) -> Decoded<Op> {
    let tally = form.choice::<(_, fn(u32, u32) -> u32)>(&[
        ("all", (Pred, |ayes, voters| (ayes == voters).into())),
        ("any", (Pred, |ayes, _| (ayes != 0).into())),
        ("uni", (Pred, |ayes, voters| (ayes == 0 || ayes == voters).into())),
        ("ballot", (B32, |ayes, _| ayes)),
    ]);
    let (ty, tally) = tally.ok_or("expected .all, .any, .uni or .ballot")?;
    form.ty(&[ty])?;
    let ((dest, [source]), members) = (operands(form, ty, [Pred])?, members(form)?);
    form.flow = Some(Flow::Spread);
    Ok(Op::compute(move |registers, lanes| {
        let (ayes, members) = (registers.predicate(source) & lanes, registers.row(members));
        let results = array(|lane| tally(ayes & members[lane], lanes & members[lane]).into());
        registers.set(dest, lanes, &results);
    }))
}

pub fn matching(form: &mut Form) -> Decoded<Op> {
    form.needs(70, (6, 0))?;
    form.flags(&["sync"])?;
    let (needs_all, ty) = (form.one_of(&["any", "all"])? == "all", form.ty(&[B32, B64])?);
    let (dest, unanimous) = if needs_all { form.dest_and_predicate(B32)? } else { (form.dest(B32)?, None) };
    let (source, members) = (form.source(ty)?, form.member_mask()?);
    form.flow = Some(Flow::Spread);
    Ok(Op::compute(move |registers, lanes| {
        let (values, members) = (registers.get(source), registers.row(members));
        let results: [u32; WARP] = array(|lane| {
            let others = members[lane] & lanes;
            let alike = each(others)
                .filter(|&other| values[other] == values[lane])
                .fold(0, |set, other| set | 1 << other);
            if needs_all && alike != others { 0 } else { alike }
        });
        registers.set_row(dest.slot, lanes, &results);
        if let Some(unanimous) = unanimous {
            registers.set_predicate(unanimous.slot, lanes, !equal_to(&results, 0));
        }
    }))
}

pub fn reduce(form: &mut Form) -> Decoded<Op> {
    form.needs(80, (7, 0))?;
    form.flags(&["sync"])?;
    if form.peek_type() == Some(F32) {
        form.needs_specific(100, (8, 6))?;
        let wanted = if form.one_of(&["min", "max"])? == "min" { Ordering::Less } else { Ordering::Greater };
        let (kept, keeps_nan) = (if form.flag("abs") { u32::MAX >> 1 } else { u32::MAX }, form.flag("NaN"));
        return reduce_by(form, &[F32], move |a, b| {
            let [a, b] = [a, b].map(|bits| f64::from(f32::from_bits(bits as u32 & kept)));
            Output::plain(F32).encode(extreme_of(a, b, wanted, keeps_nan)) as i64
        });
    }
    let combine = form.choice::<(&[_], fn(i64, i64) -> i64)>(&[
        ("add", (&[U32, S32], i64::wrapping_add)),
        ("min", (&[U32, S32], i64::min)),
        ("max", (&[U32, S32], i64::max)),
        ("and", (&[B32], |a, b| a & b)),
        ("or", (&[B32], |a, b| a | b)),
        ("xor", (&[B32], |a, b| a ^ b)),
    ]);
    let (types, combine) = combine.ok_or("expected .add, .min, .max, .and, .or or .xor")?;
    reduce_by(form, types, combine)
}

fn reduce_by(
    form: &mut Form,
    types: &[Type],
    combine: impl Fn(i64, i64) -> i64 + Send + Sync + 'static,
) -> Decoded<Op> {
    let ty = form.ty(types)?;
    let ((dest, [source]), members) = (operands(form, ty, [ty])?, form.member_mask()?);
    form.flow = Some(Flow::Spread);
    Ok(Op::compute(move |registers, lanes| {
        let (values, members) = (registers.get(source), registers.row(members));
        let results = array(|lane| {
            let values = each(members[lane] & lanes).map(|other| values[other] as i64);
            let total = values.reduce(&combine).unwrap_or(0);
            // A lone float has yet to lose its sign or the payload of its NaN.
            (if ty == F32 { combine(total, total) } else { total }) as u64
        });
        registers.set(dest, lanes, &results);
    }))
}

/// Elects the lowest lane, as GPUs are seen to do; compilers pair it with tests for thread 0.
pub fn elect(form: &mut Form) -> Decoded<Op> {
    form.needs(90, (8, 0))?;
    form.flags(&["sync"])?;
    let (dest, Some(is_leader)) = form.dest_and_predicate(B32)? else { return Err("expected `d|p`".into()) };
    let members = form.member_mask()?;
    Ok(Op::compute(move |registers, lanes| {
        let leaders = array(|lane| first(registers.row(members)[lane] & lanes) as u32);
        registers.set_row(dest.slot, lanes, &leaders);
        registers.set_predicate(
            is_leader.slot,
            lanes,
            each(lanes).fold(0, |set, lane| set | 1 << leaders[lane]),
        );
    }))
}

pub fn active_mask(form: &mut Form) -> Decoded<Op> {
    form.needs(30, (6, 2))?;
    let dest = form.ty(&[B32]).and_then(|ty| form.dest(ty))?;
    Ok(Op::compute(move |registers, lanes| registers.set_row(dest.slot, lanes, &[lanes; WARP])))
}
