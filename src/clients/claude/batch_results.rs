//! Parses the output of `claude -p` with `--output-format json` or `stream-json`.

use serde::Deserialize;
use serde_json::{Deserializer, value::RawValue};

use crate::{clients::records::BatchResults, util::deserialize::deserialize_or_default};

const MISSING_RESULT_ERROR: &str = "there is no result";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    session_id: Option<String>,
    r#type: Option<String>,
    #[serde(deserialize_with = "deserialize_or_default")]
    subtype: Option<String>,
    #[serde(deserialize_with = "deserialize_or_default")]
    is_error: bool,
}

pub fn parse_output(output: &str) -> BatchResults {
    let mut results = BatchResults::new();
    for message in parse_messages(output) {
        let Some(session_id) = message.session_id else { continue };
        // A killed run never prints a result message, so this error remains.
        let error = results.entry(session_id).or_insert(Some(MISSING_RESULT_ERROR.into()));
        if message.r#type.is_none_or(|message_type| message_type == "result") {
            let previous_error = error.take().filter(|error| error != MISSING_RESULT_ERROR);
            let error_subtype = message.subtype.filter(|subtype| subtype != "success");
            let generic_error = message.is_error.then(|| "is_error is true".into());
            *error = previous_error.or(error_subtype).or(generic_error);
        }
    }
    results
}

/// Parses the JSON values in `output`, and skips each line that does not start one.
fn parse_messages(mut output: &str) -> Vec<Message> {
    let mut messages = Vec::new();
    while !output.is_empty() {
        let mut stream = Deserializer::from_str(output).into_iter::<&RawValue>();
        let Some(Ok(value)) = stream.next() else {
            output = output.split_once('\n').map_or("", |(_, rest)| rest);
            continue;
        };
        // With --verbose the messages are elements of one array.
        let elements = serde_json::from_str::<Vec<&RawValue>>(value.get()).unwrap_or_else(|_| vec![value]);
        messages.extend(elements.iter().filter_map(|message| serde_json::from_str(message.get()).ok()));
        output = &output[stream.byte_offset()..];
    }
    messages
}
