//! Text that is decoded only when it is read. Most tool output is never read.

use std::borrow::Cow;

use super::scanner::JsonString;

#[derive(Clone, Debug)]
pub enum LazyText<'a> {
    /// The content of a JSON string, with its escape sequences.
    Encoded(Cow<'a, [u8]>),
    Decoded(Cow<'a, str>),
}

impl LazyText<'_> {
    pub fn decode(&self) -> Cow<'_, str> {
        match self {
            Self::Encoded(bytes) => JsonString::from_raw(bytes).decode(),
            Self::Decoded(text) => Cow::Borrowed(text),
        }
    }

    /// Returns the bytes in their stored form, for hashing and for size estimates.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Encoded(bytes) => bytes,
            Self::Decoded(text) => text.as_bytes(),
        }
    }

    pub fn into_owned(self) -> LazyText<'static> {
        match self {
            Self::Encoded(bytes) => LazyText::Encoded(bytes.into_owned().into()),
            Self::Decoded(text) => LazyText::Decoded(text.into_owned().into()),
        }
    }
}

impl Default for LazyText<'_> {
    fn default() -> Self {
        Self::Decoded(Cow::Borrowed(""))
    }
}

impl<'a> From<JsonString<'a>> for LazyText<'a> {
    fn from(text: JsonString<'a>) -> Self {
        Self::Encoded(text.as_bytes().into())
    }
}

impl<'a> From<Cow<'a, str>> for LazyText<'a> {
    fn from(text: Cow<'a, str>) -> Self {
        Self::Decoded(text)
    }
}

impl From<String> for LazyText<'_> {
    fn from(text: String) -> Self {
        Self::Decoded(text.into())
    }
}
