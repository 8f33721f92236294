//! A log file that is rotated to `FILE.1` when it reaches its size limit.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

const MAX_LOG_BYTES: u64 = 1 << 20;

pub struct LogFile(pub PathBuf);

impl LogFile {
    pub fn open(&self) -> io::Result<File> {
        super::files::create_private_open_options().create(true).append(true).open(&self.0)
    }
}

/// Opens the file for each write, as writes are infrequent.
impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if fs::metadata(&self.0).is_ok_and(|file| file.len() >= MAX_LOG_BYTES) {
            // If rotation fails, keep appending rather than lose the line.
            _ = fs::rename(&self.0, self.0.with_added_extension("1"));
        }
        self.open()?.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
