//! Counts the shapes that an application really calls, for its next profile.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use crate::{
    Algorithm, DType, Error, Plan, Planner, Result,
    format::{Frame, Interface, Var, conv, gemm, transform, window},
};

/// Launches, counted by shape. `Kernels::record` starts one.
#[derive(Debug, Default)]
pub struct Recorder {
    /// By the name of the file.
    tables: Mutex<BTreeMap<String, Rows>>,
}

/// The header, and the count of each row.
type Rows = (String, BTreeMap<String, u64>);
type Cells = Vec<(&'static str, String)>;

impl Recorder {
    /// Counts one launch of a plan of this planner. Of other planners' plans, only the built-in ones count.
    pub fn add(&self, planner: &Planner, plan: &Plan) {
        let (signature, frame) = (plan.call.signature, &plan.call.frame);
        let (operation, cells) = match planner.interface(signature) {
            Ok((.., interface)) => (format!("custom-{}", interface.name), custom(interface, frame)),
            Err(_) if plan.is_custom() => return,
            Err(_) if signature.contains("-pool/") => built_in(signature, &without_ceil_mode(*frame)),
            Err(_) => built_in(signature, frame),
        };
        let (mut names, values): (Vec<_>, Vec<_>) = cells.into_iter().unzip();
        // A user's dimension may have one of the names that a profile knows this column by.
        names.push(["count", "calls"].into_iter().find(|name| !names.contains(name)).unwrap_or("weight"));
        let mut tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        let (_, counts) = tables.entry(operation).or_insert_with(|| (names.join(","), BTreeMap::new()));
        *counts.entry(values.join(",")).or_default() += 1;
    }

    /// Writes a file for each operation that was called, such as `gemm.csv` or `custom-NAME.csv`, and returns their paths. A profile
    /// takes each as it is: `shapes = "gemm.csv"`.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let folder = folder.as_ref();
        fs::create_dir_all(folder).map_err(|source| Error::Io { path: folder.to_owned(), source })?;
        let tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let write = |(operation, (columns, counts)): (String, Rows)| {
            let rows = counts.iter().map(|(row, count)| format!("{row},{count}\n"));
            let path = folder.join(format!("{operation}.csv"));
            match fs::write(&path, format!("{columns}\n{}", rows.collect::<String>())) {
                Ok(()) => Ok(path),
                Err(source) => Err(Error::Io { path, source }),
            }
        };
        tables.into_iter().map(write).collect()
    }
}

fn custom(interface: &Interface, frame: &Frame) -> Cells {
    let dimensions = interface.dimensions.iter().zip(Interface::FIRST_DIMENSION.0..=u8::MAX);
    dimensions.map(|(dimension, var)| (dimension.name.as_str(), frame.get(Var(var)).to_string())).collect()
}

/// A profile's poolings have no ceil mode, so a window that fits only by it gets a slightly larger input.
fn without_ceil_mode(mut frame: Frame) -> Frame {
    use window::*;
    for (input, (window, (dilation, padding))) in
        INPUT.into_iter().zip(WINDOW.into_iter().zip(DILATION.into_iter().zip(PADDING)))
    {
        let least = frame.get(dilation) * (frame.get(window) - 1) + 1 - 2 * frame.get(padding);
        frame.set(input, frame.get(input).max(least));
    }
    frame
}

fn built_in(signature: &'static str, frame: &Frame) -> (String, Cells) {
    let mut parts = signature.split('/');
    let operation = parts.next().unwrap_or_default();
    let cell = |name, vars: &[Var]| {
        (name, vars.iter().map(|var| frame.get(*var).to_string()).collect::<Vec<_>>().join("x"))
    };
    let sliding = |more: &[(&'static str, [Var; 3], i64)]| {
        use window::*;
        let counts = [("batch", BATCH), ("channels", CHANNELS)].map(|(name, var)| cell(name, &[var]));
        // Each with its value along an axis that the problem lacks, and which is left out.
        let common = [
            ("size", INPUT, 1),
            ("window", WINDOW, 1),
            ("stride", STRIDE, 1),
            ("padding", PADDING, 0),
            ("dilation", DILATION, 1),
        ];
        let geometry = [&common, more].concat();
        let is_lacking = |axis: &usize| {
            geometry
                .iter()
                .all(|(_, vars, neutral)| vars.get(*axis).is_some_and(|var| frame.get(*var) == *neutral))
        };
        let lacking = (0..2).take_while(is_lacking).count();
        let geometry =
            geometry.iter().map(|(name, vars, _)| cell(name, vars.get(lacking..).unwrap_or_default()));
        counts.into_iter().chain(geometry).collect::<Cells>()
    };
    let mut cells: Cells = ["dtype", "layout"].into_iter().zip(parts.map(str::to_owned)).collect();
    match operation {
        "gemm" => cells.extend(
            ["m", "n", "k", "batch"].into_iter().zip(gemm::SHAPE).map(|(name, var)| cell(name, &[var])),
        ),
        "conv" => cells.extend(sliding(&[("upsample", conv::UPSAMPLE, 1)]).into_iter().chain([
            cell("filters", &[conv::FILTERS]),
            cell("groups", &[conv::GROUPS]),
            cell("prepared", &[Var::IS_PREPARED]),
            ("winograd", (frame.get(conv::ALGORITHMS) >> Algorithm::Winograd as u32 & 1).to_string()),
        ])),
        "transform" => {
            let to = DType::ALL.get(frame.get(transform::OUTPUT_TYPE) as usize);
            cells.extend([
                cell("batch", &[transform::BATCH]),
                cell("channels", &[transform::CHANNELS]),
                cell("size", &[transform::PIXELS]),
                cell("transpose", &[transform::TRANSPOSES]),
                ("to", to.map(DType::to_string).unwrap_or_default()),
            ]);
        }
        _ => {
            cells.insert(0, ("reduction", operation.trim_end_matches("-pool").into()));
            cells.extend(sliding(&[]));
            return ("pool".into(), cells);
        }
    }
    (operation.into(), cells)
}
