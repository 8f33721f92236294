//! File permissions, secret redaction, stdin handling and child process cleanup.

use std::{
    fs::{self, Permissions},
    io::Write,
    os::{
        fd::OwnedFd,
        unix::{fs::PermissionsExt, net::UnixStream},
    },
    path::Path,
    process::{ExitStatus, Stdio},
};

use crate::support::{home::BINARY_PATH, *};

fn read_permission_bits(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

/// Runs `check --since 1h` with `socket` as its stdin.
fn run_check_with_socket(home: &TestHome, socket: UnixStream) -> ExitStatus {
    let mut command = home.build_command(BINARY_PATH);
    command.args(["check", "--since", "1h"]).stdin(OwnedFd::from(socket)).stdout(Stdio::null()).stderr(Stdio::null());
    command.status().unwrap()
}

#[test]
fn new_files_are_private_in_a_data_directory_that_stays_shared() {
    let home = TestHome::new();
    fs::create_dir_all(&home.data_directory).unwrap();
    fs::set_permissions(&home.data_directory, Permissions::from_mode(0o775)).unwrap();
    let mut session = home.create_session();
    session.add_turns(&[40_000]);

    home.get_handoff_path(&mut session);
    home.run_cli_ok(&["config", "init"]);

    assert_eq!(read_permission_bits(&home.data_directory), 0o775);
    assert_eq!(read_permission_bits(&home.data_directory.join("ledger.db")), 0o600);
    assert_eq!(read_permission_bits(&home.data_directory.join("handoffs")), 0o700);
    assert_eq!(read_permission_bits(&home.config_path), 0o600);
}

#[cfg(target_os = "linux")]
#[test]
fn output_omits_command_arguments_and_urls_in_the_wrong_config_key() {
    let home = TestHome::new();
    for config in [
        "[channels.phone]\ntype = 'https://ntfy.test/heron'",
        "[channels]\nphone = 'https://ntfy.test/heron'",
        "[channels.phone]\ntype = 'ntfy'\nurl_file = 'https://ntfy.test/heron'",
        "[channels.command]\ncommand = 'false --token heron'",
        "[channels.command]\ncommand = ['false', '--token', 'heron']",
    ] {
        home.write_config(config);
        for arguments in [&["config"][..], &["config", "--json"], &["doctor", "--notify"]] {
            let output = home.run_cli(arguments);
            assert_contains_none(&(output.stdout + &output.stderr), &["heron"]);
        }
    }
}

#[test]
fn check_exits_with_code_2_on_a_usage_error_that_contains_the_word_hook() {
    let home = TestHome::new();

    let output = home.run_cli(&["check", "--project", "hook", "--unknown-flag"]);

    assert_eq!(output.exit_code, 2);
}

#[test]
fn check_does_not_block_on_an_idle_stdin_socket() {
    let home = TestHome::new();
    home.create_session().add_turns(&[40_000]).flush();
    let (_idle_writer, reader) = UnixStream::pair().unwrap();

    let exit_status = run_check_with_socket(&home, reader);

    assert!(exit_status.success());
}

#[test]
fn check_evaluates_only_the_session_named_on_a_stdin_socket() {
    let home = TestHome::new();
    let mut passing_session = home.create_session();
    passing_session.add_turns(&[40_000]).flush();
    home.create_session().add_turns(&[40_000]).add_auto_compaction(41_000).flush();
    let (mut writer, reader) = UnixStream::pair().unwrap();
    write!(writer, "{}", json!({"type": "result", "session_id": passing_session.id})).unwrap();
    drop(writer);

    let exit_status = run_check_with_socket(&home, reader);

    assert!(exit_status.success());
}

#[cfg(target_os = "linux")]
#[test]
fn command_channel_timeout_kills_child_processes() {
    let home = TestHome::new();
    home.write_config(
        "[channels.command]\ncommand = ['sh', '-c', 'sleep 600 & echo $! > ~/child; wait']\ntimeout = '1s'",
    );

    home.run_cli(&["doctor", "--notify"]);

    let child_pid: u32 = home.read_file("child").trim().parse().unwrap();
    wait_until("the child process to be gone or a zombie", || {
        fs::read_to_string(format!("/proc/{child_pid}/stat")).map_or(true, |stat| stat.contains(") Z"))
    });
}
