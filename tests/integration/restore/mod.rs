//! The content of the restored context.

mod authors;
mod budget;
mod condensed_transcript;
mod current_state;
#[cfg(unix)]
mod external_content;
mod handoffs;
mod secrets;
