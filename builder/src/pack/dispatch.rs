//! A pack's tables as `report`, `diff` and `bench` see them: alike for every operation, and with no GPU.

use std::collections::BTreeSet;

use kernelpack::{
    Pack,
    format::{Call, Contents, Kernel, Table, TunedGpu, Var},
};

use crate::{operation::Operation, ops};

/// A pack's contents, with the shapes of an earlier release [completed](crate::operation::Names::complete). They are
/// for reading only: in a pack, a pin with more variables would apply to fewer calls.
pub(crate) fn contents(pack: &Pack) -> kernelpack::Result<Contents> {
    let mut contents = pack.contents()?;
    for (signature, _, table) in &mut contents.tables {
        let names = ops::built_in(signature).map(|operation| operation.names());
        let Some(names) = names.filter(|names| names.shape.starts_with(&table.shape)) else { continue };
        table.shape = names.shape.to_vec();
        let samples = table.evidence.samples.iter_mut().map(|sample| &mut sample.shape);
        samples
            .chain(table.pins.iter_mut().map(|pin| &mut pin.shape))
            .for_each(|shape| names.complete(shape));
    }
    Ok(contents)
}

/// One table, with what it takes to ask it about a shape.
pub(crate) struct Dispatch<'a> {
    pub signature: &'a str,
    pub gpu: &'a TunedGpu,
    pub table: &'a Table,
    kernels: &'a [Kernel<Vec<u8>>],
    /// `None` if it is from a newer builder.
    operation: Option<Box<dyn Operation>>,
}

impl<'a> Dispatch<'a> {
    /// Every table of a pack with these contents.
    pub fn all(pack: &Pack, contents: &'a Contents) -> Vec<Self> {
        let dispatch = |(signature, gpu, table): &'a (String, u16, Table)| Self {
            signature,
            gpu: &contents.gpus[usize::from(*gpu)],
            table,
            kernels: &contents.kernels,
            operation: ops::for_table(pack, signature).ok(),
        };
        contents.tables.iter().map(dispatch).collect()
    }

    /// What a variable of the shape is called.
    pub fn name(&self, var: Var) -> &'static str {
        self.operation.as_ref().map_or("size", |operation| operation.names().name(var))
    }

    /// The distinct values that the table's samples have at one place of the shape.
    pub fn sampled(&self, axis: usize) -> BTreeSet<i64> {
        self.table.evidence.samples.iter().map(|sample| sample.shape[axis]).collect()
    }

    /// Such as `m=64 n=32 k=8 batch=1`.
    pub fn describe(&self, shape: &[i64]) -> String {
        match (&self.operation, self.call(shape)) {
            (Some(operation), Some(call)) => operation.describe(&call.frame),
            _ => self.describe_axes(shape, |_| true),
        }
    }

    /// The sizes at some places of a shape.
    pub fn describe_axes(&self, shape: &[i64], is_wanted: impl Fn(usize) -> bool) -> String {
        let sizes = self.table.shape.iter().zip(shape).enumerate().filter(|(axis, _)| is_wanted(*axis));
        sizes.map(|(_, (&var, size))| format!("{}={size}", self.name(var))).collect::<Vec<_>>().join(" ")
    }

    /// The configuration that the table's own GPU runs for aligned operands. `None` if the shape is invalid.
    pub fn choose(&self, shape: &[i64]) -> Option<u16> {
        let (Table { configurations, tree, pins, .. }, mut frame) = (self.table, self.call(shape)?.frame);
        let pinned = pins.iter().filter(|pin| pin.shape == shape).map(|pin| pin.configuration);
        pinned.chain(tree.ranking(&frame)).find(|&index| configurations[usize::from(index)].admit(&mut frame))
    }

    fn call(&self, shape: &[i64]) -> Option<Call> {
        self.operation.as_ref()?.call(shape, &self.gpu.properties).ok()
    }

    pub fn params(&self, configuration: u16) -> &'a str {
        &self.table.configurations[usize::from(configuration)].params
    }

    /// The pack's indices of the kernels that a configuration launches.
    pub fn kernels(&self, configuration: u16) -> impl Iterator<Item = usize> + use<'a> {
        self.table.configurations[usize::from(configuration)].launches().map(|launch| launch.kernel as usize)
    }

    /// Those kernels, but for the second launch that split-K has in packs of format 1, which all tile sizes share.
    pub fn own_kernels(&self, configuration: u16) -> Vec<usize> {
        let is_generated = self.operation.as_ref().is_some_and(|operation| operation.is_modelled());
        let is_shared = |entry: &str| is_generated && entry.ends_with("_reduce");
        self.kernels(configuration).filter(|&index| !is_shared(&self.kernels[index].entry)).collect()
    }

    /// What the table's GPU runs for a configuration: each kernel's PTX, and its cubin if there is one.
    pub fn code(&self, configuration: u16) -> Vec<(&'a [u8], Option<&'a Vec<u8>>)> {
        let images = |kernel: &'a Kernel<Vec<u8>>| {
            (&kernel.ptx[..], kernel.cubins_for(self.gpu.properties.capability).next())
        };
        self.kernels(configuration).map(|index| images(&self.kernels[index])).collect()
    }
}
