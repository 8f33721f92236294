//! Finds the XML-like elements in which the client wraps text. Their content is not escaped, so no XML parser applies.

use std::ops::Range;

use crate::util::pattern::Pattern;

static OPENING_TAG: Pattern = Pattern::new(r#"<([a-z][\w-]*)((?:\s+[\w-]+="[^"]*")*|\s[^>\n]*)\s*>"#);

pub struct Element<'a> {
    pub name: &'a str,
    attributes: &'a str,
    pub content: &'a str,
    /// The byte range from the opening tag to the end of the closing tag.
    pub range: Range<usize>,
}

impl<'a> Element<'a> {
    pub fn get_attribute(&self, name: &str) -> Option<&'a str> {
        let (_, rest) = self.attributes.split_once(&format!(" {name}=\""))?;
        rest.split('"').next()
    }
}

/// Returns the first closed element in `text` whose name satisfies `is_expected`.
///
/// The content may quote the closing tag. An element therefore ends at the last closing tag before the next element
/// of the same name, and an editor's selection at the last closing tag in `text`.
pub fn find_element(text: &str, is_expected: impl Fn(&str) -> bool) -> Option<Element<'_>> {
    let mut unclosed_names = Vec::new();
    for captures in OPENING_TAG.captures_iter(text.as_bytes()) {
        let opening = captures.get(0)?.range();
        let name = &text[captures.get(1)?.range()];
        if !is_expected(name) || unclosed_names.contains(&name) {
            continue;
        }
        let closing_tag = format!("</{name}");
        let rest = &text[opening.end..];
        let Some(first_closing) = rest.find(&closing_tag) else {
            unclosed_names.push(name);
            continue;
        };
        // Prose may mention the tag before the real element.
        let is_mentioned = opening.start > 0 && !text[..opening.start].ends_with(['\n', '>']);
        if is_mentioned && rest[..first_closing].contains(&format!("<{name}")) {
            continue;
        }
        let next_opening = rest[first_closing..].find(&format!("<{name}")).filter(|_| name != "ide_selection");
        let search_end = next_opening.map_or(rest.len(), |offset| first_closing + offset);
        let content_length = rest[..search_end].rfind(&closing_tag)?;
        let element_length = rest[content_length..].find('>').map_or(rest.len(), |offset| content_length + offset + 1);
        return Some(Element {
            name,
            attributes: &text[captures.get(2)?.range()],
            content: &rest[..content_length],
            range: opening.start..opening.end + element_length,
        });
    }
    None
}

pub fn get_element_content<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    find_element(text, |element_name| element_name == name).map(|element| element.content)
}
