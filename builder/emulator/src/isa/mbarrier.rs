//! mbarriers: barriers in shared memory that count arrivals and bytes, in phases.

use super::transfer::scoped_ordering;
use super::{lanewise, operands};
use crate::FaultKind;
use crate::decode::{Address, Decoded, Form};
use crate::error::{Outcome, Trap};
use crate::hazards::{Access, Kind};
use crate::lanes::{Lanes, WARP, each, equal_to, first};
use crate::machine::{Cluster, Mbarrier, Row, Step, Wait, Warp};
use crate::program::{Op, Value};
use crate::syntax::Space;
use crate::syntax::Type::*;

const BYTES: u32 = 8;

fn invalid(thread: usize, address: u32) -> Box<Trap> {
    FaultKind::Unwritten.at(thread % WARP, address, "no mbarrier.init comes before this use")
}

/// Checks that a thread may use the mbarrier at this address, and gives its state.
pub fn signal<'b>(cluster: &'b mut Cluster, thread: usize, address: u32) -> Outcome<&'b mut Mbarrier> {
    let mbarrier = cluster.mbarriers.get_mut(&address).ok_or_else(|| invalid(thread, address))?;
    if let Some(monitor) = &mut cluster.monitor {
        monitor.read(Access { kind: Kind::Signal, thread, address, bytes: BYTES, line: cluster.line })?;
    }
    Ok(mbarrier)
}

/// Starts a copy that counts its bytes at an mbarrier, and may use shared memory of another block at `source`.
pub fn begin_copy(cluster: &mut Cluster, thread: usize, mbarrier: u32, source: Option<u32>) -> Outcome {
    signal(cluster, thread, mbarrier)?;
    if let Some(monitor) = &mut cluster.monitor {
        monitor.begin_signalling_copy(mbarrier, source, thread, cluster.line);
    }
    Ok(())
}

/// Adds pending bytes and takes away arrivals. Returns the phase in which that happened.
pub fn advance(
    cluster: &mut Cluster,
    thread: usize,
    address: u32,
    bytes: i64,
    arrivals: u32,
) -> Outcome<u64> {
    let undefined = |message| FaultKind::Undefined.at(thread % WARP, address, message);
    let mbarrier = cluster.mbarriers.get_mut(&address).ok_or_else(|| invalid(thread, address))?;
    let (phase, pending) = (mbarrier.phase, mbarrier.pending);
    mbarrier.pending_bytes += bytes;
    if mbarrier.pending_bytes.abs() > Mbarrier::MAX_COUNT.into() {
        return Err(undefined(format!(
            "{} pending bytes are more than an mbarrier counts",
            mbarrier.pending_bytes
        )));
    }
    mbarrier.pending = pending
        .checked_sub(arrivals)
        .ok_or_else(|| undefined(format!("{arrivals} arrive at an mbarrier whose phase awaits {pending}")))?;
    if mbarrier.settle() {
        cluster.stalls = 0;
        cluster.monitor.iter_mut().for_each(|monitor| monitor.complete_phase(address));
    }
    Ok(phase)
}

/// The ranks that a lane's multicast `mask` names, or without one just this rank.
pub fn each_destination(
    warp: &Warp,
    cluster: &Cluster,
    lane: usize,
    mask: Option<Value>,
    rank: usize,
) -> Outcome<impl Iterator<Item = usize> + use<>> {
    let ranks = mask.map_or(1 << rank, |mask| warp.registers.row(mask.slot)[lane] & 0xFFFF);
    if ranks == 0 || ranks >> cluster.blocks.len() != 0 {
        let message =
            format!("the mask {ranks:#x} does not name blocks of a cluster of {}", cluster.blocks.len());
        return Err(FaultKind::Undefined.by(lane, message));
    }
    Ok(each(ranks))
}

/// Calls `action` for each mbarrier that the lanes name, with the lanes that name it.
pub fn each_mbarrier(
    cluster: &mut Cluster,
    addresses: &Row,
    mut lanes: Lanes,
    mut action: impl FnMut(&mut Cluster, u32, Lanes) -> Outcome,
) -> Outcome {
    while lanes != 0 {
        let address = addresses[first(lanes)];
        let same = equal_to(addresses, address) & lanes;
        action(cluster, address, same)?;
        lanes &= !same;
    }
    Ok(())
}

pub fn decode(form: &mut Form) -> Decoded<Op> {
    form.needs(80, (7, 0))?;
    if form.flag("pending_count") {
        form.ty(&[B64])?;
        return Ok(lanewise(operands(form, U32, [B64])?, |[token]| token >> 32));
    }
    let action = form.one_of(&[
        "init",
        "inval",
        "arrive",
        "arrive_drop",
        "expect_tx",
        "complete_tx",
        "test_wait",
        "try_wait",
    ])?;
    let may_be_remote = matches!(action, "arrive" | "arrive_drop" | "expect_tx" | "complete_tx");
    let space =
        form.space(&[Space::Generic, Space::Shared, Space::Cluster][..2 + usize::from(may_be_remote)])?;
    if space == Space::Cluster {
        form.needs(90, (8, 0))?;
        if action.starts_with("arrive") && !form.is_sink_next() {
            return Err("an arrival through .shared::cluster returns nothing".into());
        }
    }
    form.ty(&[B64])?;
    match action {
        "init" | "inval" => {
            let address = form.address(space)?;
            Ok(set_up(address, (action == "init").then(|| form.source(U32)).transpose()?))
        }
        "arrive" | "arrive_drop" => arrive(form, space, action == "arrive_drop"),
        "expect_tx" | "complete_tx" => {
            let sign = if action == "expect_tx" { 1 } else { -1 };
            form.needs(90, (8, 0))?;
            scoped_ordering(form, &["relaxed"])?;
            let (address, bytes) = (form.address(space)?, form.source(U32)?);
            Ok(Op::effect(move |warp, cluster, lanes| {
                let bytes = warp.registers.row(bytes.slot);
                let addresses = cluster.cluster_addresses(warp, address, lanes, BYTES)?;
                each_mbarrier(cluster, &addresses, lanes, |cluster, address, lanes| {
                    each(lanes).try_for_each(|lane| {
                        signal(cluster, warp.thread(lane), address)?;
                        cluster
                            .monitor
                            .iter_mut()
                            .for_each(|monitor| monitor.signal_progress(address, warp.thread(lane)));
                        advance(cluster, warp.thread(lane), address, sign * i64::from(bytes[lane]), 0)
                            .map(drop)
                    })
                })
            }))
        }
        _ => wait(form, space, action == "try_wait"),
    }
}

/// `init` with a count, and `inval` without.
fn set_up(address: Address, count: Option<Value>) -> Op {
    Op::effect(move |warp, cluster, lanes| {
        let addresses = cluster.shared_addresses(warp, address, lanes, BYTES)?;
        for lane in each(lanes) {
            let (thread, address) = (warp.thread(lane), addresses[lane]);
            let Some(expected) = count.map(|count| warp.registers.row(count.slot)[lane]) else {
                signal(cluster, thread, address)?;
                cluster.write_shared(Kind::Invalidate, thread, address, BYTES, [!0; 4])?;
                cluster.mbarriers.remove(&address);
                continue;
            };
            if !(1..=Mbarrier::MAX_COUNT).contains(&expected) {
                return Err(FaultKind::Undefined.at(
                    lane,
                    address,
                    format!("an mbarrier cannot await {expected} arrivals"),
                ));
            }
            cluster.write_shared(Kind::Init, thread, address, BYTES, [!0; 4])?;
            cluster
                .mbarriers
                .insert(address, Mbarrier { expected, pending: expected, pending_bytes: 0, phase: 0 });
            cluster.monitor.iter_mut().for_each(|monitor| monitor.init_mbarrier(address));
        }
        Ok(())
    })
}

/// Whether the operation orders memory, which it does unless it is `.relaxed`.
fn orders(form: &mut Form, semantics: &str) -> Decoded<bool> {
    let is_relaxed = form.has_modifier("relaxed");
    if scoped_ordering(form, &[semantics, "relaxed"])?.is_some() {
        if is_relaxed { form.needs(90, (8, 6)) } else { form.needs(80, (8, 0)) }?;
    }
    Ok(!is_relaxed)
}

/// An arrival that `drops` also takes its count from every later phase. Its token has the phase in the low word, and
/// the arrivals that were pending in the high one.
fn arrive(form: &mut Form, space: Space, drops: bool) -> Decoded<Op> {
    let may_complete = !form.flag("noComplete");
    let (releases, expects) = (orders(form, "release")?, form.flag("expect_tx"));
    if form.is_sink_next() {
        form.needs(80, (7, 1))?;
    }
    let (token, address) = (form.dest_or_sink(B64)?, form.address(space)?);
    let (mut bytes, mut count) = (form.literal(0, U32), form.literal(1, U32));
    if expects {
        form.needs(90, (8, 0))?;
        bytes = form.source(U32)?;
    } else if !may_complete {
        count = form.source(U32)?;
    } else if form.has_operand() {
        form.needs(90, (7, 8))?;
        count = form.source(U32)?;
    }
    Ok(Op::effect(move |warp, cluster, lanes| {
        let (bytes, counts, mut tokens) =
            (warp.registers.row(bytes.slot), warp.registers.row(count.slot), [0; WARP]);
        let addresses = cluster.cluster_addresses(warp, address, lanes, BYTES)?;
        each_mbarrier(cluster, &addresses, lanes, |cluster, address, lanes| {
            // The uses are recorded first, so that the release covers them.
            each(lanes).try_for_each(|lane| signal(cluster, warp.thread(lane), address).map(drop))?;
            if let Some(monitor) = &mut cluster.monitor {
                monitor.arrive_at_mbarrier(address, warp.index, lanes, releases);
            }
            for lane in each(lanes) {
                let (thread, count) = (warp.thread(lane), counts[lane]);
                let mbarrier = cluster.mbarriers.get_mut(&address).ok_or_else(|| invalid(thread, address))?;
                let pending = mbarrier.pending;
                if !may_complete && count == pending && mbarrier.pending_bytes == 0 {
                    return Err(FaultKind::Undefined.at(
                        lane,
                        address,
                        "this .noComplete arrival completes a phase",
                    ));
                }
                if drops {
                    mbarrier.expected = mbarrier.expected.saturating_sub(count);
                }
                let phase = advance(cluster, thread, address, bytes[lane].into(), count)?;
                tokens[lane] = u64::from(pending) << 32 | u64::from(phase as u32);
            }
            Ok(())
        })?;
        warp.registers.set(token, lanes, &tokens);
        Ok(())
    }))
}

/// A wait that would fail blocks instead, until its phase completes or nothing else can run.
fn wait(form: &mut Form, space: Space, may_sleep: bool) -> Decoded<Op> {
    let by_parity = form.flag("parity");
    if may_sleep { form.needs(90, (7, 8)) } else { form.needs(80, (7, by_parity.into())) }?;
    let acquires = orders(form, "acquire")?;
    let (dest, address) = (form.dest(Pred)?, form.address(space)?);
    let phase = form.source(if by_parity { U32 } else { B64 })?;
    if may_sleep && form.has_operand() {
        form.source(U32)?;
    }
    Ok(Op::waiting(move |warp, cluster, lanes| {
        let (phases, mut done, mut unfinished) = (warp.registers.get(phase), 0, None);
        let addresses = cluster.shared_addresses(warp, address, lanes, BYTES)?;
        each_mbarrier(cluster, &addresses, lanes, |cluster, address, lanes| {
            let current = signal(cluster, warp.thread(first(lanes)), address)?.phase;
            for lane in each(lanes) {
                // Only the lowest bit of a parity counts: Triton passes -1 for 1.
                if (phases[lane] ^ current) % 2 == 1 { done |= 1 << lane } else { unfinished = Some(address) }
            }
            Ok(())
        })?;
        if let Some(address) = unfinished.filter(|_| !std::mem::take(&mut warp.impatient)) {
            return Ok(Step::Wait(Wait::Mbarrier(address)));
        }
        each_mbarrier(cluster, &addresses, done, |cluster, address, lanes| {
            each(lanes).try_for_each(|lane| signal(cluster, warp.thread(lane), address).map(drop))?;
            if let Some(monitor) = &mut cluster.monitor {
                monitor.pass_mbarrier(address, warp.index, lanes, acquires);
            }
            Ok(())
        })?;
        warp.registers.set_predicate(dest.slot, lanes, done);
        Ok(Step::Next)
    }))
}
