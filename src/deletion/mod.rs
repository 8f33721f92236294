//! `forget`: builds one deletion plan, which the command shows, and executes exactly that plan.

mod execution;
pub mod plan;
pub mod purge;
mod relatives;

pub use execution::{erase_deleted_rows, execute_plan};
