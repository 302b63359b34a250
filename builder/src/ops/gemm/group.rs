//! A profile's `[[gemm]]` group.

use kernelpack::{Gemm, Layout};

use super::{Product, shapes::Shapes};
use crate::{
    Result,
    input::toml::Node,
    pipeline::profile::{Group, Requests},
};

/// What the group asks for, one request for each type and layout.
pub(crate) fn read_group(group: Node<'_>) -> Result<Requests<'_>> {
    let group = Group::new(group, &[])?;
    let [shapes, pinned] = group.shapes(Shapes::read)?;
    let rows = || shapes.meant_for().chain(pinned.meant_for());
    let group = group.with_rows(rows().map(|(dtype, _)| dtype));
    let types = group.types(|dtype| !dtype.outputs().is_empty())?;
    let layouts = group.choices("layouts", Layout::ALL)?;

    let mut requests = Vec::new();
    for (&(dtype, named_at), &layout) in types.iter().flat_map(|pair| layouts.iter().map(move |l| (pair, l)))
    {
        let product = Product { dtype, layout };
        let [mut own, pinned] = [&shapes, &pinned].map(|shapes| Vec::from_iter(shapes.of(product)));
        if own.is_empty() && pinned.is_empty() {
            if group.follows_rows() {
                continue;
            }
            own = shapes.all().collect();
        }
        requests.push(group.request(product, named_at, [own, pinned])?);
    }
    Ok((requests, rows().filter_map(|(dtype, layout)| Some(Gemm::signature(dtype?, layout?))).collect()))
}
