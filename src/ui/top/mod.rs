//! The state and the key bindings of `top`.

mod draw;

use ratatui::{
    crossterm::event::{KeyCode, KeyEvent, KeyEventKind, KeyModifiers},
    widgets::TableState,
};

use crate::{
    db::alerts::AlertWithDeliveries, reports::timeline::Timeline, status::SessionStatus, ui::session_location,
};

const PAGE_SCROLL_ROWS: isize = 10;

#[derive(Default)]
pub struct Screen {
    /// Sorted by context size as a share of the limit, in descending order.
    statuses: Vec<SessionStatus>,
    finished_batch_count: usize,
    pub is_daemon_running: bool,
    /// The directories that were searched for transcripts, formatted for display.
    pub searched_directories: String,
    pub error_message: Option<String>,
    /// The timeline of the selected session.
    pub timeline: Timeline,
    /// The alerts of the selected session.
    pub alerts: Vec<AlertWithDeliveries>,
    /// An ID rather than an index, so that sorting does not change the selection. `None` selects the first row.
    selected_session_id: Option<String>,
    filter_text: String,
    /// Instructions for opening the selected session, shown until the next key press.
    open_instructions: Option<String>,
    input_mode: InputMode,
    table_state: TableState,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum InputMode {
    #[default]
    Normal,
    EditFilter,
    Help,
}

impl Screen {
    pub fn set_sessions(&mut self, mut statuses: Vec<SessionStatus>, finished_batch_count: usize) {
        let get_usage = |status: &SessionStatus| status.get_usage_ratio().unwrap_or(0.0);
        statuses.sort_by(|left, right| get_usage(right).total_cmp(&get_usage(left)));
        self.statuses = statuses;
        self.finished_batch_count = finished_batch_count;
    }

    fn get_filtered_statuses(&self) -> Vec<&SessionStatus> {
        let filter = self.filter_text.to_lowercase();
        let matches_filter = |status: &&SessionStatus| {
            let session = &status.session;
            let fields = [
                Some(session.id.as_str()),
                session.title(),
                session.metadata.working_directory.as_deref(),
                session.metadata.branch.as_deref(),
            ];
            fields.into_iter().flatten().any(|field| field.to_lowercase().contains(&filter))
        };
        self.statuses.iter().filter(matches_filter).collect()
    }

    fn get_selected_index(&self) -> usize {
        let selected_id = self.selected_session_id.as_ref();
        self.get_filtered_statuses().iter().position(|status| Some(&status.session.id) == selected_id).unwrap_or(0)
    }

    pub fn get_selected_status(&self) -> Option<&SessionStatus> {
        self.get_filtered_statuses().get(self.get_selected_index()).copied()
    }

    /// Applies `key` to the state. Returns false if the program should exit.
    pub fn handle_key(&mut self, key: KeyEvent) -> bool {
        // Windows reports key releases too.
        if key.kind == KeyEventKind::Release {
            return true;
        }
        self.open_instructions = None;
        if key.modifiers == KeyModifiers::CONTROL {
            return key.code != KeyCode::Char('c');
        }
        match (self.input_mode, key.code) {
            (InputMode::Normal, KeyCode::Char('q')) => return false,
            (InputMode::Help, _) | (InputMode::EditFilter, KeyCode::Enter) => self.input_mode = InputMode::Normal,
            (InputMode::EditFilter, KeyCode::Char(character)) => self.filter_text.push(character),
            (InputMode::EditFilter, KeyCode::Backspace) => _ = self.filter_text.pop(),
            (_, KeyCode::Enter) => self.open_selected_session(),
            (_, KeyCode::Esc) => self.reset_filter(InputMode::Normal),
            (_, KeyCode::Char('/')) => self.reset_filter(InputMode::EditFilter),
            (_, KeyCode::Char('?')) => self.input_mode = InputMode::Help,
            (_, KeyCode::Down | KeyCode::Char('j')) => self.move_selection(1),
            (_, KeyCode::Up | KeyCode::Char('k')) => self.move_selection(-1),
            (_, KeyCode::PageDown) => self.move_selection(PAGE_SCROLL_ROWS),
            (_, KeyCode::PageUp) => self.move_selection(-PAGE_SCROLL_ROWS),
            (_, KeyCode::End | KeyCode::Char('G')) => self.move_selection(isize::MAX),
            (_, KeyCode::Home | KeyCode::Char('g')) => self.move_selection(isize::MIN),
            _ => {}
        }
        true
    }

    /// Switches to the tmux pane of the selected session, or shows instructions if that is not possible.
    fn open_selected_session(&mut self) {
        let Some(status) = self.get_selected_status() else { return };
        self.open_instructions = session_location::locate_session(status).switch_to_pane().err();
    }

    fn reset_filter(&mut self, input_mode: InputMode) {
        self.filter_text.clear();
        self.input_mode = input_mode;
    }

    fn move_selection(&mut self, row_offset: isize) {
        let statuses = self.get_filtered_statuses();
        let target_index = self.get_selected_index().saturating_add_signed(row_offset);
        let target = statuses.get(target_index).or(statuses.last());
        self.selected_session_id = target.map(|status| status.session.id.clone());
    }
}
