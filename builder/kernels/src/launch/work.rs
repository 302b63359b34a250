//! The amounts of work in one launch, for a cost model.

/// Defines a struct of numbers that are formulas in a recipe, and values for a call.
macro_rules! quantities {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name<T> {
            $($(#[$field_doc])* pub $field: T,)+
        }

        impl<T> $name<T> {
            pub(crate) fn map<U>(&self, convert: impl Fn(&T) -> U) -> $name<U> {
                $name { $($field: convert(&self.$field),)+ }
            }
        }
    };
}

quantities!(
    /// The product that a tiled kernel computes.
    Tiled {
        /// Rows of each output.
        m,
        /// Its columns.
        n,
        /// The terms of each sum.
        k,
        /// The number of products, groups included.
        batch,
        /// A number whose lowest set bit is the alignment of A's rows in bytes, in an aligned buffer.
        align_a,
        /// The same for B.
        align_b,
        /// The same for C.
        align_c,
        /// The size of an output element.
        output_bytes,
        /// An `Activation`'s number.
        activation,
        /// The size of all of A in memory, if it is gathered or shared between products. Otherwise 0.
        stored_bytes_a,
        /// The same for B.
        stored_bytes_b,
    }
);

quantities!(
    /// The work of a streaming kernel.
    Streaming {
        /// The size of the grid. Nothing is launched if it is 0.
        blocks,
        /// Threads in a block.
        threads,
        /// Registers of a thread.
        registers,
        /// Instructions that one thread executes.
        instructions,
        /// How often one thread waits for global loads: loads that are in flight together count once.
        round_trips,
        /// Bytes read or written at least once, by the whole grid.
        unique_bytes,
        /// Bytes in the sectors that all loads and stores ask of L1, repeats included.
        sector_bytes,
    }
);

quantities!(
    /// The work of an attention kernel, where every sequence is as long as it may be.
    Attending {
        /// The batch times the key heads.
        key_heads,
        /// The query heads on each of those.
        group,
        /// Of one sequence.
        queries,
        /// Of one sequence.
        keys,
        /// The size of a head.
        dim,
        /// 1 or 0.
        is_causal,
        /// 0 without one.
        window,
        /// 1 or 0.
        has_softcap,
        /// 1 or 0.
        has_mask,
        /// 1 or 0.
        is_paged,
        /// The blocks that share the keys of one tile of rows.
        splits,
    }
);
