//! The `top` command, which runs the event loop of the live terminal view.

use std::{
    io::{self, IsTerminal},
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event},
};

use crate::{
    cli::context::CommandContext,
    config::AppPaths,
    daemon::{follow::TranscriptFollower, lock},
    domain::session::Session,
    reports::timeline::Timeline,
    status,
    ui::top::Screen,
    util::{runtime::build_runtime, signals, time::Time},
};

/// File events within this delay cause a single refresh.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(150);
/// The delay before the next refresh, after reading the transcripts has failed.
const REFRESH_RETRY_DELAY: Duration = Duration::from_secs(2);
const EVENT_QUEUE_CAPACITY: usize = 64;

enum LoopEvent {
    Terminal(Event),
    FilesChanged,
    Quit,
}

pub fn run(paths: &AppPaths) -> Result<()> {
    ensure!(io::stdout().is_terminal(), "top needs a terminal; `status` prints the same figures once");
    let context = CommandContext::load(paths)?;
    let (event_sender, event_receiver) = mpsc::sync_channel(EVENT_QUEUE_CAPACITY);
    let runtime = build_runtime()?;
    let signal_sender = event_sender.clone();
    signals::register_shutdown_handler(&runtime, signals::SighupPolicy::Handle, move || {
        _ = signal_sender.send(LoopEvent::Quit)
    })?;
    // `try_init` also installs a panic hook that restores the terminal.
    let result = match ratatui::try_init() {
        Ok(terminal) => run_event_loop(terminal, &context, paths, event_sender, &event_receiver),
        Err(error) => Err(error.into()),
    };
    _ = ratatui::try_restore();
    runtime.shutdown_background();
    result
}

fn run_event_loop(
    mut terminal: DefaultTerminal,
    context: &CommandContext,
    paths: &AppPaths,
    event_sender: SyncSender<LoopEvent>,
    event_receiver: &Receiver<LoopEvent>,
) -> Result<()> {
    spawn_input_thread(event_sender.clone());
    let mut follower =
        TranscriptFollower::new(&paths.data_dir, move || _ = event_sender.try_send(LoopEvent::FilesChanged));
    let mut screen = Screen::default();
    screen.searched_directories = context.list_searched_directories().join(" and ");
    let mut charted_session = None;
    let mut next_refresh_at = Instant::now();
    loop {
        let mut refresh_result = Ok(());
        if next_refresh_at <= Instant::now() {
            refresh_result = match follower.update_database(&context.database, &context.config) {
                Ok(poll_interval) => {
                    next_refresh_at = Instant::now() + poll_interval;
                    refresh_session_list(&mut screen, context, paths)
                }
                Err(error) => {
                    next_refresh_at = Instant::now() + REFRESH_RETRY_DELAY;
                    Err(error.into())
                }
            };
            screen.error_message = None;
        }
        let result = refresh_result.and_then(|()| load_selected_session(&mut screen, context, &mut charted_session));
        if let Err(error) = result {
            screen.error_message = Some(format!("{error:#}"));
        }
        terminal.draw(|frame| screen.draw(frame, Time::now()))?;

        // Wait until a terminal event requires a redraw, or the next refresh is due.
        while let Ok(event) = event_receiver.recv_timeout(next_refresh_at.saturating_duration_since(Instant::now())) {
            match event {
                LoopEvent::FilesChanged => next_refresh_at = next_refresh_at.min(Instant::now() + DEBOUNCE_DELAY),
                LoopEvent::Quit => return Ok(()),
                LoopEvent::Terminal(Event::Key(key)) => {
                    let should_continue = screen.handle_key(key);
                    if !should_continue {
                        return Ok(());
                    }
                    break;
                }
                LoopEvent::Terminal(_) => break,
            }
        }
    }
}

/// Forwards terminal events to `event_sender`, and sends `Quit` when the terminal can no longer be read.
fn spawn_input_thread(event_sender: SyncSender<LoopEvent>) {
    thread::spawn(move || {
        while let Ok(event) = event::read() {
            if event_sender.send(LoopEvent::Terminal(event)).is_err() {
                return;
            }
        }
        _ = event_sender.send(LoopEvent::Quit);
    });
}

fn refresh_session_list(screen: &mut Screen, context: &CommandContext, paths: &AppPaths) -> Result<()> {
    let statuses = context.load_recent_statuses()?;
    let (finished_batch_runs, row_statuses) = status::partition_finished_batch_runs(statuses, Time::now());
    screen.set_sessions(row_statuses, finished_batch_runs.len());
    screen.is_daemon_running = lock::find_running_daemon(&paths.data_dir).is_some();
    Ok(())
}

/// Loads the alerts of the selected session. Also loads the timeline if that session differs from `charted_session`.
fn load_selected_session(
    screen: &mut Screen,
    context: &CommandContext,
    charted_session: &mut Option<Session>,
) -> Result<()> {
    let Some(session) = screen.get_selected_status().map(|status| status.session.clone()) else { return Ok(()) };
    screen.alerts = context.database.list_alerts(Some(&session.id))?;
    if charted_session.as_ref() != Some(&session) {
        screen.timeline = Timeline::load(&context.database, &session)?;
        *charted_session = Some(session);
    }
    Ok(())
}
