//! Threads of a block that each hold a part of one result.

use crate::ptx::{self, Axis, Mut, Number, Reg, SharedAddress, Word, comment, predicated};

/// The threads along one axis of the block, of which there are a power of two.
#[derive(Clone, Copy)]
pub struct Team(pub Axis);

impl Team {
    /// The shared memory that [`Team::reduce_for_all`] needs for each value: a word for each warp.
    pub const REDUCTION_BYTES: u32 = 4 * 32;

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

    /// Combines each of the members' 32-bit values in a fixed order, and gives every member the same results. The team
    /// lies along x, in a block of whole warps, which must all come here. No other reduction may use the `room`.
    pub fn reduce_for_all<T: Number, const N: usize>(
        self,
        values: [Reg<T>; N],
        room: SharedAddress,
        combine: fn(Reg<T>, Reg<T>) -> Reg<T>,
    ) -> [Reg<T>; N] {
        comment("combine the team's parts");
        let (values, bytes) = (values.map(Mut::new), 4 * N as u32);
        let among_lanes = |lanes: Reg<u32>| {
            let distance = Mut::new(lanes / 2);
            ptx::repeat(|| {
                values
                    .iter()
                    .for_each(|value| value.set(combine(value.get(), value.get().butterfly(distance))));
                distance.set(distance.get() / 2);
                distance.get().ne(0)
            });
        };
        ptx::when(self.size().gt(1), || among_lanes(self.size().min(32)));
        ptx::when(self.size().gt(32), || {
            let (warps, words) = (self.size() / 32, values.map(Mut::bits_as::<u32>));
            let slots = room + ptx::thread_index(Axis::Y) * warps * bytes;
            let own = slots + self.member() / 32 * bytes;
            predicated((self.member() % 32).eq(0), || own.store(bytes, &Mut::all(&words)));
            ptx::sync_block();
            Mut::set_all(&words, (slots + (self.member() & (warps - 1)) * bytes).load(bytes));
            among_lanes(warps);
        });
        values.map(Mut::get)
    }
}

pub fn thread_in_block() -> Reg<u32> {
    ptx::thread_index(Axis::Y).mul_add(ptx::block_size(Axis::X), ptx::thread_index(Axis::X))
}
