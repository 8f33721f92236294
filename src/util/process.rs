//! Queries the operating system about processes.

use super::time::Time;

/// Distinguishes a process from a later one that reuses its PID.
#[derive(Default)]
pub struct ProcessStartTime<'a> {
    /// The start time in clock ticks since boot. Used on Linux.
    pub ticks: Option<&'a str>,
    /// An upper bound on the start time. Used on other systems.
    pub upper_bound: Option<Time>,
}

/// Returns whether `pid` is a live process that matches `start_time`.
#[cfg(target_os = "linux")]
pub fn is_running(pid: u32, start_time: &ProcessStartTime) -> bool {
    let Ok(stat) = std::fs::read(format!("/proc/{pid}/stat")) else { return false };
    // The command name may contain any character, so fields are counted from its closing parenthesis: see proc(5).
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<&str> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
    let is_zombie = fields.first() == Some(&"Z");
    !is_zombie && start_time.ticks.is_none_or(|ticks| fields.get(19) == Some(&ticks))
}

#[cfg(target_os = "linux")]
pub fn get_arguments(pid: u32) -> Vec<String> {
    let command_line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&command_line).split('\0').map(str::to_owned).collect()
}

/// Returns an identifier of the current boot and PID namespace, or an empty string on systems without `/proc`.
pub fn get_namespace_id() -> String {
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    boot_id + &std::fs::read_link("/proc/self/ns/pid").unwrap_or_default().to_string_lossy()
}

/// Returns the PID and program name of each ancestor of this process, starting with its parent.
pub fn list_ancestors() -> impl Iterator<Item = (u32, String)> {
    // PID reuse during the traversal could create a cycle. Real process trees are far shallower.
    const MAX_DEPTH: usize = 64;
    std::iter::successors(get_parent_pid(std::process::id()), |&pid| get_parent_pid(pid))
        .take(MAX_DEPTH)
        .map(|pid| (pid, get_program_name(pid)))
}

fn get_program_name(pid: u32) -> String {
    get_arguments(pid).first().map(|path| super::text::get_basename(path).to_owned()).unwrap_or_default()
}

#[cfg(target_os = "linux")]
fn get_parent_pid(pid: u32) -> Option<u32> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let parent_field = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    parent_field.trim().parse().ok().filter(|&parent_pid| parent_pid > 0)
}

#[cfg(not(target_os = "linux"))]
fn get_parent_pid(pid: u32) -> Option<u32> {
    inspect_process(pid, |process| process.parent().map(sysinfo::Pid::as_u32)).flatten()
}

/// Returns the name of the terminal on the standard input of `pid`, such as `pts/3`. Requires `/proc`.
pub fn get_terminal_name(pid: u32) -> Option<String> {
    let stdin_path = std::fs::read_link(format!("/proc/{pid}/fd/0")).ok()?;
    let name = stdin_path.to_str()?.strip_prefix("/dev/")?;
    (name.starts_with("pts") || name.starts_with("tty")).then(|| name.to_owned())
}

#[cfg(not(target_os = "linux"))]
pub fn get_arguments(pid: u32) -> Vec<String> {
    inspect_process(pid, |process| {
        process.cmd().iter().map(|argument| argument.to_string_lossy().into_owned()).collect()
    })
    .unwrap_or_default()
}

#[cfg(not(target_os = "linux"))]
pub fn is_running(pid: u32, start_time: &ProcessStartTime) -> bool {
    let started = inspect_process(pid, |process| Time(process.start_time() as i64 * super::time::SECOND));
    started.is_some_and(|started| start_time.upper_bound.is_none_or(|bound| started <= bound + super::time::MINUTE))
}

#[cfg(not(target_os = "linux"))]
fn inspect_process<T>(pid: u32, read: impl FnOnce(&sysinfo::Process) -> T) -> Option<T> {
    use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
    let pid = Pid::from_u32(pid);
    let mut system = System::new().ok()?;
    let refresh_kind = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, refresh_kind);
    system.process(pid).map(read)
}

/// Returns the path by which this executable was invoked, or else its canonical path.
///
/// A package manager's symlink is preferred because it outlives the versioned directory that it points to.
pub fn get_executable_path() -> std::io::Result<std::path::PathBuf> {
    let canonical_path = dunce::canonicalize(std::env::current_exe()?)?;
    let invoked_path = std::env::args_os().next().and_then(|name| std::path::absolute(which::which(name).ok()?).ok());
    let verified_path =
        invoked_path.filter(|path| dunce::canonicalize(path).is_ok_and(|target| target == canonical_path));
    Ok(verified_path.unwrap_or(canonical_path))
}
