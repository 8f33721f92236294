//! The context size at which each project's sessions start. No compaction removes this part of the context.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use super::{
    history::{History, SessionHistory},
    stats::{median_tokens, ratio},
};
use crate::{domain::project::ProjectNames, util::tokens::Tokens};

#[derive(Serialize)]
pub struct InitialContextStats {
    #[serde(rename = "project")]
    pub project_root: Option<String>,
    /// The shortest suffix of the project's path that is unique in the report.
    #[serde(rename = "name")]
    pub project_name: Option<String>,
    #[serde(rename = "sessions")]
    pub session_count: usize,
    #[serde(rename = "floor_tokens")]
    pub median_initial_tokens: Option<Tokens>,
    /// The compaction limit of the project's latest session.
    #[serde(rename = "line_tokens")]
    pub limit_tokens: Option<Tokens>,
    #[serde(rename = "share_of_line")]
    pub share_of_limit: Option<f64>,
}

/// Returns one entry for each project, largest initial context first.
pub fn compute_initial_contexts(history: &History) -> Vec<InitialContextStats> {
    let mut sessions_by_project = BTreeMap::<Option<&str>, Vec<&SessionHistory>>::new();
    for session_history in &history.sessions {
        if session_history.get_initial_turn().is_some() {
            sessions_by_project.entry(session_history.session.get_project_root()).or_default().push(session_history);
        }
    }
    let project_names = ProjectNames::from_paths(sessions_by_project.keys().flatten().copied());
    let mut initial_contexts = Vec::new();
    for (project, sessions) in sessions_by_project {
        let initial_turns = sessions.iter().filter_map(|session| session.get_initial_turn());
        let median_initial_tokens = median_tokens(initial_turns.map(|turn| turn.get_context_tokens()));
        let limit = sessions.last().and_then(|session| session.resolve_current_limit());
        let limit_tokens = limit.map(|limit| limit.tokens);
        initial_contexts.push(InitialContextStats {
            project_root: project.map(str::to_owned),
            project_name: project_names.get_name(project).map(str::to_owned),
            session_count: sessions.len(),
            median_initial_tokens,
            limit_tokens,
            share_of_limit: ratio(median_initial_tokens, limit_tokens),
        });
    }
    initial_contexts.sort_by_key(|context| Reverse(context.median_initial_tokens));
    initial_contexts
}
