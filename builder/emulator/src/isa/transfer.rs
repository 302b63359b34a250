//! Loads and stores.

use super::fragment::transpose;
use crate::decode::{Address, Decoded, Form};
use crate::error::Outcome;
use crate::hazards::{Kind, UnwrittenRead};
use crate::lanes::{ALL, Lanes, WARP, array, each, equal_to};
use crate::machine::{Order, Row, Warp, Words};
use crate::program::{Flow, Members, Op, Value};
use crate::syntax::Space;
use crate::syntax::Type::{self, *};
use crate::{Class, FaultKind};

const TYPES: &[Type] = &[B8, B16, B32, B64, B128, U8, U16, U32, U64, S8, S16, S32, S64, F32, F64];

/// Takes the semantics and the scope that order an access among blocks.
pub fn ordering<'a>(
    form: &mut Form<'_, 'a>,
    semantics: &[&str],
) -> Decoded<(Option<&'a str>, Option<&'a str>)> {
    let (semantics, scope) = (form.any_of(semantics), form.any_of(&["cta", "cluster", "gpu", "sys"]));
    match (semantics, scope) {
        (_, Some("cluster")) => form.needs(90, (7, 8))?,
        (Some(_), _) => form.needs(70, (6, 0))?,
        (_, Some(_)) => form.needs(60, (5, 0))?,
        _ => {}
    }
    Ok((semantics, scope))
}

/// [`ordering`] for the instructions that take both modifiers or neither.
pub fn scoped_ordering(form: &mut Form, semantics: &[&str]) -> Decoded<Option<Order>> {
    match ordering(form, semantics)? {
        (None, None) => Ok(None),
        (semantics @ Some(_), scope @ Some(_)) => Ok(Some(Order::new(semantics, scope))),
        _ => Err(format!("a scope and one of .{} go together", semantics.join(", ."))),
    }
}

pub fn prefetch_size(form: &mut Form) -> Decoded<()> {
    form.choice(&[("L2::64B", 75), ("L2::128B", 75), ("L2::256B", 80)])
        .map_or(Ok(()), |sm| form.needs(sm, (7, 4)))
}

/// Takes a hint to the L2 cache, and the operand that it adds at the end.
pub fn cache_policy(form: &mut Form) -> Decoded<()> {
    if form.flag("L2::cache_hint") {
        form.needs(80, (7, 4))?;
        form.source(B64)?;
    }
    Ok(())
}

pub fn class_of(space: Space) -> Class {
    match space {
        Space::Shared | Space::Cluster => Class::Shared,
        Space::Param | Space::Const => Class::Move,
        _ => Class::Global,
    }
}

/// Takes the modifiers on ordering and caching that can go together. Any other is left over, and so refused.
fn qualifiers(form: &mut Form, space: Space) -> Decoded<Order> {
    const EVICTION: &[&str] =
        &["L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last", "L1::no_allocate"];
    let (loads, is_cached) = (form.name != "st", matches!(space, Space::Generic | Space::Global));
    let is_shared_among_threads = is_cached || matches!(space, Space::Shared | Space::Cluster);
    let mut order = Order::default();
    if loads && space == Space::Global && form.flag("nc") {
        form.any_of(&["ca", "cg", "cs"]);
    } else if space == Space::Local && form.flag("volatile") {
        form.needs(0, (9, 1))?;
    } else if is_shared_among_threads && form.flag("volatile") {
        return Ok(Order::new(None, None));
    } else if is_shared_among_threads
        && let Some(scoped) = scoped_ordering(form, &["relaxed", if loads { "acquire" } else { "release" }])?
    {
        if is_cached && form.flag("mmio") {
            form.needs(70, (8, 2))?;
        }
        order = scoped;
    } else {
        if form.flag("weak") {
            form.needs(70, (6, 0))?;
        }
        form.any_of(if loads { &["ca", "cg", "cs", "lu", "cv"] } else { &["wb", "cg", "cs", "wt"] });
    }
    if is_cached && form.any_of(EVICTION).is_some() {
        form.needs(70, (7, 4))?;
    }
    Ok(order)
}

/// The state space, the ordering, the element type and the number of elements.
fn shape(form: &mut Form, spaces: &[Space]) -> Decoded<(Space, Order, Type, usize)> {
    let space = form.space(spaces)?;
    let order = qualifiers(form, space)?;
    let (count, ty) = (form.choice(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1), form.ty(TYPES)?);
    match (count, ty.bits()) {
        (1, 128) => form.needs(70, (8, 3))?,
        (8, 32) | (4, 64) if matches!(space, Space::Generic | Space::Global) => {
            form.needs(100, (8, 8))?;
            form.any_of(&["L2::evict_normal", "L2::evict_first", "L2::evict_last"]);
        }
        (..=4, bits) if count * bits <= 128 => {}
        _ => return Err("an access has at most 128 bits, or in global memory 256 of words".into()),
    }
    Ok((space, order, ty, count as usize))
}

/// Makes an access to a vector. One of 32 bytes is two accesses, each to half of its elements.
#[inline(always)]
fn in_halves(
    addresses: &[u64; WARP],
    lanes: Lanes,
    (values, ty): (&[Value], Type),
    mut access: impl FnMut(&[u64; WARP], &[Value], u32) -> Outcome,
) -> Outcome {
    let bytes = values.len() as u32 * ty.bytes();
    if bytes <= 16 {
        return access(addresses, values, bytes);
    }
    if let Some(lane) = each(lanes).find(|&lane| !addresses[lane].is_multiple_of(32)) {
        return Err(FaultKind::Misaligned.at(lane, addresses[lane], "this access needs a multiple of 32"));
    }
    let (low, high) = values.split_at(values.len() / 2);
    access(addresses, low, 16)?;
    access(&addresses.map(|address| address.wrapping_add(16)), high, 16)
}

pub fn load(form: &mut Form) -> Decoded<Op> {
    use Space::*;
    let spaces: &[_] = if form.name == "ldu" {
        &[Generic, Global]
    } else {
        &[Generic, Global, Shared, Cluster, Local, Const, Param]
    };
    let (space, order, ty, count) = shape(form, spaces)?;
    let (dests, address) = (form.vector(count, ty, Form::write_extended)?, form.address(space)?);
    if matches!(space, Generic | Global) {
        prefetch_size(form)?;
        cache_policy(form)?;
    }
    form.class = class_of(space);
    Ok(Op::effect(move |warp, cluster, lanes| {
        in_halves(&warp.registers.addresses(address), lanes, (&dests, ty), |addresses, dests, bytes| {
            let mut unwritten = Vec::new();
            let words =
                cluster.load(warp, (address.space, addresses), lanes, (bytes, order), &mut unwritten)?;
            unpack(warp, lanes, &words, dests, ty);
            taint(warp, &unwritten, dests, ty.bytes());
            Ok(())
        })
    }))
}

/// Sets the elements of a vector from the words that memory holds them in.
#[inline(always)]
pub fn unpack(warp: &mut Warp, lanes: Lanes, words: &Words, dests: &[Value], ty: Type) {
    for (index, &dest) in dests.iter().enumerate() {
        let (word, shift) = (index * ty.bits() as usize / 32, index as u32 * ty.bits() % 32);
        if ty.bits() >= 32 && ty.bits() == dest.ty.bits() {
            dest.slots().zip(&words[word..]).for_each(|(slot, row)| warp.registers.set_row(slot, lanes, row));
        } else {
            warp.registers.set(dest, lanes, &array(|lane| ty.extend((words[word][lane] >> shift).into())));
        }
    }
}

/// Marks the elements of a loaded vector that have a byte which nothing wrote.
#[inline(always)]
pub fn taint(warp: &mut Warp, reads: &[UnwrittenRead], dests: &[Value], element_bytes: u32) {
    for read in reads {
        for (index, dest) in (0..).zip(dests) {
            if u32::from(read.bytes) >> (index * element_bytes) & ((1 << element_bytes) - 1) != 0 {
                warp.registers.monitor.taint(dest.slot, read.readers, read.origin);
            }
        }
    }
}

pub fn store(form: &mut Form) -> Decoded<Op> {
    use Space::*;
    let (space, order, ty, count) = shape(form, &[Generic, Global, Shared, Cluster, Local, Param])?;
    let (address, sources) = (form.address(space)?, form.vector(count, ty, Form::read_low)?);
    if matches!(space, Generic | Global) {
        cache_policy(form)?;
    }
    form.class = class_of(space);
    if address.space == Local {
        form.flow = Some(Flow::Pick);
        return Ok(store_locally(address, sources, ty));
    }
    Ok(Op::effect(move |warp, cluster, lanes| {
        in_halves(&warp.registers.addresses(address), lanes, (&sources, ty), |addresses, sources, bytes| {
            let words = pack(warp, sources, ty);
            cluster.store(warp, (address.space, addresses), lanes, (bytes, order), &words)
        })
    }))
}

/// Local memory holds a thread's arrays and the arguments of its calls, padding and all. So it may take unwritten
/// values as registers may.
fn store_locally(address: Address, sources: Vec<Value>, ty: Type) -> Op {
    Op::effect(move |warp, cluster, lanes| {
        let is_checked = cluster.monitor.is_some();
        if is_checked {
            warp.registers.monitor.require_written(cluster.grid.program, address.base.slot, lanes)?;
        }
        let (addresses, words) = (warp.registers.addresses(address), pack(warp, &sources, ty));
        let access = (sources.len() as u32 * ty.bytes(), Order::default());
        cluster.store(warp, (Space::Local, &addresses), lanes, access, &words)?;
        for (offset, source) in (0..).step_by(ty.bytes() as usize).zip(&sources).filter(|_| is_checked) {
            for lane in each(lanes & !warp.registers.monitor.written(source.slot)) {
                let bytes = warp.local_range(lane, addresses[lane] + offset, ty.bytes())?;
                warp.registers.monitor.spill(source.slot, bytes);
            }
        }
        Ok(())
    })
}

/// The elements of a vector, side by side as memory holds them.
pub fn pack(warp: &Warp, sources: &[Value], ty: Type) -> Words {
    let mut words: Words = [[0; WARP]; 4];
    for (index, source) in sources.iter().enumerate() {
        let (word, shift) = (index * ty.bits() as usize / 32, index as u32 * ty.bits() % 32);
        let (row, mask) = (warp.registers.row(source.slot), u32::MAX >> (32 - ty.bits().min(32)));
        words[word] = array(|lane| words[word][lane] | (row[lane] & mask) << shift);
        for higher in 1..ty.bits() / 32 {
            words[word + higher as usize] = *warp.registers.row(source.slot + higher);
        }
    }
    words
}

/// `ldmatrix` and `stmatrix`. Lane `8 * i + r` gives the address of row `r` of matrix `i`, and that row's four
/// words belong to lanes `4 * r` and up.
pub fn matrix(form: &mut Form) -> Decoded<Op> {
    let loads = form.name == "ldmatrix";
    if loads { form.needs(75, (6, 5)) } else { form.needs(90, (7, 8)) }?;
    form.flags(&["sync", "aligned", "m8n8"])?;
    form.ty(&[B16])?;
    let count = form.choice(&[("x1", 1), ("x2", 2), ("x4", 4)]).ok_or("expected .x1, .x2 or .x4")?;
    let (transposes, space) = (form.flag("trans"), form.space(&[Space::Generic, Space::Shared])?);
    let orient = move |matrix: Row| if transposes { transpose(&matrix) } else { matrix };
    let rows = ALL >> (WARP - 8 * count);
    form.members = Members::Full;
    if loads {
        let (dests, address) = (form.vector(count, B32, Form::write)?, form.address(space)?);
        // On sm_75, the lanes that name no row need valid addresses too.
        let checked = if form.target().sm == 75 { ALL } else { rows };
        return Ok(Op::effect(move |warp, cluster, _| {
            let addresses = cluster.shared_addresses(warp, address, checked, 16)?;
            let mut unwritten = Vec::new();
            cluster.read_shared(warp.index, &addresses, rows, 16, &mut unwritten)?;
            for (dest, addresses) in dests.iter().zip(addresses.as_chunks::<8>().0) {
                warp.registers.set_row(dest.slot, ALL, &orient(cluster.shared.matrix(addresses)));
            }
            for read in unwritten {
                for lane in each(read.readers) {
                    let marks = |byte: usize| (u32::from(read.bytes) >> byte & 1) << (byte % 4 * 8);
                    let row = |word: usize| (4 * word..4 * word + 4).map(marks).sum();
                    let matrix = orient(array(|word| if word / 4 == lane % 8 { row(word % 4) } else { 0 }));
                    warp.registers.monitor.taint(dests[lane / 8].slot, !equal_to(&matrix, 0), read.origin);
                }
            }
            Ok(())
        }));
    }
    let (address, sources) = (form.address(space)?, form.vector(count, B32, Form::read)?);
    Ok(Op::effect(move |warp, cluster, _| {
        let addresses = cluster.shared_addresses(warp, address, rows, 16)?;
        cluster.events.add_shared(&addresses, rows, 16);
        for (index, source) in sources.iter().enumerate() {
            for (lane, &data) in (8 * index..).zip(orient(*warp.registers.row(source.slot)).as_chunks().0) {
                cluster.write_shared(Kind::Store, warp.thread(lane), addresses[lane], 16, data)?;
            }
        }
        Ok(())
    }))
}

/// `movmatrix`.
pub fn move_matrix(form: &mut Form) -> Decoded<Op> {
    form.needs(75, (7, 8))?;
    form.flags(&["sync", "aligned", "m8n8", "trans"])?;
    form.ty(&[B16])?;
    let (dest, [source]) = super::operands(form, B32, [B32])?;
    (form.members, form.flow) = (Members::Full, Some(Flow::Pick));
    Ok(Op::compute(move |registers, _| {
        let written = registers.monitor.written(source.slot);
        let marks = transpose(&array(|lane| (written >> lane & 1).wrapping_neg()));
        registers.set_row(dest.slot, ALL, &transpose(registers.row(source.slot)));
        registers.monitor.set_written(dest.slot, ALL, equal_to(&marks, u32::MAX));
    }))
}
