//! json-readers FILE…: times the context-watch scanner, serde_json and sonic-rs on the same transcripts, in memory and
//! on one core.
//!
//! The libraries do less work: they extract fewer fields, and nothing from a message's content.

use std::{borrow::Cow, env, fs, time::Instant};

use context_watch::{clients::claude::CLAUDE_CODE, domain::event::Event};
use serde::Deserialize;

const ROUND_COUNT: usize = 7;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record<'a> {
    #[serde(borrow)]
    r#type: Option<Cow<'a, str>>,
    is_sidechain: Option<bool>,
    message: Option<Message>,
}

#[derive(Deserialize)]
struct Message {
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Usage {
    cache_read_input_tokens: Option<i64>,
}

fn extract_cache_read_tokens(record: Option<Record>) -> Option<i64> {
    let is_response =
        |record: &Record| record.r#type.as_deref() == Some("assistant") && record.is_sidechain != Some(true);
    record.filter(is_response)?.message?.usage?.cache_read_input_tokens
}

fn read_with_scanner(line: &[u8]) -> Option<i64> {
    let mut cache_read_tokens = None;
    CLAUDE_CODE.parser.parse_line(line, &mut |record, _| {
        if let Some(Event::Response(response)) = record.to_parsed_record().map(|parsed| parsed.event) {
            cache_read_tokens = Some(response.usage.cache_read);
        }
    });
    cache_read_tokens
}

fn benchmark_reader(name: &str, lines: &[&[u8]], read_tokens: impl Fn(&[u8]) -> Option<i64>) {
    let mut rounds = [(); ROUND_COUNT].map(|()| {
        let start_time = Instant::now();
        let total_tokens: i64 = lines.iter().filter_map(|line| read_tokens(line)).sum();
        (start_time.elapsed(), total_tokens)
    });
    rounds.sort();
    let (median_duration, total_tokens) = rounds[ROUND_COUNT / 2];
    println!("{name:<11} {median_duration:>8.0?}  {total_tokens} cached tokens");
}

fn main() {
    let files: Vec<_> =
        env::args().skip(1).map(|path| fs::read(path).expect("each argument must be a readable transcript")).collect();
    let lines: Vec<&[u8]> = files.iter().flat_map(|file| file.split(|&byte| byte == b'\n')).collect();
    benchmark_reader("scanner", &lines, read_with_scanner);
    benchmark_reader("serde_json", &lines, |line| extract_cache_read_tokens(serde_json::from_slice(line).ok()));
    benchmark_reader("sonic-rs", &lines, |line| extract_cache_read_tokens(sonic_rs::from_slice(line).ok()));
}
