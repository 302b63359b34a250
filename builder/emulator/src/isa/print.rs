//! `vprintf`, the function behind `printf`. It reads its format and returns what a GPU does, but prints nothing.

use crate::decode::{Decoded, Form};
use crate::error::Outcome;
use crate::lanes::{WARP, each};
use crate::machine::{Cluster, Order, Warp, lane_value};
use crate::program::Op;
use crate::syntax::Space;

/// The operands are the parameter that points to the format, and that of the result if it is wanted.
pub fn print(form: &mut Form) -> Decoded<Op> {
    let format = form.address(Space::Param)?;
    let result = form.has_operand().then(|| form.address(Space::Param)).transpose()?;
    Ok(Op::effect(move |warp, cluster, lanes| {
        let formats =
            cluster.load_written(warp, (format.space, &warp.registers.addresses(format)), lanes, 8)?;
        let mut counts = [[0; WARP]; 4];
        for lane in each(lanes) {
            counts[0][lane] = match lane_value(&formats, lane) as u64 {
                0 => u32::MAX,
                address => count_arguments(warp, cluster, lane, address)?,
            };
        }
        let Some(result) = result else { return Ok(()) };
        let addresses = warp.registers.addresses(result);
        cluster.store(warp, (result.space, &addresses), lanes, (4, Order::default()), &counts)
    }))
}

fn count_arguments(warp: &Warp, cluster: &mut Cluster, lane: usize, format: u64) -> Outcome<u32> {
    let (mut count, mut is_in_conversion) = (0, false);
    for address in format..u64::MAX {
        let words = cluster.load_written(warp, (Space::Generic, &[address; WARP]), 1 << lane, 1)?;
        match words[0][lane] as u8 {
            0 => break,
            b'%' => is_in_conversion ^= true,
            b'*' if is_in_conversion => count += 1,
            b'h' | b'l' => {}
            letter if is_in_conversion && letter.is_ascii_alphabetic() => {
                (count, is_in_conversion) = (count + 1, false)
            }
            _ => {}
        }
    }
    Ok(count)
}
