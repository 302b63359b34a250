//! Threads of a block that each hold a part of one result.

use crate::ptx::{self, Axis, Mut, Reg, SharedAddress, Word, comment, predicated};

/// The threads along one axis of the block, of which there are a power of two.
#[derive(Clone, Copy)]
pub struct Team(pub Axis);

impl Team {
    pub fn member(self) -> Reg<u32> {
        ptx::thread_index(self.0)
    }

    pub fn size(self) -> Reg<u32> {
        ptx::block_size(self.0)
    }

    /// The axis along which the block's teams lie.
    pub fn across(self) -> Axis {
        match self.0 {
            Axis::X => Axis::Y,
            Axis::Y => Axis::X,
        }
    }

    /// Combines the members' words in a fixed order, into those of member 0. All threads of the
    /// block must come here, and each needs that many words of shared memory.
    pub fn reduce(self, words: &[Mut<u32>], combine: impl Fn(&[Word], &[Word]) -> Vec<Word>) {
        comment("combine the team's parts");
        let (bytes, member) = (4 * words.len() as u32, self.member());
        let own: Vec<_> = words.iter().map(|word| word.get()).collect();
        ptx::when(self.size().gt(1), || {
            let slot = SharedAddress::start() + thread_in_block() * bytes;
            let member_bytes = match self.0 {
                Axis::X => Reg::new(bytes),
                Axis::Y => ptx::block_size(Axis::X) * bytes,
            };
            let half = Mut::new(self.size() / 2);
            // Each slot is written once, so a round takes one barrier.
            ptx::repeat(|| {
                predicated((member - half).lt(half), || slot.store(bytes, &own));
                ptx::sync_block();
                ptx::when(member.lt(half), || {
                    let combined = combine(&own, &(slot + member_bytes * half).load(bytes));
                    words.iter().zip(combined).for_each(|(word, combined)| word.set(combined));
                });
                half.set(half.get() / 2);
                half.get().ne(0)
            });
        });
    }
}

pub fn thread_in_block() -> Reg<u32> {
    ptx::thread_index(Axis::Y).mul_add(ptx::block_size(Axis::X), ptx::thread_index(Axis::X))
}
