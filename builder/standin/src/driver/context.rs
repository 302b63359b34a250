//! A context: memory, the objects that handles name, and the running of work.

use std::collections::BTreeMap;
use std::sync::Arc;

use kernelpack_emulator::{Attributes, Device, Error, Kernel, Launch, Module, Options};

use super::capture::{Capture, Work};
use super::{Answer, Code, Gpu, clock};
use crate::{LaunchAttributes, Mishap};

/// What the C interface passes as an opaque pointer: a context's number, and below it an object's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(pub(super) u64);

impl Handle {
    pub const NULL: Self = Self(0);

    pub fn of_context(number: u32) -> Self {
        Self(u64::from(number) << 32)
    }

    /// The context that owns the object; null for the default streams.
    pub fn context(self) -> Self {
        Self(self.0 >> 32 << 32)
    }

    /// The null stream, `CU_STREAM_LEGACY` or `CU_STREAM_PER_THREAD`.
    pub fn is_default_stream(self) -> bool {
        self.0 <= 2
    }
}

pub struct Stream {
    /// Whether it synchronises with the default stream.
    pub is_blocking: bool,
    /// The stream on which the capture began that this one takes part in.
    pub capture: Option<Handle>,
}

#[derive(Clone, Copy)]
pub enum Event {
    Fresh,
    /// At this time on the emulated clock.
    Recorded(f64),
    /// On `stream`, in the capture with this number.
    Captured {
        capture: u64,
        stream: Handle,
    },
}

pub struct Function {
    pub module: Handle,
    pub kernel: Kernel,
    pub max_dynamic_shared_bytes: u32,
    pub allows_large_clusters: bool,
}

pub enum Object {
    Stream(Stream),
    Event { state: Event, is_timed: bool },
    Module(Module),
    Function(Function),
    Graph(Arc<[Work]>),
    Executable(Arc<[Work]>),
}

pub struct Context {
    pub gpu: Arc<Gpu>,
    pub device: Device,
    pub objects: BTreeMap<Handle, Object>,
    /// The code of a kernel's fault, which every later call returns.
    pub poison: Option<Code>,
    pub clock_ms: f64,
    /// By the stream on which each began.
    pub(super) captures: BTreeMap<Handle, Capture>,
    /// The pool and the size of each allocation that came from one.
    pooled: BTreeMap<u64, (Handle, u64)>,
    last_handle: Handle,
}

/// Defines the method that finds an object of one kind.
macro_rules! finder {
    ($name:ident -> $found:ty, $pattern:pat => $value:expr) => {
        pub fn $name(&mut self, handle: Handle) -> Answer<$found> {
            match self.objects.get_mut(&handle) {
                Some($pattern) => Ok($value),
                _ => Err(Code::INVALID_HANDLE.because(concat!(
                    "no such ",
                    stringify!($name),
                    " in the current context"
                ))),
            }
        }
    };
}

impl Context {
    pub fn new(handle: Handle, gpu: Arc<Gpu>, number: u8) -> Self {
        let device = Device::with_ordinal(gpu.limits(), number);
        let (objects, captures, pooled) = Default::default();
        Self { gpu, device, objects, poison: None, clock_ms: 0.0, captures, pooled, last_handle: handle }
    }

    pub fn new_number(&mut self) -> u64 {
        self.last_handle.0 += 1;
        self.last_handle.0
    }

    pub fn insert(&mut self, object: Object) -> Handle {
        let handle = Handle(self.new_number());
        self.objects.insert(handle, object);
        handle
    }

    finder!(stream -> &mut Stream, Object::Stream(stream) => stream);
    finder!(event -> (&mut Event, bool), Object::Event { state, is_timed } => (state, *is_timed));
    finder!(module -> Module, Object::Module(module) => module.clone());
    finder!(function -> &mut Function, Object::Function(function) => function);
    finder!(graph -> Arc<[Work]>, Object::Graph(work) => work.clone());
    finder!(executable -> Arc<[Work]>, Object::Executable(work) => work.clone());

    pub fn alloc(&mut self, bytes: u64) -> Answer<u64> {
        let address = self.device.alloc(bytes)?;
        self.gpu.state().activity.allocations += 1;
        Ok(address)
    }

    /// An allocation in a stream's order. One that is captured belongs to the graph, and not to the pool.
    pub fn alloc_from(&mut self, pool: Handle, bytes: u64, stream: Handle) -> Answer<u64> {
        let is_captured = self.is_capturing(stream)?;
        self.gpu.with_pools(|pools| pools.get(pool).map(drop))?;
        if bytes == 0 {
            return Ok(0);
        }
        let address = self.alloc(bytes)?;
        if !is_captured {
            self.pooled.insert(address, (pool, bytes));
            let state = &mut *self.gpu.state();
            state.activity.pool_growths += u64::from(state.pools.get(pool)?.take(bytes));
        }
        Ok(address)
    }

    pub fn free(&mut self, address: u64) -> Answer {
        if address != 0 {
            self.device.free(address)?;
            let state = &mut *self.gpu.state();
            state.activity.frees += 1;
            if let Some((pool, bytes)) = self.pooled.remove(&address)
                && let Ok(pool) = state.pools.get(pool)
            {
                pool.used_bytes -= bytes;
            }
        }
        Ok(())
    }

    /// Work runs as it is submitted, so a wait has only to be counted, to trim the pools and to report a fault.
    pub fn synchronise(&mut self) -> Answer {
        let state = &mut *self.gpu.state();
        state.activity.synchronisations += 1;
        state.pools.release();
        self.poison.map_or(Ok(()), |code| Err(code.into()))
    }

    pub(super) fn run(&mut self, work: &Work) -> Answer {
        if self.poison.is_some() {
            return Ok(());
        }
        let bytes = match *work {
            Work::Launch { ref kernel, grid, block, shared_bytes, ref params, attributes } => {
                let params: Vec<&[u8]> = params.iter().map(Vec::as_slice).collect();
                return self.launch(
                    kernel,
                    &Launch { grid, block, shared_bytes, params: &params },
                    attributes,
                );
            }
            Work::Graph(ref nodes) => return nodes.iter().try_for_each(|node| self.run(node)),
            Work::Fill { to, bytes, ref pattern } => self.device.fill(to, bytes, pattern).map(|()| bytes)?,
            Work::Upload { to, ref from } => {
                self.device.write(to, from.bytes()).map(|()| from.bytes().len() as u64)?
            }
            Work::Download { ref to, from } => {
                to.fill(|bytes| self.device.read(from, bytes).map(|()| bytes.len() as u64))?
            }
            Work::Copy { to, from, bytes } => {
                let data = self.download(from, bytes)?;
                self.device.write(to, &data).map(|()| 2 * bytes)?
            }
        };
        self.clock_ms += clock::of(&self.gpu.spec).transfer_ms(bytes as f64);
        Ok(())
    }

    pub fn download(&self, from: u64, bytes: u64) -> Answer<Vec<u8>> {
        self.device.check_range(from, bytes)?;
        let mut data = vec![0; bytes as usize];
        self.device.read(from, &mut data)?;
        Ok(data)
    }

    /// As on a GPU, the launch of a kernel that faults succeeds, and every later call fails.
    fn launch(&mut self, kernel: &Kernel, launch: &Launch, attributes: LaunchAttributes) -> Answer {
        let crate::Settings { hazards, seed, step_limit, mut blocks, mishaps, .. } =
            self.gpu.state().settings.clone();
        match mishaps.into_iter().find(|(text, _)| kernel.name().contains(text)).map(|(_, mishap)| mishap) {
            Some(Mishap::Fault) => {
                self.poison = Some(Code::ILLEGAL_ADDRESS);
                return Ok(());
            }
            Some(Mishap::Hang) => loop {
                std::thread::park();
            },
            // As an abort would, but without a core file.
            Some(Mishap::Crash) => std::process::exit(134),
            None => {}
        }
        if let Some(blocks) = &mut blocks {
            blocks.retain(|block| block.iter().zip(launch.grid).all(|(&index, extent)| index < extent));
        }
        self.gpu.state().activity.count_launch(attributes);
        let attributes = Attributes { cluster: attributes.cluster, is_dependent: attributes.is_dependent };
        match self.device.launch_with(
            kernel,
            launch,
            attributes,
            &Options { hazards, seed, blocks, step_limit },
        ) {
            Ok(counters) => {
                let state = &mut *self.gpu.state();
                state.activity.bank_conflicts += counters.total.bank_conflicts;
                self.clock_ms += clock::of(&self.gpu.spec).launch_ms(launch, &counters)
                    * state.disturbance.next_factor(&state.settings.noise);
            }
            Err(fault @ Error::Fault(_)) => {
                self.poison = Some(self.gpu.report("cuLaunchKernel", fault.into()))
            }
            Err(other) => return Err(other.into()),
        }
        Ok(())
    }
}
