//! A JSON writer without serde. A response is mostly constant keys, which are copied whole, and a few
//! strings.

use std::fmt::{Display, NumBuffer, Write};

use a2a_host_domain::{Json, Text};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;

use crate::names::Dialect;

pub struct Writer {
    output: String,
    pub(super) dialect: Dialect,
}

impl Writer {
    pub fn new(dialect: Dialect, capacity: usize) -> Self {
        Self { output: String::with_capacity(capacity), dialect }
    }

    pub fn into_string(self) -> String {
        self.output
    }

    pub fn into_bytes(self) -> Bytes {
        self.output.into()
    }

    /// Appends `text` unescaped. Text from a caller must go through [`Self::string`].
    #[inline]
    pub fn raw(&mut self, text: &str) -> &mut Self {
        self.output.push_str(text);
        self
    }

    pub fn display(&mut self, value: impl Display) -> &mut Self {
        // Writing to a String cannot fail.
        let _ = write!(self.output, "{value}");
        self
    }

    /// Avoids the formatter, because every event of a stream has a number.
    pub fn number(&mut self, number: u64) -> &mut Self {
        self.raw(number.format_into(&mut NumBuffer::new()))
    }

    pub fn string(&mut self, mut text: &str) -> &mut Self {
        self.output.push('"');
        while let Some(index) = find_first_escape(text.as_bytes()) {
            self.raw(&text[..index]);
            match text.as_bytes()[index] {
                b'"' => self.raw("\\\""),
                b'\\' => self.raw("\\\\"),
                b'\n' => self.raw("\\n"),
                b'\r' => self.raw("\\r"),
                b'\t' => self.raw("\\t"),
                control => self.display(format_args!("\\u{control:04x}")),
            };
            text = &text[index + 1..];
        }
        self.raw(text).raw("\"")
    }

    pub fn base64(&mut self, bytes: &[u8]) -> &mut Self {
        self.output.push('"');
        BASE64_STANDARD.encode_string(bytes, &mut self.output);
        self.raw("\"")
    }

    pub(super) fn boolean(&mut self, value: bool) -> &mut Self {
        self.raw(if value { "true" } else { "false" })
    }

    pub fn list<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) -> &mut Self {
        self.raw("[");
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.raw(",");
            }
            write(self, item);
        }
        self.raw("]")
    }

    // The following methods omit a member that has no value. `key` includes its comma and colon.

    pub fn write_optional_string(&mut self, key: &str, text: &Option<Text>) -> &mut Self {
        match text {
            Some(text) => self.raw(key).string(text),
            None => self,
        }
    }

    pub(super) fn write_string_list(&mut self, key: &str, texts: &[Text]) -> &mut Self {
        if texts.is_empty() {
            return self;
        }
        self.raw(key).list(texts, |writer, text| _ = writer.string(text))
    }

    pub fn write_metadata(&mut self, metadata: &Option<Json>) -> &mut Self {
        match metadata {
            Some(metadata) => self.raw(r#","metadata":"#).raw(metadata.as_str()),
            None => self,
        }
    }
}

/// Tests each block without branches, which compiles to vector instructions.
fn find_first_escape(text: &[u8]) -> Option<usize> {
    const BLOCK_BYTES: usize = 16;
    let needs_escape = |byte: &u8| (*byte < 0x20) | (*byte == b'"') | (*byte == b'\\');
    let is_clean =
        |block: &&[u8; BLOCK_BYTES]| !block.iter().fold(false, |any, byte| any | needs_escape(byte));
    let clean_length = text.as_chunks().0.iter().take_while(is_clean).count() * BLOCK_BYTES;
    text[clean_length..].iter().position(needs_escape).map(|index| clean_length + index)
}
