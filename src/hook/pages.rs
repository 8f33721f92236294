//! Distributes a restored context over the hook's entries.
//! Pages arrive in any order, so each has a label with its page number and time range.

use crate::{
    clients::hooks::OutputLimit,
    condense::{Block, Section},
    util::time::Time,
};

/// An upper bound for a page's label.
const MAX_LABEL_SIZE: usize = 110;
/// An upper bound for the line that names a date.
const MAX_DATE_LINE_SIZE: usize = 13;
/// A block is split across pages only if this much of the page would otherwise stay empty.
const MIN_SPLIT_SIZE: usize = 600;

#[derive(Default)]
struct Page {
    text: String,
    block_timestamps: Vec<Time>,
}

/// Returns the text of each page. `introduction` starts page 1, and `now` labels a page without timestamps.
pub fn paginate(introduction: &str, sections: &[&Section], limit: OutputLimit, now: Time) -> Vec<String> {
    let mut pages = Vec::new();
    let mut page = Page { text: introduction.to_owned(), block_timestamps: Vec::new() };
    for section in sections {
        let mut heading = section.heading.clone();
        let mut remaining_blocks: Vec<Block> = section.blocks.iter().rev().cloned().collect();
        while !remaining_blocks.is_empty() {
            let used_size = MAX_LABEL_SIZE
                + (limit.measure_length)(&page.text)
                + (limit.measure_length)(&section.render_part(&heading, &[]));
            let blocks = take_blocks(&mut remaining_blocks, limit.max_length.saturating_sub(used_size), limit);
            if !blocks.is_empty() {
                page.text += &section.render_part(&heading, &blocks);
                page.block_timestamps.extend(blocks.iter().filter_map(|block| block.time));
                heading = format!("{}, continued", section.heading.lines().next().unwrap_or_default());
            } else if page.text.is_empty() {
                // The heading alone fills a page, so only its first line is kept.
                heading.truncate(heading.find('\n').unwrap_or(0));
                continue;
            }
            if !remaining_blocks.is_empty() {
                pages.push(std::mem::take(&mut page));
            }
        }
    }
    pages.push(page);
    let page_count = pages.len();
    pages.iter().zip(1..).map(|(page, number)| format_label(page, number, page_count, now) + &page.text).collect()
}

/// Pops blocks from the end of `remaining_blocks` until they fill `available_size`. The last one may be split.
fn take_blocks(remaining_blocks: &mut Vec<Block>, mut available_size: usize, limit: OutputLimit) -> Vec<Block> {
    let mut blocks: Vec<Block> = Vec::new();
    let mut previous_date = None;
    while let Some(block) = remaining_blocks.pop() {
        let date = block.time.map(|time| time.format_local("%F"));
        if date.is_some() && date != previous_date {
            available_size = available_size.saturating_sub(MAX_DATE_LINE_SIZE);
            previous_date = date;
        }
        let block_size = (limit.measure_length)(block.get_text());
        if block_size <= available_size {
            available_size -= block_size;
            blocks.push(block);
            continue;
        }
        match find_split_index(block.get_text(), available_size, limit) {
            Some(index) => {
                let (first, second) = block.split_at(index);
                blocks.push(first);
                remaining_blocks.push(second);
            }
            None => remaining_blocks.push(block),
        }
        break;
    }
    blocks
}

/// Returns the byte index at which to split `text` so that its first part fits `available_size`.
///
/// The split falls on a line end. Only a text that exceeds half of a page may be split inside a line.
fn find_split_index(text: &str, available_size: usize, limit: OutputLimit) -> Option<usize> {
    if available_size < MIN_SPLIT_SIZE {
        return None;
    }
    let boundaries: Vec<usize> = text.char_indices().map(|(index, _)| index).take(available_size).collect();
    let fitting_count = boundaries.partition_point(|&index| (limit.measure_length)(&text[..index]) < available_size);
    let prefix = &text[..boundaries[fitting_count - 1]];
    let find_after =
        |separator: char| prefix.rfind(separator).map(|index| index + 1).filter(|&end| end > MIN_SPLIT_SIZE / 2);
    let is_large = (limit.measure_length)(text) > limit.max_length / 2;
    find_after('\n').or_else(|| is_large.then(|| find_after(' ').unwrap_or(prefix.len())))
}

fn format_label(page: &Page, number: usize, page_count: usize, now: Time) -> String {
    let format_time = |time: &Time| time.format_local("%Y-%m-%d %H:%M");
    let time_range = match page.block_timestamps.iter().min().zip(page.block_timestamps.iter().max()) {
        Some((first, last)) => format!("{} to {}", format_time(first), format_time(last)),
        None => format!("as of {}", format_time(&now)),
    };
    format!("context-watch: restored context, page {number} of {page_count}, {time_range}.\n")
}
