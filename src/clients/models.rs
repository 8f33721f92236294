//! Model names, windows and prices.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::{Deserialize, Serialize};

use crate::{
    domain::history::Usage,
    util::{
        time::{HOUR, Millis},
        tokens::{TokenCount, Tokens},
    },
};

/// A model's context window, and its prices in US dollars per million tokens.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    /// `None` if the window is 200k or 1M, depending on the user's plan.
    pub window: Option<TokenCount>,
    #[serde(rename = "input")]
    pub input_price: Option<f64>,
    /// The price of writing to the prompt cache with a five-minute lifetime.
    #[serde(rename = "write_5m")]
    pub cache_write_5m_price: Option<f64>,
    /// The price of writing to the prompt cache with a one-hour lifetime.
    #[serde(rename = "write_1h")]
    pub cache_write_1h_price: Option<f64>,
    #[serde(rename = "read")]
    pub cache_read_price: Option<f64>,
    #[serde(rename = "output")]
    pub output_price: Option<f64>,
    pub surcharge: Option<Surcharge>,
}

/// Multiplies every price by `price_multiplier` when the context size exceeds `context_threshold`.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Surcharge {
    #[serde(rename = "above")]
    pub context_threshold: TokenCount,
    #[serde(rename = "times")]
    pub price_multiplier: f64,
}

/// Prices in US dollars per token.
#[derive(Clone, Copy, Debug)]
pub struct Price {
    pub input: f64,
    pub cache_write: f64,
    pub cache_read: f64,
    pub output: f64,
}

impl Model {
    /// Returns the prices at `context_size`, or `None` if any is unknown.
    ///
    /// An unknown `cache_lifetime` is priced as five minutes.
    pub fn compute_price(&self, context_size: Tokens, cache_lifetime: Option<Millis>) -> Option<Price> {
        let surcharge = self.surcharge.filter(|surcharge| context_size > surcharge.context_threshold.0);
        let scale = surcharge.map_or(1.0, |surcharge| surcharge.price_multiplier) / 1e6;
        let cache_write =
            if cache_lifetime == Some(HOUR) { self.cache_write_1h_price } else { self.cache_write_5m_price };
        Some(Price {
            input: self.input_price? * scale,
            cache_write: cache_write? * scale,
            cache_read: self.cache_read_price? * scale,
            output: self.output_price? * scale,
        })
    }

    pub fn has_valid_prices(&self) -> bool {
        let multiplier = self.surcharge.map(|surcharge| surcharge.price_multiplier);
        let prices = [
            self.input_price,
            self.cache_write_5m_price,
            self.cache_write_1h_price,
            self.cache_read_price,
            self.output_price,
            multiplier,
        ];
        prices.iter().flatten().all(|price| (0.0..=1e6).contains(price))
    }
}

impl Price {
    /// Returns the cost of `usage` in US dollars.
    pub fn compute_cost(&self, usage: &Usage) -> f64 {
        let priced_counts = [
            (usage.input, self.input),
            (usage.cache_write, self.cache_write),
            (usage.cache_read, self.cache_read),
            (usage.output, self.output),
        ];
        priced_counts.iter().map(|&(tokens, price)| tokens as f64 * price).sum()
    }
}

static BUILT_IN_MODELS: LazyLock<BTreeMap<String, Model>> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/models.toml")).expect("the built-in models are valid"));

/// The models in the user's config. Their fields override those of the built-in models.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ModelCatalog(pub BTreeMap<String, Model>);

impl ModelCatalog {
    pub fn find_model(&self, id: &str) -> Option<Model> {
        let name = canonicalize_id(id);
        match (self.0.get(&name), BUILT_IN_MODELS.get(&name)) {
            (Some(configured), Some(built_in)) => Some(Model {
                window: configured.window.or(built_in.window),
                input_price: configured.input_price.or(built_in.input_price),
                cache_write_5m_price: configured.cache_write_5m_price.or(built_in.cache_write_5m_price),
                cache_write_1h_price: configured.cache_write_1h_price.or(built_in.cache_write_1h_price),
                cache_read_price: configured.cache_read_price.or(built_in.cache_read_price),
                output_price: configured.output_price.or(built_in.output_price),
                surcharge: configured.surcharge.or(built_in.surcharge),
            }),
            (configured, built_in) => configured.or(built_in).copied(),
        }
    }
}

pub(super) fn find_built_in(id: &str) -> Option<&'static Model> {
    BUILT_IN_MODELS.get(&canonicalize_id(id))
}

pub fn is_built_in(id: &str) -> bool {
    find_built_in(id).is_some()
}

/// Returns the model `id` in lowercase, without its date, `[1m]` suffix, or Bedrock and Vertex affixes.
pub fn canonicalize_id(id: &str) -> String {
    let id = id.trim().to_lowercase();
    let id = id.strip_suffix("[1m]").unwrap_or(&id);
    let Some(name_start) = id.find("claude-") else {
        // The prefix of a Bedrock ARN contains the account number.
        let name = if id.starts_with("arn:") { id.rsplit('/').next().unwrap_or(id) } else { id };
        return name.to_owned();
    };
    let name = id[name_start..].split(['@', ':']).next().unwrap_or_default();
    name.split(['-', '.']).take_while(|segment| !is_date_or_revision(segment)).collect::<Vec<_>>().join("-")
}

/// Returns whether `segment` has the form `20250929` or `v1`.
fn is_date_or_revision(segment: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    (segment.len() == 8 && is_number(segment)) || segment.strip_prefix('v').is_some_and(is_number)
}

pub(super) fn has_large_window_suffix(name: &str) -> bool {
    name.trim().to_lowercase().ends_with("[1m]")
}

/// Returns whether `configured_name` selects the model `id` with the `[1m]` suffix.
pub(super) fn selects_large_window(configured_name: &str, id: &str) -> bool {
    has_large_window_suffix(configured_name) && matches_name(id, configured_name)
}

/// Returns whether `configured_name`, which may be an alias such as `opus`, refers to the model `id`.
pub fn matches_name(id: &str, configured_name: &str) -> bool {
    let id = canonicalize_id(id);
    let name = canonicalize_id(configured_name);
    let is_family_alias = id.starts_with("claude-") && id.split('-').nth(1) == Some(&name);
    id == name || is_family_alias
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn canonical_name_omits_affixes_and_keeps_version() {
        let ids = [
            "claude-sonnet-4-5-20250929",
            "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
            "claude-sonnet-4-5@default",
            "anthropic/claude-sonnet-4.5",
            "Claude-Sonnet-4-5[1M]",
        ];
        assert_eq!(ids.map(canonicalize_id), ["claude-sonnet-4-5"; 5]);
        assert_eq!(canonicalize_id("GLM-4.6"), "glm-4.6");
        assert!(ModelCatalog::default().find_model("claude-opus-5-5").is_some());
        assert!(ModelCatalog::default().find_model("claude-opus-5-9").is_none());
    }
}
