//! OpenPGP keys pinned by fingerprint, and verification of their signatures.

use std::sync::{Arc, LazyLock};

use pgp::composed::{CleartextSignedMessage, Deserializable, DetachedSignature, SignedPublicKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::Signature;
use pgp::types::{KeyDetails, Timestamp};

use super::certificate::{self, Lapse};
use crate::config::{Distro, Fingerprint};
use crate::error::{Error, Result, causes};
use crate::ui;

/// Debian's archive, security and stable release keys, from the package `debian-archive-keyring`.
static DEBIAN: LazyLock<Keyring> =
    LazyLock::new(|| shipped(include_bytes!("../../keys/debian.asc")));
/// Ubuntu's archive keys, from Debian's package `ubuntu-archive-keyring`.
static UBUNTU: LazyLock<Keyring> =
    LazyLock::new(|| shipped(include_bytes!("../../keys/ubuntu.asc")));

fn shipped(file: &[u8]) -> Keyring {
    Keyring(parse(file).collect::<Result<_, _>>().expect("the shipped keys are sound"))
}

#[derive(Clone)]
pub struct Keyring(Arc<[SignedPublicKey]>);

impl Keyring {
    pub fn of_distro(distro: Distro) -> Self {
        Self::official(distro.is_ubuntu())
    }

    pub(super) fn official(is_ubuntu: bool) -> Self {
        if is_ubuntu { UBUNTU.clone() } else { DEBIAN.clone() }
    }

    /// Returns the key in `file` whose primary fingerprint is `wanted`. A subkey's fingerprint does not
    /// match, because anyone can attach someone else's subkey to their own key.
    pub fn pinned(file: &[u8], wanted: &Fingerprint) -> Result<Self> {
        const NOT_A_KEY: &str = "the file is not an OpenPGP public key";

        let mut errors = Vec::new();
        let keys: Vec<SignedPublicKey> =
            parse(file).filter_map(|key| key.map_err(|error| errors.push(error)).ok()).collect();
        if keys.is_empty() {
            let cause = errors.first().map(|error| format!(": {}", short_cause(error)));
            return Err(untrusted(&format!("{NOT_A_KEY}{}", cause.unwrap_or_default())));
        }
        let copies = keys.iter().filter(|key| fingerprint(key) == **wanted).cloned();
        let key = copies.reduce(certificate::merge).ok_or_else(|| {
            let found = ui::list(keys.iter().map(fingerprint));
            untrusted(&format!("its fingerprint is {found}, not {wanted}"))
                .hint("ask the key's owner which is right before you change the fingerprint")
        })?;
        Ok(Self([key].into()))
    }

    /// Verifies that a key in this keyring signed an `InRelease` file, and returns the signed text.
    pub fn verify_inline(&self, message: &[u8]) -> Result<String> {
        let (message, _) = CleartextSignedMessage::from_string(&String::from_utf8_lossy(message))
            .map_err(unreadable_signature)?;
        let text = message.signed_text();
        self.verify(message.signatures().iter(), text.as_bytes())?;
        Ok(text.replace("\r\n", "\n"))
    }

    /// Checks a `Release` file against its `Release.gpg`.
    pub fn verify_detached(&self, text: &[u8], signatures: &[u8]) -> Result<()> {
        let signatures: Vec<DetachedSignature> =
            parse(signatures).collect::<Result<_, _>>().map_err(unreadable_signature)?;
        self.verify(signatures.iter().map(|detached| &detached.signature), text)
    }

    fn verify<'a>(
        &self,
        signatures: impl Iterator<Item = &'a Signature>,
        text: &[u8],
    ) -> Result<()> {
        use HashAlgorithm::{Md5, Ripemd160, Sha1};

        let (now, mut refusal) = (Timestamp::now(), None);
        for signature in signatures {
            for key in self.0.iter() {
                let Some(standing) = certificate::check(key, signature, text, now) else {
                    continue;
                };
                refusal = Some(match (standing, signature.hash_alg()) {
                    (Err(lapse), _) => lapsed(key, lapse),
                    (_, None | Some(Md5 | Sha1 | Ripemd160)) => {
                        untrusted("the signature uses a hash that is too weak")
                            .hint("ask the repository's owner to sign with SHA-256 or SHA-512")
                    }
                    _ => return Ok(()),
                });
            }
        }
        Err(refusal.unwrap_or_else(|| {
            let pinned = ui::list(self.0.iter().map(fingerprint));
            untrusted("its signature is not a good one by a pinned key")
                .hint(format!("the file is damaged, or not signed by {pinned}"))
        }))
    }
}

fn lapsed(key: &SignedPublicKey, lapse: Lapse) -> Error {
    const RENEW: &str = "get the current key file from the repository's owner";
    let key = fingerprint(key);
    match lapse {
        Lapse::Revoked => untrusted(&format!("the signing key of {key} has been revoked"))
            .hint("ask the repository's owner for the key that replaces it"),
        Lapse::KeyExpired(time) => {
            untrusted(&format!("the signing key of {key} expired on {}", time.strftime("%F")))
                .hint(format!("{RENEW}, and check this machine's clock"))
        }
        Lapse::SignatureExpired(time) => {
            untrusted(&format!("the signature expired on {}", time.strftime("%F")))
                .hint("ask the repository's owner to sign it again, and check this machine's clock")
        }
        Lapse::Unbound => {
            untrusted(&format!("the key {key} has no valid self-signature for signing")).hint(RENEW)
        }
    }
}

fn untrusted(problem: &str) -> Error {
    Error::environment(problem)
}

fn unreadable_signature(error: pgp::errors::Error) -> Error {
    untrusted(&format!("the signature cannot be read: {}", short_cause(&error)))
}

/// A parser's error may quote the untrusted file, so the text is escaped and cut short.
fn short_cause(error: &pgp::errors::Error) -> String {
    causes(error).escape_debug().take(200).collect()
}

fn fingerprint(key: &SignedPublicKey) -> String {
    format!("{:X}", key.fingerprint())
}

/// Parses keys or signatures, from a binary file or from every ASCII-armoured block of a text. An error
/// ends only the block that has it.
fn parse<T: Deserializable>(file: &[u8]) -> impl Iterator<Item = pgp::errors::Result<T>> {
    // The first byte of a binary packet has its high bit set. So has that of a byte order mark.
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    let mut starts: Vec<usize> = memchr::memmem::find_iter(file, "-----BEGIN PGP ").collect();
    if starts.is_empty() || !file[0].is_ascii() {
        starts = vec![0];
    }
    starts.push(file.len());

    let mut items = Vec::new();
    for block in starts.windows(2).map(|bounds| &file[bounds[0]..bounds[1]]) {
        let outcome = T::from_reader_many(block).and_then(|(mut parsed, _)| {
            parsed.try_for_each(|item| item.map(|item| items.push(Ok(item))))
        });
        items.extend(outcome.err().map(Err));
    }
    items.into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_key_was_valid_when_it_was_shipped() {
        let start_of_2026 = Timestamp::from_secs(1_767_225_600);
        assert_eq!([DEBIAN.0.len(), UBUNTU.0.len()], [9, 2]);
        for key in DEBIAN.0.iter().chain(UBUNTU.0.iter()) {
            assert_eq!(
                certificate::check_primary(key, start_of_2026),
                Ok(()),
                "{}",
                fingerprint(key)
            );
        }
    }
}
