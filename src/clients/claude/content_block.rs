//! One block of a message's content: text, a tool call or a tool result.

use crate::util::scanner::{JsonString, Scanner, equals_keyword};

#[derive(Default)]
pub struct ContentBlock<'a> {
    pub block_type: Option<JsonString<'a>>,
    /// A text block has one text. A tool result may have several.
    pub texts: Vec<JsonString<'a>>,
    pub tool_name: Option<JsonString<'a>>,
    pub call_id: Option<JsonString<'a>>,
    pub is_error: bool,
    /// The raw JSON arguments of a tool call.
    pub input: &'a [u8],
}

/// Parses a `content` value, which is a string or a list of blocks.
pub fn parse_content<'a>(content: &mut Scanner<'a>) -> Vec<ContentBlock<'a>> {
    if let Some(text) = content.read_string() {
        return vec![ContentBlock { texts: vec![text], ..ContentBlock::default() }];
    }
    let mut blocks = Vec::new();
    content.read_array(|element| {
        let mut block = ContentBlock::default();
        element.read_object(|name, value| match name {
            b"type" => block.block_type = value.read_string(),
            b"name" => block.tool_name = value.read_string(),
            b"id" | b"tool_use_id" => block.call_id = value.read_string(),
            b"is_error" => block.is_error = value.read_bool(),
            b"input" => block.input = value.read_raw_value(|_| {}),
            b"text" | b"content" => match value.read_string() {
                Some(text) => block.texts.push(text),
                None => _ = value.read_array(|part| block.texts.extend(part.read_field(b"text", Scanner::read_string))),
            },
            _ => {}
        });
        blocks.push(block);
    });
    blocks
}

impl<'a> ContentBlock<'a> {
    /// Returns the text of a text block.
    pub fn get_text(&self) -> Option<JsonString<'a>> {
        self.texts.first().copied().filter(|_| self.call_id.is_none())
    }

    pub fn is_attachment(&self) -> bool {
        equals_keyword(self.block_type, "image") || equals_keyword(self.block_type, "document")
    }
}

pub fn read_string_field(object: &mut Scanner, name: &[u8]) -> Option<String> {
    object.read_field(name, Scanner::read_string).map(|text| text.decode().into_owned())
}
