//! Work on streams, which either runs at once or is captured into a graph.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use kernelpack_emulator::Kernel;

use super::{Answer, Code, Context, Event, Handle, Object, Refusal};
use crate::LaunchAttributes;

/// The caller's memory. A captured copy uses it anew each time that its graph runs.
pub struct HostBuffer {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: the caller of the driver lends the memory to whichever thread runs the copy.
unsafe impl Send for HostBuffer {}
// SAFETY: a buffer is used only while its context is locked.
unsafe impl Sync for HostBuffer {}

impl HostBuffer {
    /// # Safety
    /// The bytes must be valid, and used by nothing else, whenever the work that holds them runs.
    pub unsafe fn new(start: *mut u8, bytes: usize) -> Answer<Self> {
        if start.is_null() { Err(Code::INVALID_VALUE.into()) } else { Ok(Self { start, bytes }) }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: promised to `new`.
        unsafe { std::slice::from_raw_parts(self.start, self.bytes) }
    }

    pub fn fill<T>(&self, write: impl FnOnce(&mut [u8]) -> T) -> T {
        // SAFETY: promised to `new`. The memory may be uninitialised, so it is zeroed before it becomes a slice.
        write(unsafe {
            self.start.write_bytes(0, self.bytes);
            std::slice::from_raw_parts_mut(self.start, self.bytes)
        })
    }
}

pub enum Work {
    Launch {
        kernel: Kernel,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
        params: Vec<Vec<u8>>,
        attributes: LaunchAttributes,
    },
    Fill {
        to: u64,
        bytes: u64,
        pattern: Vec<u8>,
    },
    Upload {
        to: u64,
        from: HostBuffer,
    },
    Download {
        to: HostBuffer,
        from: u64,
    },
    Copy {
        to: u64,
        from: u64,
        bytes: u64,
    },
    Graph(Arc<[Work]>),
}

/// `CUstreamCaptureMode`: whose unsafe calls are errors during the capture.
const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

thread_local! {
    /// Which captures keep this thread from calls that may not be safe during one.
    static THREAD_MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

pub fn exchange_thread_mode(mode: &mut u32) -> Answer {
    if *mode > RELAXED {
        return Err(Code::INVALID_VALUE.into());
    }
    *mode = THREAD_MODE.replace(*mode);
    Ok(())
}

pub struct Capture {
    number: u64,
    mode: u32,
    thread: ThreadId,
    nodes: Vec<Work>,
    /// The other streams with work that the first has not waited for.
    unjoined: BTreeSet<Handle>,
    is_invalid: bool,
}

impl Capture {
    fn invalidate(&mut self, code: Code, cause: &str) -> Refusal {
        self.is_invalid = true;
        code.because(cause)
    }
}

impl Context {
    /// The capture that work on this stream goes into, with the stream on which it began.
    fn capture_of(&mut self, stream: Handle) -> Answer<Option<(Handle, &mut Capture)>> {
        if stream.is_default_stream() {
            let is_blocking = |origin: &Handle| matches!(self.objects.get(origin), Some(Object::Stream(s)) if s.is_blocking);
            return match self.captures.iter_mut().find(|(origin, _)| is_blocking(origin)) {
                Some((_, capture)) => Err(capture.invalidate(
                    Code::STREAM_CAPTURE_IMPLICIT,
                    "the default stream was used during a capture",
                )),
                None => Ok(None),
            };
        }
        match self.stream(stream)?.capture.and_then(|origin| Some((origin, self.captures.get_mut(&origin)?)))
        {
            Some((_, capture)) if capture.is_invalid => Err(Code::STREAM_CAPTURE_INVALIDATED.into()),
            found => Ok(found),
        }
    }

    pub fn is_capturing(&mut self, stream: Handle) -> Answer<bool> {
        self.capture_of(stream).map(|capture| capture.is_some())
    }

    /// `CUstreamCaptureStatus`: none, active or invalidated.
    pub fn capture_status(&mut self, stream: Handle) -> Answer<u32> {
        let origin = if stream.is_default_stream() { None } else { self.stream(stream)?.capture };
        Ok(origin
            .and_then(|origin| self.captures.get(&origin))
            .map_or(0, |capture| 1 + u32::from(capture.is_invalid)))
    }

    pub fn submit(&mut self, stream: Handle, work: Work) -> Answer {
        let Some((origin, capture)) = self.capture_of(stream)? else { return self.run(&work) };
        capture.nodes.push(work);
        capture.unjoined.extend((stream != origin).then_some(stream));
        Ok(())
    }

    /// Fails, and invalidates the capture, if this stream is in one.
    pub fn forbid_capture_on(&mut self, stream: Handle, what: &str) -> Answer {
        let Some((_, capture)) = self.capture_of(stream)? else { return Ok(()) };
        Err(capture.invalidate(Code::STREAM_CAPTURE_UNSUPPORTED, &format!("{what} during a capture")))
    }

    /// For a call that concerns the whole context. Unless it is `always` forbidden, the capture's mode and the
    /// thread's decide.
    pub fn forbid_capture(&mut self, what: &str, always: bool) -> Answer {
        let (this, own_mode) = (thread::current().id(), THREAD_MODE.get());
        let minds = |capture: &&mut Capture| match capture.thread == this {
            _ if always => true,
            true => capture.mode != RELAXED && own_mode != RELAXED,
            false => capture.mode == GLOBAL && own_mode == GLOBAL,
        };
        let Some(capture) = self.captures.values_mut().find(minds) else { return Ok(()) };
        Err(capture.invalidate(Code::STREAM_CAPTURE_UNSUPPORTED, &format!("{what} during a capture")))
    }

    pub fn begin_capture(&mut self, stream: Handle, mode: u32) -> Answer {
        if stream.is_default_stream() {
            return Err(Code::STREAM_CAPTURE_UNSUPPORTED.because("the default stream cannot be captured"));
        } else if mode > RELAXED {
            return Err(Code::INVALID_VALUE.into());
        } else if self.stream(stream)?.capture.is_some() {
            return Err(Code::ILLEGAL_STATE.because("the stream is being captured already"));
        }
        self.stream(stream)?.capture = Some(stream);
        let (number, thread) = (self.new_number(), thread::current().id());
        let capture =
            Capture { number, mode, thread, nodes: Vec::new(), unjoined: BTreeSet::new(), is_invalid: false };
        self.captures.insert(stream, capture);
        Ok(())
    }

    pub fn end_capture(&mut self, stream: Handle) -> Answer<Handle> {
        if self.capture_status(stream)? == 0 {
            return Err(Code::ILLEGAL_STATE.because("the stream is not being captured"));
        }
        let capture = self.abandon_capture(stream).ok_or(Code::STREAM_CAPTURE_UNMATCHED)?;
        if capture.mode != RELAXED && capture.thread != thread::current().id() {
            Err(Code::STREAM_CAPTURE_WRONG_THREAD.into())
        } else if capture.is_invalid {
            Err(Code::STREAM_CAPTURE_INVALIDATED.into())
        } else if !capture.unjoined.is_empty() {
            Err(Code::STREAM_CAPTURE_UNJOINED.into())
        } else {
            Ok(self.insert(Object::Graph(capture.nodes.into())))
        }
    }

    /// Ends the capture that began on this stream, if one did, on all of its streams.
    pub fn abandon_capture(&mut self, origin: Handle) -> Option<Capture> {
        for object in self.objects.values_mut() {
            if let Object::Stream(stream) = object {
                stream.capture.take_if(|began| *began == origin);
            }
        }
        self.captures.remove(&origin)
    }

    pub fn record(&mut self, event: Handle, stream: Handle) -> Answer {
        let now = Event::Recorded(self.clock_ms);
        let state = self
            .capture_of(stream)?
            .map_or(now, |(_, capture)| Event::Captured { capture: capture.number, stream });
        *self.event(event)?.0 = state;
        Ok(())
    }

    /// An event's time, which the host may not ask for while its capture is going on.
    pub fn event_time(&mut self, event: Handle) -> Answer<Option<f64>> {
        match *self.event(event)?.0 {
            Event::Fresh => Ok(None),
            Event::Recorded(time) => Ok(Some(time)),
            Event::Captured { capture: number, .. } => {
                match self.captures.values_mut().find(|c| c.number == number) {
                    Some(capture) => {
                        Err(capture
                            .invalidate(Code::CAPTURED_EVENT, "a wait for an event during its capture"))
                    }
                    None => Ok(None),
                }
            }
        }
    }

    /// Makes a stream wait for an event, which may be of another context. That can bring the stream into a capture.
    pub fn wait(&mut self, stream: Handle, event: Event) -> Answer {
        let source = match event {
            Event::Fresh => return self.capture_of(stream).map(drop),
            Event::Recorded(_) => None,
            Event::Captured { capture, stream } => {
                self.captures.iter().find(|(_, c)| c.number == capture).map(|(&origin, _)| (origin, stream))
            }
        };
        match (self.capture_of(stream)?, source) {
            (None, None) => {}
            (None, Some(_)) if stream.is_default_stream() => return Err(Code::STREAM_CAPTURE_IMPLICIT.into()),
            (None, Some((origin, _))) => self.stream(stream)?.capture = Some(origin),
            (Some((_, capture)), None) => {
                return Err(capture.invalidate(
                    Code::STREAM_CAPTURE_ISOLATION,
                    "a captured stream waits for an event from outside its capture",
                ));
            }
            (Some((own, capture)), Some((origin, _))) if own != origin => {
                return Err(capture.invalidate(
                    Code::STREAM_CAPTURE_MERGE,
                    "a captured stream waits for an event of another capture",
                ));
            }
            (Some((origin, capture)), Some((_, joined))) => {
                if capture.unjoined.remove(&joined) && stream != origin {
                    capture.unjoined.insert(stream);
                }
            }
        }
        Ok(())
    }
}
