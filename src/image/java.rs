//! Makes the files that Java's packages generate the same in every build.

use std::io::{Read, Write};

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::LockVersion;
use crate::archive::{Entry, Writer};
use crate::error::Result;

const KEYSTORE: &str = "etc/ssl/certs/java/cacerts";
const JKS_START: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const TRUSTED_CERTIFICATE: usize = 2;

/// Adds an entry to a layer. The certificate store gets fixed dates and a fixed order. The JVM's
/// archive of preloaded classes differs in every build, and is left out: the JVM then only starts
/// a little more slowly.
pub fn add_to_layer(
    layer: &mut Writer<impl Write>,
    version: LockVersion,
    entry: Entry,
    content: &mut dyn Read,
) -> Result<()> {
    if !version.normalizes_java() {
        return layer.add(entry, content);
    }
    if entry.path.starts_with("usr/lib/jvm") && entry.path.ends_with("server/classes.jsa") {
        return Ok(());
    }
    if entry.path.as_os_str() != KEYSTORE {
        return layer.add(entry, content);
    }
    let mut original = Vec::new();
    content.read_to_end(&mut original)?;
    layer.add(entry, &mut &*normalized_keystore(&original).unwrap_or(original))
}

/// Returns None unless the file is a JKS store of certificates alone, with Java's default password.
fn normalized_keystore(file: &[u8]) -> Option<Vec<u8>> {
    let (body, checksum) = file.split_at_checked(file.len().checked_sub(20)?)?;
    let mut rest = body.strip_prefix(&JKS_START).filter(|_| checksum_of(body) == checksum)?;
    let count = take_number(&mut rest, 4)?;
    let mut entries = Vec::new();
    for _ in 0..count {
        let whole = rest;
        take_number(&mut rest, 4).filter(|kind| *kind == TRUSTED_CERTIFICATE)?;
        skip_field(&mut rest, 2)?; // The alias.
        let date = whole.len() - rest.len();
        rest = rest.get(8..)?;
        skip_field(&mut rest, 2)?; // The certificate's type.
        skip_field(&mut rest, 4)?; // The certificate.
        let mut entry = whole[..whole.len() - rest.len()].to_vec();
        entry[date..date + 8].fill(0);
        entries.push(entry);
    }
    entries.sort();
    let body = [&body[..JKS_START.len() + 4], &entries.concat(), rest].concat();
    Some([body.clone(), checksum_of(&body)].concat())
}

fn take_number(bytes: &mut &[u8], size: usize) -> Option<usize> {
    Some(bytes.split_off(..size)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}

/// Skips a field that starts with its length.
fn skip_field(bytes: &mut &[u8], size_of_length: usize) -> Option<()> {
    let length = take_number(bytes, size_of_length)?;
    bytes.split_off(..length).map(drop)
}

/// The format hashes the password as UTF-16, a fixed phrase, and then the store.
fn checksum_of(body: &[u8]) -> Vec<u8> {
    let password = Vec::from_iter("changeit".encode_utf16().flat_map(u16::to_be_bytes));
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, &b"Mighty Aphrodite"[..], body].concat())
        .as_ref()
        .to_vec()
}
