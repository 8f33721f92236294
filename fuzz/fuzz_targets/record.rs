//! Parses arbitrary bytes as a transcript, as hook input and as tool output, for each client.
#![no_main]

use context_watch::{
    clients::{self, normalizer::Normalizer},
    condense::{Collector, History, ItemPosition},
    domain::{
        limit::LimitInputs,
        reducer::{EmptyHistory, SessionReducer},
        session::Session,
    },
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for client in clients::BUILT_IN {
        let mut reducer = SessionReducer::new(Session::new("fuzz"));
        let mut reader = client
            .parser
            .create_reader(&reducer.session.reducer_state.reader_state)
            .unwrap_or_else(|| Box::new(client.parser));
        let mut normalizer = Normalizer::default();
        let mut collector = Collector::new(Vec::new());
        for (line_index, line) in bytes.split(|&byte| byte == b'\n').enumerate() {
            reader.apply_line(line, line_index as u64, &mut reducer, &EmptyHistory);
            let position = ItemPosition { address: (0, line_index as u64), ..ItemPosition::default() };
            client.parser.parse_line(line, &mut |record, _| {
                normalizer.normalize(record, &mut |item, _| collector.add_item(item, position));
            });
        }
        History::new(collector, normalizer.redactor, |_| true, None).render(10_000);
        let session = &reducer.session;
        assert_eq!(session.response_count, reducer.responses.len() as i64);
        assert_eq!(session.compaction_count, reducer.compactions.len() as i64);
        let limit = client.limit_resolver.resolve_limit(&LimitInputs::default(), session);
        assert!(limit.tokens > 0);
        assert!(!session.format_display_name().contains(char::is_control));

        // These calls must not panic.
        _ = session.compute_mean_growth();
        _ = session.get_cache_expiry();
        _ = client.hook_protocol.parse_request(bytes);
        client.parser.parse_batch_results(&String::from_utf8_lossy(bytes));
    }
});
