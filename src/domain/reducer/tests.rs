use super::*;
use crate::domain::{
    event::{CompactionMarker, ParsedResponse},
    history::{DetectionMethod, Usage},
};

/// A history with no stored rows and no rewinds.
struct LinearHistory;

impl HistoryLookup for LinearHistory {
    fn is_on_different_branch(&self, _: &ParsedRecord, _: u64, _: &LastResponse) -> bool {
        false
    }
}

fn create_parsed_response(context_tokens: i64) -> ParsedResponse<'static> {
    ParsedResponse { usage: Usage { input: context_tokens, ..Usage::default() }, ..ParsedResponse::default() }
}

fn create_response(context_tokens: i64) -> Event<'static> {
    Event::Response(create_parsed_response(context_tokens))
}

fn create_compaction(trigger: &str, tokens_before: i64) -> Event<'_> {
    Event::Compaction(CompactionMarker {
        trigger: Some(JsonString::from_unescaped(trigger)),
        tokens_before: Some(tokens_before),
        ..CompactionMarker::default()
    })
}

/// Applies `events` to a new session, at intervals of two seconds.
fn reduce_events(events: &[Event], history: &dyn HistoryLookup) -> SessionReducer {
    let mut reducer = SessionReducer::new(Session::new("test"));
    for (index, &event) in (0..).zip(events) {
        let record = ParsedRecord { timestamp: Some(Time(index * 2 * SECOND)), event, ..ParsedRecord::default() };
        reducer.apply_record(&record, index as u64, history);
    }
    reducer
}

fn detect_compactions(events: &[Event], history: &dyn HistoryLookup) -> Vec<DetectionMethod> {
    reduce_events(events, history).compactions.iter().map(|compaction| compaction.detected_by).collect()
}

#[test]
fn counts_marker_summary_and_size_decrease_as_one_compaction() {
    let events =
        [create_response(900_000), create_compaction("auto", 905_000), Event::Summary, create_response(60_000)];

    let reducer = reduce_events(&events, &LinearHistory);

    assert_eq!(reducer.compactions.len(), 1);
    let compaction = &reducer.compactions[0];
    assert_eq!(compaction.detected_by, DetectionMethod::Metadata);
    assert_eq!(compaction.tokens_before, Some(905_000));
    assert_eq!(compaction.tokens_after, Some(60_000));
    assert_eq!(reducer.session.cycle(), 1);
    assert_eq!(reducer.session.get_model_stats().compaction_tokens, Some(905_000));
}

#[test]
fn detects_compaction_without_marker() {
    let large = create_response(900_000);
    let small = create_response(60_000);

    assert_eq!(detect_compactions(&[large, small], &LinearHistory), [DetectionMethod::SizeDecrease]);
    assert_eq!(detect_compactions(&[large, Event::Summary, small], &LinearHistory), [DetectionMethod::Summary]);
}

#[test]
fn ignores_size_decrease_that_has_another_cause() {
    let large = create_response(900_000);
    let small = create_response(60_000);
    let implausibly_small = create_response(757);
    let other_model = Event::Response(ParsedResponse {
        model: Some(JsonString::from_unescaped("other")),
        ..create_parsed_response(60_000)
    });

    assert_eq!(detect_compactions(&[large, small], &EmptyHistory), [], "rewind");
    assert_eq!(detect_compactions(&[large, Event::ToolResultsCleared, small], &LinearHistory), []);
    assert_eq!(detect_compactions(&[large, other_model], &LinearHistory), []);
    assert_eq!(detect_compactions(&[large, implausibly_small, large], &LinearHistory), []);
}

#[test]
fn reused_id_is_new_response_only_with_different_size_in_later_turn() {
    let create_with_id = |tokens| {
        Event::Response(ParsedResponse { id: Some(JsonString::from_unescaped("id")), ..create_parsed_response(tokens) })
    };
    let events =
        [create_with_id(50_000), create_with_id(50_100), Event::Prompt, create_with_id(60_000), create_with_id(60_000)];

    let reducer = reduce_events(&events, &LinearHistory);

    let context_sizes: Vec<_> = reducer.responses.iter().map(Response::get_context_tokens).collect();
    assert_eq!(context_sizes, [50_100, 60_000]);
}

#[test]
fn peak_counts_only_confirmed_context_sizes() {
    let cases = [
        (create_response(107_000), 107_000),
        (create_compaction("auto", 211_400), 105_000),
        (create_compaction("manual", 211_400), 211_000),
    ];
    for (last_event, expected_peak) in cases {
        let reducer = reduce_events(&[create_response(105_000), create_response(211_000), last_event], &EmptyHistory);

        assert_eq!(reducer.session.get_model_stats().peak_tokens, expected_peak, "{last_event:?}");
    }
}

#[test]
fn raised_window_ends_with_cycle_and_sets_no_observed_limit() {
    let events = [Event::WindowRaised(533_000), create_response(499_000), create_compaction("auto", 500_000)];

    let reducer = reduce_events(&events, &LinearHistory);

    assert_eq!(reducer.session.cycle_state.raised_window, None);
    assert_eq!(reducer.session.get_model_stats().compaction_tokens, None);
    assert!(reducer.iter_limit_observations().map(|observation| observation.was_window_raised).eq([true]));
}
