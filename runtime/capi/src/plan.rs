//! Planning once, and launching many times.

use std::ffi::{CString, c_char};

use kernelpack::{Plan, cuda::RawOperands};

use crate::{
    arguments::kp_argument,
    foreign::{self, Growable},
    kernels::{kp_kernels, kp_stream, queue},
    operation::{Launch, kp_problem, with_operation},
    status::{c_string, guard, kp_status},
    values::{KP_MATCH_PORTABLE, MATCHES, kp_match},
};

/// A problem with all about its launches decided. Any number of threads may launch it at once, with any kp_kernels of
/// the same packs on the same kind of GPU.
pub struct kp_plan {
    plan: Plan,
    launch: Launch,
    params: CString,
}

/// What a plan needs, and what it chose.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct kp_plan_info {
    /// sizeof(kp_plan_info), which the caller sets.
    pub size: u32,
    /// How alike the GPU is to the one that the choice was tuned for.
    pub gpu_match: kp_match,
    /// The KP_WORKSPACE that a launch needs. Often 0.
    pub workspace_bytes: usize,
    /// The KP_PREPARED that a launch of a prepared problem needs. Often 0.
    pub prepared_bytes: usize,
    /// The position of the chosen pack among those that were bound.
    pub pack: usize,
    /// The chosen kernel's parameters, for people to read. The text lasts as long as the plan.
    pub params: *const c_char,
}

// SAFETY: it starts with its size, and has only numbers and a raw pointer. A test finds any padding.
unsafe impl Growable for kp_plan_info {
    const NAME: &str = "kp_plan_info";
}

/// Decides all about a problem's launches. It loads nothing, and keeps no pointer that it is given.
///
/// It plans for the alignments, the optional operands and the workspace among `arguments`, which may be any of a
/// launch's, or none. A buffer that is left out must be at a multiple of 16 bytes in each launch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kp_plan_create(
    kernels: *const kp_kernels,
    problem: *const kp_problem,
    arguments: *const kp_argument,
    count: usize,
    plan: *mut *mut kp_plan,
) -> kp_status {
    // SAFETY: the header's contract covers the pointers.
    unsafe {
        foreign::create(plan, "plan", || {
            let handle = foreign::reference(kernels, "kernels")?;
            let (kernels, arguments) = (&handle.bound, handle.arguments(arguments, count)?);
            let (plan, launch) = with_operation(problem, |operation| operation.plan(kernels, arguments))?;
            let params = c_string(kernels.planner().params(plan.choice()).unwrap_or_default());
            Ok(kp_plan { plan, launch, params })
        })
    }
}

/// Fills `info`, whose size must be set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kp_plan_get_info(plan: *const kp_plan, info: *mut kp_plan_info) -> kp_status {
    guard(|| {
        // SAFETY: the header's contract covers the handle.
        let kp_plan { plan, params, .. } = unsafe { foreign::reference(plan, "plan")? };
        let gpu_match = MATCHES.iter().position(|&known| known == plan.choice().gpu_match);
        let found = kp_plan_info {
            size: 0,
            gpu_match: gpu_match.map_or(KP_MATCH_PORTABLE, |number| number as kp_match),
            workspace_bytes: plan.workspace_bytes(),
            prepared_bytes: plan.prepared_bytes(),
            pack: plan.choice().pack.into(),
            params: params.as_ptr(),
        };
        // SAFETY: the header's contract covers the pointer.
        unsafe { foreign::write_struct(info, &found) }
    })
}

/// Frees a plan, or nothing for NULL. Work that was queued with it may still be running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kp_plan_free(plan: *mut kp_plan) {
    // SAFETY: the header's contract covers the handle.
    unsafe { foreign::free(plan, drop) }
}

/// Checks the arguments against a plan, and queues the work on the stream. It allocates nothing, so the arguments
/// must have the workspace and the prepared data that the plan needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kp_launch(
    kernels: *const kp_kernels,
    plan: *const kp_plan,
    arguments: *const kp_argument,
    count: usize,
    stream: kp_stream,
) -> kp_status {
    // SAFETY: the header's contract covers the pointers, the buffers and the stream.
    unsafe {
        queue(kernels, arguments, count, stream, |kernels, arguments, stream| {
            let kp_plan { plan, launch, .. } = foreign::reference(plan, "plan")?;
            match launch {
                Launch::BuiltIn(schema) => {
                    let mut operands = RawOperands::NONE;
                    arguments.place(schema, &mut operands)?;
                    Ok(kernels.launch(stream, plan, &operands)?)
                }
                Launch::Custom(kept) => kept.launch(kernels, arguments, stream),
            }
        })
    }
}

/// Queues what the plan of a prepared convolution computes once. It reads "weight" and writes KP_PREPARED, which
/// serves this very plan until the weight changes. For a plan that needs no prepared data, it does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kp_launch_preparation(
    kernels: *const kp_kernels,
    plan: *const kp_plan,
    arguments: *const kp_argument,
    count: usize,
    stream: kp_stream,
) -> kp_status {
    // SAFETY: the header's contract covers the pointers, the buffers and the stream.
    unsafe {
        queue(kernels, arguments, count, stream, |kernels, arguments, stream| {
            let kp_plan { plan, launch, .. } = foreign::reference(plan, "plan")?;
            let Launch::BuiltIn(schema) = launch else { return Ok(()) };
            let mut operands = RawOperands::NONE;
            arguments.place(schema, &mut operands)?;
            Ok(kernels.launch_preparation(stream, plan, &operands)?)
        })
    }
}
