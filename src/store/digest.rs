//! Digests, and the files that they name.

use std::fmt::{self, Display};
use std::io::{self, Read, Write};
use std::str::FromStr;

use ring::digest::{Context, SHA256, SHA512};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Blob::of(bytes).sha256
    }

    /// Returns the digest of a value's JSON, for use as a cache key.
    pub fn of_value(value: &impl Serialize) -> Self {
        Self::of(&serde_json::to_vec(value).expect("keys are plain data"))
    }

    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }

    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "sha256:{}", self.hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, formatter)
    }
}

impl FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let mut bytes = [0; 32];
        hex::decode_to_slice(lower.trim_start_matches("sha256:"), &mut bytes)
            .map_err(|_| format!("`{text}` is not a SHA-256 digest of 64 hexadecimal digits"))?;
        Ok(Self(bytes))
    }
}

/// A SHA-512 digest. The store and locks name files by SHA-256, so this only verifies a download.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sha512([u8; 64]);

impl Sha512 {
    pub fn from_hex(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self)
    }

    pub fn read(mut bytes: impl Read) -> io::Result<Self> {
        let (mut context, mut buffer) = (Context::new(&SHA512), vec![0; 1 << 16]);
        while let length @ 1.. = bytes.read(&mut buffer)? {
            context.update(&buffer[..length]);
        }
        Ok(Self(context.finish().as_ref().try_into().expect("SHA-512 has 64 bytes")))
    }

    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }
}

/// A file, named by its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub sha256: Digest,
    pub size: u64,
}

impl Blob {
    pub fn of(bytes: &[u8]) -> Self {
        Self::read(bytes).expect("memory can be read")
    }

    pub fn read(bytes: impl Read) -> io::Result<Self> {
        let mut hashing = Hashing::new(io::sink());
        io::copy(&mut io::BufReader::with_capacity(1 << 16, bytes), &mut hashing)?;
        Ok(hashing.finish().0)
    }
}

/// A reader or writer that hashes and counts the bytes that pass through it.
pub struct Hashing<W> {
    inner: W,
    context: Context,
    size: u64,
}

impl<W> Hashing<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, context: Context::new(&SHA256), size: 0 }
    }

    /// Keeps the hash state and the size, and sends further bytes to `output`.
    pub fn redirected<T>(self, output: T) -> Hashing<T> {
        Hashing { inner: output, context: self.context, size: self.size }
    }

    /// Returns the digest of the bytes so far.
    pub fn digest(&self) -> Digest {
        Digest(self.context.clone().finish().as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }

    pub fn measure(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.size += bytes.len() as u64;
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn finish(self) -> (Blob, W) {
        (Blob { sha256: self.digest(), size: self.size }, self.inner)
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.measure(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        self.measure(&buffer[..read]);
        Ok(read)
    }
}
