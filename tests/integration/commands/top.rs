//! The `top` command, run in a tmux terminal.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use unicode_width::UnicodeWidthStr;

use crate::support::{
    home::{BINARY_PATH, CommandOutput},
    *,
};

/// A private tmux server whose only pane runs `top`.
struct TopTerminal<'a> {
    home: &'a TestHome,
}

enum ExitTrigger {
    Key(&'static str),
    Signal(Signal),
}

impl<'a> TopTerminal<'a> {
    /// Starts `top` in a shell, which writes the files `pid`, and `before` and `after` with the `stty` settings.
    fn start(home: &'a TestHome) -> Self {
        let script =
            r#"stty -g > before; sh -c 'echo $$ > pid; exec "$0" top' "$0"; stty -g > after; echo "exited $?"; read x"#;
        let terminal = Self { home };
        terminal.run_tmux(&["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", script, BINARY_PATH]);
        terminal.wait_for_text("q quit");
        terminal
    }

    /// Runs tmux with `arguments`, and returns its stdout.
    fn run_tmux(&self, arguments: &[&str]) -> String {
        let mut command = self.home.build_command("tmux");
        command.env("LANG", "C.UTF-8").args(["-u", "-f", "/dev/null", "-S"]).arg(self.home.root_directory.join("tmux"));
        CommandOutput::capture(command.args(arguments), "").stdout
    }

    fn capture_screen(&self) -> String {
        self.run_tmux(&["capture-pane", "-p"])
    }

    /// Waits until the screen satisfies `predicate`, and returns that screen.
    #[track_caller]
    fn wait_for_screen(&self, description: &str, predicate: impl Fn(&str) -> bool) -> String {
        let mut screen = String::new();
        wait_until(description, || {
            screen = self.capture_screen();
            predicate(&screen)
        });
        screen
    }

    #[track_caller]
    fn wait_for_text(&self, text: &str) {
        self.wait_for_screen(text, |screen| screen.contains(text));
    }

    fn send_keys(&self, keys: &[&str]) {
        self.run_tmux(&[&["send-keys"], keys].concat());
    }

    fn send_signal(&self, signal: Signal) {
        let pid = self.home.read_file("shop/pid").trim().parse().unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
    }
}

impl Drop for TopTerminal<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.capture_screen());
        }
        self.run_tmux(&["kill-server"]);
    }
}

/// Returns true if `screen` was drawn for a terminal of `column_count` columns.
fn is_drawn_for_width(screen: &str, column_count: usize) -> bool {
    // A single column has no recognizable text.
    let is_single_column = column_count == 1;
    let has_size_warning = column_count < 80 && screen.contains("Too small");
    let has_full_width_header = screen.lines().any(|row| row.ends_with("running") && row.len() == column_count);
    is_single_column || has_size_warning || has_full_width_header
}

#[test]
fn redraws_on_session_updates_key_presses_and_resizes() {
    let home = TestHome::new();
    let _daemon = home.spawn_daemon();
    let terminal = TopTerminal::start(&home);
    terminal.wait_for_text("No sessions yet");

    let mut double_width_title_session = home.create_session();
    double_width_title_session
        .add_title("株の自動売買 🚀 とても長い題名がここに続きます")
        .set_model("claude-haiku-4-5");
    double_width_title_session.add_turns(&[120_111]).flush();
    let mut checkout_session = home.create_session();
    checkout_session.add_title("Checkout 🇯🇵").add_turns(&[500_111]).flush();
    home.create_session().add_title("a\u{1b}[2J\u{1b}]0;x\u{7}b").add_turns(&[100_111]).flush();
    let screen = terminal.wait_for_screen("three session rows", |screen| {
        screen.matches(",111").count() == 3 && screen.contains("limit 167k")
    });
    assert_contains_all(&screen, &["daemon running", "Checkout JP", "ab · shop", "─ 株", "LIMIT"]);
    let row_prefixes: Vec<_> =
        screen.lines().filter_map(|row| row.split_once(",111")).map(|(prefix, _)| prefix).collect();
    assert!(row_prefixes[0].ends_with("120"), "the session nearest to its limit must be first:\n{screen}");
    assert!(row_prefixes[1].ends_with("500"), "{screen}");
    assert!(row_prefixes.iter().all(|prefix| prefix.width() == row_prefixes[0].width()), "{screen}");

    checkout_session.add_turns(&[905_000]).flush();
    terminal.wait_for_screen("the alert", |screen| screen.contains("─ Checkout") && screen.contains("write-handoff"));

    for (keys, expected_text) in [(&["j"][..], "─ 株"), (&["Down"], "─ ab"), (&["k", "Up"], "─ Checkout")] {
        terminal.send_keys(keys);
        terminal.wait_for_text(expected_text);
    }

    checkout_session.add_auto_compaction(967_000).add_turns(&[90_000]).flush();
    terminal.wait_for_screen("the compaction of the selected session", |screen| {
        screen.contains("read-handoff") && screen.contains("▼ compaction")
    });

    for (keys, expected_text) in [
        (&["/", "q", "q"][..], "No session matches"),
        (&["BSpace", "BSpace", "株", "Enter"], "─ 株"),
        (&["?"], "select a session"),
        (&["x", "Escape"], "Checkout"),
    ] {
        terminal.send_keys(keys);
        terminal.wait_for_text(expected_text);
    }

    for (column_count, row_count) in [(140, 40), (20, 5), (1, 1), (100, 30)] {
        terminal.run_tmux(&["resize-window", "-x", &column_count.to_string(), "-y", &row_count.to_string()]);
        terminal.wait_for_screen("a redraw", |screen| is_drawn_for_width(screen, column_count));
    }
}

#[test]
fn restores_the_terminal_after_a_quit_key_or_signal() {
    let exit_triggers = [
        ExitTrigger::Key("q"),
        ExitTrigger::Key("C-c"),
        ExitTrigger::Signal(Signal::TERM),
        ExitTrigger::Signal(Signal::HUP),
    ];
    for trigger in exit_triggers {
        let home = TestHome::new();
        let terminal = TopTerminal::start(&home);

        match trigger {
            ExitTrigger::Key(key) => terminal.send_keys(&[key]),
            ExitTrigger::Signal(signal) => terminal.send_signal(signal),
        }

        terminal.wait_for_text("exited");
        assert_eq!(home.read_file("shop/after"), home.read_file("shop/before"));
        assert_eq!(terminal.run_tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
    }
}

#[test]
fn updates_without_a_daemon_and_respects_no_color() {
    for no_color in ["", "1"] {
        let mut home = TestHome::new();
        home.env.insert("NO_COLOR", no_color.into());
        fs::create_dir_all(home.claude_directory.join("projects")).unwrap();
        let terminal = TopTerminal::start(&home);
        let mut session = home.create_session();

        for (context_tokens, expected_text) in [(40_000, "1 response"), (41_000, "41,000")] {
            session.add_turns(&[context_tokens]).flush();
            terminal.wait_for_text(expected_text);
        }

        let screen = terminal.run_tmux(&["capture-pane", "-p", "-e"]);
        let has_color_codes = screen.contains("38;5;") || screen.contains("[32m");
        assert_eq!(has_color_codes, no_color.is_empty());
    }
}
