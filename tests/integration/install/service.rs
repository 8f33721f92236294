//! The `service` command, against mock systemd, launchd and Task Scheduler programs.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use crate::support::{
    desktop::Desktop,
    home::{BINARY_PATH, ChildGuard, CommandOutput},
    *,
};

const UNIT_PATH: &str = "config/systemd/user/context-watch.service";
/// The file in the home directory to which the mock appends the arguments of each call.
const CALL_LOG_PATH: &str = "calls";
/// The variables that a service manager passes on, so that the daemon can reach the desktop session.
const DESKTOP_VARIABLES: [&str; 2] = ["DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"];

/// Specifies when and how the mock service manager starts the daemon.
struct StartTrigger {
    /// The daemon starts once the call log contains this text.
    call_log_substring: &'static str,
    /// Builds the daemon's command from the installed service definition.
    load_command: fn(&TestHome) -> Command,
}

const SYSTEMD_START_TRIGGER: StartTrigger =
    StartTrigger { call_log_substring: "restart", load_command: load_systemd_command };
const LAUNCHD_START_TRIGGER: StartTrigger =
    StartTrigger { call_log_substring: "loaded", load_command: load_launchd_command };
const TASK_SCHEDULER_START_TRIGGER: StartTrigger =
    StartTrigger { call_log_substring: "/Run", load_command: load_task_command };

/// A temporary home with a copy of the binary and a mock service manager, because a real manager cannot run in tests.
struct ServiceFixture {
    daemon: Option<ChildGuard>,
    home: TestHome,
    binary_path: PathBuf,
}

impl ServiceFixture {
    /// Mocks the program `manager_name`. `case_arms` is the body of a shell `case` on the mock's arguments.
    fn new(manager_name: &str, case_arms: &str) -> Self {
        let mut home = TestHome::with_directory_name("my 100% R&D $HOME 設定");
        let script = format!("echo \"$*\" >> \"$HOME/{CALL_LOG_PATH}\"\ncase \"$*\" in\n{case_arms}\nesac");
        home.install_stub_program(manager_name, &script);
        home.env.extend([("USERNAME", "dev".into()), ("USERDOMAIN", "PC".into())]);
        fs::create_dir(home.root_directory.join("run")).unwrap();
        let binary_path = home.root_directory.join("context-watch");
        home.install_executable(BINARY_PATH.as_ref(), &binary_path);
        Self { daemon: None, home, binary_path }
    }

    fn run_service_command(&self, arguments: &[&str]) -> CommandOutput {
        CommandOutput::capture(self.home.build_command(&self.binary_path).arg("service").args(arguments), "")
    }

    /// Runs `service` with `arguments` while simulating the service manager.
    ///
    /// Stops the daemon once the call log contains `stop_call_text`, and then starts it according to `start_trigger`.
    fn run_with_manager(
        &mut self,
        arguments: &[&str],
        stop_call_text: &str,
        start_trigger: Option<StartTrigger>,
    ) -> CommandOutput {
        let Self { daemon, home, binary_path } = self;
        _ = fs::remove_file(home.root_directory.join(CALL_LOG_PATH));
        thread::scope(|scope| {
            let command_thread = scope
                .spawn(|| CommandOutput::capture(home.build_command(&*binary_path).arg("service").args(arguments), ""));
            wait_until(stop_call_text, || home.read_file(CALL_LOG_PATH).contains(stop_call_text));
            *daemon = None;
            if let Some(StartTrigger { call_log_substring: call_text, load_command }) = start_trigger {
                wait_until(call_text, || home.read_file(CALL_LOG_PATH).contains(call_text));
                let mut command = load_command(home);
                command.envs(home.env.iter().filter(|(name, _)| DESKTOP_VARIABLES.contains(name)));
                command.env("HOME", home.root_directory.join("other"));
                *daemon = Some(ChildGuard(command.stderr(Stdio::null()).spawn().unwrap()));
            }
            command_thread.join().unwrap()
        })
    }

    /// Returns the arguments of each call to the mock, with the home directory replaced by `~`.
    fn read_manager_calls(&self) -> Vec<String> {
        let root = self.home.root_directory.to_str().unwrap();
        self.home.read_file(CALL_LOG_PATH).lines().map(|call| call.replace(root, "~")).collect()
    }

    fn has_unit_file(&self) -> bool {
        self.home.root_directory.join(UNIT_PATH).exists()
    }
}

/// Returns a command that runs `argv` with an empty environment.
fn build_command(argv: &[String]) -> Command {
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).env_clear();
    command
}

fn load_systemd_command(home: &TestHome) -> Command {
    let unit = home.read_file(UNIT_PATH).replace("%%", "%");
    let parse_directive = |prefix| {
        let value = unit.lines().find_map(|line| line.strip_prefix(prefix)).unwrap();
        shlex::split(value).unwrap()
    };
    let mut argv = parse_directive("ExecStart=");
    for argument in &mut argv[1..] {
        *argument = argument.replace("$$", "$");
    }
    let mut command = build_command(&argv);
    command.envs(parse_directive("Environment=").iter().map(|assignment| assignment.split_once('=').unwrap()));
    command
}

fn load_launchd_command(home: &TestHome) -> Command {
    let plist: serde_json::Value =
        plist::from_file(home.root_directory.join("Library/LaunchAgents/context-watch.plist")).unwrap();
    assert_json_includes(
        &plist,
        json!({"Label": "context-watch", "RunAtLoad": true, "KeepAlive": {"SuccessfulExit": false}}),
    );
    let argv: Vec<String> = serde_json::from_value(plist["ProgramArguments"].clone()).unwrap();
    build_command(&argv)
}

fn load_task_command(home: &TestHome) -> Command {
    let bytes = fs::read(home.data_directory.join("task.xml")).unwrap();
    assert_eq!(bytes[..2], [0xFF, 0xFE], "task.xml must start with a UTF-16LE byte order mark");
    let xml = context_watch::util::files::decode_text(&bytes);
    let document = roxmltree::Document::parse(&xml).unwrap();
    let get_element_text =
        |tag_name| document.descendants().find(|node| node.tag_name().name() == tag_name).unwrap().text().unwrap();
    assert_eq!(get_element_text("UserId"), r"PC\dev");
    assert_eq!(get_element_text("RunLevel"), "LeastPrivilege");
    let command_line = get_element_text("Arguments").strip_prefix("--headless ").unwrap();
    build_command(&shlex::split(command_line).unwrap())
}

/// Simulates an upgrade by appending the line `new` to the executable at `path`.
fn append_to_executable(home: &TestHome, path: &Path) -> CommandOutput {
    CommandOutput::capture(home.build_command("sh").args(["-c", "echo new >> \"$0\""]).arg(path), "")
}

#[test]
fn systemd_unit_is_installed_verified_started_and_removed() {
    // These subcommands need no running manager, so the real `systemctl` handles them.
    let case_arms = r#"*" enable "*|*disable*|*is-enabled*) exec /usr/bin/systemctl "$@";;"#;
    let mut fixture = ServiceFixture::new("systemctl", case_arms);
    let _desktop = Desktop::start(&mut fixture.home);

    let dry_run_output = fixture.run_service_command(&["install", "--dry-run"]).expect_success();
    assert_contains_all(&dry_run_output, &["Would write", "ExecStart="]);
    assert!(fixture.read_manager_calls().is_empty());
    assert!(!fixture.has_unit_file());
    assert_eq!(fixture.run_service_command(&["status"]).exit_code, 1);

    // The second install upgrades the running service.
    for _ in 0..2 {
        let install_output =
            fixture.run_with_manager(&["install"], "restart", Some(SYSTEMD_START_TRIGGER)).expect_success();
        assert_contains_all(&install_output, &["is running", "journalctl"]);
        let expected_calls =
            ["show-environment", &format!("enable ~/{UNIT_PATH}"), "daemon-reload", "restart context-watch.service"];
        assert_eq!(fixture.read_manager_calls(), expected_calls.map(|call| format!("--user {call}")));
    }

    let home = &fixture.home;
    let mut verify_command = home.build_command("systemd-analyze");
    verify_command.args(["--user", "verify", "--recursive-errors=no"]).arg(home.root_directory.join(UNIT_PATH));
    CommandOutput::capture(&mut verify_command, "").expect_success();
    let enablement_link = home.root_directory.join("config/systemd/user/default.target.wants/context-watch.service");
    assert!(enablement_link.exists());

    let mut session = home.create_session();
    session.add_turns(&[905_000]);
    home.assert_notifications(&mut session, &["Write the handoff"]);
    let status_output = fixture.run_service_command(&["status"]).expect_success();
    assert_contains_all(&status_output, &["running", "starts at log-in"]);

    let uninstall_output = fixture.run_with_manager(&["uninstall"], "stop", None).expect_success();
    assert_contains_all(&uninstall_output, &["database stays"]);
    assert!(!enablement_link.is_symlink());
    assert!(!fixture.has_unit_file());
    assert!(fixture.home.data_directory.join("ledger.db").exists());

    let second_uninstall_output = fixture.run_service_command(&["uninstall"]).expect_success();
    assert_contains_all(&second_uninstall_output, &["not installed"]);
}

#[test]
fn launchd_install_retries_a_failed_bootstrap() {
    let case_arms = r#"bootout*) exit 3;;
        bootstrap*) [ -e "$HOME/tried" ] || { touch "$HOME/tried"; exit 5; }; echo loaded >> "$HOME/calls";;"#;
    let mut fixture = ServiceFixture::new("launchctl", case_arms);

    fixture
        .run_with_manager(&["install", "--manager", "launchd"], "bootout", Some(LAUNCHD_START_TRIGGER))
        .expect_success();
    let domain = format!("gui/{}", rustix::process::getuid().as_raw());
    let bootstrap_call = format!("bootstrap {domain} ~/Library/LaunchAgents/context-watch.plist");
    let expected_calls = [
        &format!("print {domain}"),
        &format!("bootout {domain}/context-watch"),
        &format!("enable {domain}/context-watch"),
        &bootstrap_call,
        &bootstrap_call,
        "loaded",
    ];
    assert_eq!(fixture.read_manager_calls(), expected_calls);

    fixture.home.create_session().add_turns(&[905_000]).flush();
    wait_until("the alert in the service log", || {
        fixture.home.read_file("data/context-watch/daemon.log").contains("905,000")
    });
}

#[test]
fn windows_task_is_created_upgraded_while_running_and_deleted() {
    let mut fixture = ServiceFixture::new("schtasks", "");
    let install_arguments = ["install", "--manager", "task-scheduler"];
    let format_call = |action: &str| format!("{action} /TN context-watch (dev)");

    fixture.run_with_manager(&install_arguments, "/End", Some(TASK_SCHEDULER_START_TRIGGER)).expect_success();
    let create_call = format_call("/Create") + " /F /XML ~/data/context-watch/task.xml";
    assert_eq!(fixture.read_manager_calls(), [create_call, format_call("/End"), format_call("/Run")]);

    // Like Windows, Linux rejects a write to a running executable.
    let service_binary_path = fixture.home.data_directory.join("context-watch-service.exe");
    let write_error = append_to_executable(&fixture.home, &service_binary_path).stderr;
    assert_contains_all(&write_error, &["busy"]);

    append_to_executable(&fixture.home, &fixture.binary_path).expect_success();
    fixture.run_with_manager(&install_arguments, "/End", Some(TASK_SCHEDULER_START_TRIGGER)).expect_success();
    assert!(fs::read(&service_binary_path).unwrap().ends_with(b"new\n"));

    fixture.run_with_manager(&["uninstall", "--manager", "task-scheduler"], "/End", None).expect_success();
    assert!(!service_binary_path.exists());
    assert_eq!(fixture.read_manager_calls()[..2], [format_call("/End"), format_call("/Delete") + " /F"]);
}

#[test]
fn failed_install_reports_the_cause_and_a_fix() {
    for (case_arms, expected_errors, expects_unit_file) in [
        ("*) echo 'Failed to connect to bus' >&2; exit 1;;", ["no service manager", "nohup"], false),
        ("*restart*) echo 'Unit is masked' >&2; exit 1;;", ["systemctl --user restart", "Unit is masked"], true),
        ("", ["did not start", "journalctl"], true),
    ] {
        let fixture = ServiceFixture::new("systemctl", case_arms);

        let output = fixture.run_service_command(&["install"]);

        assert_contains_all(&output.stderr, &expected_errors);
        assert_eq!(output.exit_code, 1);
        assert_eq!(fixture.has_unit_file(), expects_unit_file);
    }
}

#[test]
fn install_reports_a_manually_started_daemon() {
    let fixture = ServiceFixture::new("systemctl", "");
    let _daemon = fixture.home.spawn_daemon();

    let output = fixture.run_service_command(&["install"]);

    assert_contains_all(&output.stderr, &["started by hand"]);
}
