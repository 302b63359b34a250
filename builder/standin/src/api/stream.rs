//! Streams, events and graphs.

use super::{Out, call, give, in_current, in_owner, with_context};
use crate::driver::{
    Answer, Code, Context, Event, Handle, Object, Stream, Work, driver, exchange_thread_mode, lock,
};

const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;

fn destroy(function: &str, handle: Handle, find: impl FnOnce(&mut Context) -> Answer) -> Code {
    in_owner(function, handle, |context| find(context).map(|()| _ = context.objects.remove(&handle)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, flags: u32) -> Code {
    in_current("cuStreamCreate", |context| {
        if flags > STREAM_NON_BLOCKING {
            return Err(Code::INVALID_VALUE.into());
        }
        give(stream, || Ok(context.insert(Object::Stream(Stream { is_blocking: flags == 0, capture: None }))))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreateWithPriority(stream: Out<Handle>, flags: u32, _priority: i32) -> Code {
    cuStreamCreate(stream, flags)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Code {
    destroy("cuStreamDestroy", stream, |context| {
        context.abandon_capture(stream);
        context.stream(stream).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> Code {
    in_owner("cuStreamSynchronize", stream, |context| {
        context.forbid_capture_on(stream, "a wait for the stream")?;
        context.synchronise()
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> Code {
    in_owner("cuStreamQuery", stream, |context| context.forbid_capture_on(stream, "a query of the stream"))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: u32) -> Code {
    call("cuStreamWaitEvent", || {
        let (_, owner) = driver().context(event.context()).map_err(|_| Code::INVALID_HANDLE)?;
        let state = *lock(&owner).event(event)?.0;
        with_context("cuStreamWaitEvent", stream, |context| context.wait(stream, state))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: u32) -> Code {
    let object = Object::Event { state: Event::Fresh, is_timed: flags & EVENT_DISABLE_TIMING == 0 };
    in_current("cuEventCreate", |context| give(event, || Ok(context.insert(object))))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> Code {
    destroy("cuEventDestroy", event, |context| context.event(event).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Code {
    in_owner("cuEventRecord", stream, |context| context.record(event, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> Code {
    in_owner("cuEventQuery", event, |context| context.event_time(event).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> Code {
    in_owner("cuEventSynchronize", event, |context| {
        context.event_time(event).and_then(|_| context.synchronise())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime_v2(milliseconds: Out<f32>, start: Handle, end: Handle) -> Code {
    in_owner("cuEventElapsedTime", start, |context| {
        let mut time = |event| -> Answer<f64> {
            let is_timed = context.event(event)?.1;
            let time = context.event_time(event)?.filter(|_| is_timed);
            time.ok_or_else(|| Code::INVALID_HANDLE.because("the event was not recorded, or not with timing"))
        };
        give(milliseconds, || Ok((time(end)? - time(start)?) as f32))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> Code {
    cuEventElapsedTime_v2(milliseconds, start, end)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) -> Code {
    in_owner("cuStreamBeginCapture", stream, |context| context.begin_capture(stream, mode))
}

#[unsafe(no_mangle)]
extern "C" fn cuThreadExchangeStreamCaptureMode(mode: Option<&mut u32>) -> Code {
    call("cuThreadExchangeStreamCaptureMode", || exchange_thread_mode(mode.ok_or(Code::INVALID_VALUE)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) -> Code {
    in_owner("cuStreamIsCapturing", stream, |context| give(status, || context.capture_status(stream)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> Code {
    let Some(graph) = graph.map(|out| out.write(Handle::NULL)) else { return Code::INVALID_VALUE };
    in_owner("cuStreamEndCapture", stream, |context| context.end_capture(stream).map(|made| *graph = made))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, _flags: u64) -> Code {
    in_owner("cuGraphInstantiateWithFlags", graph, |context| {
        give(executable, || context.graph(graph).map(|nodes| context.insert(Object::Executable(nodes))))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphUpload(executable: Handle, stream: Handle) -> Code {
    in_owner("cuGraphUpload", stream, |context| context.executable(executable).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: Handle, stream: Handle) -> Code {
    in_owner("cuGraphLaunch", stream, |context| {
        context.forbid_capture_on(stream, "the launch of a graph")?;
        context.executable(executable).and_then(|nodes| context.submit(stream, Work::Graph(nodes)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> Code {
    destroy("cuGraphDestroy", graph, |context| context.graph(graph).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(executable: Handle) -> Code {
    destroy("cuGraphExecDestroy", executable, |context| context.executable(executable).map(drop))
}
