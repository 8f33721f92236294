//! Alert delivery through the ntfy, webhook, command and WSL channels.

use std::{
    net::TcpListener,
    time::{Duration, Instant},
};

use serde_json::Value;
use tiny_http::{Header, Request, Response, Server};

#[cfg(target_os = "linux")]
use crate::support::desktop::Desktop;
use crate::support::*;

/// Contains JSON, HTML, Markdown, shell and mention syntax.
const UNSAFE_TITLE: &str = "\"a\" <b>&*c*\n$(touch pwned) @everyone <!here> é";
const SINGLE_LINE_TITLE: &str = "\"a\" <b>&*c* $(touch pwned) @everyone <!here> é";
const DESKTOP_DISABLED_CONFIG: &str = "[channels.desktop]\nenabled = false\n";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// An HTTP server on a loopback port.
struct MockServer {
    server: Server,
}

impl MockServer {
    fn new() -> Self {
        Self { server: Server::http("127.0.0.1:0").unwrap() }
    }

    fn get_url(&self) -> String {
        format!("http://{}/secret-topic", self.server.server_addr())
    }

    /// Waits for the next request, and returns it with its JSON body.
    fn receive_request(&self) -> (Request, Value) {
        let mut request = self.server.recv_timeout(REQUEST_TIMEOUT).unwrap().expect("no request in REQUEST_TIMEOUT");
        let body = serde_json::from_reader(request.as_reader()).unwrap();
        (request, body)
    }

    /// Responds to the next request with `status_code`, and returns the request's JSON body.
    fn serve_request(&self, status_code: u16) -> Value {
        let (request, body) = self.receive_request();
        request.respond(Response::empty(status_code)).unwrap();
        body
    }

    /// Removes the next queued request without waiting.
    fn poll_request(&self) -> Option<Request> {
        self.server.try_recv().unwrap()
    }
}

/// Waits until the first alert of `session` has `expected_states`, a map from channel name to delivery state.
fn wait_for_delivery_states(home: &TestHome, session: &Transcript, expected_states: Value) {
    wait_until(&expected_states.to_string(), || {
        home.run_cli_json(&["alerts", "--session", &session.id])["alerts"][0]["channels"] == expected_states
    });
}

fn format_ntfy_config(channel_name: &str, url: &str, timeout: &str) -> String {
    format!(
        "[channels.{channel_name}]\ntype = 'ntfy'\nurl = '{url}'\ntoken_env = 'TOKEN'\n\
         retries = 1\ntimeout = '{timeout}'\n"
    )
}

#[cfg(target_os = "linux")]
#[test]
fn every_channel_escapes_the_session_title() {
    let mut home = TestHome::new();
    let [ntfy, webhook, slack, discord] = [(); 4].map(|()| MockServer::new());
    home.write_file("token", "\u{feff}tk_secret\r\n");
    home.env.insert("HOOK_URL", webhook.get_url().into());
    home.write_config(&format!(
        "[channels.ntfy]\nurl = '{}'\ntoken_file = '~/token'\n[channels.webhook]\nurl_env = 'HOOK_URL'\n\
         [channels.slack]\ntype = 'webhook'\nformat = 'slack'\nurl = '{}'\n\
         [channels.discord]\ntype = 'webhook'\nformat = 'discord'\nurl = '{}'\n\
         [channels.command]\ncommand = ['tee', '$(touch pwned) out']",
        ntfy.get_url(),
        slack.get_url(),
        discord.get_url()
    ));
    let _desktop = Desktop::start(&mut home);
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();

    session.add_title(UNSAFE_TITLE).add_turns(&[905_000]).flush();

    let expected_summary = format!("Write the handoff: {SINGLE_LINE_TITLE}");
    let (ntfy_request, ntfy_body) = ntfy.receive_request();
    assert_eq!(ntfy_request.url(), "/");
    assert!(ntfy_request.headers().iter().any(|header| header.value == "Bearer tk_secret"));
    ntfy_request.respond(Response::empty(200)).unwrap();
    assert_json_includes(&ntfy_body, json!({"topic": "secret-topic", "title": expected_summary}));

    let expected_alert = json!({
        "rule": "write-handoff", "session": session.id, "title": UNSAFE_TITLE, "summary": expected_summary,
        "context_tokens": 905_000,
    });
    let webhook_body = webhook.serve_request(200);
    assert_json_includes(&webhook_body, expected_alert.clone());

    let slack_body = slack.serve_request(200);
    assert_contains_all(slack_body["text"].as_str().unwrap(), &["&lt;b&gt;&amp;*c*", "&lt;!here&gt;"]);
    assert_eq!(slack_body["mrkdwn"], false);

    let discord_body = discord.serve_request(204);
    assert_contains_all(discord_body["content"].as_str().unwrap(), &[r"\<b\>&\*c\*", r"\@everyone"]);
    assert_eq!(discord_body["allowed_mentions"], json!({"parse": []}));

    let channel_names = ["command", "desktop", "discord", "ntfy", "slack", "webhook"];
    wait_for_delivery_states(&home, &session, channel_names.into_iter().map(|name| (name, "delivered")).collect());
    let command_stdin = serde_json::from_str(&home.read_file("shop/$(touch pwned) out")).unwrap();
    assert_json_includes(&command_stdin, expected_alert);
    assert_contains_all(&home.list_notifications(&session)[0], &[&expected_summary, "&lt;b&gt;&amp;*c*"]);
    assert!(!home.project_directory.join("pwned").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn channel_failures_are_isolated_and_logged_without_secrets() {
    let mut home = TestHome::new();
    let [healthy_server, rejecting_server, hanging_server] = [(); 3].map(|()| MockServer::new());
    let closed_address = TcpListener::bind("127.0.0.2:0").unwrap().local_addr().unwrap();
    home.env.insert("TOKEN", "tk_secret".into());
    let config_sections = [
        format_ntfy_config("healthy", &healthy_server.get_url(), "1m"),
        format_ntfy_config("rejecting", &rejecting_server.get_url(), "1m"),
        format_ntfy_config("hanging", &hanging_server.get_url(), "1h"),
        format_ntfy_config("unreachable", &format!("http://{closed_address}/secret-topic"), "1m"),
        format_ntfy_config("slow", &format!("http://{}/x", hanging_server.server.server_addr()), "200ms"),
        "[channels.command]\ncommand = ['sleep', '600']\ntimeout = '200ms'\nretries = 1\n".into(),
        DESKTOP_DISABLED_CONFIG.into(),
    ];
    home.write_config(&config_sections.concat());
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();

    session.add_turns(&[905_000]).flush();
    healthy_server.serve_request(200);
    rejecting_server.serve_request(403);

    let expected_states = json!({
        "command": "failed", "hanging": "pending", "healthy": "delivered", "rejecting": "failed", "slow": "failed",
        "unreachable": "failed",
    });
    wait_for_delivery_states(&home, &session, expected_states);
    assert!(healthy_server.poll_request().is_none());
    assert!(rejecting_server.poll_request().is_none());
    assert_contains_all(
        &home.read_daemon_log(),
        &["403 Forbidden", "no response in 200ms", "did not finish", "refused"],
    );
    for text in [home.read_daemon_log(), home.run_cli_ok(&["config"]), home.run_cli(&["doctor"]).stdout] {
        assert_contains_none(&text, &["secret"]);
    }
}

#[test]
fn webhook_retries_after_a_rate_limit_and_a_server_error() {
    let home = TestHome::new();
    let server = MockServer::new();
    home.write_config(&format!("[channels.webhook]\nurl = '{}'\n{DESKTOP_DISABLED_CONFIG}", server.get_url()));
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();
    session.add_turns(&[905_000]).flush();

    let (first_request, first_body) = server.receive_request();
    let rate_limited_at = Instant::now();
    let retry_after: Header = "Retry-After: 3".parse().unwrap();
    first_request.respond(Response::empty(429).with_header(retry_after)).unwrap();
    let second_body = server.serve_request(503);
    assert_eq!(second_body["id"], first_body["id"]);
    assert!(rate_limited_at.elapsed() >= Duration::from_secs(3));

    server.serve_request(200);
    wait_for_delivery_states(&home, &session, json!({"webhook": "delivered"}));
}

#[cfg(target_os = "linux")]
#[test]
fn rule_sends_only_to_its_configured_channels() {
    let home = TestHome::new();
    let server = MockServer::new();
    home.write_config(&format!(
        "[channels.webhook]\nurl = '{}'\n[alerts.write-handoff]\nchannels = ['desktop']",
        server.get_url()
    ));
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();

    session.add_turns(&[905_000]).flush();
    wait_for_delivery_states(&home, &session, json!({"desktop": "pending"}));

    session.add_auto_compaction(967_000).flush();
    let body = server.serve_request(200);
    assert_eq!(body["rule"], "read-handoff");
}

#[cfg(target_os = "linux")]
#[test]
fn wsl_toast_is_passed_to_powershell_on_stdin() {
    let mut home = TestHome::new();
    home.install_stub_program(
        "powershell.exe",
        r#"echo "$@" >> "$HOME/arguments"; cat >> "$HOME/input"; echo >> "$HOME/input""#,
    );
    home.env.insert("WSL_DISTRO_NAME", "Debian".into());
    let _daemon = home.spawn_daemon();
    let mut session = home.create_session();

    session.add_title(UNSAFE_TITLE).add_turns(&[905_000]).flush();
    wait_for_delivery_states(&home, &session, json!({"desktop": "delivered"}));
    session.add_auto_compaction(967_000).flush();
    home.wait_for_log("alert 2 went to desktop");

    let stdin = home.read_file("input");
    assert_contains_all(
        &stdin,
        &["scenario='reminder'", "&lt;b&gt;&amp;*c* $(touch pwned)", "&#233;", "Read the handoff"],
    );
    let toast_tag = format!("cw{}\n<toast", &session.id.replace('-', "")[..14]);
    assert_eq!(stdin.matches(&toast_tag).count(), 2, "the second toast must reuse the tag to replace the first");
    assert!(stdin.is_ascii());
    assert_contains_none(&home.read_file("arguments"), &["pwned"]);
}
