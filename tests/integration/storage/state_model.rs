//! Runs seeded random operations on a session and its descendants, and compares each restored context with a model.

use std::collections::BTreeSet;

use crate::support::{
    conversation::Target,
    live_session::{LiveSession, PAGE_HOOK_COUNT},
    *,
};

const OPERATION_COUNT: usize = 16;

/// A unique word in a prompt or a handoff.
#[derive(Clone)]
struct Marker {
    text: String,
    author_session_id: String,
}

/// The markers that a session's restored context holds, unless they are forgotten.
#[derive(Clone, Default)]
struct ExpectedContext {
    prompts: Vec<String>,
    handoff: Option<String>,
    /// Markers that the session had inherited when it was forgotten. `forget` deletes only the link to them.
    optional_markers: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    Compact,
    WriteHandoff,
    Clear,
    Fork { has_parent_id: bool },
    Resume,
    Rewind,
    Forget,
    CopyDataDirectory,
}

struct ModelSession<'a> {
    client: LiveSession<'a>,
    expected: ExpectedContext,
}

struct StateModel<'a> {
    home: &'a TestHome,
    rng: fastrand::Rng,
    sessions: Vec<ModelSession<'a>>,
    markers: Vec<Marker>,
    forgotten_markers: BTreeSet<String>,
}

impl<'a> StateModel<'a> {
    fn new(home: &'a TestHome, seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        let mut model =
            Self { home, rng, sessions: Vec::new(), markers: Vec::new(), forgotten_markers: BTreeSet::new() };
        let target = if seed % 3 == 2 { Target::Codex } else { Target::Claude };
        model.add_session(LiveSession::new(home, target), ExpectedContext::default());
        model
    }

    fn add_session(&mut self, client: LiveSession<'a>, expected: ExpectedContext) {
        println!("  session {} is {}", self.sessions.len(), client.id);
        self.sessions.push(ModelSession { client, expected });
        self.run_turn(self.sessions.len() - 1);
    }

    fn create_marker(&mut self, kind: &str, session_index: usize) -> String {
        let text = format!("{kind}-{:03}", self.markers.len());
        println!("  session {session_index} writes {text}");
        self.markers
            .push(Marker { text: text.clone(), author_session_id: self.sessions[session_index].client.id.clone() });
        text
    }

    fn run_turn(&mut self, session_index: usize) {
        let text = self.create_marker("prompt", session_index);
        let session = &mut self.sessions[session_index];
        let context = session.client.run_turn(&format!("Work on {text} now."));
        session.expected.prompts.push(text);
        assert_eq!(context, "", "session {session_index} got a context with no restore pending");
    }

    fn write_handoff(&mut self, session_index: usize) {
        let text = self.create_marker("handoff", session_index);
        // With the padding, the restored context needs a second page.
        let padding = "A line of the handoff.\n".repeat(if self.rng.bool() { 500 } else { 0 });
        self.sessions[session_index].client.write_handoff(&format!("{text}\n{padding}"));
        self.sessions[session_index].expected.handoff = Some(text);
    }

    /// Returns the page numbers whose hooks run, in random order. Omitting one simulates a killed hook.
    fn choose_page_numbers(&mut self) -> Vec<usize> {
        let killed_page_number = (self.rng.u8(..3) == 0).then(|| self.rng.usize(1..=2));
        let mut page_numbers: Vec<usize> =
            (1..=PAGE_HOOK_COUNT).filter(|&number| Some(number) != killed_page_number).collect();
        self.rng.shuffle(&mut page_numbers);
        println!("  pages {page_numbers:?}");
        page_numbers
    }

    fn compact(&mut self, session_index: usize) {
        let page_numbers = self.choose_page_numbers();
        let client = &mut self.sessions[session_index].client;
        let context =
            client.compact_with_pages(page_numbers) + &client.run_hook_for_context("UserPromptSubmit", json!({}));
        self.assert_context(&context, &self.sessions[session_index].expected);
        self.run_turn(session_index);
    }

    fn clear(&mut self, session_index: usize) {
        let ends_with_handoff = self.rng.u8(..4) > 0;
        if ends_with_handoff {
            self.write_handoff(session_index)
        } else {
            self.run_turn(session_index)
        }
        let page_numbers = self.choose_page_numbers();
        let (mut successor, mut context) = self.sessions[session_index].client.clear_with_pages(page_numbers);
        context += &successor.run_hook_for_context("UserPromptSubmit", json!({}));
        let expected =
            if ends_with_handoff { self.sessions[session_index].expected.clone() } else { ExpectedContext::default() };
        self.assert_context(&context, &expected);
        self.add_session(successor, expected);
        assert_eq!(self.sessions[session_index].client.resume(), "");
    }

    fn fork(&mut self, session_index: usize, has_parent_id: bool) {
        let fork = self.sessions[session_index].client.fork(has_parent_id);
        self.add_session(fork, self.sessions[session_index].expected.clone());
    }

    fn resume(&mut self, session_index: usize) {
        let client = &mut self.sessions[session_index].client;
        client.run_hook_for_context("SessionEnd", json!({}));
        assert_eq!(client.resume(), "");
        self.run_turn(session_index);
    }

    fn rewind(&mut self, session_index: usize) {
        self.run_turn(session_index);
        self.sessions[session_index].client.rewind_turn();
        self.sessions[session_index].expected.prompts.pop();
        self.run_turn(session_index);
    }

    fn forget(&mut self, session_index: usize) {
        let ModelSession { client, expected } = &mut self.sessions[session_index];
        self.home.forget_session(&client.id);
        let authored_markers = self.markers.iter().filter(|marker| marker.author_session_id == client.id);
        self.forgotten_markers.extend(authored_markers.map(|marker| marker.text.clone()));
        expected.optional_markers.extend(expected.prompts.drain(..).chain(expected.handoff.take()));
        // The session may have inherited an older handoff than its own.
        let handoff_markers = self.markers.iter().filter(|marker| marker.text.starts_with("handoff"));
        expected.optional_markers.extend(handoff_markers.map(|marker| marker.text.clone()));
        self.assert_forgotten_texts_are_not_stored();
        if self.rng.bool() {
            self.fork(session_index, false);
        }
        self.run_turn(session_index);
    }

    fn run_random_operation(&mut self) {
        let session_index = self.rng.usize(..self.sessions.len());
        // `Compact` is listed twice to double its probability.
        let operations = [
            Operation::Compact,
            Operation::Compact,
            Operation::WriteHandoff,
            Operation::Clear,
            Operation::Fork { has_parent_id: true },
            Operation::Fork { has_parent_id: false },
            Operation::Resume,
            Operation::Rewind,
            Operation::Forget,
            Operation::CopyDataDirectory,
        ];
        let operation = self.rng.choice(operations).unwrap();
        println!("{operation:?}: session {session_index}");
        match operation {
            Operation::Compact => self.compact(session_index),
            Operation::WriteHandoff => self.write_handoff(session_index),
            // `LiveSession` simulates `/clear` only for Claude Code.
            Operation::Clear if self.sessions[session_index].client.is_codex() => self.compact(session_index),
            Operation::Clear => self.clear(session_index),
            Operation::Fork { has_parent_id } => self.fork(session_index, has_parent_id),
            Operation::Resume => self.resume(session_index),
            Operation::Rewind => self.rewind(session_index),
            Operation::Forget => self.forget(session_index),
            Operation::CopyDataDirectory => self.home.replace_data_directory_with_copy(),
        }
    }

    fn assert_context(&self, context: &str, expected: &ExpectedContext) {
        let printed_context = context.replace("A line of the handoff.\n", "");
        for Marker { text, .. } in &self.markers {
            let allowed_counts = if self.forgotten_markers.contains(text) {
                0..=0
            } else if expected.prompts.contains(text) || expected.handoff.as_ref() == Some(text) {
                1..=1
            } else {
                0..=usize::from(expected.optional_markers.contains(text))
            };
            let count = context.matches(text).count();
            assert!(allowed_counts.contains(&count), "{text}: {count}, expected {allowed_counts:?}\n{printed_context}");
        }
    }

    fn assert_forgotten_texts_are_not_stored(&self) {
        self.forgotten_markers.iter().for_each(|text| self.home.assert_not_stored(text));
    }
}

#[test]
fn random_operations_restore_exactly_the_authored_and_inherited_text() {
    for seed in 0..scale_iteration_count(6) {
        println!("seed {seed}");
        let home = TestHome::new();
        let mut model = StateModel::new(&home, seed);

        for _ in 0..OPERATION_COUNT {
            model.run_random_operation();
        }

        for session_index in 0..model.sessions.len() {
            println!("final compaction: session {session_index}");
            model.compact(session_index);
        }
        model.assert_forgotten_texts_are_not_stored();
    }
}
