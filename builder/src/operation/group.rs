//! A profile's group, such as `[[gemm]]`.

use std::collections::{BTreeMap, BTreeSet};

use kernelpack::{DType, format::SignatureParts};

use super::{Catalogue, Choice, Operation, Shape, ShapeList, sizes};
use crate::{
    Result,
    input::toml::{Fields, Node},
};

const KEYS: [&str; 6] = ["types", "shapes", "pinned", "max_kernels", "misaligned", "widen"];
const DEFAULT_MAX_KERNELS: u64 = 8;
const MAX_KERNELS: u64 = 256;
/// A long prompt. The tree is trusted for twice as much.
const DEFAULT_WIDEN: i64 = 4096;

/// What some groups ask for.
#[derive(Default)]
pub struct Requests<'a> {
    pub asked: Vec<Request<'a>>,
    /// The signatures that their rows are for, which they may not ask for.
    pub listed: BTreeSet<String>,
    /// The groups that their files have calls for, each with one such file.
    pub held: BTreeMap<&'static str, String>,
}

/// What one group asks for one signature.
pub struct Request<'a> {
    pub operation: Box<dyn Operation>,
    pub group: Node<'a>,
    /// Where its type is named, unless it came with `all`.
    pub named_at: Option<Node<'a>>,
    pub shapes: Vec<(Shape, f64)>,
    pub pinned: Vec<Shape>,
    pub max_kernels: usize,
    pub misaligned: bool,
    pub activated: bool,
    pub widen: Option<i64>,
}

/// Adds a request for each signature that a group asks for.
pub(super) fn read<'a>(kind: &Catalogue, group: Node<'a>, requests: &mut Requests<'a>) -> Result<()> {
    let format = &kind.shapes;
    let lists = format.choices.iter().map(|choice| choice.list);
    let can_activate = (kind.operations)(DType::F16).iter().any(|one| one.activation().is_some());
    let fields = group
        .table(&Vec::from_iter(KEYS.into_iter().chain(lists).chain(can_activate.then_some("activated"))))?;
    let read = |list| ShapeList::read(list, format)?.adapted(kind, list, |key| fields.get(key).is_some());
    let pinned = fields.read("pinned", read)?;
    let shapes = match pinned {
        Some(_) => fields.read("shapes", read)?,
        None => Some(read(fields.require("shapes", r#""general""#)?)?),
    };
    let [shapes, pinned] = [shapes, pinned].map(Option::unwrap_or_default);
    let row_types: BTreeSet<_> = shapes.types().chain(pinned.types()).collect();
    let chosen = format.choices.iter().map(|choice| chosen(&fields, choice)).collect::<Result<Vec<_>>>()?;
    // A group without `types` asks only for the signatures that it has rows for.
    let follows_rows = fields.get("types").is_none();
    if let Some(cause) = shapes.findings.untyped.as_ref().filter(|_| follows_rows) {
        return Err(group.error(format_args!("`types` is missing; add, say, `types = [\"f16\"]`. {cause}")));
    }
    // So does one of other tools' files, unless it names a layout or the like that any shape suits.
    let follows_files =
        shapes.is_foreign() && !(format.has_plain_sizes() && chosen.iter().any(Option::is_some));

    for (dtype, named_at) in types(&fields, kind.takes, &row_types)? {
        let has_rows = row_types.contains(&None) || row_types.contains(&Some(dtype));
        for operation in (kind.operations)(dtype) {
            let parts = SignatureParts::of(operation.signature());
            if !chosen.iter().flatten().all(|names| parts.iter().any(|part| names.contains(&part))) {
                continue;
            }
            let (mut own, pins) = (shapes.of(&*operation, false)?, pinned.of(&*operation, false)?);
            if own.is_empty() && pins.is_empty() {
                if follows_rows || follows_files && has_rows {
                    continue;
                }
                own = shapes.of(&*operation, format.has_plain_sizes())?;
            }
            requests.asked.push(Request {
                operation,
                group,
                named_at,
                shapes: own,
                pinned: pins.into_iter().map(|(shape, _)| shape).collect(),
                max_kernels: max_kernels(&fields)?,
                misaligned: fields.read("misaligned", Node::flag)?.unwrap_or(true),
                activated: fields.read("activated", Node::flag)?.unwrap_or(false),
                widen: widen(&fields, !row_types.contains(&None) && !shapes.has_model())?,
            });
        }
    }
    let all = row_types.into_iter().flatten().flat_map(kind.operations);
    let signatures = all.map(|operation| operation.signature().to_owned());
    requests.listed.extend(signatures.filter(|one| shapes.singles_out(one) || pinned.singles_out(one)));
    requests.held.extend(shapes.findings.groups);
    Ok(())
}

/// `lacking` has the groups that a profile does not have, each with a file that has calls for it.
pub(crate) fn notes_on_lacking(lacking: BTreeMap<&str, String>) -> impl Iterator<Item = String> {
    let mut by_file = BTreeMap::<_, Vec<_>>::new();
    lacking
        .into_iter()
        .for_each(|(group, file)| by_file.entry(file).or_default().push(format!("[[{group}]]")));
    by_file.into_iter().map(|(file, groups)| {
        format!("{file} also has calls for {}; without such a group they get no table", groups.join(", "))
    })
}

pub(crate) fn max_kernels(fields: &Fields) -> Result<usize> {
    Ok(fields.read("max_kernels", |node| node.integer(1..=MAX_KERNELS))?.unwrap_or(DEFAULT_MAX_KERNELS)
        as usize)
}

/// A group's types, each with the place that names it. `all` stands for those that the operation `takes`. So does
/// no list at all if each of its rows has a type.
fn types<'a>(
    fields: &Fields<'a>,
    takes: fn(DType) -> bool,
    row_types: &BTreeSet<Option<DType>>,
) -> Result<Vec<(DType, Option<Node<'a>>)>> {
    let allowed: Vec<DType> = DType::BUILT_IN.iter().copied().filter(|&dtype| takes(dtype)).collect();
    let all = allowed.iter().map(|&dtype| (dtype, None)).collect();
    if fields.get("types").is_none() && row_types.iter().all(|dtype| dtype.is_some_and(takes)) {
        return Ok(all);
    }
    let list = fields.require("types", r#"["f16", "f32"]"#)?;
    if is_all(list)? {
        return Ok(all);
    }
    let named = |item: Node<'a>| match item.dtype()? {
        dtype if takes(dtype) => Ok((dtype, Some(item))),
        DType::S32 => Err(item.error("s32 is only an output type; s8 gives it")),
        dtype => {
            let names: Vec<_> = allowed.iter().map(|dtype| dtype.name()).collect();
            Err(item.error(format_args!("this operation takes no {dtype}; it takes {}", names.join(", "))))
        }
    };
    let mut types = list.items()?.into_iter().map(named).collect::<Result<Vec<_>>>()?;
    let mut seen = BTreeSet::new();
    types.retain(|(dtype, _)| seen.insert(*dtype));
    Ok(types)
}

/// The parts of signatures that a list such as `layouts` names. `None` stands for all.
fn chosen(fields: &Fields, choice: &Choice) -> Result<Option<Vec<&'static str>>> {
    let part = |item: Node| (choice.parse)(item.text()?).map_err(|cause| item.error(cause));
    match fields.get(choice.list) {
        Some(list) if !is_all(list)? => list.items()?.into_iter().map(part).collect::<Result<_>>().map(Some),
        _ => Ok(None),
    }
}

/// A recording, in which every row has a type, is widened unless the group says otherwise.
fn widen(fields: &Fields, is_recording: bool) -> Result<Option<i64>> {
    match fields.get("widen") {
        None => Ok(is_recording.then_some(DEFAULT_WIDEN)),
        Some(size) if size.as_number().is_some() => sizes::size(size).map(Some),
        Some(flag) => match flag.flag() {
            Ok(is_on) => Ok(is_on.then_some(DEFAULT_WIDEN)),
            Err(_) => Err(flag.expected("`true`, `false` or the greatest size")),
        },
    }
}

fn is_all(list: Node) -> Result<bool> {
    Ok(list.items()?.iter().all(|item| item.as_text().is_some_and(|text| text.eq_ignore_ascii_case("all"))))
}
