//! The terminal chart of a session's context size by response, for `top` and `show`.

use ratatui::{
    buffer::{Buffer, Cell},
    layout::{Alignment, Constraint, Layout, Rect},
    style::{Color, Style},
    symbols::Marker,
    text::{Line, Span},
    widgets::{Axis, Chart, Dataset, GraphType, Widget},
};

use super::table::is_color_enabled;
use crate::{
    reports::timeline::{Timeline, downsample_points},
    status::SessionStatus,
    util::{
        text::format_count,
        tokens::{self, Tokens},
    },
};

/// Older cycles are omitted if a cycle would get fewer columns on average.
const MIN_COLUMNS_PER_CYCLE: u16 = 8;
const MAX_POINTS_PER_COLUMN: usize = 4;
/// The minimum vertical distance between the threshold and the limit. In the same row, the threshold would be hidden.
const MIN_THRESHOLD_GAP_ROWS: f64 = 1.3;

/// Returns a style with the foreground `color`, or the default style if color is disabled.
///
/// Callers pass ANSI palette colors, which are legible in both light and dark themes.
pub fn get_color_style(color: Color) -> Style {
    if is_color_enabled() { Style::new().fg(color) } else { Style::new() }
}

/// Returns the larger of the limit and the peak context size, rounded up to a multiple of 100k or 200k.
pub fn compute_y_axis_max(status: &SessionStatus, timeline: &Timeline) -> Tokens {
    let max_tokens = status.limit.tokens.max(timeline.get_peak_tokens().unwrap_or(0));
    let step_tokens = if max_tokens <= 400_000 { 100_000 } else { 200_000 };
    (max_tokens + step_tokens - 1) / step_tokens * step_tokens
}

pub struct ContextChart<'a> {
    pub status: &'a SessionStatus,
    pub timeline: &'a Timeline,
}

impl Widget for ContextChart<'_> {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        let [plot_area, legend_area] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(area);
        self.render_plot(plot_area, buffer);
        self.build_legend().render(legend_area, buffer);
    }
}

impl ContextChart<'_> {
    /// Renders the chart as lines of text with ANSI color codes.
    pub fn render_to_string(self, width: u16, height: u16) -> String {
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
        self.render(buffer.area, &mut buffer);
        let mut output = String::new();
        for row in buffer.content.chunks(width.into()) {
            let line: String = row.chunk_by(|left, right| left.fg == right.fg).map(format_color_span).collect();
            output += line.trim_end();
            output += "\n";
        }
        output
    }

    fn render_plot(&self, area: Rect, buffer: &mut Buffer) {
        let timeline = self.timeline;
        let points = timeline.get_recent_points(usize::from(area.width / MIN_COLUMNS_PER_CYCLE).max(2));
        let first_response = points.first().map_or(1, |point| point.response_number);
        let last_response = timeline.points.len().max(first_response + 1);
        let x_bounds = [first_response as f64, last_response as f64];
        let y_max = compute_y_axis_max(self.status, timeline);

        let size_series: Vec<_> = downsample_points(points, MAX_POINTS_PER_COLUMN * usize::from(area.width))
            .into_iter()
            .map(|point| (point.response_number as f64, point.context_tokens as f64))
            .collect();
        // A line needs two points, so a single point is drawn as a marker.
        let single_point = if size_series.len() == 1 { &size_series[..] } else { &[] };
        let compaction_series: Vec<_> =
            timeline.iter_compaction_points().map(|point| (point.response_number as f64, y_max as f64)).collect();
        let limit_series = x_bounds.map(|x| (x, self.status.limit.tokens as f64));
        let threshold_series = self.build_threshold_series(area, x_bounds, y_max);

        let build_dataset = |series, marker, graph_type, color| {
            Dataset::default().data(series).marker(marker).graph_type(graph_type).style(get_color_style(color))
        };
        let datasets = vec![
            build_dataset(&limit_series[..], Marker::Braille, GraphType::Line, Color::Red),
            build_dataset(&threshold_series, Marker::Braille, GraphType::Scatter, Color::Magenta),
            build_dataset(&size_series, Marker::Braille, GraphType::Line, Color::Green),
            build_dataset(single_point, Marker::Custom('●'), GraphType::Scatter, Color::Green),
            build_dataset(&compaction_series, Marker::Custom('▼'), GraphType::Scatter, Color::Red),
        ];
        let x_labels = [tokens::format_integer(first_response as i64), format_count(timeline.points.len(), "response")];
        let x_axis = Axis::default().bounds(x_bounds).labels(x_labels);
        let y_axis = Axis::default()
            .bounds([0.0, y_max as f64])
            .labels([0, y_max / 2, y_max].map(tokens::format_abbreviated))
            .labels_alignment(Alignment::Right);
        Chart::new(datasets).x_axis(x_axis).y_axis(y_axis).render(area, buffer);
    }

    /// Returns the points of a dotted horizontal line at the alert threshold.
    fn build_threshold_series(&self, area: Rect, [x_min, x_max]: [f64; 2], y_max: Tokens) -> Vec<(f64, f64)> {
        let Some(threshold) = self.status.handoff_threshold else { return Vec::new() };
        // The x-axis and its labels use two rows, and n rows have n - 1 intervals.
        let tokens_per_row = y_max as f64 / f64::from(area.height.saturating_sub(3).max(1));
        let max_visible_y = self.status.limit.tokens as f64 - MIN_THRESHOLD_GAP_ROWS * tokens_per_row;
        let y = (threshold as f64).min(max_visible_y).max(0.0);
        let interval_count = (area.width / 2).max(1);
        (0..=interval_count)
            .map(|index| (x_min + (x_max - x_min) * f64::from(index) / f64::from(interval_count), y))
            .collect()
    }

    fn build_legend(&self) -> Line<'static> {
        let mut legend = Line::default();
        let mut add_entry = |symbol: &'static str, color, label: String| {
            legend.push_span(Span::styled(symbol, get_color_style(color)));
            legend.push_span(Span::raw(format!(" {label}   ")));
        };
        let limit = &self.status.limit;
        let limit_source = super::status::describe_limit_source(limit.source);
        add_entry(
            "⠒⠒",
            Color::Red,
            format!("limit {} (from {limit_source})", tokens::format_abbreviated(limit.tokens)),
        );
        if let Some(threshold) = self.status.handoff_threshold {
            add_entry("⠂⠂", Color::Magenta, format!("alert {}", tokens::format_abbreviated(threshold)));
        }
        if self.timeline.iter_compaction_points().next().is_some() {
            add_entry("▼", Color::Red, "compaction".to_owned());
        }
        legend
    }
}

/// Converts `cells`, which have the same foreground color, to text with ANSI color codes.
fn format_color_span(cells: &[Cell]) -> String {
    let text: String = cells.iter().map(|cell| cell.symbol()).collect();
    let color = match cells[0].fg {
        Color::Red => anstyle::AnsiColor::Red,
        Color::Green => anstyle::AnsiColor::Green,
        Color::Magenta => anstyle::AnsiColor::Magenta,
        _ => return text,
    };
    let style = color.on_default();
    format!("{style}{text}{style:#}")
}
