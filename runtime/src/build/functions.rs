//! Typed Rust functions for a pack's own operations.
//!
//! All that a pack contributes to the code is names, and opening it has shown those to be identifiers.

use crate::{
    format::{Access, Constant, Dimension, Directory, Interface, Parameter},
    types::DType,
};

const CUDARC: &str = "::kernelpack::cudarc_0_19";
const ALLOW: &str = "#[allow(dead_code, non_snake_case, clippy::all, clippy::pedantic)]";

/// For each operation a function, and a module of the same name with its shape and its setters.
pub(super) fn source(directory: &Directory) -> String {
    let operations = directory.operations.chunk_by(|a, b| a.0.name == b.0.name).filter_map(<[_]>::first);
    operations.map(|(interface, _)| function(interface) + &module(interface)).collect()
}

fn function(interface: &Interface) -> String {
    let name = interface.name;
    let [kernels, stream, shape] = ["kernels", "stream", "shape"].map(|local| unused(interface, local));
    let parameters = joined(&interface.parameters, |Parameter { name, dtype, buffer }| {
        let element = element(*dtype);
        match buffer {
            None => format!("r#{name}: {element}"),
            Some((Access::In, _)) => format!("r#{name}: &impl {CUDARC}::InputOf<{element}>"),
            Some(_) => format!("r#{name}: &mut impl {CUDARC}::OutputOf<{element}>"),
        }
    });
    let arguments = joined(&interface.parameters, |Parameter { name, buffer, .. }| match buffer {
        None => format!("{CUDARC}::Argument::scalar(r#{name})"),
        Some((Access::In, _)) => format!("{CUDARC}::Argument::input(r#{name})"),
        Some(_) => format!("{CUDARC}::Argument::output(r#{name})"),
    });
    let dimensions = interface.dimensions.iter().map(|dimension| dimension.name.as_str());
    let variables: Vec<_> = (0..Interface::FIRST_DIMENSION.0).map(|_| "").chain(dimensions).collect();
    let lengths = interface.buffers().map(|(buffer, _, length)| {
        format!("/// - `{}` holds at least `{}` elements.\n", buffer.name, length.render(&variables))
    });
    format!(
        "/// Queues `{name}` with the configuration that the pack predicts for the shape.
///
{lengths}{ALLOW}
pub fn r#{name}(
    {kernels}: &{CUDARC}::Kernels,
    {stream}: &::std::sync::Arc<{CUDARC}::cudarc::driver::CudaStream>,
    {shape}: self::r#{name}::Shape,
    {parameters}
) -> ::kernelpack::Result<()> {{
    {kernels}.call({stream}, &{shape}.problem({kernels})?, [{arguments}], None)
}}
",
        lengths = lengths.collect::<String>()
    )
}

fn module(interface: &Interface) -> String {
    let name = interface.name;
    let fields = joined(&interface.dimensions, |Dimension { name, compiled }| {
        let kind = if compiled.is_some() { "compiled in: only the profile's values run" } else { "any size" };
        format!("\n        /// The dimension `{name}`, which is {kind}.\n        pub r#{name}: usize")
    });
    let sizes = joined(&interface.dimensions, |dimension| format!("self.r#{}", dimension.name));
    let setters: String = interface.constants.iter().map(|constant| setter(interface, constant)).collect();
    format!(
        "/// The shape and the constants of `{name}`.
{ALLOW}
pub mod r#{name} {{
    /// The sizes of one call.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Shape {{{fields}
    }}

    impl Shape {{
        /// The problem, to plan or to prepare.
        pub fn problem(self, kernels: &{CUDARC}::Kernels) -> ::kernelpack::Result<::kernelpack::Custom<'_>> {{
            kernels.custom(\"{name}\", &[{sizes}])
        }}
    }}
{setters}}}
"
    )
}

/// A constant belongs to the kernels of one set of compiled-in sizes, so its setter takes those.
fn setter(interface: &Interface, Constant { name, dtype, .. }: &Constant) -> String {
    let [kernels, stream, values] = ["kernels", "stream", "values"].map(|local| unused(interface, local));
    let compiled = interface.dimensions.iter().filter(|dimension| dimension.compiled.is_some());
    let compiled: String = compiled.map(|dimension| format!("r#{}: usize, ", dimension.name)).collect();
    let sizes =
        joined(&interface.dimensions, |one| one.compiled.map_or("0".into(), |_| format!("r#{}", one.name)));
    let (operation, element) = (interface.name, element(*dtype));
    format!(
        "
    /// Queues a copy to the constant `{name}`, for all later calls.
    pub fn set_{name}(
        {kernels}: &{CUDARC}::Kernels,
        {stream}: &{CUDARC}::cudarc::driver::CudaStream,
        {compiled}{values}: &[{element}],
    ) -> ::kernelpack::Result<()> {{
        {kernels}.set_constant({stream}, &{kernels}.custom(\"{operation}\", &[{sizes}])?, \"{name}\", {values})
    }}
"
    )
}

/// A name for a parameter of ours that is none of the user's. Theirs never start with an underscore.
fn unused(interface: &Interface, wanted: &str) -> String {
    let parameters = interface.parameters.iter().map(|parameter| parameter.name);
    let mut taken = interface.dimensions.iter().map(|dimension| dimension.name).chain(parameters);
    if taken.any(|name| name.as_str() == wanted) { format!("_{wanted}") } else { wanted.to_owned() }
}

fn joined<T>(items: &[T], text: impl Fn(&T) -> String) -> String {
    items.iter().map(text).collect::<Vec<_>>().join(", ")
}

fn element(dtype: DType) -> String {
    match dtype.storage() {
        DType::F16 | DType::Bf16 => format!("::kernelpack::half::{dtype}"),
        DType::E4m3 | DType::E5m2 => format!("::kernelpack::{dtype:?}"),
        primitive => format!("::core::primitive::{}", primitive.name().replace('s', "i")),
    }
}
