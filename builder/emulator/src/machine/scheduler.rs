//! Runs a block: each warp in turn until it has to wait, and the lanes of a divergent warp lowest address first.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::{Barriers, Block, Path, Registers, SHARED_START, Shared, Step, WARPGROUP, Wait, Warp};
use crate::error::{Outcome, Trap};
use crate::grid::{Grid, coordinates, shuffled};
use crate::hazards::Monitor;
use crate::lanes::{ALL, Lanes, WARP, array, each, first};
use crate::program::{Instruction, Members, Op, Preset, Slot, Special, Value};
use crate::syntax::Type;
use crate::{Counters, Counts, Fault, FaultKind};

/// The instructions after which a warp lets the others run, in case it spins on something that they will do.
const TIME_SLICE: u64 = 1 << 16;
/// How often the waits on mbarriers may all time out before the block counts as deadlocked.
const MAX_STALLS: u32 = 256;
const REGISTER_FILE: u32 = 65_536;

/// A trap with the warp and the instruction that raised it.
type Stop = (usize, usize, Box<Trap>);

/// Runs blocks of one launch, one after another, reusing its storage.
pub struct Multiprocessor<'a> {
    warps: Vec<Warp>,
    block: Block<'a>,
    profile: Profile,
}

/// Counts for each instruction of the program.
struct Profile {
    executed: Vec<u64>,
    /// Multiply-adds, shared requests, bank conflicts, sectors and bytes.
    events: Vec<[u64; 5]>,
    /// The instructions executed in the current block.
    steps: u64,
    /// See [`Counters::longest_warps`].
    longest_warps: u64,
}

impl Profile {
    #[inline]
    fn collect(&mut self, pc: usize, events: &mut Counts) {
        let Counts { multiply_adds, shared_requests, bank_conflicts, global_sectors, global_bytes, .. } =
            events;
        let fields = [multiply_adds, shared_requests, bank_conflicts, global_sectors, global_bytes];
        self.events[pc].iter_mut().zip(fields).for_each(|(sum, field)| *sum += std::mem::take(field));
    }
}

impl<'a> Multiprocessor<'a> {
    pub fn new(grid: &'a Grid<'a>) -> Self {
        let program = grid.program;
        let warp = |index| Warp {
            index,
            registers: Registers::new(program.slot_names.len()),
            live: 0,
            local: vec![0; WARP * program.local_bytes as usize],
            impatient: false,
            register_budget: 0,
            steps: 0,
            paths: Vec::new(),
        };
        let warps: Vec<Warp> = (0..grid.threads().div_ceil(WARP)).map(warp).collect();
        let shared = Shared::new(program.static_shared_bytes + grid.launch.shared_bytes);
        let block = Block {
            grid,
            monitor: grid.options.hazards.then(|| Monitor::new(warps.len(), shared.chunk_count())),
            shared,
            barriers: Barriers::default(),
            mbarriers: BTreeMap::new(),
            spare_registers: 0,
            stalls: 0,
            line: 0,
            events: Counts::default(),
        };
        let length = program.instructions.len();
        Self {
            warps,
            block,
            profile: Profile {
                executed: vec![0; length],
                events: vec![[0; 5]; length],
                steps: 0,
                longest_warps: 0,
            },
        }
    }

    /// What all blocks so far have done.
    pub fn counters(&self) -> Counters {
        let mut counters = Counters { longest_warps: self.profile.longest_warps, ..Counters::default() };
        for (pc, instruction) in self.block.grid.program.instructions.iter().enumerate() {
            let [multiply_adds, shared_requests, bank_conflicts, global_sectors, global_bytes] =
                self.profile.events[pc];
            let mut counts = Counts {
                multiply_adds,
                shared_requests,
                bank_conflicts,
                global_sectors,
                global_bytes,
                ..Counts::default()
            };
            counts.instructions[instruction.class] = self.profile.executed[pc];
            if self.profile.executed[pc] > 0 {
                counters.add_line(instruction.line, &counts);
            }
        }
        counters
    }

    pub fn run(&mut self, index: [u32; 3], seed: u64) -> Result<(), Box<Fault>> {
        self.reset(index);
        self.run_warps(seed).map_err(|(warp, pc, trap)| {
            let (grid, Trap { kind, lane, address, message }) = (self.block.grid, *trap);
            let Instruction { line, opcode, .. } = &grid.program.instructions[pc];
            let (kernel, opcode) = (grid.program.name.clone(), opcode.to_string());
            let thread = coordinates((warp * WARP + lane) as u64, grid.launch.block);
            Box::new(Fault { kind, kernel, line: *line, opcode, block: index, thread, address, message })
        })
    }

    fn reset(&mut self, index: [u32; 3]) {
        let (block, grid) = (&mut self.block.shared, self.block.grid);
        block.poison();
        self.block.barriers = Barriers::new(self.warps.len());
        self.block.mbarriers.clear();
        self.block.monitor.iter_mut().for_each(Monitor::reset);
        (self.block.spare_registers, self.block.stalls, self.profile.steps) = (0, 0, 0);
        for warp in &mut self.warps {
            warp.live = ALL >> (WARP - (grid.threads() - warp.thread(0)).min(WARP));
            warp.paths = vec![Path { pc: 0, lanes: warp.live, wait: None }];
            warp.local.fill(0xFF);
            warp.register_budget = register_budget(grid);
            warp.registers.monitor.reset();
            for &(slot, preset) in &grid.program.presets {
                let (ty, values) = preset_values(preset, grid, index, warp.index);
                warp.registers.set(Value { slot, ty, negated: false }, ALL, &values);
                warp.registers.monitor.set_written(slot, ALL, ALL);
            }
        }
    }

    fn run_warps(&mut self, seed: u64) -> Result<(), Stop> {
        let count = self.warps.len() as u64;
        let order: Vec<usize> = (0..count).map(|turn| shuffled(turn, count, seed) as usize).collect();
        while self.warps.iter().any(|warp| warp.live != 0) {
            let before = self.profile.steps;
            for &index in &order {
                self.run_warp(index)?;
                // A warpgroup goes on until it waits for another, which takes it as far ahead as it could get.
                let (start, until) = (index / WARPGROUP * WARPGROUP, self.profile.steps + TIME_SLICE);
                while self.run_warpgroup(start)? && self.profile.steps < until {
                    order
                        .iter()
                        .filter(|&&other| other / WARPGROUP == index / WARPGROUP)
                        .try_for_each(|&other| self.run_warp(other))?;
                }
            }
            if self.profile.steps == before {
                self.stall()?;
            }
        }
        self.profile.longest_warps +=
            self.warps.iter_mut().map(|warp| std::mem::take(&mut warp.steps)).max().unwrap_or(0);
        let Some(Err((thread, line, trap))) = self.block.monitor.as_ref().map(Monitor::check_exit) else {
            return Ok(());
        };
        let instructions = &self.block.grid.program.instructions;
        Err((thread / WARP, instructions.iter().position(|i| i.line == line).unwrap_or(0), trap))
    }

    fn run_warp(&mut self, index: usize) -> Result<(), Stop> {
        let (warp, limit) = (&mut self.warps[index], self.block.grid.options.step_limit);
        warp.paths.iter_mut().for_each(|path| path.wait = None);
        let until = self.profile.steps + TIME_SLICE;
        while self.profile.steps < until
            && let Some(mut path) = take_lowest(&mut warp.paths)
        {
            if self.profile.steps >= limit {
                let message = format!("the block has not ended after {limit} warp instructions");
                return Err((index, path.pc, FaultKind::Endless.by(first(path.lanes), message)));
            }
            run_path(warp, &mut self.block, &mut self.profile, &mut path, until.min(limit))
                .map_err(|trap| (index, path.pc, trap))?;
            warp.paths.extend((path.lanes != 0).then_some(path));
        }
        warp.steps += self.profile.steps + TIME_SLICE - until;
        Ok(())
    }

    /// Executes a warpgroup-wide instruction if all four warps from `start` wait at it, and says whether it did.
    fn run_warpgroup(&mut self, start: usize) -> Result<bool, Stop> {
        let Some(warps) = self.warps.get_mut(start..start + WARPGROUP) else { return Ok(false) };
        let Some(&Path { pc, .. }) = warps[0].paths.first() else { return Ok(false) };
        let waits = |warp: &Warp| matches!(warp.paths[..], [path] if path.pc == pc && path.wait == Some(Wait::Warpgroup));
        let instruction = &self.block.grid.program.instructions[pc];
        if let (Op::Warpgroup(work), true) = (&instruction.op, warps.iter().all(waits)) {
            self.block.line = instruction.line;
            work(warps, &mut self.block).map_err(|trap| (start, pc, trap))?;
            warps.iter_mut().for_each(|warp| warp.paths[0] = Path { pc: pc + 1, lanes: ALL, wait: None });
            self.profile.collect(pc, &mut self.block.events);
            self.profile.executed[pc] += WARPGROUP as u64;
            self.profile.steps += WARPGROUP as u64;
            return Ok(true);
        }
        Ok(false)
    }

    /// Nothing could run: lets waits on mbarriers time out, or reports the deadlock.
    fn stall(&mut self) -> Result<(), Stop> {
        self.block.stalls += 1;
        for warp in &mut self.warps {
            warp.impatient = warp.paths.iter().any(|path| matches!(path.wait, Some(Wait::Mbarrier(_))));
        }
        if self.block.stalls < MAX_STALLS && self.warps.iter().any(|warp| warp.impatient) {
            return Ok(());
        }
        let on_mbarrier = self.warps.iter().any(|warp| warp.impatient);
        let waits = self.warps.iter().flat_map(|warp| warp.paths.iter().map(move |path| (warp.index, path)));
        let waits = waits.filter_map(|(warp, path)| Some((path.wait?, warp, path.pc, first(path.lanes))));
        let Some((wait, warp, pc, lane)) =
            waits.filter(|w| !on_mbarrier || matches!(w.0, Wait::Mbarrier(_))).min()
        else {
            return Ok(());
        };
        let deadlock = |message: String| FaultKind::Deadlock.by(lane, message);
        let trap = match wait {
            Wait::Lanes(lanes) => {
                deadlock(format!("lanes {lanes:#010x} of the warp never reach this instruction"))
            }
            Wait::Registers => deadlock("no warp releases the registers that this one asks for".into()),
            Wait::Warpgroup => {
                deadlock("the four warps of a warpgroup do not all reach this instruction".into())
            }
            Wait::Barrier(id) => deadlock(self.block.barriers.describe(id as usize)),
            Wait::Mbarrier(address) => {
                let state = self.block.mbarriers.get(&address).map(super::Mbarrier::describe);
                FaultKind::Deadlock.at(lane, address, state.unwrap_or_default())
            }
        };
        Err((warp, pc, trap))
    }
}

/// Takes the runnable path at the lowest instruction, merged with all others that are there.
fn take_lowest(paths: &mut Vec<Path>) -> Option<Path> {
    let pc = paths.iter().filter(|path| path.wait.is_none()).map(|path| path.pc).min()?;
    let lanes = paths.extract_if(.., |path| path.pc == pc).fold(0, |lanes, path| lanes | path.lanes);
    Some(Path { pc, lanes, wait: None })
}

/// Runs lanes until they wait, exit, diverge, catch up with other lanes or use up their time.
fn run_path(
    warp: &mut Warp,
    block: &mut Block,
    profile: &mut Profile,
    path: &mut Path,
    until: u64,
) -> Outcome {
    let (program, checked) = (block.grid.program, block.monitor.is_some());
    let meeting = warp.paths.iter().map(|other| other.pc).filter(|&pc| pc > path.pc).min();
    while Some(path.pc) != meeting {
        let (pc, instruction) = (path.pc, &program.instructions[path.pc]);
        let lanes = instruction.guard.map_or(ALL, |guard| warp.registers.predicate(guard)) & path.lanes;
        if instruction.members != Members::Any && lanes != 0 {
            path.wait = gather(warp, instruction.members, path.lanes, lanes)?;
            if path.wait.is_some() {
                return Ok(());
            }
        }
        if checked {
            warp.registers.monitor.check(program, instruction, path.lanes, lanes)?;
        }
        let mut goes_on = true;
        match &instruction.op {
            _ if lanes == 0 => path.pc += 1,
            Op::Compute(work) => {
                work(&mut warp.registers, lanes);
                path.pc += 1;
            }
            Op::Effect(work) => {
                block.line = instruction.line;
                if let Step::Wait(wait) = work(warp, block, lanes)? {
                    path.wait = Some(wait);
                    return Ok(());
                }
                profile.collect(pc, &mut block.events);
                path.pc += 1;
            }
            Op::Warpgroup(_) => {
                path.wait = Some(Wait::Warpgroup);
                return Ok(());
            }
            &Op::Branch { to, uniform } => {
                branch(warp, path, lanes, to, uniform)?;
                goes_on = warp.paths.is_empty() && profile.steps < until;
            }
            Op::Table { index, targets } => {
                scatter(warp, path, lanes, *index, targets)?;
                goes_on = false;
            }
            Op::Exit => {
                exit(warp, block, path, lanes);
                goes_on = false;
            }
        }
        profile.executed[pc] += 1;
        profile.steps += 1;
        if !goes_on {
            break;
        }
    }
    Ok(())
}

/// Whether the lanes that execute a warp-wide instruction have to wait for others.
fn gather(warp: &Warp, members: Members, present: Lanes, lanes: Lanes) -> Outcome<Option<Wait>> {
    let undefined = |message| Err(FaultKind::Undefined.by(first(lanes), message));
    let needed = match members {
        Members::Full if warp.live != ALL => {
            return undefined("this instruction needs all 32 lanes of a warp");
        }
        Members::Mask(slot) => {
            let masks = warp.registers.row(slot);
            if each(lanes).any(|lane| masks[lane] >> lane & 1 == 0) {
                return undefined("a lane executes this instruction without being in its own member mask");
            }
            each(lanes).fold(0, |needed, lane| needed | masks[lane]) & warp.live
        }
        _ => warp.live,
    };
    if needed & present & !lanes != 0 {
        return undefined("the guard of a warp-wide instruction differs between its lanes");
    }
    Ok((needed & !present != 0).then_some(Wait::Lanes(needed & !present)))
}

fn branch(warp: &mut Warp, path: &mut Path, taken: Lanes, to: usize, uniform: bool) -> Outcome {
    if taken != path.lanes {
        if uniform {
            return Err(FaultKind::Undefined.by(first(taken), "the lanes disagree at a branch marked .uni"));
        }
        warp.paths.push(Path { pc: path.pc + 1, lanes: path.lanes & !taken, wait: None });
    }
    (path.pc, path.lanes) = (to, taken);
    Ok(())
}

/// Sends each lane that takes a `brx.idx` on a path of its own; those with one target merge again at once.
fn scatter(warp: &mut Warp, path: &mut Path, taken: Lanes, index: Slot, targets: &[usize]) -> Outcome {
    for lane in each(taken) {
        let index = warp.registers.row(index)[lane];
        let missing =
            || FaultKind::Undefined.by(lane, format!("index {index} in a list of {} targets", targets.len()));
        warp.paths.push(Path {
            pc: *targets.get(index as usize).ok_or_else(missing)?,
            lanes: 1 << lane,
            wait: None,
        });
    }
    (path.pc, path.lanes) = (path.pc + 1, path.lanes & !taken);
    Ok(())
}

fn exit(warp: &mut Warp, block: &mut Block, path: &mut Path, lanes: Lanes) {
    (path.pc, path.lanes) = (path.pc + 1, path.lanes & !lanes);
    warp.live &= !lanes;
    if warp.live == 0 {
        block.barriers.exit(warp.index, &mut block.monitor);
    }
}

/// The registers that each thread starts with, as far as the kernel's directives tell.
fn register_budget(grid: &Grid) -> u32 {
    let limits = grid.program.limits;
    let block = limits.max_block.or(limits.required_block).unwrap_or(grid.launch.block);
    let threads = block.into_iter().fold(limits.min_blocks.unwrap_or(1), u32::saturating_mul);
    limits.max_registers.unwrap_or(REGISTER_FILE / threads.max(1)).min(256) / 8 * 8
}

fn preset_values(preset: Preset, grid: &Grid, block: [u32; 3], warp: usize) -> (Type, [u64; WARP]) {
    let special = |special, lane: usize| match special {
        Special::Thread(axis) => coordinates((warp * WARP + lane) as u64, grid.launch.block)[axis],
        Special::BlockExtent(axis) => grid.launch.block[axis],
        Special::Block(axis) => block[axis],
        Special::GridExtent(axis) => grid.launch.grid[axis],
        Special::Lane => lane as u32,
        Special::Warp => warp as u32,
        Special::LaneMask([below, equal, above]) => (0..WARP).fold(0, |mask, other| {
            let chosen = match other.cmp(&lane) {
                Ordering::Less => below,
                Ordering::Equal => equal,
                Ordering::Greater => above,
            };
            mask | u32::from(chosen) << other
        }),
        Special::Multiprocessors => grid.gpu.multiprocessors,
        Special::DynamicSharedBytes => grid.launch.shared_bytes,
    };
    match preset {
        Preset::Word(value) => (Type::B32, [value.into(); WARP]),
        Preset::Wide(value) => (Type::B64, [value; WARP]),
        Preset::Variable(index) => (Type::B64, [grid.variables[index]; WARP]),
        Preset::DynamicShared => {
            (Type::B64, [(SHARED_START + grid.program.static_shared_bytes).into(); WARP])
        }
        Preset::Special(which) => (Type::B32, array(|lane| special(which, lane).into())),
    }
}
