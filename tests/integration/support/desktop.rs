//! Runs the notification server dunst on a private X display and a private D-Bus session bus.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use super::{TestHome, Transcript, home::ChildGuard, wait_until};

pub struct Desktop {
    pub notification_server: Option<ChildGuard>,
    _bus: ChildGuard,
    _display: ChildGuard,
}

/// Spawns `command`, and returns the process with the first line of its stdout.
fn spawn_and_read_line(command: &mut Command) -> (ChildGuard, String) {
    let spawn_result = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut child = spawn_result
        .unwrap_or_else(|error| panic!("{command:?}: {error}; run scripts/test to install the test dependencies"));
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (ChildGuard(child), line.trim().to_owned())
}

impl Desktop {
    pub fn start(home: &mut TestHome) -> Self {
        let mut desktop = Self::start_without_notification_server(home);
        desktop.start_notification_server(home);
        desktop
    }

    pub fn start_without_notification_server(home: &mut TestHome) -> Self {
        let (display, display_number) =
            spawn_and_read_line(home.build_command("Xvfb").args(["-displayfd", "1", "-nolisten", "tcp", "-noreset"]));
        // The config lists no service directories, so the bus cannot auto-start a notification server.
        let config_path = home.write_file(
            "bus.conf",
            r#"<busconfig><listen>unix:tmpdir=/tmp</listen>
               <policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>
               </busconfig>"#,
        );
        let (bus, bus_address) = spawn_and_read_line(
            home.build_command("dbus-daemon").arg("--config-file").arg(config_path).arg("--print-address"),
        );
        home.env.insert("DISPLAY", format!(":{display_number}").into());
        home.env.insert("DBUS_SESSION_BUS_ADDRESS", bus_address.into());
        Self { notification_server: None, _bus: bus, _display: display }
    }

    pub fn start_notification_server(&mut self, home: &TestHome) {
        let config_path = home.write_file("dunstrc", "[global]\nmarkup = full\nstack_duplicates = false\n");
        let log_file =
            File::options().create(true).append(true).open(home.root_directory.join("notifications.log")).unwrap();
        let mut dunst = home.build_command("dunst");
        dunst.arg("-config").arg(config_path).arg("-print").stdout(log_file).stderr(Stdio::null());
        self.notification_server = Some(ChildGuard(dunst.spawn().unwrap()));
        wait_until("dunst", || home.build_command("dunstctl").arg("count").output().unwrap().status.success());
    }
}

impl Drop for Desktop {
    /// Sends SIGTERM, not SIGKILL, so that the bus and the display server remove their sockets.
    fn drop(&mut self) {
        self.notification_server = None;
        for process in [&mut self._bus, &mut self._display] {
            process.send_signal(rustix::process::Signal::TERM);
            _ = process.0.wait();
        }
    }
}

/// Returns the value of the line `name: value` in a dunst log entry.
pub fn get_notification_field<'a>(notification: &'a str, name: &str) -> &'a str {
    notification.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(": ")).unwrap()
}

impl TestHome {
    /// Returns true if `notification` is in dunst's history, which lists the closed notifications.
    pub fn is_notification_closed(&self, notification: &str) -> bool {
        let stdout = self.build_command("dunstctl").arg("history").output().unwrap().stdout;
        let history: serde_json::Value = serde_json::from_slice(&stdout).unwrap();
        let id: i64 = get_notification_field(notification, "id").parse().unwrap();
        history["data"][0].as_array().unwrap().iter().any(|entry| entry["id"]["data"] == id)
    }

    #[track_caller]
    pub fn wait_until_notification_closed(&self, notification: &str) {
        wait_until("the notification to close", || self.is_notification_closed(notification));
    }

    pub fn count_displayed_notifications(&self) -> usize {
        let output = self.build_command("dunstctl").args(["count", "displayed"]).output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()
    }

    /// Returns dunst's log entry for each notification about `session`.
    pub fn list_notifications(&self, session: &Transcript) -> Vec<String> {
        let log = fs::read_to_string(self.root_directory.join("notifications.log")).unwrap_or_default();
        let complete_entries = log.split_inclusive("\n}\n").filter(|entry| entry.ends_with("\n}\n"));
        complete_entries.filter(|entry| entry.contains(&session.id[..8])).map(str::to_owned).collect()
    }

    /// Flushes `session`, and asserts that it has had exactly one notification for each of `summary_prefixes`, in order.
    ///
    /// Returns the log entries of these notifications.
    #[track_caller]
    pub fn assert_notifications(&self, session: &mut Transcript, summary_prefixes: &[&str]) -> Vec<String> {
        session.flush();
        wait_until(&format!("{summary_prefixes:?}"), || {
            self.list_notifications(session).len() >= summary_prefixes.len()
        });
        // Alerts are delivered in order, so an alert for a later session proves that none is pending for `session`.
        let mut later_session = self.create_session();
        later_session.add_turns(&[960_000]).flush();
        wait_until("an alert for a later session", || !self.list_notifications(&later_session).is_empty());
        let notifications = self.list_notifications(session);
        assert_eq!(notifications.len(), summary_prefixes.len(), "{notifications:#?}");
        for (entry, prefix) in notifications.iter().zip(summary_prefixes) {
            assert!(entry.contains(&format!("summary: '{prefix}")), "expected summary prefix {prefix:?} in {entry}");
        }
        notifications
    }
}
