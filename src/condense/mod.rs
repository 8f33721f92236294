//! The condensed transcript: a conversation in order, shortened by fixed rules. This module does no I/O.
//!
//! `collector` keeps conversation items in bounded memory, and `history` turns them into entries. `selection` fits the
//! entries into a byte budget, with `shortening` for the text of each. `state` describes the current state of the work.

mod collector;
mod entry;
mod history;
mod section;
mod selection;
mod shortening;
mod state;

pub use collector::{Collector, ItemPosition, MAX_OUTPUT_BYTES};
pub use history::History;
pub use section::{Block, Section};
pub use selection::{CondensedTranscript, PromptCount};
