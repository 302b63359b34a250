//! A warp's registers, stored so that an instruction works on all 32 lanes at once.

use std::cell::RefCell;

use crate::decode::Address;
use crate::hazards::RegisterMonitor;
use crate::lanes::{ALL, Lanes, WARP, array, contains, vectorised};
use crate::program::{Slot, Value};
use crate::syntax::Type;

/// A 32-bit word for each lane. A narrower value has anything above it; a predicate is the bits of word 0.
pub type Row = [u32; WARP];

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Aligned(Row);

thread_local! {
    /// Fresh pages for a register file cost more than a small launch, so each thread keeps those it has used.
    static SPARE: RefCell<Vec<Vec<Aligned>>> = const { RefCell::new(Vec::new()) };
}

pub struct Registers {
    rows: Vec<Aligned>,
    pub monitor: RegisterMonitor,
}

impl Drop for Registers {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.rows)));
    }
}

impl Registers {
    /// The rows hold anything at first, as on a GPU.
    pub fn new(slots: usize) -> Self {
        let mut rows = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
        rows.resize(slots.max(rows.len()), Aligned([!0; WARP]));
        Self { rows, monitor: RegisterMonitor::new(slots) }
    }

    #[inline(always)]
    pub fn row(&self, slot: Slot) -> &Row {
        &self.rows[slot as usize].0
    }

    #[inline(always)]
    pub fn set_row(&mut self, slot: Slot, lanes: Lanes, values: &Row) {
        let row = &mut self.rows[slot as usize].0;
        *row = match lanes {
            ALL => *values,
            _ => array(|lane| if lanes & 1 << lane != 0 { values[lane] } else { row[lane] }),
        };
    }

    #[inline(always)]
    pub fn predicate(&self, value: Value) -> Lanes {
        self.row(value.slot)[0] ^ if value.negated { ALL } else { 0 }
    }

    #[inline(always)]
    pub fn set_predicate(&mut self, slot: Slot, lanes: Lanes, truth: Lanes) {
        let word = &mut self.rows[slot as usize].0[0];
        *word = *word & !lanes | truth & lanes;
    }

    /// Each lane's value, extended to 64 bits by the sign of its type.
    pub fn get(&self, value: Value) -> [u64; WARP] {
        let low = self.row(value.slot);
        vectorised(
            #[inline(always)]
            || match value.ty {
                Type::Pred => array(|lane| contains(self.predicate(value), lane).into()),
                Type::S32 => array(|lane| low[lane] as i32 as u64),
                ty if ty.bits() == 32 => array(|lane| low[lane].into()),
                ty if ty.bits() == 64 => {
                    let high = self.row(value.slot + 1);
                    array(|lane| u64::from(high[lane]) << 32 | u64::from(low[lane]))
                }
                ty => array(|lane| ty.extend(low[lane].into())),
            },
        )
    }

    pub fn set(&mut self, dest: Value, lanes: Lanes, values: &[u64; WARP]) {
        vectorised(
            #[inline(always)]
            || {
                if dest.ty == Type::Pred {
                    let truth = (0..WARP).fold(0, |truth, lane| truth | (values[lane] as u32 & 1) << lane);
                    return self.set_predicate(dest.slot, lanes, truth);
                }
                self.set_row(dest.slot, lanes, &array(|lane| values[lane] as u32));
                if dest.ty.bits() == 64 {
                    self.set_row(dest.slot + 1, lanes, &array(|lane| (values[lane] >> 32) as u32));
                }
            },
        );
    }

    /// The address that each lane names. It wraps at the width of its register.
    pub fn addresses(&self, address: Address) -> [u64; WARP] {
        let (base, mask) = (self.get(address.base), u64::MAX >> (64 - address.base.ty.bits()));
        array(|lane| base[lane].wrapping_add_signed(address.offset) & mask)
    }
}
