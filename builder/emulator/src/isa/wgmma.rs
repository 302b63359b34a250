//! `wgmma`: a product by four warps, with operands in shared memory. It is computed at once; the monitors keep
//! its registers and its operands off limits until a wait covers it.

use super::barrier::uniform;
use super::copy::pending_groups;
use super::descriptor::{Descriptor, Format, Panel, Reader, STEPS};
use super::fragment::{Accumulator, depth, shape, store_tile, sums_from};
use crate::decode::{Decoded, Form};
use crate::error::Outcome;
use crate::hazards::{Origin, Queue, UnwrittenRead};
use crate::lanes::{ALL, Lanes, WARP, each, vectorised};
use crate::machine::{Cluster, Warp};
use crate::program::{Flow, Members, Op, Value};
use crate::syntax::Operand;
use crate::syntax::Type::{self, *};
use crate::{Class, FaultKind};

pub fn decode(form: &mut Form) -> Decoded<Op> {
    form.needs(90, (8, 0))?;
    if (form.target().sm, form.target().suffix) != (90, Some('a')) {
        return Err(format!("needs sm_90a, but the target is {}", form.target()));
    }
    form.flags(&["sync", "aligned"])?;
    form.members = Members::Full;
    Ok(match form.one_of(&["mma_async", "fence", "commit_group", "wait_group"])? {
        "fence" => Op::compute(|registers, _| registers.monitor.fence()),
        "commit_group" => Op::effect(|warp, cluster, lanes| {
            warp.registers.monitor.commit();
            cluster
                .monitor
                .iter_mut()
                .for_each(|monitor| monitor.commit(Queue::Multiplies, warp.index, lanes));
            Ok(())
        }),
        "wait_group" => {
            let pending = pending_groups(form)?;
            Op::effect(move |warp, cluster, lanes| {
                warp.registers.monitor.wait(pending);
                if let Some(monitor) = &mut cluster.monitor {
                    monitor.wait(Queue::Multiplies, warp.index, lanes, pending as usize);
                }
                Ok(())
            })
        }
        _ => {
            (form.class, form.flow) = (Class::Tensor, Some(Flow::Pick));
            let product = Product::decode(form)?;
            Op::Warpgroup(Box::new(move |warps, cluster| product.run(warps, cluster)))
        }
    })
}

struct Input {
    /// One descriptor, or the four registers of A.
    values: Vec<Value>,
    format: Format,
}

struct Product {
    n: usize,
    accumulator: Accumulator,
    d: Vec<Value>,
    a: Input,
    b: Input,
    /// Whether the product is added to `d`, or replaces it.
    adds: Value,
}

impl Product {
    fn decode(form: &mut Form) -> Decoded<Self> {
        const INPUTS: &[Type] = &[F16, Bf16, Tf32, E4m3, E5m2, S8, U8];
        let [m, n, k] = shape(form)?;
        let (sums, left, right) = (form.ty(&[F16, F32, S32])?, form.ty(INPUTS)?, form.ty(INPUTS)?);
        let types_fit = match (left, right) {
            (F16, F16) | (E4m3 | E5m2, E4m3 | E5m2) => sums != S32,
            (Bf16, Bf16) | (Tf32, Tf32) => sums == F32,
            (S8 | U8, S8 | U8) => sums == S32 && (n <= 32 || n % 16 == 0),
            _ => false,
        };
        if !types_fit || m != 64 || n % 8 != 0 || !(8..=256).contains(&n) || k != STEPS * depth(left) {
            return Err("this shape with these types is unknown".into());
        }
        if sums == S32 && left != right {
            form.needs(90, (8, 4))?;
        }
        let saturates = sums == S32 && form.flag("satfinite");
        let accumulator = Accumulator { ty: sums, saturates, is_coarse: matches!(left, E4m3 | E5m2) };
        let d = form.vector(n / 4 * accumulator.registers(), accumulator.register_type(), Form::write)?;
        let in_registers = matches!(form.operands_left(), [Operand::Vector(_), ..]);
        let a = if in_registers { form.vector(2 * STEPS, B32, Form::read)? } else { vec![form.source(B64)?] };
        let input = |values, ty| Input { values, format: Format { ty, negated: false, transposed: false } };
        let (mut a, mut b, adds) =
            (input(a, left), input(vec![form.source(B64)?], right), form.source(Pred)?);
        let mut is = |yes: i64, no: i64| match form.constant()? {
            value if value == yes || value == no => Ok(value == yes),
            value => Err(format!("expected {no} or {yes}, found {value}")),
        };
        if sums != S32 {
            (a.format.negated, b.format.negated) = (is(-1, 1)?, is(-1, 1)?);
        }
        if left.bits() == 16 {
            (a.format.transposed, b.format.transposed) = (!in_registers && is(1, 0)?, is(1, 0)?);
        }
        Ok(Self { n, accumulator, d, a, b, adds })
    }

    fn run(&self, warps: &mut [Warp], cluster: &mut Cluster) -> Outcome {
        let adds = agreed(warps, cluster, self.adds, "scale-d")? != 0;
        let in_registers = self.a.values.len() > 1;
        let mut reads = Vec::with_capacity((64 + self.n) * STEPS);
        let a = match in_registers {
            true => self.a.panels_in_registers(warps),
            false => self.a.panels_in_shared(warps, cluster, 64, &mut reads)?,
        };
        let chunks_of_a = reads.len();
        let b = self.b.panels_in_shared(warps, cluster, self.n, &mut reads)?;
        if let Some(monitor) = &mut cluster.monitor {
            let unwritten = monitor.read_by_warpgroup(warps[0].index, &reads, cluster.line)?;
            for warp in warps.iter_mut() {
                warp.registers.monitor.lend(cluster.grid.program, &self.d, adds)?;
                warp.registers.monitor.lend(
                    cluster.grid.program,
                    if in_registers { &self.a.values } else { &[] },
                    true,
                )?;
            }
            self.taint(warps, &unwritten, chunks_of_a);
        }
        let k = self.a.format.k();
        cluster.events.multiply_adds += (64 * self.n * k) as u64;
        vectorised(
            #[inline(always)]
            || {
                for (warp, a) in warps.iter_mut().zip(a.chunks(2)) {
                    for (tile, d) in self.d.chunks(self.accumulator.registers()).enumerate() {
                        let rows = self.accumulator.update(
                            &warp.registers,
                            adds.then_some(d),
                            &a[tile % 2][..k],
                            &b[tile / 2],
                        );
                        store_tile(&mut warp.registers, d, &rows);
                    }
                }
            },
        );
        Ok(())
    }

    /// Marks the sums whose row of A or column of B has something unwritten.
    fn taint(&self, warps: &mut [Warp], reads: &[UnwrittenRead], chunks_of_a: usize) {
        for read in reads {
            let chunk = read.readers as usize;
            for byte in each(read.bytes.into()) {
                if let Some(chunk) = chunk.checked_sub(chunks_of_a) {
                    let column = self.b.format.position(self.n, chunk, byte);
                    for (warp, half) in (0..warps.len()).flat_map(|warp| [(warp, 0), (warp, 1)]) {
                        let written = sums_from(ALL, !(1 << (column % 8 * 4)));
                        self.taint_tile(&mut warps[warp], column / 8 * 2 + half, written, read.origin);
                    }
                } else {
                    let row = self.a.format.position(64, chunk, byte);
                    self.taint_rows(&mut warps[row / 16], row / 8 % 2, !(1 << (row % 8 * 4)), read.origin);
                }
            }
        }
        for warp in warps.iter_mut().filter(|_| chunks_of_a == 0) {
            for (index, a) in self.a.values.iter().enumerate() {
                if let origin @ Some(_) = warp.registers.monitor.origin(a.slot) {
                    self.taint_rows(warp, index % 2, warp.registers.monitor.written(a.slot), origin);
                }
            }
        }
    }

    /// `written` is the lanes of a core matrix in the upper or the lower half of the warp's rows of A.
    fn taint_rows(&self, warp: &mut Warp, half: usize, written: Lanes, origin: Option<Origin>) {
        (half..self.n / 4)
            .step_by(2)
            .for_each(|tile| self.taint_tile(warp, tile, sums_from(written, ALL), origin));
    }

    fn taint_tile(&self, warp: &mut Warp, tile: usize, written: [Lanes; 2], origin: Option<Origin>) {
        let width = self.accumulator.registers();
        for (side, written) in written.into_iter().enumerate() {
            warp.registers.monitor.taint(self.d[tile * width + side % width].slot, !written, origin);
        }
    }
}

/// The value of an operand that the whole warpgroup has to agree on.
fn agreed(warps: &[Warp], cluster: &Cluster, value: Value, what: &str) -> Outcome<u64> {
    let agreed = uniform(&warps[0], value, ALL, what)?;
    for (index, warp) in warps.iter().enumerate() {
        if cluster.monitor.is_some() {
            warp.registers.monitor.require_written(cluster.grid.program, value.slot, ALL)?;
        }
        if uniform(warp, value, ALL, what)? != agreed {
            return Err(
                FaultKind::Undefined.by(index * WARP, format!("the warps of a warpgroup disagree on {what}"))
            );
        }
    }
    Ok(agreed)
}

impl Input {
    fn panels_in_registers(&self, warps: &[Warp]) -> Vec<Panel> {
        let panel = |warp: &Warp, half: usize| {
            self.format.panel([half, half + 2].map(|i| *warp.registers.row(self.values[i].slot)))
        };
        warps.iter().flat_map(|warp| [panel(warp, 0), panel(warp, 1)]).collect()
    }

    fn panels_in_shared(
        &self,
        warps: &[Warp],
        cluster: &Cluster,
        rows: usize,
        reads: &mut Vec<u32>,
    ) -> Outcome<Vec<Panel>> {
        let from = Descriptor::of_wgmma(agreed(warps, cluster, self.values[0], "a matrix descriptor")?)?;
        Reader { shared: &cluster.shared, rank: warps[0].rank, chunks: reads }.panels(from, self.format, rows)
    }
}
