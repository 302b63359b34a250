//! A warp's accesses to global memory.

use super::{Cluster, Warp, Words};
use crate::FaultKind;
use crate::error::Outcome;
use crate::hazards::{Kind, Strong, Use};
use crate::lanes::{Lanes, WARP, each};
use crate::memory::Allocation;

/// How an access is ordered among blocks. The default is a weak one.
#[derive(Clone, Copy, Default)]
pub struct Order {
    pub is_strong: bool,
    pub acquires: bool,
    pub releases: bool,
}

impl Order {
    /// That of a strong access with these modifiers. To other blocks, one of its own block's scope is weak.
    pub fn new(semantics: Option<&str>, scope: Option<&str>) -> Self {
        let is_strong = scope != Some("cta");
        let has = |half| is_strong && (semantics == Some(half) || semantics == Some("acq_rel"));
        Self { is_strong, acquires: has("acquire"), releases: has("release") }
    }
}

/// One instruction's access, apart from its addresses.
#[derive(Clone, Copy)]
pub struct Request<'w> {
    pub kind: Kind,
    pub bytes: u32,
    pub order: Order,
    /// What a store writes.
    pub data: Option<&'w Words>,
}

impl<'a> Cluster<'a> {
    /// Checks a global access. `recent` spares the search when lanes use one allocation.
    #[inline(always)]
    pub fn global(
        &self,
        recent: &mut Option<&'a Allocation>,
        lane: usize,
        address: u64,
        (bytes, align): (u64, u32),
    ) -> Outcome<&'a Allocation> {
        let allocation = match *recent {
            Some(allocation) if allocation.holds(address, bytes) => allocation,
            _ => self
                .grid
                .memory
                .find(address, bytes)
                .map_err(|why| FaultKind::OutOfBounds.at(lane, address, why))?,
        };
        if address as u32 & (align - 1) != 0 {
            return Err(FaultKind::Misaligned.at(
                lane,
                address,
                format!("this global access needs a multiple of {align}"),
            ));
        }
        Ok(*recent.insert(allocation))
    }

    /// In a dependent launch, checks that these lanes may touch global memory by now.
    #[inline]
    pub fn check_waited(&self, warp: usize, lanes: Lanes) -> Outcome {
        match &self.monitor {
            Some(monitor) if self.grid.is_dependent => monitor.check_waited(warp, lanes),
            _ => Ok(()),
        }
    }

    /// Comes before a strong access. Clusters run at once up to their first, and from there in the seeded order, so
    /// that neither results nor counts depend on the host's threads.
    pub fn take_turn(&mut self) {
        if !std::mem::replace(&mut self.is_foremost, true) {
            self.grid.order.wait_for_earlier(self.turn);
        }
    }

    /// Checks, counts and logs each lane's access, which `access` makes.
    #[inline(always)]
    pub(super) fn each_global(
        &mut self,
        warp: &Warp,
        addresses: &[u64; WARP],
        lanes: Lanes,
        request: Request,
        mut access: impl FnMut(&Allocation, usize, u64),
    ) -> Outcome {
        let Request { kind, bytes, order, .. } = request;
        if order.is_strong || kind == Kind::Atomic {
            self.take_turn();
        }
        let (mut recent, mut accesses) = (None, [(0, 0); WARP]);
        for (lane, noted) in each(lanes).zip(&mut accesses) {
            let address = addresses[lane];
            let allocation = self.global(&mut recent, lane, address, (bytes.into(), bytes))?;
            if let Some(monitor) = &self.monitor {
                monitor.check_global(
                    warp.thread(lane),
                    address..address + u64::from(bytes),
                    kind != Kind::Load,
                )?;
            }
            access(allocation, lane, address);
            *noted = (address, bytes);
        }
        self.events.add_global(&mut accesses[..lanes.count_ones() as usize]);
        self.log(warp.index, addresses, lanes, request);
        Ok(())
    }

    fn log(&mut self, warp: usize, addresses: &[u64; WARP], lanes: Lanes, request: Request) {
        let Some(monitor) = &mut self.monitor else { return };
        let Request { kind, bytes, order, data } = request;
        let what = Use { kind, is_strong: order.is_strong, line: self.line };
        if !order.is_strong {
            return monitor.log_lanes(what, warp, addresses, (lanes, bytes), data);
        }
        // The access itself comes after what it acquires, and is a part of what it releases.
        let (access, releases) = (Strong { warp, addresses, lanes, bytes, order }, &mut self.grid.releases());
        if kind != Kind::Store {
            monitor.acquire_global(releases, &access);
        }
        monitor.log_lanes(what, warp, addresses, (lanes, bytes), data);
        if kind != Kind::Load {
            monitor.release_global(releases, self.turn, &access, kind == Kind::Atomic);
        }
    }
}
