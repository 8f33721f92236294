//! A token or a secret URL. The value is read on demand, and is never displayed.

use std::{env, fmt, path::PathBuf};

use super::DeliveryError;
use crate::util::files;

#[derive(Clone)]
pub enum Secret {
    Literal(String),
    EnvironmentVariable(String),
    File(PathBuf),
}

impl Secret {
    pub(super) fn resolve(&self) -> Result<String, DeliveryError> {
        let value = match self {
            Self::Literal(value) => Some(value.clone()),
            Self::EnvironmentVariable(name) => env::var(name).ok(),
            Self::File(path) => {
                files::read_text(path).map_err(|error| DeliveryError::transient(format!("{error:#}")))?
            }
        };
        let value = value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        value.ok_or_else(|| DeliveryError::transient(format!("{self:?} is missing or empty")))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Literal(_) => write!(formatter, "the address in the config"),
            Self::EnvironmentVariable(name) => write!(formatter, "the variable {name}"),
            Self::File(path) => write!(formatter, "the file {}", path.display()),
        }
    }
}
