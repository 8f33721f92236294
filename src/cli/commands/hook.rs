//! The `hook` and `statusline` commands, which the client calls. They always exit with 0, and log errors for `doctor`.

use std::{
    cell::RefCell,
    env,
    io::{self, IsTerminal, Read, Write},
    panic::{self, AssertUnwindSafe},
};

use anyhow::{Result, anyhow, ensure};

use crate::{
    cli::output,
    clients::{self, Client, hooks::HookRequest},
    config::{AppPaths, Config},
    daemon::lock,
    hook::{self, invocation::HookInvocation},
    ui::statusline,
    util::{lines::MAX_LINE_BYTES, time::Time},
};

#[derive(clap::Args)]
pub struct Args {
    /// Page of the restored context to print, if the client runs several hook entries in parallel
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u8).range(1..))]
    page: Option<u8>,
    /// Number of hook entries that the client runs; defaults to 10
    #[arg(long, value_name = "COUNT", requires = "page", value_parser = clap::value_parser!(u8).range(1..))]
    pages: Option<u8>,
}

pub fn run_hook(args: &Args, paths: &AppPaths) {
    handle_request("hook", paths, |mut invocation| {
        invocation.page_number = args.page.map(usize::from);
        invocation.page_count = args.pages.map(usize::from);
        let is_ssh_session = env::var_os("SSH_CONNECTION").is_some();
        invocation.should_alert_in_terminal = is_ssh_session || lock::find_running_daemon(&paths.data_dir).is_none();
        invocation.run()
    });
}

pub fn run_statusline(paths: &AppPaths) {
    handle_request("statusline", paths, |invocation| {
        let status = invocation.record_error(invocation.load_status()).flatten();
        match statusline::render_status_line(status.as_ref(), invocation.request.event.get_context_size(), Time::now())
        {
            Some(text) => output::print_line(text),
            None => Ok(()),
        }
    });
}

/// Reads a request from stdin and passes it to `handler`. Records any error or panic under `command_name`.
fn handle_request(command_name: &str, paths: &AppPaths, handler: impl FnOnce(HookInvocation) -> Result<()>) {
    if io::stdin().is_terminal() {
        anstream::eprintln!("The client runs this command. Set it up with `context-watch hooks install`.");
        return;
    }
    let recoverable_errors = RefCell::default();
    let unwind_result = panic::catch_unwind(AssertUnwindSafe(|| {
        let (client, request) = read_request(paths)?;
        let config = Config::load_with_fallback(paths, &mut recoverable_errors.borrow_mut())?;
        handler(HookInvocation {
            config: &config,
            paths,
            client,
            request: &request,
            page_number: None,
            page_count: None,
            should_alert_in_terminal: false,
            print: print_response,
            errors: &recoverable_errors,
        })
    }));
    let result = unwind_result.unwrap_or_else(|_| Err(anyhow!("it crashed; please report this")));
    let last_recoverable_error = recoverable_errors.take().pop();
    if let Some(error) = result.err().or(last_recoverable_error) {
        hook::last_error::save(&paths.data_dir, &format!("`{command_name}`: {error:#}"));
    }
}

/// Prints `text` for the client. A broken pipe is an error here, as the client has not received the response.
fn print_response(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn read_request(paths: &AppPaths) -> Result<(&'static Client, HookRequest)> {
    let mut input = Vec::new();
    io::stdin().take(MAX_LINE_BYTES + 1).read_to_end(&mut input)?;
    ensure!(input.len() as u64 <= MAX_LINE_BYTES, "its input was over {} MiB", MAX_LINE_BYTES >> 20);
    let expected_client = paths.client.unwrap_or(clients::get_default());
    let request = expected_client.hook_protocol.parse_request(&input)?;
    // A manually installed hook may lack `--client`, so detect the client from the transcript path.
    if paths.client.is_none()
        && let Some(detected_client) = clients::find_by_transcript(&request.transcript_path)
        && detected_client != expected_client
    {
        return Ok((detected_client, detected_client.hook_protocol.parse_request(&input)?));
    }
    Ok((expected_client, request))
}
