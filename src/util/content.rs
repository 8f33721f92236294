//! Reads a sequence of files, each optionally zstd-compressed, as one stream.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{files, lines::LineReader};

/// The decompressed size of a file is limited to `BASE_DECOMPRESSED_BYTES + MAX_COMPRESSION_RATIO * file_size`.
/// Real transcripts have a ratio below 50.
const BASE_DECOMPRESSED_BYTES: u64 = 256 << 20;
const MAX_COMPRESSION_RATIO: u64 = 200;
/// Replaces data that is corrupt or beyond the size limit, so that callers count it as a malformed line.
const INVALID_LINE: &[u8] = b"{?\n";

/// The concatenated content of one or more open files.
pub struct FileContent(Vec<ContentFile>);

struct ContentFile {
    file: Arc<File>,
    is_compressed: bool,
}

pub fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "zst")
}

impl FileContent {
    pub fn open(earlier_paths: &[PathBuf], last_path: &Path) -> io::Result<Self> {
        let open_part =
            |path: &Path| Ok(ContentFile { file: files::open(path)?.into(), is_compressed: is_compressed(path) });
        let paths = earlier_paths.iter().map(PathBuf::as_path).chain([last_path]);
        paths.map(open_part).collect::<io::Result<_>>().map(Self)
    }

    pub fn last_file(&self) -> &File {
        &self.0[self.0.len() - 1].file
    }

    /// Returns whether the last file supports random access.
    pub fn can_seek(&self) -> bool {
        !self.0[self.0.len() - 1].is_compressed
    }

    /// Returns the total size of the content in bytes, after decompression.
    pub fn compute_size(&self) -> io::Result<u64> {
        if self.0.iter().any(|part| part.is_compressed) {
            return io::copy(&mut self.read_bytes_from(0)?, &mut io::sink());
        }
        self.0.iter().map(|part| Ok(part.file.metadata()?.len())).sum()
    }

    pub fn read_lines_from(&self, offset: u64) -> io::Result<LineReader> {
        match &self.0[..] {
            [ContentFile { file, is_compressed: false }] => LineReader::new(file.clone(), offset),
            _ => Ok(LineReader::from_stream(self.read_bytes_from(offset)?, offset)),
        }
    }

    /// Returns a reader that starts at `offset`. Invalidates earlier readers, as all share the file positions.
    pub fn read_bytes_from(&self, offset: u64) -> io::Result<Box<dyn Read>> {
        let mut bytes_to_skip = offset;
        let mut chained: Option<Box<dyn Read>> = None;
        for (index, ContentFile { file, is_compressed }) in self.0.iter().enumerate() {
            let mut file = file.clone();
            let reader: Box<dyn Read> = if *is_compressed {
                file.rewind()?;
                let remaining_bytes = BASE_DECOMPRESSED_BYTES + MAX_COMPRESSION_RATIO * file.metadata()?.len();
                let mut decoder = BoundedDecoder { decoder: zstd::Decoder::new(file)?, remaining_bytes, trailer: None };
                bytes_to_skip -= io::copy(&mut decoder.by_ref().take(bytes_to_skip), &mut io::sink())?;
                Box::new(decoder)
            } else {
                let is_last = index + 1 == self.0.len();
                let position = if is_last { bytes_to_skip } else { bytes_to_skip.min(file.metadata()?.len()) };
                bytes_to_skip -= file.seek(SeekFrom::Start(position))?;
                Box::new(file)
            };
            chained = Some(match chained {
                Some(preceding) => Box::new(preceding.chain(reader)),
                None => reader,
            });
        }
        Ok(chained.expect("there is at least one file"))
    }
}

/// A decoder that ends its output with `INVALID_LINE` at a decoding error or at the size limit.
struct BoundedDecoder<R> {
    decoder: R,
    remaining_bytes: u64,
    /// The unread part of `INVALID_LINE`, once decoding has stopped.
    trailer: Option<&'static [u8]>,
}

impl<R: Read> Read for BoundedDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let max_bytes = buffer.len().min(self.remaining_bytes.try_into().unwrap_or(usize::MAX));
        if self.trailer.is_none()
            && self.remaining_bytes > 0
            && let Ok(length) = self.decoder.read(&mut buffer[..max_bytes])
        {
            self.remaining_bytes -= length as u64;
            return Ok(length);
        }
        self.trailer.get_or_insert(INVALID_LINE).read(buffer)
    }
}
