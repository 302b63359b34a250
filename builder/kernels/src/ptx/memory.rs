//! Addresses, loads and stores. Memory moves as untyped words, which `convert` gives a meaning.

use std::{
    fmt::{self, Display},
    ops::Add,
};

use kernelpack::DType;

use super::{
    Feature, Mut, Reg, Val,
    function::{Braces, SHARED, compute, emit, require},
    predicated,
};

/// 32 bits of data. An access of one or two bytes uses the low end of one word.
pub type Word = Reg<u32>;

/// The widest access of one instruction.
const VECTOR_BYTES: u32 = 16;

/// Defines an address in a state space: a register, and a constant that costs no instruction.
macro_rules! address {
    ($(#[$doc:meta])* $name:ident, $space:literal, $bits:ty) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name {
            base: Reg<$bits>,
            offset_bytes: u32,
        }

        impl $name {
            pub fn new(base: Reg<$bits>) -> Self {
                Self { base, offset_bytes: 0 }
            }

            /// The address as a number.
            pub fn bits(self) -> Reg<$bits> {
                self.base + <$bits>::from(self.offset_bytes)
            }

            /// Stores a power of two of bytes. The address is a multiple of that, or of 16.
            pub fn store(self, bytes: u32, words: &[Word]) {
                self.access("st", bytes, words);
            }

            /// Loads as `store` stores.
            pub fn load(self, bytes: u32) -> Vec<Word> {
                self.load_in($space, bytes)
            }

            fn load_in(self, space: &str, bytes: u32) -> Vec<Word> {
                let words: Vec<Word> = (0..bytes.div_ceil(4)).map(|_| Reg::fresh()).collect();
                self.access_in("ld", space, bytes, &words);
                words
            }

            /// Loads into `words` where the condition holds, and leaves them as they are elsewhere.
            pub fn reload_if(self, condition: Reg<bool>, bytes: u32, words: &[Mut<u32>]) {
                predicated(condition, || self.access("ld", bytes, &Mut::all(words)));
            }

            /// Loads where the condition holds, and gives zeros elsewhere.
            pub fn load_if(self, condition: Reg<bool>, bytes: u32) -> Vec<Word> {
                let words = zeros(bytes);
                self.reload_if(condition, bytes, &words);
                Mut::all(&words)
            }

            fn access(self, opcode: &str, bytes: u32, words: &[Word]) {
                self.access_in(opcode, $space, bytes, words);
            }

            fn access_in(self, opcode: &str, space: &str, bytes: u32, words: &[Word]) {
                assert_eq!(words.len(), bytes.div_ceil(4) as usize);
                for (words, step) in words.chunks(4).zip(0..) {
                    let address = self + step * VECTOR_BYTES;
                    let vector = Braces(words);
                    let data: &dyn Display = if let [word] = words { word } else { &vector };
                    let operands = if opcode == "ld" { [data, &address] } else { [&address, data] };
                    emit(&[opcode, space, access_type(bytes.min(VECTOR_BYTES))], &operands);
                }
            }
        }

        impl Add<u32> for $name {
            type Output = Self;

            fn add(self, bytes: u32) -> Self {
                Self { offset_bytes: self.offset_bytes + bytes, ..self }
            }
        }

        impl Add<Reg<$bits>> for $name {
            type Output = Self;

            fn add(self, bytes: Reg<$bits>) -> Self {
                Self { base: self.base + bytes, ..self }
            }
        }

        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.offset_bytes {
                    0 => write!(f, "[{}]", self.base),
                    offset => write!(f, "[{}+{offset}]", self.base),
                }
            }
        }
    };
}

address!(
    /// An address in device memory.
    GlobalAddress, "global", u64
);
address!(
    /// An address in the block's shared memory.
    SharedAddress, "shared", u32
);

/// Words for an access of so many bytes to fill.
pub fn zeros(bytes: u32) -> Vec<Mut<u32>> {
    (0..bytes.div_ceil(4)).map(|_| Mut::new(0)).collect()
}

fn access_type(bytes: u32) -> &'static str {
    match bytes {
        1 => "u8",
        2 => "u16",
        4 => "b32",
        8 => "v2.b32",
        16 => "v4.b32",
        _ => panic!("no access has {bytes} bytes"),
    }
}

impl GlobalAddress {
    pub fn of_element(array: Reg<u64>, index: Reg<u64>, dtype: DType) -> Self {
        Self::new(array) + index * u64::from(dtype.bytes())
    }

    /// So many bytes further, as a product that may take more than 32 bits.
    pub fn plus_product(self, a: Reg<u32>, b: impl Into<Val<u32>>) -> Self {
        match b.into() {
            Val::Const(0) => self,
            b => Self { base: a.wide_mul_add(b, self.base), ..self },
        }
    }

    /// As `load`, from memory that the launch does not write. Pascal keeps only such loads in L1.
    pub fn read(self, bytes: u32) -> Vec<Word> {
        self.load_in("global.nc", bytes)
    }

    /// As `load`, past L1: for what other blocks of the launch have written, and is read once.
    pub fn load_from_l2(self, bytes: u32) -> Vec<Word> {
        self.load_in("global.cg", bytes)
    }

    /// As `load_if`, past L1.
    pub fn load_from_l2_if(self, condition: Reg<bool>, bytes: u32) -> Vec<Word> {
        let words = Mut::all(&zeros(bytes));
        predicated(condition, || self.access_in("ld", "global.cg", bytes, &words));
        words
    }

    /// As `reload_if`, from such memory.
    pub fn reread_if(self, condition: Reg<bool>, bytes: u32, words: &[Mut<u32>]) {
        predicated(condition, || self.access_in("ld", "global.nc", bytes, &Mut::all(words)));
    }

    /// As `load_if`, from such memory.
    pub fn read_if(self, condition: Reg<bool>, bytes: u32) -> Vec<Word> {
        let words = zeros(bytes);
        self.reread_if(condition, bytes, &words);
        Mut::all(&words)
    }
}

impl SharedAddress {
    /// The start of the dynamic shared memory.
    pub fn start() -> Self {
        Self::new(compute(&["mov.u32"], &[&SHARED]))
    }

    /// The same place in the block of the cluster that has this rank.
    pub fn in_block(self, rank: Reg<u32>) -> ClusterAddress {
        require(Feature::Clusters);
        ClusterAddress(Self { base: compute(&["mapa.shared::cluster.u32"], &[&self.base, &rank]), ..self })
    }
}

/// An address in the shared memory of any block of the cluster.
#[derive(Clone, Copy)]
pub struct ClusterAddress(pub(super) SharedAddress);

impl ClusterAddress {
    /// See [`SharedAddress::load`].
    pub fn load(self, offset_bytes: u32, bytes: u32) -> Vec<Word> {
        (self.0 + offset_bytes).load_in("shared::cluster", bytes)
    }
}
