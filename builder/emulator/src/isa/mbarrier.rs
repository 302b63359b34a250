//! mbarriers: barriers in shared memory that count arrivals and bytes, in phases.

use super::transfer::scoped_ordering;
use crate::FaultKind;
use crate::decode::{Address, Decoded, Form};
use crate::error::{Outcome, Trap};
use crate::hazards::{Access, Kind};
use crate::lanes::{Lanes, WARP, each, equal_to, first};
use crate::machine::{Block, Mbarrier, Step, Wait, Warp};
use crate::program::{Op, Value};
use crate::syntax::Space;
use crate::syntax::Type::*;

const BYTES: u32 = 8;

fn invalid(thread: usize, address: u32) -> Box<Trap> {
    FaultKind::Unwritten.at(thread % WARP, address, "no mbarrier.init comes before this use")
}

/// Checks that a thread may use the mbarrier at this address, and gives its state.
pub fn signal<'b>(block: &'b mut Block, thread: usize, address: u32) -> Outcome<&'b mut Mbarrier> {
    let mbarrier = block.mbarriers.get_mut(&address).ok_or_else(|| invalid(thread, address))?;
    if let Some(monitor) = &mut block.monitor {
        monitor.read(Access { kind: Kind::Signal, thread, address, bytes: BYTES, line: block.line })?;
    }
    Ok(mbarrier)
}

/// Adds pending bytes and takes away arrivals. Returns the phase in which that happened.
pub fn advance(block: &mut Block, thread: usize, address: u32, bytes: i64, arrivals: u32) -> Outcome<u64> {
    let undefined = |message| FaultKind::Undefined.at(thread % WARP, address, message);
    let mbarrier = block.mbarriers.get_mut(&address).ok_or_else(|| invalid(thread, address))?;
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
        block.stalls = 0;
        block.monitor.iter_mut().for_each(|monitor| monitor.complete_phase(address));
    }
    Ok(phase)
}

/// Calls `action` for each mbarrier that the lanes name, with the lanes that name it.
pub fn each_mbarrier(
    warp: &Warp,
    block: &mut Block,
    (address, mut lanes): (Address, Lanes),
    mut action: impl FnMut(&mut Block, u32, Lanes) -> Outcome,
) -> Outcome {
    let addresses = block.shared_addresses(warp, address, lanes, BYTES)?;
    while lanes != 0 {
        let address = addresses[first(lanes)];
        let same = equal_to(&addresses, address) & lanes;
        action(block, address, same)?;
        lanes &= !same;
    }
    Ok(())
}

pub fn decode(form: &mut Form) -> Decoded<Op> {
    form.needs(80, (7, 0))?;
    let action = form.one_of(&["init", "inval", "arrive", "expect_tx", "test_wait", "try_wait"])?;
    if matches!(action, "arrive" | "expect_tx") && form.allow_cluster()? {
        form.needs(90, (8, 0))?;
        if action == "arrive" && !form.is_sink_next() {
            return Err("an arrival through .shared::cluster returns nothing".into());
        }
    }
    let space = form.space(&[Space::Generic, Space::Shared])?;
    form.ty(&[B64])?;
    match action {
        "init" | "inval" => {
            let address = form.address(space)?;
            Ok(set_up(address, (action == "init").then(|| form.source(U32)).transpose()?))
        }
        "arrive" => arrive(form, space),
        "expect_tx" => {
            form.needs(90, (8, 0))?;
            scoped_ordering(form, &["relaxed"])?;
            let (address, bytes) = (form.address(space)?, form.source(U32)?);
            Ok(Op::effect(move |warp, block, lanes| {
                let bytes = warp.registers.row(bytes.slot);
                each_mbarrier(warp, block, (address, lanes), |block, address, lanes| {
                    each(lanes).try_for_each(|lane| {
                        signal(block, warp.thread(lane), address)?;
                        advance(block, warp.thread(lane), address, bytes[lane].into(), 0).map(drop)
                    })
                })
            }))
        }
        _ => wait(form, space, action == "try_wait"),
    }
}

/// `init` with a count, and `inval` without.
fn set_up(address: Address, count: Option<Value>) -> Op {
    Op::effect(move |warp, block, lanes| {
        let addresses = block.shared_addresses(warp, address, lanes, BYTES)?;
        for lane in each(lanes) {
            let (thread, address) = (warp.thread(lane), addresses[lane]);
            let Some(expected) = count.map(|count| warp.registers.row(count.slot)[lane]) else {
                signal(block, thread, address)?;
                block.write_shared(Kind::Invalidate, thread, address, BYTES, [!0; 4])?;
                block.mbarriers.remove(&address);
                continue;
            };
            if !(1..=Mbarrier::MAX_COUNT).contains(&expected) {
                return Err(FaultKind::Undefined.at(
                    lane,
                    address,
                    format!("an mbarrier cannot await {expected} arrivals"),
                ));
            }
            block.write_shared(Kind::Init, thread, address, BYTES, [!0; 4])?;
            block
                .mbarriers
                .insert(address, Mbarrier { expected, pending: expected, pending_bytes: 0, phase: 0 });
            block.monitor.iter_mut().for_each(|monitor| monitor.init_mbarrier(address));
        }
        Ok(())
    })
}

/// Whether the operation orders memory, which it does unless it is `.relaxed`.
fn orders(form: &mut Form, semantics: &str) -> Decoded<bool> {
    let is_relaxed = form.has_modifier("relaxed");
    if scoped_ordering(form, &[semantics, "relaxed"])? {
        if is_relaxed { form.needs(90, (8, 6)) } else { form.needs(80, (8, 0)) }?;
    }
    Ok(!is_relaxed)
}

fn arrive(form: &mut Form, space: Space) -> Decoded<Op> {
    let (releases, expects) = (orders(form, "release")?, form.flag("expect_tx"));
    if form.is_sink_next() {
        form.needs(80, (7, 1))?;
    }
    let (token, address) = (form.dest_or_sink(B64)?, form.address(space)?);
    let (mut bytes, mut count) = (form.literal(0, U32), form.literal(1, U32));
    if expects {
        form.needs(90, (8, 0))?;
        bytes = form.source(U32)?;
    } else if form.has_operand() {
        form.needs(90, (7, 8))?;
        count = form.source(U32)?;
    }
    Ok(Op::effect(move |warp, block, lanes| {
        let (bytes, counts, mut phases) =
            (warp.registers.row(bytes.slot), warp.registers.row(count.slot), [0; WARP]);
        each_mbarrier(warp, block, (address, lanes), |block, address, lanes| {
            // The uses are recorded first, so that the release covers them.
            each(lanes).try_for_each(|lane| signal(block, warp.thread(lane), address).map(drop))?;
            if let Some(monitor) = block.monitor.as_mut().filter(|_| releases) {
                monitor.arrive_at_mbarrier(address, warp.index, lanes);
            }
            for lane in each(lanes) {
                phases[lane] = advance(block, warp.thread(lane), address, bytes[lane].into(), counts[lane])?;
            }
            Ok(())
        })?;
        warp.registers.set(token, lanes, &phases);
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
    Ok(Op::waiting(move |warp, block, lanes| {
        let (phases, mut done, mut unfinished) = (warp.registers.get(phase), 0, None);
        each_mbarrier(warp, block, (address, lanes), |block, address, lanes| {
            let current = signal(block, warp.thread(first(lanes)), address)?.phase;
            for lane in each(lanes) {
                // Only the lowest bit of a parity counts: Triton passes -1 for 1.
                if (phases[lane] ^ current) % 2 == 1 { done |= 1 << lane } else { unfinished = Some(address) }
            }
            Ok(())
        })?;
        if let Some(address) = unfinished.filter(|_| !std::mem::take(&mut warp.impatient)) {
            return Ok(Step::Wait(Wait::Mbarrier(address)));
        }
        each_mbarrier(warp, block, (address, done), |block, address, lanes| {
            each(lanes).try_for_each(|lane| signal(block, warp.thread(lane), address).map(drop))?;
            if let Some(monitor) = block.monitor.as_mut().filter(|_| acquires) {
                monitor.acquire_mbarrier(address, warp.index, lanes);
            }
            Ok(())
        })?;
        warp.registers.set_predicate(dest.slot, lanes, done);
        Ok(Step::Next)
    }))
}
