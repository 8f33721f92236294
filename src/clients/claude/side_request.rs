//! Parses the plugin's messages about side requests.
//!
//! The plugin forwards the client's internal objects, whose structure may change, so parsing is lenient.

use serde_json::Value;

use crate::{
    domain::{
        history::Usage,
        side_request::{SideRequestOffer, SideRequestResponse, SideRequestTrigger},
    },
    util::{time::Time, tokens::MAX_TOKENS},
};

pub fn parse_offer(message: &Value) -> Option<SideRequestOffer> {
    let last_request = &message["last"];
    let sent_at_millis = last_request["sentAt"].as_i64().filter(|&millis| millis > 0)?;
    Some(SideRequestOffer {
        // `occasion` is the event that triggered the offer.
        trigger: if message["occasion"] == "compaction" {
            SideRequestTrigger::Compaction
        } else {
            SideRequestTrigger::NearLimit
        },
        sent_at: Time(sent_at_millis).min(Time::now()),
        usage: parse_usage(&last_request["usage"]),
        has_model_changed: message["model"] != last_request["model"],
    })
}

pub fn parse_result(message: &Value) -> Option<SideRequestResponse> {
    let result = &message["result"];
    let has_response = result["isAnswered"] != false;
    Some(SideRequestResponse {
        // `ticket` identifies the side request. The plugin returns the hook's value unchanged.
        request_metadata: serde_json::from_value(message["ticket"].clone()).ok()?,
        text: result["text"].as_str().filter(|_| has_response).map(str::to_owned),
        usage: parse_usage(&result["usage"]),
    })
}

pub fn parse_usage(usage: &Value) -> Usage {
    let get_token_count = |key: &str| usage[key].as_i64().unwrap_or(0).clamp(0, MAX_TOKENS);
    Usage {
        input: get_token_count("input_tokens"),
        cache_write: get_token_count("cache_creation_input_tokens"),
        cache_read: get_token_count("cache_read_input_tokens"),
        output: get_token_count("output_tokens"),
        ..Usage::default()
    }
}
