//! Comparisons on the profile's own shapes, as far as a budget reaches, and an account of what they left out.
//!
//! A capped grid, a narrow index or an overflow shows only on these.

use std::collections::BTreeSet;

use kernelpack::Source;

use super::{
    Case, MAX_BYTES, Tester,
    comparison::{Comparison, Extent},
    data::Data,
    elements, lengths,
    results::DENSE_BYTES,
    shapes,
};
use crate::{
    Result,
    device::{Device, LaunchBundle},
    operation::Shape,
    support::lock,
};

/// The most bytes of a call on the stand-in driver, which cannot be told to run only some blocks.
const STAND_IN_BYTES: u64 = 1 << 20;
/// The most bytes of a call on the emulator, which keeps a table of their pages.
const EMULATED_BYTES: u64 = 1 << 37;
/// The shapes after the largest share so much of one call's budget, and each takes at least its part of that.
const SHARED_LOAD: f64 = 0.5;
const MOST_SHAPES: f64 = 64.0;
/// The elements of the ragged shape that is added where the largest of the profile's was compared in full.
const RAGGED_ELEMENTS: u64 = 1 << 19;
/// The tries to find the largest shape that can be compared in full.
const SHRINKINGS: usize = 4;

impl Tester {
    /// Runs a configuration on the profile's shapes, and returns on how many problems it was compared.
    pub fn verify_large(&self, bundle: &LaunchBundle, device: &Device) -> Result<usize> {
        let gpu = device.gpu();
        let is_legal = |shape: &&Shape| self.admits(&bundle.configuration, Case::plain(shape), &gpu);
        let has_reference = |shape: &&Shape| self.reference_admits(Case::plain(shape), &gpu);
        let legal: Vec<_> = self.tests.listed.iter().filter(is_legal).collect();
        let comparable: Vec<_> = legal.iter().copied().filter(has_reference).collect();
        let longest = |&axis: &usize| comparable.iter().copied().max_by_key(|shape| shape[axis]);
        let foremost: BTreeSet<_> =
            self.free.iter().filter_map(longest).chain(comparable.last().copied()).collect();

        let (mut load, mut extents, mut largest) = (0.0, Vec::new(), None);
        for shape in legal {
            let is_foremost = foremost.contains(shape);
            let is_due = is_foremost || load < SHARED_LOAD && has_reference(&shape);
            let comparison = is_due.then(|| self.compare_large(bundle, shape, device)).transpose()?;
            extents.push((shape, comparison.as_ref().map_or(Extent::Nothing, |one| one.extent)));
            match comparison {
                Some(one) if is_foremost => largest = Some((shape, one)),
                Some(one) => load += one.spent.max(SHARED_LOAD / MOST_SHAPES),
                None => {}
            }
        }
        let added = largest.map(|(shape, one)| self.verify_below(bundle, shape, &one, device)).transpose()?;

        let mut least = lock(&self.extents);
        for &(shape, extent) in &extents {
            least.entry(shape.clone()).and_modify(|known| *known = extent.min(*known)).or_insert(extent);
        }
        let compared = extents.iter().filter(|(_, extent)| *extent > Extent::Nothing).count();
        Ok(compared + usize::from(added == Some(true)))
    }

    /// Compares in full on one more shape, which is ragged where that is legal. If the largest of the profile's
    /// was beyond the budget, it is as large as the budget allows. Returns whether there was such a shape.
    fn verify_below(
        &self,
        bundle: &LaunchBundle,
        largest: &Shape,
        comparison: &Comparison,
        device: &Device,
    ) -> Result<bool> {
        let count = |shape: &[i64]| elements(&self.interface, shape);
        let within_budget = |shape: &Shape, comparison: &Comparison| {
            (count(shape).unwrap_or(0) as f64 / comparison.needed.max(2.0)) as u64
        };
        let is_legal = |shape: &&Shape| {
            let (case, gpu) = (Case::plain(shape), device.gpu());
            self.admits(&bundle.configuration, case, &gpu) && self.reference_admits(case, &gpu)
        };
        let is_whole = comparison.extent == Extent::Whole;
        let mut most = if is_whole { RAGGED_ELEMENTS } else { within_budget(largest, comparison) };
        for _ in 0..SHRINKINGS {
            let shrunk = shapes::shrunk(largest.clone(), &self.free, most, count);
            let choices = [shapes::ragged(&shrunk, &self.free), shrunk];
            let is_new = |shape: &&Shape| *shape != largest && count(shape) > Some(shapes::SMALL_ELEMENTS);
            let Some(shape) = choices.iter().filter(is_new).find(is_legal) else { break };
            let comparison = self.compare_large(bundle, shape, device)?;
            if comparison.extent == Extent::Whole {
                return Ok(true);
            }
            most = within_budget(shape, &comparison);
        }
        Ok(false)
    }

    fn compare_large(&self, bundle: &LaunchBundle, shape: &Shape, device: &Device) -> Result<Comparison> {
        let buffers = self.interface.parameters.iter().enumerate().filter(|(_, one)| one.buffer.is_some());
        let buffers = buffers.zip(lengths(&self.interface, shape).unwrap_or_default());
        let sizes = buffers.map(|((at, one), length)| (at, length.saturating_mul(one.dtype.bytes().into())));
        let sizes: Vec<_> = sizes.collect();
        let bytes = sizes.iter().map(|one| one.1).fold(0, u64::saturating_add) as f64;
        // A sequence or an array may be an index, whose order a kernel relies on, so it is there whole or not at all.
        let is_ordered = |&&(position, _): &&(usize, u64)| match self.tests.data.get(position) {
            Some(Data::Sequence(..)) => true,
            Some(Data::Repeated(values)) => {
                values.len() > self.interface.parameters[position].dtype.bytes() as usize
            }
            _ => false,
        };
        let largest_ordered = sizes.iter().filter(is_ordered).map(|one| one.1).max().unwrap_or(0) as f64;
        let load = match device {
            Device::Attached(gpu) if gpu.source() == Source::Emulated => bytes / STAND_IN_BYTES as f64,
            Device::Attached(_) => bytes / MAX_BYTES as f64,
            Device::Emulated(_) => (bytes / EMULATED_BYTES as f64).max(largest_ordered / DENSE_BYTES as f64),
        };
        if load > 1.0 {
            return Ok(Comparison { extent: Extent::Nothing, spent: 0.0, needed: load });
        }
        let mut device = device.clone();
        if let Device::Emulated(emulator) = &mut device {
            // The small shapes have looked for them, at several times the cost.
            emulator.options.hazards = false;
        }
        let one = self.compare_on(bundle, Case { is_budgeted: true, ..Case::plain(shape) }, &device)?;
        let largest = sizes.iter().map(|one| one.1).max().unwrap_or(0) as f64 / DENSE_BYTES as f64;
        Ok(match device {
            Device::Attached(_) => Comparison { spent: load, needed: load, ..one },
            Device::Emulated(_) if largest > 1.0 => {
                Comparison { extent: one.extent.min(Extent::Ends), needed: one.needed.max(largest), ..one }
            }
            Device::Emulated(_) => one,
        })
    }

    /// What the comparisons on the profile's shapes have left out so far, for one configuration or another.
    pub fn shortfall(&self) -> Option<String> {
        let extents = lock(&self.extents);
        let is_given = |shape: &Shape| self.tests.examples.iter().any(|example| example.shape == *shape);
        let part = |(extent, how): (Extent, &str)| {
            let has_it = |shape: &&Shape| !is_given(shape) && extents.get(*shape) == Some(&extent);
            let shapes: Vec<_> = self.tests.listed.iter().filter(has_it).collect();
            let such = if shapes.len() == 1 { "" } else { "the largest " };
            Some(format!("{how} on {} ({such}{})", shapes.len(), self.describe(Case::plain(shapes.last()?))))
        };
        let parts = [(Extent::Ends, "only in part"), (Extent::Nothing, "not at all")];
        let parts: Vec<_> = parts.into_iter().filter_map(part).collect();
        let count = self.tests.listed.len();
        (!parts.is_empty()).then(|| {
            format!("of the profile's {count} shapes, results were compared {}", parts.join(", and "))
        })
    }
}
