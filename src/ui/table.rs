//! Aligned tables. On a terminal they are colored and fitted to its width. In a pipe they are plain text.

use std::{
    fmt,
    io::{self, IsTerminal},
    sync::LazyLock,
};

use anstream::{AutoStream, ColorChoice};
use comfy_table::{Attribute, Cell, CellAlignment, ColumnConstraint, ContentArrangement, Row, presets};

use crate::util::{text, time::Time, tokens};

/// The content of a cell without a value.
pub const EMPTY_CELL: &str = "-";
/// The maximum width of a text cell if stdout is not a terminal.
const MAX_PIPED_TEXT_COLUMNS: usize = 48;
const DEFAULT_TERMINAL_COLUMNS: u16 = 80;
const MIN_WIDE_TERMINAL_COLUMNS: u16 = 120;

pub struct Table(comfy_table::Table);

/// A column's layout, with its header.
#[derive(Clone, Copy, PartialEq)]
pub enum Column<'a> {
    /// Left-aligned and never truncated.
    Label(&'a str),
    /// Right-aligned and never truncated.
    Number(&'a str),
    /// Left-aligned, and truncated on a narrow terminal.
    Text(&'a str),
}

impl Table {
    pub fn new(columns: &[Column]) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_truncation_indicator("…");
        if get_terminal_width().is_some() {
            table.set_content_arrangement(ContentArrangement::Dynamic);
        }
        if !is_color_enabled() {
            // `force_no_tty` also disables width detection, so the width is read first and set explicitly.
            let width = table.width();
            table.force_no_tty();
            if let Some(width) = width {
                table.set_width(width);
            }
        }
        let header_cells = columns.iter().map(|column| {
            let (Column::Label(header) | Column::Number(header) | Column::Text(header)) = column;
            Cell::new(header).add_attribute(Attribute::Bold)
        });
        table.set_header(build_single_line_row(header_cells));
        for (column, layout) in table.column_iter_mut().zip(columns) {
            column.set_padding((0, 2));
            match layout {
                Column::Label(_) => _ = column.set_constraint(ColumnConstraint::ContentWidth),
                Column::Number(_) => {
                    column.set_constraint(ColumnConstraint::ContentWidth).set_cell_alignment(CellAlignment::Right);
                }
                // With a delimiter that never occurs, text is truncated at the column's edge instead of at a space.
                Column::Text(_) => _ = column.set_delimiter('\0'),
            }
        }
        Self(table)
    }

    pub fn add_row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        self.0.add_row(build_single_line_row(cells));
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "{}", self.0.trim_fmt())
    }
}

fn build_single_line_row(cells: impl IntoIterator<Item = impl Into<Cell>>) -> Row {
    let mut row = Row::from(cells);
    row.max_height(1);
    row
}

pub fn is_color_enabled() -> bool {
    AutoStream::choice(&io::stdout()) != ColorChoice::Never
}

/// Returns the width in columns, or `None` if stdout is not a terminal.
pub fn get_terminal_width() -> Option<u16> {
    static WIDTH: LazyLock<Option<u16>> = LazyLock::new(|| {
        if !io::stdout().is_terminal() {
            return None;
        }
        let detected_width = comfy_table::Table::new().width().filter(|&width| width > 0);
        Some(detected_width.unwrap_or(DEFAULT_TERMINAL_COLUMNS))
    });
    *WIDTH
}

/// Returns true if stdout is a pipe, or a terminal that is wide enough for optional columns.
pub fn is_wide_output() -> bool {
    get_terminal_width().is_none_or(|width| width >= MIN_WIDE_TERMINAL_COLUMNS)
}

/// Applies `format` to `value`, or returns `EMPTY_CELL` for `None`.
pub fn format_cell<T>(value: Option<T>, format: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| EMPTY_CELL.to_owned(), format)
}

/// Sanitizes untrusted `text` for the terminal, and truncates it.
pub fn format_text_cell(text: Option<&str>) -> String {
    let max_columns = get_terminal_width().map_or(MAX_PIPED_TEXT_COLUMNS, usize::from);
    format_cell(text, |text| text::truncate_to_width(&text::sanitize_line(text), max_columns))
}

pub fn format_integer_cell(value: Option<i64>) -> String {
    format_cell(value, tokens::format_integer)
}

pub fn format_time_cell(time: Option<Time>) -> String {
    format_cell(time, |time| time.format_local("%Y-%m-%d %H:%M"))
}

pub fn has_multiple_clients<'a>(mut client_names: impl Iterator<Item = &'a str>) -> bool {
    let Some(first_name) = client_names.next() else { return false };
    client_names.any(|name| name != first_name)
}
