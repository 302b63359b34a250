//! What a worker and its parent say to each other: one reply to each order.

use std::io::{self, BufRead, Read, Write};

use kernelpack::{
    DType,
    format::{self, Call, Frame, Name, Operand, Var},
};
use serde::{Deserialize, Serialize};

use crate::{
    pack::verify::{Method, Passed, Task},
    pipeline::timing::{Samples, Trial},
};

/// Starts a reply. The worker's output is also where kernels print, and tools such as `compute-sanitizer`.
const TAG: &[u8] = b"\x01kernelpack reply ";

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Loads a pack that has one configuration, which later orders name by `id`.
    Load { id: u32, pack: Vec<u8> },
    /// Unloads them all.
    Forget,
    /// Sets up a call's buffers, in place of the last one's.
    Stage { call: PlainCall, trial: Trial },
    /// Checks one configuration on that call, and times it unless it clearly loses.
    Screen { id: u32, rival_ms: Option<f64> },
    /// Times some that have passed again, interleaved.
    Race { ids: Vec<u32> },
    /// Opens a pack to verify.
    Open { pack: Vec<u8> },
    /// Verifies one of its configurations.
    Verify { task: Box<Task>, method: Method },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// Also sent unasked, once the GPU is open.
    Done,
    /// The GPU has too little memory.
    NoRoom,
    Timed(Vec<Samples>),
    Verified(Passed),
    /// After a fatal failure the context is ruined, and the worker must be replaced.
    Failed {
        cause: String,
        is_fatal: bool,
    },
}

/// A [`Call`] that owns its names.
#[derive(Serialize, Deserialize)]
pub(crate) struct PlainCall {
    signature: Name,
    frame: Vec<i64>,
    scalars: Vec<f64>,
    operands: Vec<Option<PlainOperand>>,
}

/// The fields of an [`Operand`].
type PlainOperand = (Name, DType, u64, u32, bool);

impl From<&Call> for PlainCall {
    fn from(call: &Call) -> Self {
        let operand =
            |one: Operand| (Name::new(one.name), one.dtype, one.elements, one.alignment, one.optional);
        Self {
            signature: Name::new(call.signature),
            frame: (0..Frame::LEN as u8).map(|var| call.frame.get(Var(var))).collect(),
            scalars: call.scalars.into(),
            operands: call.operands.map(|one| one.map(operand)).into(),
        }
    }
}

impl From<PlainCall> for Call {
    fn from(plain: PlainCall) -> Self {
        let mut call = Self { signature: plain.signature.as_str(), ..Self::default() };
        (0..).zip(plain.frame).for_each(|(var, value)| call.frame.set(Var(var), value));
        call.scalars.iter_mut().zip(plain.scalars).for_each(|(place, value)| *place = value);
        for (place, operand) in call.operands.iter_mut().zip(plain.operands) {
            *place = operand.map(|(name, dtype, elements, alignment, optional)| Operand {
                name: name.as_str(),
                dtype,
                elements,
                alignment,
                optional,
            });
        }
        call
    }
}

impl Order {
    pub(super) fn write(&self, to: &mut impl Write) -> io::Result<()> {
        let bytes = format::encode(self).map_err(io::Error::other)?;
        to.write_all(&(bytes.len() as u64).to_le_bytes()).and_then(|()| to.write_all(&bytes))
    }

    pub(super) fn read(from: &mut impl Read) -> io::Result<Self> {
        let (mut length, mut bytes) = ([0; 8], Vec::new());
        from.read_exact(&mut length)?;
        from.take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
        format::decode_own(&bytes).map_err(io::Error::other)
    }
}

impl Reply {
    pub(super) fn write(&self, to: &mut impl Write) -> io::Result<()> {
        to.write_all(&[TAG, &serde_json::to_vec(self)?, b"\n"].concat()).and_then(|()| to.flush())
    }

    /// Passes over whatever else was printed.
    pub(super) fn read(from: &mut impl BufRead) -> io::Result<Self> {
        for line in from.split(b'\n') {
            let line = line?;
            if let Some(start) = line.windows(TAG.len()).position(|window| window == TAG) {
                return Ok(serde_json::from_slice(&line[start + TAG.len()..])?);
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
