//! A pack's tables as `report`, `diff` and `bench` see them: alike for every operation, and with no GPU.

use std::collections::BTreeSet;

use kernelpack::{
    Custom,
    format::{Call, Contents, Interface, Kernel, Table, TunedGpu, Var},
};

use crate::operation::{self, Operation};

/// One table, with what it takes to ask it about a shape.
pub(crate) struct Dispatch<'a> {
    pub signature: &'a str,
    pub gpu: &'a TunedGpu,
    pub table: &'a Table,
    kernels: &'a [Kernel<Vec<u8>>],
    operation: Known<'a>,
}

enum Known<'a> {
    BuiltIn(Box<dyn Operation>),
    Custom(&'a Interface),
    /// It is from a newer builder.
    Not,
}

impl<'a> Dispatch<'a> {
    /// Every table of a pack.
    pub fn all(contents: &'a Contents) -> Vec<Self> {
        let known = |signature: &str| {
            let mut interfaces = contents.operations.iter().map(|(interface, _)| interface);
            match interfaces.find(|interface| interface.signature.as_str() == signature) {
                Some(interface) => Known::Custom(interface),
                None => operation::for_signature(signature).map_or(Known::Not, Known::BuiltIn),
            }
        };
        let dispatch = |(signature, gpu, table): &'a (String, u16, Table)| Self {
            signature,
            gpu: &contents.gpus[usize::from(*gpu)],
            table,
            kernels: &contents.kernels,
            operation: known(signature),
        };
        contents.tables.iter().map(dispatch).collect()
    }

    /// What a variable of the shape is called.
    pub fn name(&self, var: Var) -> &'static str {
        let name = match &self.operation {
            Known::BuiltIn(operation) => operation.names().variables.get(usize::from(var.0)).copied(),
            Known::Custom(interface) => {
                let index = var.0.wrapping_sub(Interface::FIRST_DIMENSION.0);
                interface.dimensions.get(usize::from(index)).map(|dimension| dimension.name.as_str())
            }
            Known::Not => None,
        };
        name.unwrap_or("size")
    }

    /// The distinct values that the table's samples have at one place of the shape.
    pub fn sampled(&self, axis: usize) -> BTreeSet<i64> {
        self.table.evidence.samples.iter().map(|sample| sample.shape[axis]).collect()
    }

    /// Such as `m=64 n=32 k=8 batch=1`.
    pub fn describe(&self, shape: &[i64]) -> String {
        match (&self.operation, self.call(shape)) {
            (Known::BuiltIn(operation), Some(call)) => operation.describe(&call.frame),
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
        match &self.operation {
            Known::BuiltIn(operation) => operation.call(shape, &self.gpu.properties).ok(),
            Known::Custom(interface) => {
                let sizes =
                    interface.dimensions.iter().zip(Interface::FIRST_DIMENSION.0..).map(|(one, var)| {
                        let given = self.table.shape.iter().zip(shape).find(|(own, _)| own.0 == var);
                        given.map(|(_, &size)| size).or(one.compiled).unwrap_or(1).cast_unsigned()
                    });
                Call::new(&Custom::new(interface, sizes), &self.gpu.properties).ok()
            }
            Known::Not => None,
        }
    }

    pub fn params(&self, configuration: u16) -> &'a str {
        &self.table.configurations[usize::from(configuration)].params
    }

    /// The pack's indices of the kernels that a configuration launches.
    pub fn kernels(&self, configuration: u16) -> impl Iterator<Item = usize> + use<'a> {
        self.table.configurations[usize::from(configuration)].launches().map(|launch| launch.kernel as usize)
    }

    /// Those kernels, but for the second launch of split-K, which all tile sizes share.
    pub fn own_kernels(&self, configuration: u16) -> Vec<usize> {
        let is_shared = |index: usize| {
            matches!(self.operation, Known::BuiltIn(_)) && self.kernels[index].entry.ends_with("_reduce")
        };
        self.kernels(configuration).filter(|&index| !is_shared(index)).collect()
    }

    /// What the table's GPU runs for a configuration: each kernel's PTX, and its cubin if there is one.
    pub fn code(&self, configuration: u16) -> Vec<(&'a [u8], Option<&'a Vec<u8>>)> {
        let images = |kernel: &'a Kernel<Vec<u8>>| {
            (&kernel.ptx[..], kernel.cubins_for(self.gpu.properties.capability).next())
        };
        self.kernels(configuration).map(|index| images(&self.kernels[index])).collect()
    }
}
