//! Counts and columns, as the commands print them.

/// Such as `1 table` or `2 tables`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Rows under a header of single words. The first `text_columns` are set to the left, the others to the right.
pub fn columns(header: &str, text_columns: usize, rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<String>> =
        [header.split(' ').map(String::from).collect()].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cell = |(column, (text, &width)): (usize, (&String, &usize))| match column < text_columns {
            true => format!("{text:<width$}"),
            false => format!("{text:>width$}"),
        };
        format!(
            "{}\n",
            row.iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end()
        )
    };
    rows.iter().map(line).collect()
}
