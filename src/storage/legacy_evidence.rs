//! The `cycle-N.evidence.json` files that releases up to 0.4.0 stored.
//! They hold lines that were extracted from a transcript.
//! They are searched and deleted, and never created.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    domain::conversation::Role,
    redaction::{self, Redactor},
    util::{files, time::Time},
};

pub const EVIDENCE_JSON_EXTENSION: &str = "evidence.json";
/// The same evidence as Markdown. The first release stored only this.
pub const EVIDENCE_MARKDOWN_EXTENSION: &str = "extracted.md";

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct StoredEvidence {
    /// The user's input, from 0.3.0 on.
    statements: Vec<StoredLine>,
    /// The user's input, in 0.2.0.
    requests: Vec<String>,
    /// All other extracted lines, such as agent messages and tool output.
    items: Vec<StoredLine>,
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct StoredLine {
    #[serde(rename = "at")]
    pub time: Option<Time>,
    pub cycle: i64,
    #[serde(rename = "speaker")]
    pub role: Role,
    pub command: Option<String>,
    pub text: String,
    /// The context of an input. Only its `task` key is read, which names the agent that sent the instruction.
    occasion: Value,
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

impl StoredLine {
    /// Returns the agent that sent this line, if it is an instruction from another agent.
    pub fn get_sender(&self) -> Option<&str> {
        self.occasion["task"].as_str()
    }
}

impl StoredEvidence {
    pub fn load(path: &Path) -> Result<Self> {
        Ok(serde_json::from_str(&files::read_text(path)?.unwrap_or_default())?)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        files::write_private(path, serde_json::to_string(self)?)
    }

    /// Returns the user's input, and then the other lines.
    pub fn into_lines(self) -> impl Iterator<Item = StoredLine> {
        let last_cycle = self.items.iter().map(|item| item.cycle).max().unwrap_or(0);
        let requests =
            self.requests.into_iter().map(move |text| StoredLine { cycle: last_cycle, text, ..StoredLine::default() });
        let inputs = self.statements.into_iter().chain(requests).map(|line| {
            let role = if line.get_sender().is_some() { Role::Task } else { Role::User };
            StoredLine { role, ..line }
        });
        inputs.chain(self.items)
    }

    /// Removes the lines up to `cutoff`, and everything that has no timestamp.
    pub fn remove_until(&mut self, cutoff: Time) {
        self.requests.clear();
        self.other_fields.clear();
        for lines in [&mut self.statements, &mut self.items] {
            lines.retain(|line| line.time > Some(cutoff));
            lines.iter_mut().for_each(|line| line.other_fields.clear());
        }
    }

    /// Applies the current redaction rules.
    pub fn redact(&mut self) -> Result<()> {
        let mut redactor = Redactor::default();
        for item in self.items.iter().filter(|item| item.role == Role::Tool) {
            redactor.learn_from_output(item.command.as_deref().unwrap_or_default(), &item.text.clone().into());
        }
        // A stored line has lost the neighbouring lines that would identify a secret.
        for item in &mut self.items {
            item.text = redaction::mask_opaque_values(&item.text).into_owned();
        }
        *self = serde_json::from_str(&redaction::redact_record(&serde_json::to_string(self)?, &redactor))?;
        Ok(())
    }
}
