//! Named barriers, fences, `griddepcontrol` and `setmaxnreg`.

use super::transfer::ordering;
use crate::FaultKind;
use crate::decode::{Decoded, Form};
use crate::error::Outcome;
use crate::hazards::Monitor;
use crate::lanes::{Lanes, WARP, each, equal_to, first};
use crate::machine::{Barriers, Step, Wait, Warp};
use crate::program::{Members, Op, Value};
use crate::syntax::Operand;
use crate::syntax::Type::*;

/// The value of an operand that all lanes have to agree on.
pub fn uniform(warp: &Warp, value: Value, lanes: Lanes, what: &str) -> Outcome<u64> {
    let values = warp.registers.get(value);
    match each(lanes).find(|&lane| values[lane] != values[first(lanes)]) {
        Some(lane) => Err(FaultKind::Undefined.by(lane, format!("the lanes disagree on {what}"))),
        None => Ok(values[first(lanes)]),
    }
}

fn check_id(id: u64) -> Decoded<usize> {
    let known = usize::try_from(id).ok().filter(|&id| id < Barriers::COUNT);
    known.ok_or_else(|| format!("there is no barrier {id}: a block has {}", Barriers::COUNT))
}

/// The warps in a thread count.
fn check_count(threads: u64) -> Decoded<u32> {
    if threads == 0 || !threads.is_multiple_of(WARP as u64) {
        return Err(format!("a barrier's thread count is a positive multiple of 32, not {threads}"));
    }
    Ok((threads / WARP as u64) as u32)
}

pub fn decode(form: &mut Form) -> Decoded<Op> {
    if form.name == "bar" && form.flag("warp") {
        return sync_warp(form);
    }
    if form.name == "barrier" {
        form.needs(30, (6, 0))?;
        form.flag("aligned");
    }
    if form.flag("cta") {
        form.needs(30, (7, 8))?;
    }
    let action = form.one_of(&["sync", "arrive", "red"])?;
    let reduction = (action == "red").then(|| reduction(form)).transpose()?;
    if let [Operand::Integer(id), ..] = form.operands_left() {
        check_id(*id as u64)?;
    }
    if let [_, Operand::Integer(count), ..] = form.operands_left() {
        check_count(*count as u64)?;
    }
    let (id, waits) = (form.source(U32)?, action != "arrive");
    let has_count = !waits || form.operands_left().len() > usize::from(reduction.is_some());
    let count = has_count.then(|| form.source(U32)).transpose()?;
    let vote = reduction.map(|_| form.source(Pred)).transpose()?;
    form.members = Members::Live;
    Ok(Op::waiting(move |warp, cluster, lanes| {
        let undefined = |message| FaultKind::Undefined.by(first(lanes), message);
        let id = check_id(uniform(warp, id, lanes, "the barrier's number")?).map_err(undefined)?;
        if !cluster.blocks[warp.rank].barriers.holds(id, warp.index) {
            let count =
                count.map(|count| uniform(warp, count, lanes, "the barrier's thread count")).transpose()?;
            let warps = count.map(check_count).transpose().map_err(undefined)?;
            let ayes = vote.map_or(0, |vote| warp.registers.predicate(vote) & lanes);
            let votes = [ayes, lanes].map(u32::count_ones);
            cluster.blocks[warp.rank]
                .barriers
                .arrive(id, warp.index, warps, waits, votes)
                .map_err(undefined)?;
            cluster.monitor.iter_mut().for_each(|monitor| monitor.arrive_at_barrier(id, warp.index, lanes));
            cluster.blocks[warp.rank].barriers.settle(id, &mut cluster.monitor);
        }
        if waits {
            let Some(votes) = cluster.blocks[warp.rank].barriers.leave(warp.index) else {
                return Ok(Step::Wait(Wait::Barrier(id as u32)));
            };
            if let Some((dest, tally)) = reduction {
                warp.registers.set(dest, lanes, &[tally(votes).into(); WARP]);
            }
        }
        Ok(Step::Next)
    }))
}

type Tally = fn([u32; 2]) -> u32;

fn reduction(form: &mut Form) -> Decoded<(Value, Tally)> {
    let tally = form.choice::<(_, Tally)>(&[
        ("popc", (U32, |[ayes, _]| ayes)),
        ("and", (Pred, |[ayes, voters]| (ayes == voters).into())),
        ("or", (Pred, |[ayes, _]| (ayes != 0).into())),
    ]);
    let (ty, tally) = tally.ok_or("expected .popc, .and or .or")?;
    Ok((form.ty(&[ty]).and_then(|ty| form.dest(ty))?, tally))
}

fn sync_warp(form: &mut Form) -> Decoded<Op> {
    form.needs(30, (6, 0))?;
    form.flags(&["sync"])?;
    let members = form.member_mask()?;
    Ok(Op::effect(move |warp, cluster, mut lanes| {
        let masks = warp.registers.row(members);
        while let Some(monitor) = cluster.monitor.as_mut().filter(|_| lanes != 0) {
            let together = equal_to(masks, masks[first(lanes)]) & lanes;
            monitor.sync_lanes(warp.index, together);
            lanes &= !together;
        }
        Ok(())
    }))
}

pub fn fence(form: &mut Form) -> Decoded<Op> {
    let watched = |work: fn(&mut Monitor, usize, Lanes)| {
        Op::effect(move |warp, cluster, lanes| {
            cluster.monitor.iter_mut().for_each(|monitor| work(monitor, warp.index, lanes));
            Ok(())
        })
    };
    // Each allocation has one address, so nothing has an alias.
    if form.flag("alias") {
        return form.needs(70, (7, 5)).and(form.flags(&["proxy"])).map(|()| Op::nothing());
    }
    let (semantics, scope) = if form.name == "membar" {
        (None, form.one_of(&["cta", "gl", "sys"])?)
    } else if form.has_modifier("tensormap::generic") {
        return super::tensormap::fence(form);
    } else if form.flag("proxy") {
        form.needs(90, (8, 0))?;
        form.flags(&["async"])?;
        let is_global = form.any_of(&["global", "shared::cta", "shared::cluster"]) == Some("global");
        return Ok(if is_global { Op::nothing() } else { watched(Monitor::fence_proxy) });
    } else if form.flag("mbarrier_init") {
        form.needs(90, (8, 0))?;
        form.flags(&["release", "cluster"])?;
        return Ok(watched(Monitor::fence_mbarrier_init));
    } else {
        form.needs(70, (6, 0))?;
        let (semantics, scope) = ordering(form, &["sc", "acq_rel", "acquire", "release"])?;
        (semantics, scope.ok_or("expected a scope")?)
    };
    let (acquires, releases, is_wide) =
        (semantics != Some("release"), semantics != Some("acquire"), scope != "cta");
    Ok(Op::effect(move |warp, cluster, lanes| {
        if let Some(monitor) = cluster.monitor.as_mut().filter(|_| is_wide) {
            monitor.fence(warp.index, lanes, acquires, releases);
        }
        Ok(())
    }))
}

/// `griddepcontrol`. Launches run one after another here, so only the monitor has a use for it.
pub fn grid_dependency(form: &mut Form) -> Decoded<Op> {
    form.needs(90, (7, 8))?;
    if form.one_of(&["wait", "launch_dependents"])? != "wait" {
        return Ok(Op::nothing());
    }
    Ok(Op::effect(|warp, cluster, lanes| {
        if let Some(monitor) = cluster.monitor.as_mut().filter(|_| cluster.grid.is_dependent) {
            monitor.wait_for_earlier_launches(warp.index, lanes);
        }
        Ok(())
    }))
}

/// Registers move between the warps of a block through a pool, and a warp that asks for more waits for them.
pub fn set_register_budget(form: &mut Form) -> Decoded<Op> {
    form.needs_specific(90, (8, 0))?;
    form.flags(&["sync", "aligned"])?;
    let (grows, _) = (form.one_of(&["inc", "dec"])? == "inc", form.ty(&[U32])?);
    let wanted =
        u32::try_from(form.constant()?).ok().filter(|count| (24..=256).contains(count) && count % 8 == 0);
    let wanted = wanted.ok_or("the count is a multiple of 8 from 24 to 256")?;
    form.members = Members::Full;
    Ok(Op::waiting(move |warp, cluster, _| {
        let held = warp.register_budget;
        if wanted != held && grows != (wanted > held) {
            return Err(FaultKind::Undefined.by(0, format!("the warp has {held} registers for each thread")));
        }
        let Some(spare) = (cluster.blocks[warp.rank].spare_registers + held).checked_sub(wanted) else {
            return Ok(Step::Wait(Wait::Registers));
        };
        (cluster.blocks[warp.rank].spare_registers, warp.register_budget) = (spare, wanted);
        Ok(Step::Next)
    }))
}
