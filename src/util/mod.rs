//! General-purpose helpers that every other module may import.

pub mod content;
pub mod deserialize;
pub mod files;
pub mod git;
pub mod json_edit;
pub mod lazy_text;
pub mod lines;
pub mod log_file;
pub mod parallel;
pub mod pattern;
pub mod process;
pub mod runtime;
pub mod scanner;
pub mod session_location;
pub mod shell;
pub mod signals;
pub mod text;
pub mod time;
pub mod timeout;
pub mod tokens;
