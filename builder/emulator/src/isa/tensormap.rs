//! Tensor maps that a kernel makes or changes itself.

use super::barrier::uniform;
use super::transfer::{class_of, ordering};
use crate::FaultKind;
use crate::decode::{Address, Decoded, Form};
use crate::error::Outcome;
use crate::lanes::{ALL, Lanes, WARP, array, each};
use crate::machine::{Order, Warp, lane_value};
use crate::program::{Members, Op};
use crate::syntax::Space;
use crate::tensor_map::Field;

const BYTES: i64 = 128;

pub fn decode(form: &mut Form) -> Decoded<Op> {
    if form.one_of(&["replace", "cp_fenceproxy"])? == "replace" { replace(form) } else { publish(form) }
}

/// The addresses of the byte at this offset in each lane's map.
fn within(warp: &Warp, map: Address, lanes: Lanes, offset: impl Fn(usize) -> usize) -> Outcome<[u64; WARP]> {
    let starts = warp.registers.addresses(map);
    match each(lanes).find(|&lane| !starts[lane].is_multiple_of(64)) {
        Some(lane) => {
            Err(FaultKind::Misaligned.at(lane, starts[lane], "a tensor map needs a multiple of 64"))
        }
        None => Ok(array(|lane| starts[lane].wrapping_add(offset(lane) as u64))),
    }
}

fn replace(form: &mut Form) -> Decoded<Op> {
    form.needs_specific(90, (8, 3))?;
    form.flags(&["tile", "b1024"])?;
    let field = form.modifier(Field::named).ok_or("expected a field of a tensor map, such as .rank")?;
    let space = form.space(&[Space::Generic, Space::Global, Space::Shared])?;
    let (ty, map) = (form.ty(&[field.operand_type()])?, form.address(space)?);
    let axis = if field.is_of_each_axis() { form.constant()? } else { 0 };
    let field = field.of_axis(axis).ok_or("a tensor map has no such dimension")?;
    let value = form.source(ty)?;
    form.class = class_of(space);
    Ok(Op::effect(move |warp, cluster, lanes| {
        let mut values = warp.registers.get(value);
        for lane in each(lanes) {
            let value = values[lane];
            values[lane] = field.encode(value).ok_or_else(|| {
                FaultKind::Undefined
                    .by(lane, format!("a tensor map with {value} in this field is not emulated"))
            })?;
        }
        // A map may start as zeros, so it gets the mark of an encoded one here.
        for (field, values) in [(field, values), (Field::MARK, [Field::MARK_BITS; WARP])] {
            let addresses = within(warp, map, lanes, |_| 8 * field.word)?;
            let mut words = cluster.load_written(warp, (map.space, &addresses), lanes, 8)?;
            for lane in each(lanes) {
                let word = field.replace(lane_value(&words, lane) as u64, values[lane]);
                (words[0][lane], words[1][lane]) = (word as u32, (word >> 32) as u32);
            }
            cluster.store(warp, (map.space, &addresses), lanes, (8, Order::default()), &words)?;
        }
        Ok(())
    }))
}

fn size(form: &mut Form) -> Decoded<()> {
    if form.constant()? == BYTES { Ok(()) } else { Err(format!("a tensor map has {BYTES} bytes")) }
}

/// `tensormap.cp_fenceproxy`, in which each lane copies one word.
fn publish(form: &mut Form) -> Decoded<Op> {
    form.needs(90, (8, 3))?;
    form.flags(&["global", "shared::cta", "tensormap::generic", "release", "sync", "aligned"])?;
    ordering(form, &[])?.1.ok_or("expected a scope")?;
    let (to, from) = (form.address(Space::Global)?, form.address(Space::Shared)?);
    size(form)?;
    form.members = Members::Full;
    Ok(Op::effect(move |warp, cluster, _| {
        for map in [to, from] {
            uniform(warp, map.base, ALL, "the tensor map's address")?;
        }
        let (sources, dests) =
            (within(warp, from, ALL, |lane| 4 * lane)?, within(warp, to, ALL, |lane| 4 * lane)?);
        let words = cluster.load_written(warp, (from.space, &sources), ALL, 4)?;
        cluster.store(warp, (to.space, &dests), ALL, (4, Order::default()), &words)
    }))
}

/// `fence.proxy.tensormap::generic`. TMA reads a map afresh each time here, so it has nothing to do.
pub fn fence(form: &mut Form) -> Decoded<Op> {
    form.needs(90, (8, 3))?;
    form.flags(&["proxy", "tensormap::generic"])?;
    let (Some(semantics), Some(_)) = ordering(form, &["acquire", "release"])? else {
        return Err("expected .acquire or .release, and a scope".into());
    };
    if semantics == "acquire" {
        form.address(Space::Generic)?;
        size(form)?;
    }
    Ok(Op::nothing())
}
