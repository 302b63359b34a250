//! `cp.async`. The data moves at once; the monitor decides who may look at it.

use super::mbarrier::{advance, each_mbarrier, signal};
use super::transfer::{cache_policy, prefetch_size};
use crate::decode::{Address, Decoded, Form};
use crate::error::Outcome;
use crate::hazards::{Kind, Queue, Use};
use crate::lanes::{Lanes, WARP, array, contains, each, equal_to};
use crate::machine::{Cluster, Row, Warp};
use crate::program::Op;
use crate::syntax::Space;
use crate::syntax::Type::*;
use crate::{Class, FaultKind};

pub fn decode(form: &mut Form) -> Decoded<Op> {
    form.flags(&["async"])?;
    let is_bulk = form.flag("bulk");
    if is_bulk { form.needs(90, (8, 0)) } else { form.needs(80, (7, 0)) }?;
    if form.has_modifier("reduce") && is_bulk {
        return super::bulk::decode(form);
    }
    let (commits, pending) = match form.any_of(&["commit_group", "wait_group"]) {
        Some("commit_group") => (true, None),
        Some(_) => (false, Some(pending_groups(form)?)),
        None if is_bulk => return super::bulk::decode(form),
        None if form.flag("wait_all") => (true, Some(0)),
        None if form.flag("mbarrier") => return arrive_when_done(form),
        None => return copy(form),
    };
    let queues: &[_] = match is_bulk {
        true if !commits && form.flag("read") => &[Queue::BulkStores],
        true => &[Queue::BulkStores, Queue::BulkWrites],
        false => &[Queue::Copies],
    };
    form.class = Class::Sync;
    Ok(Op::effect(move |warp, cluster, lanes| {
        let Some(monitor) = &mut cluster.monitor else { return Ok(()) };
        for &queue in queues {
            if commits {
                monitor.commit(queue, warp.index, lanes);
            }
            if let Some(pending) = pending {
                monitor.wait(queue, warp.index, lanes, pending as usize);
            }
        }
        Ok(())
    }))
}

/// The operand of a `wait_group`.
pub fn pending_groups(form: &mut Form) -> Decoded<u32> {
    u32::try_from(form.constant()?).map_err(|_| "the number of groups cannot be negative".into())
}

fn copy(form: &mut Form) -> Decoded<Op> {
    let bypasses_l1 = form.one_of(&["ca", "cg"])? == "cg";
    let (to, from) = (form.space(&[Space::Shared])?, form.space(&[Space::Global])?);
    let (to, from) = (form.address(to)?, form.address(from)?);
    let bytes = match form.constant()? {
        bytes @ (4 | 8) if !bypasses_l1 => bytes as u32,
        16 => 16,
        _ => return Err("a copy has 16 bytes, or with .ca also 4 or 8".into()),
    };
    let before_policy = form.operands_left().len().saturating_sub(form.has_modifier("L2::cache_hint").into());
    let size = match form.operands_left()[..before_policy].first().map(|operand| form.declared_type(operand))
    {
        Some(Some(Pred)) => form.needs(80, (7, 5)).and_then(|()| form.source(Pred))?,
        Some(_) => form.source(U32)?,
        _ => form.literal(bytes.into(), U32),
    };
    prefetch_size(form)?;
    cache_policy(form)?;
    Ok(Op::effect(move |warp, cluster, lanes| {
        let sizes = match size.ty {
            Pred => array(|lane| if contains(warp.registers.predicate(size), lane) { 0 } else { bytes }),
            _ => *warp.registers.row(size.slot),
        };
        copy_lanes(warp, cluster, lanes, [to, from], bytes, &sizes)
    }))
}

/// Each lane reads its size from global memory, and fills the rest of `bytes` with zeros.
fn copy_lanes(
    warp: &Warp,
    cluster: &mut Cluster,
    lanes: Lanes,
    [to, from]: [Address; 2],
    bytes: u32,
    sizes: &Row,
) -> Outcome {
    let (to, from) = (cluster.shared_addresses(warp, to, lanes, bytes)?, warp.registers.addresses(from));
    cluster.check_waited(warp.index, lanes & !equal_to(sizes, 0))?;
    let (mut recent, mut accesses, mut count) = (None, [(0, 0); WARP], 0);
    for lane in each(lanes) {
        let (address, size, mut data) = (from[lane], sizes[lane], [0; 4]);
        if size > bytes {
            return Err(FaultKind::Undefined.at(
                lane,
                address,
                format!("a source size of {size} in a copy of {bytes} bytes"),
            ));
        }
        if size > 0 {
            let words = size.div_ceil(4) as usize;
            cluster
                .global(&mut recent, lane, address, (size.into(), bytes))?
                .load_words(address, &mut data[..words]);
            data[words - 1] &= u32::MAX >> (size.wrapping_neg() % 4 * 8);
            accesses[count] = (address, size);
            count += 1;
            if let Some(monitor) = &mut cluster.monitor {
                monitor.transfer(
                    Kind::Copy,
                    warp.thread(lane),
                    address..address + u64::from(size),
                    cluster.line,
                );
            }
        }
        cluster.write_shared(Kind::Copy, warp.thread(lane), to[lane], bytes, data)?;
    }
    if let Some(monitor) = &mut cluster.monitor {
        let (what, whole) =
            (Use { kind: Kind::Copy, is_strong: false, line: cluster.line }, equal_to(sizes, bytes));
        monitor.log_lanes(what, warp.index, &from, (lanes & whole, bytes), None);
        for lane in each(lanes & !whole).filter(|&lane| sizes[lane] > 0) {
            monitor.log_row(what, warp.thread(lane), from[lane], sizes[lane], &[]);
        }
    }
    cluster.events.add_shared(&to, lanes, bytes);
    cluster.events.add_global(&mut accesses[..count]);
    Ok(())
}

/// `cp.async.mbarrier.arrive`. Without `.noinc` it adds an arrival and makes it, which leaves the count as it was.
fn arrive_when_done(form: &mut Form) -> Decoded<Op> {
    form.flags(&["arrive"])?;
    form.ty(&[B64])?;
    let (arrivals, space) = (form.flag("noinc").into(), form.space(&[Space::Generic, Space::Shared])?);
    let address = form.address(space)?;
    form.class = Class::Sync;
    Ok(Op::effect(move |warp, cluster, lanes| {
        let addresses = cluster.shared_addresses(warp, address, lanes, 8)?;
        each_mbarrier(cluster, &addresses, lanes, |cluster, address, lanes| {
            each(lanes).map(|lane| warp.thread(lane)).try_for_each(|thread| {
                signal(cluster, thread, address)?;
                cluster.monitor.iter_mut().for_each(|monitor| monitor.attach_copies(address, thread));
                advance(cluster, thread, address, 0, arrivals).map(drop)
            })
        })
    }))
}
