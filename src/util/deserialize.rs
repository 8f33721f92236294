//! Deserializers for values that may not have the expected type.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;

/// Reads a TOML string or number through `FromStr`.
pub fn parse_toml_scalar<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(deserializer: D) -> Result<T, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text.parse(),
        toml::Value::Float(number) if number.fract() == 0.0 => format!("{number:.0}").parse(),
        toml::Value::Table(_) => Err("this is a table, not a value; put quotes around a name with a dot in it".into()),
        other => other.to_string().parse(),
    }
    .map_err(D::Error::custom)
}

/// Deserializes a JSON value of the wrong type as `T::default()`, so that the enclosing object still parses.
pub fn deserialize_or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(serde_json::from_str(<&RawValue>::deserialize(deserializer)?.get()).unwrap_or_default())
}
