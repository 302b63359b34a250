//! Writes down the program's shapes, where the environment asks for that.

use std::{
    collections::BTreeSet,
    env,
    path::{self, PathBuf},
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use kernelpack::{Plan, Planner, Recorder, format::gemm};

use crate::status::say_once;

/// Names the folder.
const VARIABLE: &str = "KERNELPACK_RECORD";
/// A server is ended by a signal, and then runs no code at its exit. So a new shape is saved at once, and the counts
/// this often.
const SAVING_PERIOD: Duration = Duration::from_secs(1);

struct Recording {
    recorder: Recorder,
    folder: PathBuf,
    shapes: BTreeSet<(&'static str, [i64; 4])>,
    last_saved: Instant,
}

static RECORDING: LazyLock<Option<Mutex<Recording>>> = LazyLock::new(|| {
    // The program may change its working folder. An empty path has no absolute one.
    let folder = path::absolute(env::var_os(VARIABLE)?).ok()?;
    // SAFETY: the C library runs the function before it unloads this one.
    unsafe { libc::atexit(save) };
    let (recorder, shapes) = Default::default();
    Some(Recording { recorder, folder, shapes, last_saved: Instant::now() }.into())
});

#[inline]
fn recording() -> Option<MutexGuard<'static, Recording>> {
    RECORDING.as_ref().map(|recording| recording.lock().unwrap_or_else(PoisonError::into_inner))
}

/// Counts the launch of a product.
#[inline]
pub fn add(planner: &Planner, plan: &Plan) {
    let Some(mut recording) = recording() else { return };
    recording.recorder.add(planner, plan);
    let shape = (plan.call().signature, gemm::SHAPE.map(|var| plan.call().frame.get(var)));
    if recording.shapes.insert(shape) || recording.last_saved.elapsed() >= SAVING_PERIOD {
        recording.save();
    }
}

extern "C" fn save() {
    if let Some(mut recording) = recording() {
        recording.save();
    }
}

impl Recording {
    fn save(&mut self) {
        if let Err(error) = self.recorder.save(&self.folder) {
            say_once(format!("{VARIABLE}: {error}"));
        }
        self.last_saved = Instant::now();
    }
}
