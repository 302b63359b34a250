//! A profile's `[[gemm]]` group.

use kernelpack::{DType, Layout};

use super::{Product, shapes::Shapes};
use crate::{
    Result,
    profile::{Node, Request},
};

const KEYS: [&str; 6] = ["types", "layouts", "shapes", "pinned", "max_kernels", "misaligned"];
const DEFAULT_MAX_KERNELS: u64 = 8;
const MAX_KERNELS: u64 = 256;

/// What the group asks for, one request for each type and layout.
pub(crate) fn read_group(group: Node<'_>) -> Result<Vec<Request<'_>>> {
    let fields = group.table(&KEYS)?;
    let types = fields.require("types", r#"["f16", "f32"]"#)?;
    let inputs = DType::ALL.iter().filter(|dtype| !dtype.outputs().is_empty());
    let types: Vec<(DType, Option<Node>)> = match is_all(types)? {
        true => inputs.map(|&dtype| (dtype, None)).collect(),
        false => types
            .items()?
            .into_iter()
            .map(|item| Ok((input_type(item)?, Some(item))))
            .collect::<Result<_>>()?,
    };
    let layouts: Vec<Layout> = match fields.get("layouts") {
        Some(list) if !is_all(list)? => list.items()?.into_iter().map(Node::parsed).collect::<Result<_>>()?,
        _ => Layout::ALL.to_vec(),
    };
    let pinned = fields.read("pinned", Shapes::read)?;
    let shapes = match pinned {
        Some(_) => fields.read("shapes", Shapes::read)?.unwrap_or_default(),
        None => Shapes::read(fields.require("shapes", r#""general""#)?)?,
    };
    let max_kernels = fields.read("max_kernels", |node| node.integer(1..=MAX_KERNELS))?;
    let misaligned = fields.read("misaligned", Node::flag)?.unwrap_or(true);

    let mut requests: Vec<Request> = Vec::new();
    for (&(dtype, named_at), &layout) in types.iter().flat_map(|pair| layouts.iter().map(move |l| (pair, l)))
    {
        let product = Product { dtype, layout };
        let pinned: Vec<_> =
            pinned.iter().flat_map(|pinned| pinned.of(product)).map(|(shape, _)| shape).collect();
        let mut own: Vec<_> = shapes.of(product).collect();
        if own.is_empty() && pinned.is_empty() {
            own = shapes.all().collect();
        }
        requests.push(Request {
            operation: Box::new(product),
            group,
            named_at,
            shapes: own,
            pinned,
            max_kernels: max_kernels.unwrap_or(DEFAULT_MAX_KERNELS) as usize,
            misaligned,
        });
    }
    Ok(requests)
}

fn is_all(list: Node) -> Result<bool> {
    Ok(list.items()?.iter().all(|item| item.as_text().is_some_and(|text| text.eq_ignore_ascii_case("all"))))
}

fn input_type(node: Node) -> Result<DType> {
    let dtype: DType = node.parsed()?;
    match dtype.outputs() {
        [] => Err(node.error(format_args!("{dtype} is only an output type; s8 gives it"))),
        _ => Ok(dtype),
    }
}
