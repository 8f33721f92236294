//! Version-dependent behavior of Claude Code, loaded from `data/claude-code.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::util::{
    text::parse_version,
    tokens::{TokenCount, Tokens},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    #[serde(rename = "from")]
    first_version: String,
    /// The difference between the window size and the compaction limit.
    #[serde(rename = "reserve")]
    pub reserve_tokens: TokenCount,
    /// The window that some users get instead of a model's 1M default.
    #[serde(rename = "lower_default")]
    pub reduced_default_window: Option<TokenCount>,
    #[serde(default)]
    pub compacts_when_idle: bool,
}

#[derive(Deserialize)]
struct ReleaseTable {
    #[serde(rename = "release")]
    releases: Vec<Release>,
}

static RELEASE_TABLE: LazyLock<ReleaseTable> =
    LazyLock::new(|| toml::from_str(include_str!("../../../data/claude-code.toml")).expect("the releases are valid"));

/// Returns the entry that applies to `client_version`, or the latest entry if the version cannot be parsed.
pub fn find_release(client_version: &str) -> &'static Release {
    let Some(client_version) = parse_version(client_version) else { return get_latest_release() };
    let is_applicable = |release: &&Release| parse_version(&release.first_version).as_ref() <= Some(&client_version);
    RELEASE_TABLE.releases.iter().rfind(is_applicable).expect("the first release starts at 0")
}

fn get_latest_release() -> &'static Release {
    RELEASE_TABLE.releases.last().expect("there is at least one release")
}

/// Returns the difference between the window size and the compaction limit in the latest release.
pub fn get_latest_reserve_tokens() -> Tokens {
    get_latest_release().reserve_tokens.0
}
