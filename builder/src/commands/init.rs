//! A whole profile, from the calls that some files hold.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use kernelpack::DType;
use kernelpack_profiles::GpuSpec;

use crate::{
    Error, Result,
    input::{
        gpu::properties,
        workload::{Dims, Entries, ShapeFile},
    },
    operation::{Catalogue, ShapeList, kinds_of_table},
    ops::{self, custom::t1},
};

const DEFAULT_TYPE: DType = DType::F16;

/// The groups of a new profile.
pub struct Draft {
    /// How the files were read, and what was left out.
    pub notes: Vec<String>,
    sources: Vec<String>,
    groups: Vec<String>,
}

impl Draft {
    /// `dtype` is for models, and for the shapes that have no type. `folder` is the profile's, as an absolute path.
    pub fn read(
        files: &[PathBuf],
        dims: &Dims,
        dtype: Option<DType>,
        gpus: &[GpuSpec],
        folder: &Path,
    ) -> Result<Self> {
        let sources = files.iter().map(|file| file.display().to_string()).collect();
        let (mut draft, kinds) = (Self { notes: Vec::new(), sources, groups: Vec::new() }, ops::catalogues());
        let (problems, files): (Vec<_>, Vec<_>) = files.iter().partition(|file| t1::is_t1(file));
        for problem in problems {
            let (group, notes) = t1::group(problem, folder)?;
            draft.groups.push(group);
            draft.notes.extend(notes);
        }
        let mut lists = BTreeMap::<_, ShapeList>::new();
        let contents = files.iter().map(|file| ShapeFile::read(file, dims)).collect::<Result<Vec<_>>>()?;
        if !dims.is_empty() && !contents.iter().any(ShapeFile::is_model) {
            return Err(Error::input("--dim is for a model, and none of these files is one"));
        }
        for (file, contents) in files.iter().zip(contents) {
            for (kind, mut list) in draft.lists_of(file, contents, dtype, &kinds)? {
                if list.fill_types(dtype.unwrap_or(DEFAULT_TYPE)) && dtype.is_none() {
                    let file = file.display();
                    draft.notes.push(format!(
                        "{file}: shapes without a type get {DEFAULT_TYPE}; choose another with --dtype"
                    ));
                }
                draft.notes.extend(list.keep_usable(kind));
                lists.entry(kind.shapes.name).or_default().append(list);
            }
        }
        let (properties, mut lacking) = (Vec::from_iter(gpus.iter().map(properties)), Vec::new());
        for (kind, list) in kinds.iter().filter_map(|kind| Some((kind, lists.get(kind.shapes.name)?))) {
            let (groups, signatures) = list.draft(kind, &properties);
            draft.groups.extend(groups);
            lacking.extend(signatures);
        }
        if !lacking.is_empty() {
            let (names, lacking) =
                (Vec::from_iter(gpus.iter().map(|gpu| &*gpu.name)).join(" or "), lacking.join(", "));
            draft
                .notes
                .push(format!("left out, as {names} has no such kernels: {lacking}; see --gpu and --dtype"));
        }
        if draft.groups.is_empty() {
            return Err(Error::input(format!("there is no shape to tune for\n{}", draft.notes.join("\n"))));
        }
        Ok(draft)
    }

    fn lists_of(
        &mut self,
        file: &Path,
        contents: ShapeFile,
        dtype: Option<DType>,
        kinds: &[&'static Catalogue],
    ) -> Result<Vec<(&'static Catalogue, ShapeList<'static>)>> {
        let source = file.display().to_string();
        let text = match contents {
            ShapeFile::Table(text) => text,
            ShapeFile::Foreign(mut entries) => {
                if let Some(dtype) = dtype.filter(|_| entries.is_model) {
                    convert(&mut entries, dtype);
                }
                self.notes.append(&mut entries.notes);
                return kinds
                    .iter()
                    .map(|&kind| Ok((kind, ShapeList::from_entries(&entries, &kind.shapes)?)))
                    .collect();
            }
        };
        let tables = kinds_of_table(&source, &text, kinds)?;
        let (kind, table) = &tables[0];
        // Columns that every product has mean a plain one, which is the first kind.
        if tables.len() > 1 && kind.shapes.name != kinds[0].shapes.name {
            let names =
                Vec::from_iter(tables.iter().map(|(kind, _)| format!("{}.csv", kind.shapes.name))).join(", ");
            return Err(Error::input(format!("its columns suit several operations; call it one of {names}"))
                .at(source));
        }
        let (list, notes) = ShapeList::from_table(table, &kind.shapes)?;
        self.notes.extend(notes);
        Ok(vec![(*kind, list)])
    }

    /// The profile's text. `gpus` are names, or paths from its folder.
    pub fn profile(&self, gpus: &[String]) -> String {
        let sources = self.sources.join(", ").replace(char::is_control, " ");
        let gpus = toml::Value::from(gpus.to_vec());
        let head = format!(
            "# The calls of {sources}. Build a pack for them with:\n\
             #\n\
             #   kernelpack build THIS_FILE -o kernels.kpack\n\
             #\n\
             # Matrices are row-major. A range has a size for each doubling. `weight` is how much a shape matters.\n\
             # Any other shape runs too, but only in the types and layouts that a group names.\n\
             \n\
             gpus = {gpus}\n\
             # max_bytes = \"1 MB\"\n"
        );
        self.groups.iter().fold(head, |text, group| text + "\n" + group)
    }
}

/// Changes a model's main floating-point type. Its quantised layers, and logits in f32, stay as they are.
fn convert(model: &mut Entries, dtype: DType) {
    let calls_in = |own: &DType| model.calls.iter().filter(|call| call.entry.dtype == Some(*own)).count();
    let main = [DType::F64, DType::F32, DType::Bf16, DType::F16].into_iter().max_by_key(calls_in);
    let takes = |group| ops::catalogues().iter().any(|kind| kind.shapes.name == group && (kind.takes)(dtype));
    for call in model.calls.iter_mut().filter(|call| call.entry.dtype == main && takes(call.entry.group)) {
        call.entry.dtype = Some(dtype);
    }
}
