//! Splits a file into lines, in bounded memory.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    sync::Arc,
};

pub const MAX_LINE_BYTES: u64 = 128 << 20;
/// A longer line of a file is first scanned for its length, and then read again if it is within `MAX_LINE_BYTES`.
const MAX_SINGLE_PASS_LINE_BYTES: u64 = 2 << 20;
const READ_BUFFER_BYTES: usize = 128 << 10;

pub struct TextLine<'a> {
    /// The content without the newline, or `None` if the line exceeds `MAX_LINE_BYTES`.
    pub bytes: Option<&'a [u8]>,
    /// The byte offset of this line.
    pub start_offset: u64,
    /// The byte offset of the next line.
    pub end_offset: u64,
    /// False for a last line that has no newline yet.
    pub is_terminated: bool,
}

pub struct LineReader {
    reader: BufReader<Box<dyn Read>>,
    /// `None` for a stream. A stream cannot be read twice, so its long lines are buffered incrementally.
    file: Option<Arc<File>>,
    position: u64,
    /// The number of bytes in `reader`'s buffer that the previous line borrowed, and that are not yet consumed.
    borrowed_bytes: usize,
    /// Holds a line that is not entirely in `reader`'s buffer.
    line_buffer: Vec<u8>,
}

impl LineReader {
    pub fn new(mut file: Arc<File>, position: u64) -> io::Result<Self> {
        file.seek(SeekFrom::Start(position))?;
        Ok(Self { file: Some(file.clone()), ..Self::from_stream(file, position) })
    }

    /// Creates a reader for `stream`, of which `position` bytes have already been read.
    pub fn from_stream(stream: impl Read + 'static, position: u64) -> Self {
        let reader = BufReader::with_capacity(READ_BUFFER_BYTES, Box::new(stream) as Box<dyn Read>);
        Self { reader, file: None, position, borrowed_bytes: 0, line_buffer: Vec::new() }
    }

    /// Skips the rest of the current line. If that reaches `end_offset`, the reader yields no further lines.
    pub fn skip_line(&mut self, end_offset: u64) -> io::Result<()> {
        let max_bytes = end_offset.saturating_sub(self.position);
        self.position += self.reader.by_ref().take(max_bytes).skip_until(b'\n')? as u64;
        if self.position >= end_offset {
            *self = Self::from_stream(io::empty(), self.position);
        }
        Ok(())
    }

    pub fn next_line(&mut self) -> io::Result<Option<TextLine<'_>>> {
        self.reader.consume(std::mem::take(&mut self.borrowed_bytes));
        self.line_buffer.clear();
        let start = self.position;
        let mut length = 0;
        let max_buffered_bytes = if self.file.is_some() { MAX_SINGLE_PASS_LINE_BYTES } else { MAX_LINE_BYTES };
        let is_terminated = loop {
            let buffer = self.reader.fill_buf()?;
            let newline = memchr::memchr(b'\n', buffer);
            if let Some(newline) = newline.filter(|_| length == 0) {
                self.borrowed_bytes = newline + 1;
                self.position += self.borrowed_bytes as u64;
                let bytes = Some(&self.reader.buffer()[..newline]);
                return Ok(Some(TextLine {
                    bytes,
                    start_offset: start,
                    end_offset: self.position,
                    is_terminated: true,
                }));
            }
            let chunk_length = newline.unwrap_or(buffer.len());
            length += chunk_length as u64;
            if length <= max_buffered_bytes {
                self.line_buffer.extend_from_slice(&buffer[..chunk_length]);
            }
            self.reader.consume(chunk_length + usize::from(newline.is_some()));
            if newline.is_some() || chunk_length == 0 {
                break newline.is_some();
            }
        };
        self.position += length + u64::from(is_terminated);
        if let Some(file) = &mut self.file
            && (max_buffered_bytes + 1..=MAX_LINE_BYTES).contains(&length)
        {
            let resume_position = file.stream_position()?;
            self.line_buffer = vec![0; length as usize];
            file.seek(SeekFrom::Start(start))?;
            file.read_exact(&mut self.line_buffer)?;
            file.seek(SeekFrom::Start(resume_position))?;
        }
        let bytes = (length <= MAX_LINE_BYTES).then_some(self.line_buffer.as_slice());
        Ok((length > 0).then_some(TextLine { bytes, start_offset: start, end_offset: self.position, is_terminated }))
    }
}
