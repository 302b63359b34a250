//! Reads text however it was saved, and writes files so that an existing one is never damaged.

use std::{
    collections::BTreeSet,
    fmt::{self, Display},
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};

use super::lock;
use crate::{Context, Error, Result};

/// The most text that one file may hold, after decompression.
pub const MAX_TEXT_BYTES: u64 = 1 << 30;

/// What stands for a letter or a sign of a file in an older encoding, such as Windows-1252's `×`.
pub(crate) const UNKNOWN_CHARACTER: char = char::REPLACEMENT_CHARACTER;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// Enough of a file to tell its kind.
const HEAD_BYTES: u64 = 4096;
/// The same where an application's own output may stand in front of a log.
const START_BYTES: u64 = 16 << 20;
const MAX_LINE_BYTES: u64 = 16 << 20;

static STDOUT_IS_CLAIMED: AtomicBool = AtomicBool::new(false);

/// Every file that the command has read as text. A profile names files, which name others.
static READ: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Whether this process has read the file as text, so that it must not write over it.
pub fn was_read(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|path| lock(&READ).contains(&path))
}

pub(crate) fn count_as_read(path: &Path) {
    lock(&READ).extend(path.canonicalize());
}

/// Reads a text file, plain or gzipped. Lines end in `\n`.
pub fn read_text(path: &Path) -> Result<String> {
    Opened::new(path)?.into_text()
}

/// As [`read_text`], for a log, which a crash may have filled with zero bytes.
pub(crate) fn read_damaged_text(path: &Path) -> Result<String> {
    Ok(decode(&Opened::new(path)?.into_bytes(MAX_TEXT_BYTES)?))
}

/// The start of such a file, or as much of that as can be read.
pub fn head(path: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(expanded).and_then(|all| all.take(HEAD_BYTES).read_to_end(&mut bytes));
    decode(&bytes)
}

/// UTF-8, or what a byte-order mark says. A byte of any other encoding becomes [`UNKNOWN_CHARACTER`].
fn decode(bytes: &[u8]) -> String {
    let (text, ..) = UTF_8.decode(bytes);
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into() }
}

/// A file, plain or gzipped, whose start is looked at before it is read. It is read only once, so it may be a pipe.
pub(crate) struct Opened<'a> {
    path: &'a Path,
    start: Vec<u8>,
    rest: Box<dyn Read>,
}

impl<'a> Opened<'a> {
    pub fn new(path: &'a Path) -> Result<Self> {
        let (mut rest, mut start) =
            (File::open(path).and_then(expanded).or_input(unreadable(path))?, Vec::new());
        count_as_read(path);
        (&mut rest).take(START_BYTES).read_to_end(&mut start).or_input(unreadable(path))?;
        Ok(Self { path, start, rest })
    }

    pub fn start(&self) -> &[u8] {
        &self.start
    }

    pub fn start_text(&self) -> String {
        decode(&self.start)
    }

    pub fn into_bytes(self, most: u64) -> Result<Vec<u8>> {
        let (place, mut bytes) = (unreadable(self.path), self.start);
        self.rest.take(most + 1 - bytes.len() as u64).read_to_end(&mut bytes).or_input(&place)?;
        if bytes.len() as u64 > most {
            return Err(Error::input(format!("it holds more than {} MiB; split it", most >> 20)).at(place));
        }
        Ok(bytes)
    }

    pub fn into_text(self) -> Result<String> {
        let (path, bytes) = (self.path, self.into_bytes(MAX_TEXT_BYTES)?);
        let text = decode(&bytes);
        let cause = match text.contains('\0') {
            true if bytes.starts_with(ZIP_MAGIC) => {
                "this is a workbook or a zip archive, not text; save it as CSV"
            }
            true => "this is not a text file: it holds zero bytes. UTF-16 needs its byte-order mark",
            false => return Ok(text),
        };
        Err(Error::input(cause).at(path.display()))
    }

    /// Gives each line with its number, and keeps none, so the file may have any size.
    pub fn for_each_line(self, mut visit: impl FnMut(usize, &str) -> Result<()>) -> Result<()> {
        let bytes = io::Cursor::new(self.start).chain(self.rest);
        let decoded = DecodeReaderBytesBuilder::new().encoding(Some(UTF_8)).bom_override(true).build(bytes);
        let (mut reader, mut text, mut number) = (BufReader::new(decoded), Vec::new(), 0);
        while (&mut reader)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut text)
            .or_input(unreadable(self.path))?
            > 0
        {
            if text.len() as u64 == MAX_LINE_BYTES {
                let cause = format!("line {} is longer than {} MiB", number + 1, MAX_LINE_BYTES >> 20);
                return Err(Error::input(cause).at(self.path.display()));
            }
            for line in String::from_utf8_lossy(&text).trim_end_matches(['\n', '\r']).split('\r') {
                number += 1;
                visit(number, line)?;
            }
            text.clear();
        }
        Ok(())
    }
}

fn unreadable(path: &Path) -> impl Display {
    fmt::from_fn(|f| write!(f, "cannot read {}", path.display()))
}

fn expanded(mut file: File) -> io::Result<Box<dyn Read>> {
    let mut start = Vec::new();
    (&mut file).take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
    let (is_gzipped, whole) = (start == GZIP_MAGIC, io::Cursor::new(start).chain(file));
    Ok(if is_gzipped { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) })
}

/// Writes a file whole or not at all: a failure or a crash leaves what was there before.
///
/// Missing folders are made, and a symbolic link is followed.
pub fn write_atomic(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes).or_failed(format_args!("cannot write {}", path.display()))
}

/// As [`write_atomic`], and gzipped if the name ends in `.gz`.
pub fn write_text(path: &Path, text: &str) -> Result<()> {
    if path.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("gz")) {
        return write_atomic(path, text.as_bytes());
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let compressed = encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish());
    write_atomic(path, &compressed.or_failed(path.display())?)
}

/// As [`write_atomic`], in a zstd frame with a checksum: a damaged entry of a cache then fails to expand.
pub(crate) fn write_checked_zstd(path: &Path, bytes: &[u8]) -> Result<()> {
    let compress = || {
        let mut compressor = zstd::bulk::Compressor::new(3)?;
        compressor.include_checksum(true)?;
        compressor.compress(bytes)
    };
    write_atomic(path, &compress().or_failed(path.display())?)
}

/// What [`write_checked_zstd`] wrote, unless the file is missing or damaged.
pub(crate) fn read_checked_zstd(path: &Path) -> Option<Vec<u8>> {
    zstd::decode_all(fs::read(path).ok()?.as_slice()).ok()
}

/// Notes that the command will write this file, which may be standard output under any name.
pub fn claim(path: &Path) {
    STDOUT_IS_CLAIMED.fetch_or(is_stdout(path), Ordering::Relaxed);
}

/// Whether a file goes to standard output, so that nothing else may.
pub fn stdout_is_claimed() -> bool {
    STDOUT_IS_CLAIMED.load(Ordering::Relaxed)
}

/// Whether a path is a pipe, a device or an open descriptor, which is written in place.
pub fn is_stream(path: &Path) -> bool {
    is_stdout(path) || is_descriptor(path) || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file())
}

fn is_descriptor(path: &Path) -> bool {
    ["/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|open| path.starts_with(open))
}

/// `/dev/null` is not, even where standard output goes there too.
#[cfg(unix)]
fn is_stdout(path: &Path) -> bool {
    use std::os::{fd::AsFd, unix::fs::MetadataExt};

    let identity = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|one| (one.dev(), one.ino()));
    let stdout = identity(io::stdout().as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata()));
    stdout.is_some() && identity(fs::metadata(path)) == stdout && path != Path::new("/dev/null")
}

#[cfg(not(unix))]
fn is_stdout(path: &Path) -> bool {
    path == Path::new("/dev/stdout")
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // These lead to whatever the shell has opened, and that is not ours to replace.
    if is_stdout(path) {
        return io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
    } else if is_descriptor(path) {
        return File::options().append(true).open(path)?.write_all(bytes);
    }
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        // Renaming would put a file in place of a pipe or a device such as /dev/null.
        return fs::write(path, bytes);
    }
    let path = if existing.is_some() { path.canonicalize()? } else { std::path::absolute(path)? };
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    // `create_new` applies the umask; tempfile's own default would keep the output private.
    let mut file = tempfile::Builder::new().prefix(".kernelpack").make_in(folder, |p| File::create_new(p))?;
    file.write_all(bytes)?;
    if let Some(metadata) = existing {
        file.as_file().set_permissions(metadata.permissions())?;
    }
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}
