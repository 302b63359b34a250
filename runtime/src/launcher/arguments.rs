//! The geometry and the parameters of one launch, worked out for a call.

use super::{
    buffer::Addresses,
    driver::{Attributes, Driver, Geometry, MapArguments, MapTraversal},
};
use crate::{
    error::{Error, Result},
    format::{
        Argument, Attribute, Frame, Launch, MAX_AGGREGATE_BYTES, MAX_ARGUMENTS, MAX_RANK, TensorMap,
        Traversal, Value,
    },
    problem::Call,
};

/// The bytes of a parameter that is no aggregate, aligned as the driver may read them.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Word([u8; 8]);

/// Room for a launch's structs and tensor maps.
#[repr(align(128))]
struct Aggregates([u8; MAX_AGGREGATE_BYTES]);

/// What the arguments of a call's launches are made from.
pub(super) struct Evaluator<'a, D> {
    pub driver: &'a D,
    pub call: &'a Call,
    pub addresses: &'a Addresses,
}

impl<D: Driver> Evaluator<'_, D> {
    /// Calls `queue` with the bytes of each parameter that the arguments spell.
    #[inline]
    pub fn with_parameters(
        &self,
        arguments: &[Argument],
        queue: impl Fn(&[&[u8]]) -> Result<()>,
    ) -> Result<()> {
        let mut words = [Word([0; 8]); MAX_ARGUMENTS];
        let mut parameters = [[].as_slice(); MAX_ARGUMENTS];
        for ((argument, word), parameter) in arguments.iter().zip(&mut words).zip(&mut parameters) {
            let Some((bits, bytes)) = self.word(argument)? else {
                return self.with_aggregates(arguments, &queue);
            };
            word.0 = bits.to_le_bytes();
            *parameter = word.0.get(..bytes).unwrap_or_default();
        }
        queue(parameters.get(..arguments.len()).ok_or_else(misfit)?)
    }

    /// The same for a launch with a struct or a tensor map. It is apart, so that other launches do not pay for its room.
    #[inline(never)]
    fn with_aggregates(&self, arguments: &[Argument], queue: &impl Fn(&[&[u8]]) -> Result<()>) -> Result<()> {
        let (mut words, mut aggregates) =
            ([Word([0; 8]); MAX_ARGUMENTS], Aggregates([0; MAX_AGGREGATE_BYTES]));
        let mut parameters = [[].as_slice(); MAX_ARGUMENTS];
        let (mut arguments, mut room, mut count) = (arguments.iter(), aggregates.0.as_mut_slice(), 0);
        for (parameter, word) in parameters.iter_mut().zip(&mut words) {
            let Some(argument) = arguments.next() else { break };
            let bytes = match argument.aggregate_bytes() {
                0 => &mut word.0,
                bytes => room.split_off_mut(..bytes).ok_or_else(misfit)?,
            };
            self.write(argument, bytes)?;
            if let Argument::Struct { offsets, .. } = argument {
                for (&offset, member) in offsets.iter().zip(&mut arguments) {
                    let place = bytes.get_mut(offset.into()..usize::from(offset) + member.bytes());
                    self.write(member, place.ok_or_else(misfit)?)?;
                }
            }
            (*parameter, count) = (bytes.get(..argument.bytes()).ok_or_else(misfit)?, count + 1);
        }
        queue(parameters.get(..count).unwrap_or_default())
    }

    /// The bits of an argument, and how many of their low bytes count. `None` for an aggregate.
    #[inline(always)]
    fn word(&self, argument: &Argument) -> Result<Option<(u64, usize)>> {
        let frame = &self.call.frame;
        let scalar = |index: &u8| self.call.scalars.get(usize::from(*index)).copied().unwrap_or(0.0);
        Ok(Some(match argument {
            Argument::Int32(value) if frame.get(*value) < 0 => {
                (narrow::<i32>(frame, *value)?.cast_unsigned().into(), 4)
            }
            Argument::Int32(value) => (narrow::<u32>(frame, *value)?.into(), 4),
            Argument::Int64(value) => (frame.get(*value).cast_unsigned(), 8),
            Argument::Bits(value, bytes) => (frame.get(*value).cast_unsigned(), (*bytes).into()),
            Argument::ScalarF32(index) => ((scalar(index) as f32).to_bits().into(), 4),
            Argument::ScalarF64(index) => (scalar(index).to_bits(), 8),
            Argument::Pointer(pointer) => (self.addresses.get(*pointer, frame), 8),
            Argument::TensorMap(_) | Argument::Struct { .. } => return Ok(None),
        }))
    }

    /// Writes an argument into a word, or into a place of its own size. A struct's members come later.
    #[inline(always)]
    fn write(&self, argument: &Argument, to: &mut [u8]) -> Result<()> {
        if let Argument::TensorMap(map) = argument {
            return self.write_tensor_map(map, to);
        }
        let Some((bits, _)) = self.word(argument)? else { return Ok(()) };
        match to.first_chunk_mut() {
            Some(word) => *word = bits.to_le_bytes(),
            None => to.iter_mut().zip(bits.to_le_bytes()).for_each(|(place, byte)| *place = byte),
        }
        Ok(())
    }

    #[inline(never)]
    fn write_tensor_map(&self, map: &TensorMap, to: &mut [u8]) -> Result<()> {
        let frame = &self.call.frame;
        let address = self.addresses.get(map.start, frame);
        // A driver would refuse the map of an absent operand or of an empty tensor, so those stay zeros.
        if address == 0 || map.sizes.iter().any(|size| frame.get(*size) == 0) {
            return Ok(());
        }
        let traversal = match &map.traversal {
            Traversal::Tiled { box_sizes } => {
                MapTraversal::Tiled { box_sizes: per_dimension(frame, box_sizes)? }
            }
            Traversal::Im2col { lower_corner, upper_corner, channels, pixels } => MapTraversal::Im2col {
                lower_corner: per_dimension(frame, lower_corner)?,
                upper_corner: per_dimension(frame, upper_corner)?,
                channels: narrow(frame, *channels)?,
                pixels: narrow(frame, *pixels)?,
            },
        };
        let arguments = MapArguments {
            address,
            data_type: map.data_type,
            swizzle: map.swizzle,
            rank: map.sizes.len(),
            sizes: per_dimension(frame, &map.sizes)?,
            stride_bytes: per_dimension(frame, &map.stride_bytes)?,
            element_strides: per_dimension(frame, &map.element_strides)?,
            traversal,
            fill: map.fill,
            l2_promotion: map.l2_promotion,
        };
        *to.first_chunk_mut().ok_or_else(misfit)? = self.driver.encode_tensor_map(&arguments)?.0;
        Ok(())
    }
}

#[inline]
pub(super) fn geometry(launch: &Launch, frame: &Frame) -> Result<Geometry> {
    let mut attributes = Attributes::NONE;
    for attribute in &launch.attributes {
        match attribute {
            Attribute::Cluster(blocks) => attributes.cluster = Some(each(frame, blocks)?),
            Attribute::DependentLaunch(is_allowed) => attributes.is_dependent = frame.get(*is_allowed) != 0,
        }
    }
    let (grid, block) = (each(frame, &launch.grid)?, each(frame, &launch.block)?);
    Ok(Geometry { grid, block, shared_bytes: narrow(frame, launch.shared_bytes)?, attributes })
}

/// Out of line: encoding the map takes far longer than these calls.
#[inline(never)]
fn per_dimension<T: TryFrom<i64> + Default + Copy>(frame: &Frame, values: &[Value]) -> Result<[T; MAX_RANK]> {
    each(frame, values)
}

/// The values of a list, and then zeros.
#[inline]
fn each<T: TryFrom<i64> + Default + Copy, const N: usize>(frame: &Frame, values: &[Value]) -> Result<[T; N]> {
    let mut results = [T::default(); N];
    for (result, value) in results.iter_mut().zip(values) {
        *result = narrow(frame, *value)?;
    }
    Ok(results)
}

/// A value that the configuration's guards should have kept within `T`.
#[inline]
pub(super) fn narrow<T: TryFrom<i64>>(frame: &Frame, value: Value) -> Result<T> {
    T::try_from(frame.get(value)).map_err(|_| misfit())
}

#[cold]
fn misfit() -> Error {
    Error::damaged("a launch value does not fit its type")
}
