//! A titled sequence of paragraphs and tables. The terminal output and the HTML page render the same sections.

use std::fmt;

use serde::Serialize;

use super::table::{Column, EMPTY_CELL, Table, get_terminal_width};
use crate::{
    reports::{history::ClientSelection, stats::MIN_SAMPLE_SIZE},
    util::text,
};

const MAX_PARAGRAPH_COLUMNS: usize = 100;

/// The serialized form is the input of `page/page.html`.
#[derive(Serialize)]
pub struct Section {
    pub title: String,
    pub blocks: Vec<Block>,
    /// True if the section only explains why it has no data.
    #[serde(skip)]
    pub has_no_data: bool,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Block {
    Paragraph {
        text: String,
    },
    /// Never wrapped, so that it can be copied.
    Code {
        text: String,
    },
    Finding {
        text: String,
        advice: String,
    },
    /// The first `label_column_count` columns are text, and the others are numeric.
    Table {
        label_column_count: usize,
        headers: Vec<String>,
        rows: Vec<Vec<String>>,
    },
}

impl Section {
    pub fn new(title: &str) -> Self {
        Self { title: title.to_owned(), blocks: Vec::new(), has_no_data: false }
    }

    pub fn with_paragraph(mut self, text: impl Into<String>) -> Self {
        self.blocks.push(Block::Paragraph { text: text.into() });
        self
    }

    pub fn with_code(mut self, text: &str) -> Self {
        self.blocks.push(Block::Code { text: text::strip_control_characters(text) });
        self
    }

    /// Marks the section as empty, and appends `reason` as a paragraph.
    pub fn with_empty_notice(self, reason: impl Into<String>) -> Self {
        Self { has_no_data: true, ..self.with_paragraph(reason) }
    }

    /// Marks the section as empty because `sample_size` is too small. `unit` is the singular noun for one sample.
    pub fn with_small_sample_notice(self, sample_size: usize, unit: &str) -> Self {
        let sample = text::format_count(sample_size, unit);
        self.with_empty_notice(format!("Too little data: {sample}, and a figure needs {MIN_SAMPLE_SIZE}."))
    }

    /// Appends a table, without the rows and columns whose numeric cells are all empty.
    pub fn with_table<const N: usize>(
        mut self,
        label_column_count: usize,
        headers: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let has_value = |row: &[String; N]| row[label_column_count..].iter().any(|cell| cell != EMPTY_CELL);
        let rows: Vec<_> = rows.into_iter().filter(has_value).collect();
        let column_indices: Vec<usize> = (0..N)
            .filter(|&index| index < label_column_count || rows.iter().any(|row| row[index] != EMPTY_CELL))
            .collect();
        let select_cells =
            |row: &[String; N]| column_indices.iter().map(|&index| text::sanitize_line(&row[index])).collect();
        self.blocks.push(Block::Table {
            label_column_count,
            headers: column_indices.iter().map(|&index| headers[index].to_owned()).collect(),
            rows: rows.iter().map(select_cells).collect(),
        });
        self
    }
}

impl fmt::Display for Section {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "{}\n{}", self.title, "─".repeat(self.title.chars().count()))?;
        for (index, block) in self.blocks.iter().enumerate() {
            let separator = if index > 0 { "\n" } else { "" };
            match block {
                Block::Finding { text, advice } => {
                    writeln!(formatter, "{}", wrap_text(text, "• ", "  "))?;
                    writeln!(formatter, "{}", wrap_text(advice, "  → ", "    "))?;
                }
                Block::Code { text } => writeln!(formatter, "\n{}", textwrap::indent(text, "    "))?,
                Block::Paragraph { text } => writeln!(formatter, "{separator}{}", wrap_text(text, "", ""))?,
                Block::Table { label_column_count, headers, rows } => {
                    write!(formatter, "{separator}{}", build_table(*label_column_count, headers, rows))?;
                }
            }
        }
        Ok(())
    }
}

fn wrap_text(text: &str, initial_indent: &str, subsequent_indent: &str) -> String {
    let width = get_terminal_width().map_or(MAX_PARAGRAPH_COLUMNS, usize::from).min(MAX_PARAGRAPH_COLUMNS);
    let options = textwrap::Options::new(width)
        .initial_indent(initial_indent)
        .subsequent_indent(subsequent_indent)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(text, options)
}

fn build_table(label_column_count: usize, headers: &[String], rows: &[Vec<String>]) -> Table {
    let (label_headers, numeric_headers) = headers.split_at(label_column_count);
    let mut columns: Vec<_> = label_headers.iter().map(|header| Column::Text(header)).collect();
    columns.extend(numeric_headers.iter().map(|header| Column::Number(header)));
    let mut table = Table::new(&columns);
    for row in rows {
        table.add_row(row);
    }
    table
}

/// Returns one sentence for each excluded client, each with a leading space.
pub fn describe_excluded_clients(selection: &ClientSelection) -> String {
    let mut sentences = String::new();
    for &(client, session_count) in &selection.excluded_clients {
        let sessions = text::format_count(session_count, &format!("{} session", client.product_name));
        sentences += &format!(
            " This is {} alone; for your {sessions}, add --client {}.",
            selection.client.product_name, client.name
        );
    }
    sentences
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_omits_empty_rows_and_columns() {
        let input_rows = [["a", "1", "-"], ["b", "-", "-"]].map(|row| row.map(str::to_owned));

        let section = Section::new("Title").with_table(1, ["Name", "Count", "Share"], input_rows);

        let [Block::Table { headers, rows, .. }] = &section.blocks[..] else { panic!("expected one table") };
        assert_eq!(headers, &["Name", "Count"]);
        assert_eq!(rows, &[["a", "1"]]);
    }
}
