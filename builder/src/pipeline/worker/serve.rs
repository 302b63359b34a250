//! The worker's side: carrying out orders on the GPU.

use std::{collections::BTreeMap, io, sync::mpsc, thread};

use kernelpack::{Pack, Planner, driver::Launcher, format::Call};

use super::{Order, Reply};
use crate::{
    Context, Error, Result,
    device::{Attached, Device, Session},
    operation::Lowered,
    pipeline::timing::{Contender, Rig, Samples},
};

/// Of each finalist.
const ROUNDS: usize = 7;

unsafe extern "C" {
    /// Unlike `exit`, it runs none of the driver's handlers, which would wait for a kernel that hangs.
    safe fn _exit(status: i32) -> !;
}

/// Takes orders on standard input and replies on standard output, until the input is closed.
pub fn serve(ordinal: usize) -> Result<()> {
    let (forward, orders) = mpsc::channel();
    // The input closes when the parent ends, however that is. This thread notices even while a kernel hangs.
    thread::spawn(move || {
        while Order::read(&mut io::stdin().lock()).is_ok_and(|order| forward.send(order).is_ok()) {}
        _exit(0)
    });
    let say = |reply: Reply| reply.write(&mut io::stdout().lock()).or_failed("the parent has ended");
    let (attached, session) = match open(ordinal) {
        Ok(opened) => opened,
        Err(error) => return say(Reply::Failed { cause: error.to_string(), is_fatal: true }),
    };
    say(Reply::Done)?;
    let mut state = State {
        device: Device::Attached(attached),
        session: &session,
        launchers: BTreeMap::new(),
        staged: None,
        opened: None,
    };
    orders
        .into_iter()
        .try_for_each(|order| say(state.obey(order).unwrap_or_else(|error| state.failure(&error))))
}

fn open(ordinal: usize) -> Result<(Attached, Session)> {
    let attached =
        Attached::all()?.into_iter().nth(ordinal).ok_or_else(|| Error::failed("the GPU is gone"))?;
    attached.session().map(|session| (attached, session))
}

struct State<'a> {
    device: Device,
    session: &'a Session,
    launchers: BTreeMap<u32, Launcher<&'a Session>>,
    staged: Option<(Call, Rig<'a>)>,
    opened: Option<Pack>,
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
                self.staged = Rig::new(self.session, &trial)?.map(|rig| (call.into(), rig));
                Ok(if self.staged.is_some() { Reply::Done } else { Reply::NoRoom })
            }
            Order::Screen { id, rival_ms } => {
                self.time(&[id], |rig, one| Ok(vec![rig.screen(one[0], rival_ms)?]))
            }
            Order::Race { ids } => self.time(&ids, |rig, contenders| rig.race(contenders, ROUNDS)),
            Order::Open { pack } => {
                self.opened = Some(Pack::from_bytes(pack).map_err(Error::failed)?);
                Ok(Reply::Done)
            }
            Order::Verify { task, method } => {
                let pack = self.opened.as_ref().ok_or_else(|| Error::failed("no pack is open"))?;
                task.run(pack, &self.device, method).map(Reply::Verified)
            }
        }
    }

    fn load(&mut self, id: u32, pack: Vec<u8>) -> kernelpack::Result<()> {
        let pack = Pack::from_bytes(pack)?;
        let launcher = Launcher::new(Planner::new(&pack, self.device.gpu())?, self.session);
        for table in &pack.directory().tables {
            // SAFETY: the pack is from the process that started this one, which sends it to be run.
            unsafe { launcher.prepare(kernelpack::format::Name::new(&table.signature).as_str())? };
        }
        self.launchers.insert(id, launcher);
        Ok(())
    }

    fn time(
        &self,
        ids: &[u32],
        time: impl FnOnce(&Rig, &[Contender]) -> Result<Vec<Samples>>,
    ) -> Result<Reply> {
        let (call, rig) = self.staged.as_ref().ok_or_else(|| Error::failed("no call is staged"))?;
        let plan = |id| {
            let launcher = self.launchers.get(id).ok_or_else(|| Error::failed("a kernel is not loaded"))?;
            Ok((launcher, launcher.planner().plan_with(&Lowered(call), 0).map_err(Error::failed)?))
        };
        let plans = ids.iter().map(plan).collect::<Result<Vec<_>>>()?;
        let Some(contenders) = rig.contenders(&plans)? else { return Ok(Reply::NoRoom) };
        time(rig, &contenders.iter().map(Box::as_ref).collect::<Vec<_>>()).map(Reply::Timed)
    }

    fn failure(&self, error: &Error) -> Reply {
        let (cause, is_fatal) = (error.to_string(), self.session.synchronize().is_err());
        // Another process may take memory at any time, and that is no fault of a kernel's.
        if !is_fatal && cause.contains("out of memory") {
            Reply::NoRoom
        } else {
            Reply::Failed { cause, is_fatal }
        }
    }
}
