//! Parses arbitrary text as a token count, a threshold, an interval and a time.
#![no_main]

use context_watch::{
    config::Interval,
    domain::rules::Threshold,
    util::{time::Time, tokens},
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(token_count) = tokens::parse(text) {
        assert!((1_000..=tokens::MAX_TOKENS).contains(&token_count));
        assert_eq!(tokens::parse(&tokens::format_integer(token_count)), Ok(token_count));
    }
    _ = text.parse::<Threshold>();
    _ = text.parse::<Interval>();
    _ = Time::parse_end_argument(text);
});
