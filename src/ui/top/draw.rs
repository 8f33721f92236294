//! Draws `top`. The layout is designed for terminals of 80×24 and larger.

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Margin, Rect},
    style::{Color, Style, Stylize},
    text::Line,
    widgets::{Block, Borders, Clear, HighlightSpacing, Padding, Paragraph, Row, Table, Wrap},
};

use super::{InputMode, Screen};
use crate::{
    db::alerts::AlertWithDeliveries,
    domain::{process::Activity, project::ProjectNames},
    status::SessionStatus,
    ui::{
        context_chart::{ContextChart, get_color_style},
        lists::format_delivery_states,
        status::{
            describe_activity, format_cache_ttl, format_context_size, format_remaining_responses, get_handoff_label,
            render_usage_bar,
        },
        table::{EMPTY_CELL, format_integer_cell, has_multiple_clients},
    },
    util::{
        text::{format_count, sanitize_line, truncate_to_width},
        time::{self, MINUTE, Time},
        tokens,
    },
};

// In a smaller terminal, numbers would be truncated and therefore wrong.
const MIN_TERMINAL_COLUMNS: u16 = 72;
const MIN_TERMINAL_ROWS: u16 = 16;

const MAX_ALERT_ROWS: usize = 3;
const COLUMN_SPACING: u16 = 2;
const COLUMN_HEADERS: [&str; 8] = ["SESSION", "TITLE", "", "TOKENS", "LIMIT", "LEFT", "CACHE", "HANDOFF"];
const TITLE_COLUMN_INDEX: usize = 1;
const KEY_HINTS: &str = "↑↓ select   Enter go there   / filter   ? help   q quit";
const HELP_TEXT: &str = "\
↑ ↓  j k     select a session
PgUp PgDn    ten rows; g G the first, the last
Enter        go to it, or say how
/            filter by title, project, branch or id
Esc          clear the filter
q  Ctrl-C    quit

TOKENS       the size now; ~ marks an estimate
LIMIT        where the session will compact
▇▇▇▁▁        how much of the limit is used
LEFT         about how many responses remain
CACHE        how long the prompt cache stays warm
HANDOFF      due, asked, written, restored or not written";

impl Screen {
    pub fn draw(&mut self, frame: &mut Frame, now: Time) {
        let area = frame.area();
        if area.width < MIN_TERMINAL_COLUMNS || area.height < MIN_TERMINAL_ROWS {
            frame.render_widget(Paragraph::new("Too small: top needs 80×24. q quits.").wrap(Wrap { trim: true }), area);
            return;
        }
        let max_session_rows = usize::from(area.height / 3);
        let session_rows = self.get_filtered_statuses().len().clamp(1, max_session_rows) as u16;
        let heights =
            [Constraint::Length(1), Constraint::Length(session_rows + 1), Constraint::Fill(1), Constraint::Length(1)];
        let [header_area, list_area, detail_area, footer_area] =
            Layout::vertical(heights).spacing(u16::from(area.height > 26)).areas(area);

        self.draw_header(frame, header_area);
        if let Some(status) = self.get_selected_status() {
            self.draw_session_detail(frame, detail_area, status, now);
            self.draw_session_list(frame, list_area, now);
        } else {
            let notice = Paragraph::new(self.describe_empty_list()).wrap(Wrap { trim: true });
            frame.render_widget(notice, list_area.union(detail_area).inner(Margin::new(2, 2)));
        }
        frame.render_widget(self.build_footer(), footer_area);
        if self.input_mode == InputMode::Help {
            draw_help_popup(frame);
        }
    }

    fn draw_header(&self, frame: &mut Frame, area: Rect) {
        let daemon_state = if self.is_daemon_running {
            Line::from("daemon running")
        } else {
            Line::styled("daemon not running", get_color_style(Color::Red))
        };
        frame.render_widget(daemon_state.right_aligned(), area);
        let mut session_counts = format!("  {}", format_count(self.statuses.len(), "session"));
        if self.finished_batch_count > 0 {
            session_counts += &format!(" + {}", format_count(self.finished_batch_count, "batch run"));
        }
        frame.render_widget(Line::from_iter(["context-watch".bold(), session_counts.into()]), area);
    }

    fn build_footer(&self) -> Line<'_> {
        if self.input_mode == InputMode::EditFilter {
            Line::from(format!("/{}▏", sanitize_line(&self.filter_text)))
        } else if let Some(error) = &self.error_message {
            Line::styled(sanitize_line(error), get_color_style(Color::Red))
        } else if let Some(instructions) = &self.open_instructions {
            Line::from(instructions.as_str())
        } else if !self.filter_text.is_empty() {
            let match_count = self.get_filtered_statuses().len();
            Line::from(format!("/{}   {match_count} shown   Esc clears the filter", sanitize_line(&self.filter_text)))
        } else {
            Line::from(KEY_HINTS)
        }
    }

    fn describe_empty_list(&self) -> String {
        if self.statuses.is_empty() {
            format!(
                "No sessions yet. They appear here as soon as they start. Looking in {}.",
                sanitize_line(&self.searched_directories)
            )
        } else {
            "No session matches the filter.".to_owned()
        }
    }

    fn draw_session_list(&mut self, frame: &mut Frame, area: Rect, now: Time) {
        let bar_width = (area.width.saturating_sub(64) / 4).clamp(4, 20);
        let max_id_length = self.statuses.iter().map(|status| status.session.get_short_id().len()).max();
        let id_width = max_id_length.unwrap_or(0).clamp(8, 13) as u16;
        let mut column_widths = [id_width, 0, bar_width, 8, 5, 6, 5, 11];
        // The title column gets the remaining width.
        let used_width: u16 = column_widths.iter().map(|width| width + COLUMN_SPACING).sum();
        let title_width = area.width.saturating_sub(used_width);
        column_widths[TITLE_COLUMN_INDEX] = title_width;

        let show_client = has_multiple_clients(self.statuses.iter().map(|status| status.client_directory.client.name));
        let project_names =
            ProjectNames::from_paths(self.statuses.iter().filter_map(|status| status.session.get_project_root()));
        let selected_index = self.get_selected_index();
        let mut rows = Vec::new();
        for (index, status) in self.get_filtered_statuses().into_iter().enumerate() {
            let title = format_title(status, show_client, project_names.get_name(status.session.get_project_root()));
            let text_style = if index == selected_index { Style::new().bold() } else { Style::new() };
            let bar_color = if status.has_reached_handoff_threshold() { Color::Red } else { Color::Green };
            rows.push(build_session_row([
                Line::styled(status.session.get_short_id(), text_style),
                Line::styled(truncate_to_width(&title, title_width.into()), text_style),
                Line::styled(render_usage_bar(status, bar_width.into()), get_color_style(bar_color)),
                format_context_size(status).into(),
                tokens::format_abbreviated(status.limit.tokens).into(),
                format_remaining_responses(status).into(),
                format_coarse_cache_ttl(status, now).into(),
                status.get_handoff_state().map_or(EMPTY_CELL, get_handoff_label).into(),
            ]));
        }
        let table = Table::new(rows, column_widths.map(Constraint::Length))
            .header(build_session_row(COLUMN_HEADERS.map(Line::from)).bold())
            .column_spacing(COLUMN_SPACING)
            .highlight_symbol("› ")
            .highlight_spacing(HighlightSpacing::Always);
        self.table_state.select(Some(selected_index));
        frame.render_stateful_widget(table, area, &mut self.table_state);
    }

    fn draw_session_detail(&self, frame: &mut Frame, area: Rect, status: &SessionStatus, now: Time) {
        let activity = describe_activity(status, now).map(|activity| format!(" {activity} ·")).unwrap_or_default();
        let right_title = format!("{activity} {} ", format_coarse_age(status.last_activity, now));
        let max_name_columns = usize::from(area.width).saturating_sub(right_title.len() + 4);
        let session_name = truncate_to_width(&simplify_emoji(&status.session.format_display_name()), max_name_columns);
        let block = Block::new()
            .borders(Borders::TOP)
            .title(format!("─ {session_name} "))
            .title(Line::from(right_title).right_aligned());
        let recent_alerts = &self.alerts[self.alerts.len().saturating_sub(MAX_ALERT_ROWS)..];
        let heights = [Constraint::Fill(1), Constraint::Length(recent_alerts.len() as u16)];
        let [chart_area, alerts_area] = Layout::vertical(heights).areas(block.inner(area));
        frame.render_widget(block, area);
        frame.render_widget(ContextChart { status, timeline: &self.timeline }, chart_area);
        let alert_lines: Vec<_> = recent_alerts.iter().map(|alert| build_alert_line(alert, now)).collect();
        frame.render_widget(Paragraph::new(alert_lines), alerts_area);
    }
}

fn draw_help_popup(frame: &mut Frame) {
    let area = frame.area().centered(Constraint::Length(62), Constraint::Length(15));
    let block = Block::bordered().title(" Help ").padding(Padding::horizontal(1));
    frame.render_widget(Clear, area);
    frame.render_widget(Paragraph::new(HELP_TEXT).block(block), area);
}

/// Builds a row of the session list, with the numeric cells right-aligned.
fn build_session_row(cells: [Line<'static>; 8]) -> Row<'static> {
    let [id, title, bar, size, limit, remaining_responses, cache_ttl, handoff] = cells;
    let numeric_cells = [size, limit, remaining_responses, cache_ttl].map(Line::right_aligned);
    Row::new([id, title, bar].into_iter().chain(numeric_cells).chain([handoff]))
}

fn format_title(status: &SessionStatus, show_client: bool, project_name: Option<&str>) -> String {
    let activity = status.get_activity().map(Activity::into);
    let client_name = show_client.then_some(status.client_directory.client.name);
    let parts = [activity, client_name, status.session.get_title_or_branch(), project_name];
    parts.into_iter().flatten().map(|part| simplify_emoji(&sanitize_line(part))).collect::<Vec<_>>().join(" · ")
}

fn build_alert_line(AlertWithDeliveries { alert, delivery_states }: &AlertWithDeliveries, now: Time) -> Line<'static> {
    let age = format_coarse_age(alert.raised_at, now);
    let rule_name = sanitize_line(&alert.rule_name);
    let size = format_integer_cell(alert.context_tokens);
    Line::from(format!("{age:>8}  {rule_name:<14} {size:>8}  {}", format_delivery_states(delivery_states)))
}

/// Formats the time since `time` without seconds, which would require a redraw every second.
fn format_coarse_age(time: Time, now: Time) -> String {
    if now - time < MINUTE { "just now".to_owned() } else { time::format_time_ago(time, now) }
}

/// Formats the time until the prompt cache expires, also without seconds.
fn format_coarse_cache_ttl(status: &SessionStatus, now: Time) -> String {
    match status.session.get_cache_expiry() {
        Some(expiry) if now < expiry && expiry - now < MINUTE => "<1m".to_owned(),
        _ => format_cache_ttl(status, now),
    }
}

/// Removes emoji joiners and modifiers, and replaces flags with their letters.
///
/// Terminals disagree on the width of these sequences, and a wrong width leaves stale characters on the screen.
fn simplify_emoji(text: &str) -> String {
    let simplify_character = |character: char| match character {
        '\u{200D}' | '\u{FE0F}' | '\u{20E3}' | '\u{1F3FB}'..='\u{1F3FF}' => None,
        '🇦'..='🇿' => char::from_u32(character as u32 - '🇦' as u32 + 'A' as u32),
        _ => Some(character),
    };
    text.chars().filter_map(simplify_character).collect()
}
