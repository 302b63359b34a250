//! Events around work on a stream, and graphs that replay work with no host in between.

use std::{
    cell::Cell,
    ptr,
    time::{Duration, Instant},
};

use cudarc::driver::{result, sys};

use super::attached::ElapsedTime;
use crate::{Context, Error, Result};

/// A GPU that has had no work for this long may have lowered its clocks.
const IDLE: Duration = Duration::from_millis(100);

/// It serves one session's stream, and what it makes is dropped before that session is.
pub(crate) struct Stopwatch {
    stream: sys::CUstream,
    elapsed_time: ElapsedTime,
    last_reading: Cell<Instant>,
    is_cold: Cell<bool>,
}

struct Event(sys::CUevent);

/// Some queued work, between two events.
pub(crate) struct Lap([Event; 2]);

/// Captured work.
pub(crate) struct Graph(sys::CUgraphExec);

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is destroyed once, and the driver keeps it until its work is done.
        let _ = unsafe { result::event::destroy(self.0) };
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: as for an event.
        let _ = unsafe { result::graph::exec_destroy(self.0) };
    }
}

impl Stopwatch {
    pub(super) fn new(stream: sys::CUstream, elapsed_time: ElapsedTime) -> Self {
        Self { stream, elapsed_time, last_reading: Instant::now().into(), is_cold: true.into() }
    }

    /// Whether the GPU has stood idle since this was last asked.
    pub fn take_cold(&self) -> bool {
        self.is_cold.take()
    }

    /// Puts events around what `queue` launches, and does not wait.
    pub fn lap(&self, queue: impl FnOnce() -> Result<()>) -> Result<Lap> {
        if self.last_reading.get().elapsed() > IDLE {
            self.is_cold.set(true);
        }
        let event = || {
            result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT).map(Event).or_failed("cuEventCreate")
        };
        // SAFETY: the event and the stream are alive.
        let record =
            |event: &Event| unsafe { result::event::record(event.0, self.stream) }.or_failed("cuEventRecord");
        let [start, end] = [event()?, event()?];
        record(&start).and_then(|()| queue()).and_then(|()| record(&end)).map(|()| Lap([start, end]))
    }

    /// Waits for a lap, and gives the milliseconds that the GPU took for it.
    pub fn read_ms(&self, Lap([start, end]): &Lap) -> Result<f64> {
        // SAFETY: the event is alive.
        unsafe { result::event::synchronize(end.0) }.or_failed("waiting for a kernel")?;
        self.last_reading.set(Instant::now());
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive and complete.
        match unsafe { (self.elapsed_time)(&mut milliseconds, start.0, end.0) } {
            0 => Ok(milliseconds.into()),
            code => Err(Error::failed(format!("cuEventElapsedTime gave error {code}"))),
        }
    }

    /// The milliseconds that the GPU takes for what `queue` launches.
    pub fn time_ms(&self, queue: impl FnOnce() -> Result<()>) -> Result<f64> {
        self.read_ms(&self.lap(queue)?)
    }

    /// Records what `queue` launches, without running it.
    pub fn capture(&self, queue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is alive. The capture is ended even if it fails, or the stream would be unusable.
        let (queued, graph) = unsafe {
            result::stream::begin_capture(self.stream, mode).or_failed("cuStreamBeginCapture")?;
            (queue(), result::stream::end_capture(self.stream))
        };
        let (graph, mut executable) = (graph.or_failed("cuStreamEndCapture")?, ptr::null_mut());
        // SAFETY: the graph is alive until it is destroyed here, and an executable one does not need it.
        let made = unsafe {
            let made = sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result();
            let _ = result::graph::destroy(graph);
            made
        };
        let graph = made.map(|()| Graph(executable)).or_failed("cuGraphInstantiate")?;
        queued?;
        // SAFETY: both are alive. Without this, the first replay would include the upload.
        unsafe { result::graph::upload(graph.0, self.stream) }.or_failed("cuGraphUpload")?;
        Ok(graph)
    }

    /// Queues captured work. The memory that it uses must still be allocated.
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: both are alive, and the host holds no reference into device memory.
        unsafe { result::graph::launch(graph.0, self.stream) }.or_failed("cuGraphLaunch")
    }
}
