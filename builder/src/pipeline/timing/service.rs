//! What a worker does for a sweep: loading configurations, and timing them on the GPU.

use std::collections::BTreeMap;

use kernelpack::{
    DType, Gpu, Pack, Planner,
    driver::Launcher,
    format::{Call, Frame, Name, Operand, SCHEMAS, SignatureParts, Var},
};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    device::{
        Session,
        harness::{Contender, Samples, TimingData, TimingHarness},
        worker::{self, Server},
    },
    operation::Lowered,
};

/// Of each finalist.
const ROUNDS: usize = 7;

pub(super) type Reply = worker::Reply<Vec<Samples>>;

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// Loads a pack that has one configuration, which later orders name by `id`.
    Load { id: u32, pack: Vec<u8> },
    /// Unloads them all.
    Forget,
    /// Sets up a call's buffers, in place of the last one's.
    Stage { call: PlainCall, trial: TimingData },
    /// Checks one configuration on that call, and times it unless it clearly loses.
    Screen { id: u32, rival_ms: Option<f64> },
    /// Times some that have passed again, interleaved.
    Race { ids: Vec<u32> },
}

/// The hidden command `timing-worker`.
pub fn serve(ordinal: usize) -> Result<()> {
    let Some(server) = Server::start(ordinal)? else { return Ok(()) };
    let mut state = State {
        gpu: server.attached.gpu(),
        session: &server.session,
        launchers: BTreeMap::new(),
        staged: None,
    };
    server.serve(|order| state.obey(order))
}

struct State<'a> {
    gpu: Gpu,
    session: &'a Session,
    launchers: BTreeMap<u32, Launcher<&'a Session>>,
    staged: Option<(Call, TimingHarness<'a>)>,
}

impl State<'_> {
    fn obey(&mut self, order: Order) -> Result<Reply> {
        match order {
            Order::Load { id, pack } => self.load(id, pack).map_err(Error::failed).map(|()| Reply::Done),
            Order::Forget => {
                self.launchers.clear();
                self.session.unload_unused();
                Ok(Reply::Done)
            }
            Order::Stage { call, trial } => {
                self.staged = None;
                self.staged = TimingHarness::new(self.session, &trial)?.map(|harness| (call.into(), harness));
                Ok(if self.staged.is_some() { Reply::Done } else { Reply::NoRoom })
            }
            Order::Screen { id, rival_ms } => {
                self.time(&[id], |harness, one| Ok(vec![harness.screen(one[0], rival_ms)?]))
            }
            Order::Race { ids } => self.time(&ids, |harness, contenders| harness.race(contenders, ROUNDS)),
        }
    }

    fn load(&mut self, id: u32, pack: Vec<u8>) -> kernelpack::Result<()> {
        let pack = Pack::from_bytes(pack)?;
        let launcher = Launcher::new(Planner::new(&pack, self.gpu)?, self.session);
        for table in &pack.directory().tables {
            // SAFETY: the pack is from the process that started this one, which sends it to be run.
            unsafe { launcher.prepare(Name::new(&table.signature).as_str())? };
        }
        self.launchers.insert(id, launcher);
        Ok(())
    }

    fn time(
        &self,
        ids: &[u32],
        time: impl FnOnce(&TimingHarness, &[Contender]) -> Result<Vec<Samples>>,
    ) -> Result<Reply> {
        let (call, harness) = self.staged.as_ref().ok_or_else(|| Error::failed("no call is staged"))?;
        let plan = |id| {
            let launcher = self.launchers.get(id).ok_or_else(|| Error::failed("a kernel is not loaded"))?;
            Ok((launcher, launcher.planner().plan_with(&Lowered(call), 0).map_err(Error::failed)?))
        };
        let plans = ids.iter().map(plan).collect::<Result<Vec<_>>>()?;
        let Some(contenders) = harness.contenders(&plans)? else { return Ok(Reply::NoRoom) };
        time(harness, &contenders.iter().map(Box::as_ref).collect::<Vec<_>>()).map(Reply::Found)
    }
}

/// A [`Call`] that owns its names.
#[derive(Serialize, Deserialize)]
pub(super) struct PlainCall {
    signature: Name,
    revision: u16,
    frame: Vec<i64>,
    scalars: Vec<f64>,
    operands: Vec<Option<PlainOperand>>,
}

/// The fields of an [`Operand`].
type PlainOperand = (Name, DType, u64, u32, bool);

impl From<&Call> for PlainCall {
    fn from(call: &Call) -> Self {
        let operand =
            |one: Operand| (Name::new(one.name), one.dtype, one.elements, one.alignment, one.optional);
        Self {
            signature: Name::new(call.signature),
            revision: call.revision,
            frame: (0..Frame::LEN as u8).map(|var| call.frame.get(Var(var))).collect(),
            scalars: call.scalars.into(),
            operands: call.operands.map(|one| one.map(operand)).into(),
        }
    }
}

impl From<PlainCall> for Call {
    fn from(plain: PlainCall) -> Self {
        let signature = plain.signature.as_str();
        let schema = SCHEMAS.iter().copied().find(|schema| schema.owns(SignatureParts::of(signature)));
        let mut call = Self { schema, signature, revision: plain.revision, ..Self::default() };
        (0..).zip(plain.frame).for_each(|(var, value)| call.frame.set(Var(var), value));
        call.scalars.iter_mut().zip(plain.scalars).for_each(|(place, value)| *place = value);
        for (place, operand) in call.operands.iter_mut().zip(plain.operands) {
            *place = operand.map(|(name, dtype, elements, alignment, optional)| Operand {
                name: name.as_str(),
                dtype,
                elements,
                alignment,
                optional,
            });
        }
        call
    }
}
