//! Writes to stdout. A broken pipe is not an error, as a reader such as `head` may exit early.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::Result;
use serde::Serialize;

use crate::util::text::is_bidi_control;

const STDOUT_BUFFER_BYTES: usize = 64 << 10;

pub fn print_text(text: impl Display) -> Result<()> {
    write_to_stdout(|stdout| write!(stdout, "{text}"))
}

pub fn print_line(text: impl Display) -> Result<()> {
    print_text(format_args!("{text}\n"))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    write_to_stdout(|stdout| {
        serde_json::to_writer_pretty(BidiEscaper(stdout), value)?;
        writeln!(stdout)
    })
}

fn write_to_stdout(write_content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut stdout = io::BufWriter::with_capacity(STDOUT_BUFFER_BYTES, io::stdout().lock());
    match write_content(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Escapes bidirectional control characters in JSON, which would reorder the text on a terminal.
struct BidiEscaper<'a>(&'a mut dyn Write);

impl Write for BidiEscaper<'_> {
    /// Writes `bytes`, which must be whole UTF-8 characters. `serde_json` never splits a character between calls.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_ascii() {
            return self.0.write(bytes);
        }
        for character in String::from_utf8_lossy(bytes).chars() {
            if is_bidi_control(character) {
                write!(self.0, "\\u{:04x}", u32::from(character))?;
            } else {
                write!(self.0, "{character}")?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Installs a logger that writes warnings and errors to stderr.
pub fn init_warning_logger() {
    tracing_subscriber::fmt()
        .without_time()
        .with_target(false)
        .with_max_level(tracing::Level::WARN)
        .with_writer(io::stderr)
        .init();
}
