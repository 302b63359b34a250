//! Hints to the caches. They change no value that a kernel may rely on, and cannot fault.

use crate::decode::{Decoded, Form};
use crate::lanes::each;
use crate::program::Op;
use crate::syntax::Space;
use crate::syntax::Type::*;

/// The prefetch of a tensor map needs its bytes, but CUTLASS may leave those empty.
pub fn prefetch(form: &mut Form) -> Decoded<Op> {
    if form.name == "prefetch" && form.flag("tensormap") {
        form.needs(90, (8, 0))?;
        let space = form.space(&[Space::Generic, Space::Const, Space::Param])?;
        let address = form.address(space)?;
        return Ok(Op::effect(move |warp, cluster, lanes| {
            let addresses = warp.registers.addresses(address);
            each(lanes)
                .try_for_each(|lane| cluster.tensor_map_bytes(lane, address.space, addresses[lane]).map(drop))
        }));
    }
    let space = form.space(&[Space::Generic, Space::Global, Space::Local])?;
    form.one_of(&["L1", "L2", "L2::evict_last", "L2::evict_normal"])?;
    form.address(space).map(|_| Op::nothing())
}

/// `applypriority` and `discard`, which both take one line of L2.
pub fn line(form: &mut Form) -> Decoded<Op> {
    form.needs(80, (7, 4))?;
    form.flags(&[if form.name == "discard" { "L2" } else { "L2::evict_normal" }])?;
    form.space(&[Space::Generic, Space::Global]).and_then(|space| form.address(space))?;
    if form.constant()? == 128 { Ok(Op::nothing()) } else { Err("the size is 128".into()) }
}

/// A policy is opaque, and every one is 0 here.
pub fn create_policy(form: &mut Form) -> Decoded<Op> {
    const PRIORITIES: &[&str] =
        &["L2::evict_first", "L2::evict_unchanged", "L2::evict_last", "L2::evict_normal"];
    form.needs(80, (7, 4))?;
    let dest = form.ty(&[B64]).and_then(|ty| form.dest(ty))?;
    match form.any_of(&["fractional", "range", "cvt"]) {
        Some("cvt") => _ = (form.flags(&["L2"])?, form.source(B64)?),
        Some("range") => {
            form.space(&[Space::Generic, Space::Global]).and_then(|space| form.address(space))?;
            _ = (
                form.source(U32)?,
                form.source(U32)?,
                form.one_of(PRIORITIES)?,
                form.any_of(&PRIORITIES[..2]),
            );
        }
        _ => {
            _ = (form.one_of(PRIORITIES)?, form.any_of(&PRIORITIES[..2]));
            if form.has_operand() {
                form.source(F32)?;
            }
        }
    }
    Ok(super::lanewise((dest, []), |[]| 0))
}
