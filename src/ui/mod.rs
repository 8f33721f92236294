//! Renders tables, charts, alert messages and the HTML report. The values are computed in `reports` and `status`.

pub mod alert;
mod context_chart;
pub mod handoffs;
pub mod lists;
pub mod lost;
pub mod metrics;
pub mod page;
pub mod recall;
pub mod report;
pub mod section;
pub mod session_location;
pub mod show;
pub mod simulation;
pub mod status;
pub mod statusline;
mod table;
pub mod top;
