#!/usr/bin/env bash
# The part of test_systemd.py that runs in the guest. It covers `setup`, a replaced binary, a crash, SIGHUP, an invalid
# config, a deleted binary and `uninstall`. The binary under test is ./context-watch.
set -euo pipefail

get_unit_property() { as-dev systemctl --user show --value -p "$1" context-watch; }

# assert_within_timeout DESCRIPTION COMMAND...: retries COMMAND 100 times, then fails and prints the journal.
assert_within_timeout() {
    for _ in $(seq 100); do
        "${@:2}" && echo "ok    $1" && return
        sleep 0.3
    done
    echo "FAIL  $1"
    journalctl --no-pager -n 20
    exit 1
}

has_new_process() {
    [[ $(get_unit_property MainPID) != 0 && $(get_unit_property MainPID) != "$previous_pid" ]] &&
        as-dev "$installed_binary" service status >/dev/null
}
is_in_state() { [[ $(get_unit_property SubState) == "$1" ]]; }
install_binary() { as-dev install -D context-watch "$installed_binary"; }
# No notification server runs, so the `doctor` check at the end of `setup` fails.
run_setup() { as-dev "$installed_binary" setup >/dev/null || true; }

config_path=/home/dev/.config/context-watch/config.toml
unit_directory=/home/dev/.config/systemd/user
as-dev mkdir -p /home/dev/.claude/projects /home/dev/.config/context-watch

previous_pid=0
installed_binary=/home/dev/bin/context-watch
install_binary
run_setup
assert_within_timeout "setup starts the service" has_new_process

previous_pid=$(get_unit_property MainPID)
install_binary
run_setup
assert_within_timeout "setup restarts the service after the binary is replaced" has_new_process

previous_pid=$(get_unit_property MainPID)
installed_binary="/home/dev/dev's tools/context-watch"
install_binary
run_setup
assert_within_timeout "the service starts from a path with an apostrophe" has_new_process
assert_within_timeout "NoNewPrivs is not set" grep -q 'NoNewPrivs:.0' "/proc/$(get_unit_property MainPID)/status"

previous_pid=$(get_unit_property MainPID)
kill -KILL "$previous_pid"
assert_within_timeout "the service restarts after SIGKILL" has_new_process

echo '[alerts.write-handof' | as-dev tee "$config_path" >/dev/null
previous_pid=$(get_unit_property MainPID)
kill -HUP "$previous_pid"
assert_within_timeout "the service restarts after SIGHUP with an invalid config" has_new_process
rm "$config_path"

rm "$installed_binary"
kill -KILL "$(get_unit_property MainPID)"
assert_within_timeout "restarts stop after the binary is deleted" is_in_state failed

install_binary
as-dev "$installed_binary" uninstall >/dev/null
assert_within_timeout "uninstall removes the unit" test ! -e "$unit_directory/context-watch.service"
assert_within_timeout "uninstall disables the unit" \
    test ! -L "$unit_directory/default.target.wants/context-watch.service"
