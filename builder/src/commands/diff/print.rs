//! A diff as text for a terminal, and as Markdown for a pull request.

use std::fmt::{self, Display};

use indicatif::DecimalBytes;
use kernelpack::Source;

use super::{ChoiceDiff, Diff, Pair, Side, TableDiff, magnitude};
use crate::{commands::chart::printable, operation::params::beyond, support::text};

/// The choices that are listed for a table. JSON has them all.
const LISTED_CHOICES: usize = 4;
/// A comment on GitHub holds 65,536 characters, so Markdown has only the tables that changed most.
const MARKDOWN_TABLES: usize = 100;
const MARKDOWN_DETAILS: usize = 20;
const HEADER: &str = "signature GPU timings kernels regret changed time";

/// Makes a text from a pack safe to show.
type Quote = fn(&str) -> String;

impl Diff {
    /// GitHub's flavour. Every text from a pack stands in a code span, where it cannot be markup or a mention.
    pub fn markdown(&self) -> String {
        let mut text: String = self.summary(code).iter().map(|line| format!("- {line}\n")).collect();
        let mut tables: Vec<_> = self.tables.iter().collect();
        tables.sort_by(|a, b| magnitude(b.time_ratio).total_cmp(&magnitude(a.time_ratio)));
        if !tables.is_empty() {
            text += &format!("\n| {} |\n|---|---|---|--:|--:|--:|--:|\n", HEADER.replace(' ', " | "));
        }
        text.extend(tables.iter().take(MARKDOWN_TABLES).map(|table| row(&table.cells(code))));
        if tables.len() > MARKDOWN_TABLES {
            text += &format!("\nAnother {} tables changed less.\n", tables.len() - MARKDOWN_TABLES);
        }
        tables.retain(|table| !table.choices.is_empty());
        if !tables.is_empty() {
            text += "\n<details><summary>The choices that changed most</summary>\n\n";
            text += "| table | shape | old | new | time |\n|---|---|---|---|--:|\n";
            for table in tables.iter().take(MARKDOWN_DETAILS) {
                let name = [format!("{} on {}", code(&table.signature), code(&table.gpu))];
                let choices = table.choices.iter().take(LISTED_CHOICES);
                text.extend(choices.map(|choice| row(&[&name[..], &choice.cells(code)].concat())));
            }
            text += "\n</details>\n";
        }
        text
    }

    fn summary(&self, quote: Quote) -> Vec<String> {
        if self.identical {
            return vec!["The packs are identical.".into()];
        }
        let (Pair { old, new }, changed) = (self.bytes, self.tables.len());
        let growth = percent(Some(new as f64 / old as f64));
        let mut lines = vec![
            format!("Size: {} ({growth})", change(DecimalBytes(old), DecimalBytes(new))),
            format!("Kernels: {}", change(self.kernels.old, self.kernels.new)),
            format!("Tables: {changed} changed, {} unchanged", self.unchanged_tables),
        ];
        lines.extend(self.time_ratio.iter().map(|(source, &ratio)| {
            let caveat = matches!(source, Source::Modelled | Source::Emulated).then_some(", not on a GPU");
            format!(
                "Expected time: {} on {source} timings{}",
                percent(Some(ratio)),
                caveat.unwrap_or_default()
            )
        }));
        let sources = self.tables.iter().filter_map(|table| table.old.zip(table.new));
        let mixed = sources.filter(|(old, new)| old.source != new.source).count();
        if mixed > 0 {
            lines.push(format!(
                "The timings of {mixed} tables have another source now, so their times do not compare"
            ));
        }
        let note = |value: &Option<String>| value.as_deref().map_or("none".into(), quote);
        let notes = self.notes.iter();
        lines.extend(
            notes.map(|(key, pair)| format!("{}: {}", quote(key), change(note(&pair.old), note(&pair.new)))),
        );
        lines
    }
}

impl Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.summary(printable).iter().try_for_each(|line| writeln!(f, "{line}"))?;
        if !self.tables.is_empty() {
            write!(
                f,
                "\n{}",
                text::columns(HEADER, 3, self.tables.iter().map(|table| table.cells(printable)))
            )?;
        }
        for table in self.tables.iter().filter(|table| !table.choices.is_empty()) {
            writeln!(f, "\n{} on {}", printable(&table.signature), printable(&table.gpu))?;
            for choice in table.choices.iter().take(LISTED_CHOICES) {
                let [shape, old, new, time] = choice.cells(printable);
                let time = choice.time_ratio.map_or(String::new(), |_| format!(": {time}"));
                writeln!(f, "  {shape}{time}\n    - {old}\n    + {new}")?;
            }
            if table.choices.len() > LISTED_CHOICES {
                writeln!(f, "  and {} more; --json lists them", table.choices.len() - LISTED_CHOICES)?;
            }
        }
        Ok(())
    }
}

impl TableDiff {
    fn cells(&self, quote: Quote) -> Vec<String> {
        let both = |spell: fn(Side) -> String| match (self.old.map(spell), self.new.map(spell)) {
            (Some(old), Some(new)) => change(old, new),
            (old, new) => old.or(new).unwrap_or_default(),
        };
        vec![
            quote(&self.signature),
            quote(&self.gpu),
            both(|side| side.source.to_string()),
            both(|side| side.kernels.to_string()),
            both(|side| side.regret.map_or("not known".into(), |regret| format!("{regret:.3}"))),
            match (self.old, self.new) {
                (None, _) => "added".into(),
                (_, None) => "removed".into(),
                _ => format!("{} of {} shapes", self.choices.len(), self.compared_shapes),
            },
            percent(self.time_ratio),
        ]
    }
}

impl ChoiceDiff {
    /// The shape, the parameters that went and those that came, and the time.
    fn cells(&self, quote: Quote) -> [String; 4] {
        let Pair { old, new } = &self.params;
        let own = |params: &Option<String>, other: &Option<String>| match params {
            None => "nothing is legal".into(),
            Some(params) => quote(&beyond(params, other.as_deref().unwrap_or_default())),
        };
        let (old, new) = match old.as_ref().filter(|_| old == new) {
            Some(params) => (quote(params), "the same parameters, and other code".into()),
            None => (own(old, new), own(new, old)),
        };
        [quote(&self.shape), old, new, percent(self.time_ratio)]
    }
}

fn change(old: impl Display, new: impl Display) -> String {
    let (old, new) = (old.to_string(), new.to_string());
    if old == new { new } else { format!("{old} → {new}") }
}

fn percent(ratio: Option<f64>) -> String {
    ratio.map_or("-".into(), |ratio| format!("{:+.1}%", 100.0 * (ratio - 1.0)))
}

/// A bar ends a cell even inside a code span, unless it is escaped.
fn row(cells: &[String]) -> String {
    format!("| {} |\n", cells.iter().map(|cell| cell.replace('|', "\\|")).collect::<Vec<_>>().join(" | "))
}

/// A code span whose fence is longer than any run of backticks in the text.
fn code(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, space) = ("`".repeat(longest + 1), if longest > 0 || text.is_empty() { " " } else { "" });
    format!("{fence}{space}{}{space}{fence}", printable(text))
}
