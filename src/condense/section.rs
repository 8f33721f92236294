//! The layout of restored text. Quoted text cannot imitate an entry's header, or a section's tags.

use crate::util::{pattern::Pattern, time::Time};

/// The tags that enclose a section, and the tags that a client or a model treats as markup.
static RESERVED_TAG: Pattern = Pattern::new(
    r"(?xi)<(\s*/?\s*(?:(?:handoff|state|transcript|user|human|assistant|system|channel|invoke|function_\w+)\b
        |system_|antml:|(?:local-)?command-|[\w-]+-(?:message|notification|hook)\b|\w+_context\b|user_instructions))",
);

/// A part of the restored context, enclosed in an XML element named `tag`.
pub struct Section {
    pub heading: String,
    pub tag: &'static str,
    pub blocks: Vec<Block>,
}

/// An entry of the transcript, or a line of another section.
#[derive(Clone)]
pub struct Block {
    pub time: Option<Time>,
    /// Whole lines, with reserved tags escaped.
    text: String,
}

impl Block {
    pub fn from_line(line: &str) -> Self {
        Self { time: None, text: escape_reserved_tags(&format!("{line}\n")) }
    }

    /// Creates an entry. Only the header starts in the first column. The later lines of `body` are indented.
    pub fn from_entry(time: Option<Time>, header: String, body: &str) -> Self {
        let clock = time.map_or_else(|| "--:--".to_owned(), |time| time.format_local("%H:%M"));
        let separator = if body.is_empty() { "" } else { ": " };
        let text = format!("[{clock}] {header}{separator}{}\n", body.replace('\n', "\n "));
        Self { time, text: escape_reserved_tags(&text) }
    }

    pub fn get_text(&self) -> &str {
        &self.text
    }

    pub fn get_size_bytes(&self) -> usize {
        self.text.len()
    }

    /// Splits the block before byte `index`. The second part of an entry repeats the entry's time and author.
    pub fn split_at(&self, index: usize) -> (Self, Self) {
        /// Longer than the time and any fixed author label.
        const MAX_AUTHOR_BYTES: usize = 60;
        let (first, second) = self.text.split_at(index);
        let first = format!("{}\n", first.trim_end_matches('\n'));
        let second = match self.time {
            Some(_) => {
                let prefix = &self.text[..self.text.floor_char_boundary(MAX_AUTHOR_BYTES)];
                let author =
                    prefix.split(": ").next().unwrap_or(prefix).split(['`', '"', '\n']).next().unwrap_or(prefix);
                format!("{} (continued): {}", author.trim_end().trim_end_matches(" (continued)"), second.trim_start())
            }
            None => second.to_owned(),
        };
        (Self { time: self.time, text: first }, Self { time: self.time, text: second })
    }
}

impl Section {
    pub fn render(&self) -> String {
        self.render_part(&self.heading, &self.blocks)
    }

    /// Renders `blocks` between this section's tags, with a line for the date wherever it changes.
    pub fn render_part(&self, heading: &str, blocks: &[Block]) -> String {
        let mut text = format!("\n{heading}\n<{}>\n", self.tag);
        let mut previous_date = None;
        for block in blocks {
            let date = block.time.map(|time| time.format_local("[%Y-%m-%d]\n"));
            if let Some(date) = date.filter(|date| previous_date.as_ref() != Some(date)) {
                text += &date;
                previous_date = Some(date);
            }
            text += &block.text;
        }
        text + &format!("</{}>\n", self.tag)
    }
}

fn escape_reserved_tags(text: &str) -> String {
    RESERVED_TAG.replace_all_str(text, "&lt;$1")
}
