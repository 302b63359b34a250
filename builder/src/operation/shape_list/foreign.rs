//! The rows of a model, or of another library's log. Nobody wrote them for us, so what cannot be used is only noted.

use kernelpack::{DType, format::SignatureParts};

use super::{Choice, Findings, Origin, RANKS, Row, ShapeFormat, ShapeList};
use crate::{
    Error, Result,
    input::{
        toml::Node,
        workload::{Entries, LeftOut},
    },
    operation::{BuiltIn, Catalogue},
};

/// The one choice that says how an application stores a model, and not what the model computes.
const LAYOUT: &str = "layout";

impl ShapeFormat {
    /// The rows of a file that a group of this format names.
    pub(super) fn read_entries(&self, entries: &Entries, findings: &mut Findings) -> Result<Vec<Row>> {
        let groups = entries.groups();
        if !groups.contains(self.name) {
            let groups = Vec::from_iter(groups.iter().map(|group| format!("[[{group}]]"))).join(", ");
            let cause = format!("it has no call for [[{}]], but some for {groups}", self.name);
            return Err(Error::input(cause).at(&entries.source));
        }
        findings.groups.extend(groups.into_iter().map(|group| (group, entries.source.clone())));
        findings.untyped = findings
            .untyped
            .take()
            .or(entries.untyped.as_ref().map(|cause| format!("{}: {cause}", entries.source)));
        self.rows_of(entries)
    }

    fn rows_of(&self, entries: &Entries) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for call in entries.calls.iter().filter(|call| call.entry.group == self.name) {
            let mut row = Row {
                weight: call.count,
                dtype: call.entry.dtype,
                place: Some(format!("{}: {}", entries.source, call.place)),
                origin: if entries.is_model { Origin::Model } else { Origin::Log },
                ..self.empty_row()
            };
            let unknown = |name| Error::failed(format!("[[{}]] has no `{name}`", self.name));
            for (name, numbers) in &call.entry.keys {
                let index =
                    self.keys.iter().position(|key| key.name == *name).ok_or_else(|| unknown(name))?;
                row.values.numbers[index] = numbers.iter().map(|&number| number as usize).collect();
            }
            for (column, name) in &call.entry.choices {
                let index = self
                    .choices
                    .iter()
                    .position(|own| own.column == *column)
                    .ok_or_else(|| unknown(column))?;
                row.parts[index] = Some((self.choices[index].parse)(name)?);
            }
            rows.push(row);
        }
        Ok(rows)
    }
}

impl ShapeList<'_> {
    /// Those of the calls that are of this format, which may be none.
    pub fn from_entries(entries: &Entries, format: &ShapeFormat) -> Result<Self> {
        format.rows_of(entries).map(Self::of_rows)
    }

    /// Whether there are rows, and all come from such files.
    pub fn is_foreign(&self) -> bool {
        !self.rows.is_empty() && self.rows.iter().all(|(row, _)| row.origin != Origin::Own)
    }

    pub fn has_model(&self) -> bool {
        self.rows.iter().any(|(row, _)| row.origin == Origin::Model)
    }

    /// The usable rows of a group's `list`. A model runs in the types and layouts that the group names, if it does.
    pub fn adapted(mut self, kind: &Catalogue, list: Node, has_key: impl Fn(&str) -> bool) -> Result<Self> {
        self.free_models(&kind.shapes, has_key("types"), |choice| has_key(choice.list));
        match self.keep_usable(kind) {
            Some(cause) if self.rows.is_empty() => {
                return Err(list.error(format_args!("no shape is left: {cause}")));
            }
            note => list.note(note),
        }
        Ok(self)
    }

    /// Makes the rows of models suit any type, or any layout.
    pub fn free_models(
        &mut self,
        format: &ShapeFormat,
        any_type: bool,
        any_layout: impl Fn(&Choice) -> bool,
    ) {
        let layout = format.choices.iter().position(|choice| choice.column == LAYOUT && any_layout(choice));
        for (row, _) in self.rows.iter_mut().filter(|(row, _)| row.origin == Origin::Model) {
            row.dtype = row.dtype.filter(|_| !any_type);
            layout.into_iter().for_each(|layout| row.parts[layout] = None);
        }
    }

    /// Drops the foreign rows that no operation takes, and returns the note on them.
    pub fn keep_usable(&mut self, kind: &Catalogue) -> Option<String> {
        let types = DType::BUILT_IN.iter().copied().filter(|&dtype| (kind.takes)(dtype));
        let (operations, mut left_out) =
            (Vec::from_iter(types.flat_map(kind.operations)), LeftOut::default());
        self.rows.retain(|(row, _)| {
            let checked = if row.origin == Origin::Own { Ok(()) } else { row.check(&operations) };
            checked.map_err(|cause| left_out.add(cause, row.place.as_deref().unwrap_or(""))).is_ok()
        });
        left_out.note().map(|note| format!("[[{}]]: {note}", kind.shapes.name))
    }
}

impl Row {
    fn check(&self, operations: &[Box<dyn BuiltIn>]) -> Result<()> {
        let own = operations.iter().find(|operation| self.is_for(SignatureParts::of(operation.signature())));
        let kind = Vec::from_iter(
            self.dtype.map(DType::name).into_iter().chain(self.parts.iter().flatten().copied()),
        );
        let operation =
            own.ok_or_else(|| Error::input(format!("there are no kernels for {}", kind.join("/"))))?;
        if self.values.numbers.iter().any(|numbers| numbers.len() > *RANKS.end()) {
            return Err(Error::input("there are three spatial dimensions at most"));
        }
        self.with_defaults()?.iter().try_for_each(|values| operation.shape(values).map(drop))
    }
}
