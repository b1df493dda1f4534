//! OpenPGP keys pinned by fingerprint, and verification of their signatures.

use std::sync::{Arc, LazyLock};

use pgp::composed::{CleartextSignedMessage, Deserializable, DetachedSignature, SignedPublicKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::Signature;
use pgp::types::KeyDetails;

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
    Keyring(parse(file).expect("the shipped keys are sound").into())
}

#[derive(Clone)]
pub struct Keyring(Arc<[SignedPublicKey]>);

impl Keyring {
    pub fn of_distro(distro: Distro) -> Self {
        if distro.is_ubuntu() { UBUNTU.clone() } else { DEBIAN.clone() }
    }

    /// Returns the key in `file` whose primary fingerprint is `wanted`. A subkey's fingerprint does not
    /// match, because anyone can attach someone else's subkey to their own key.
    pub fn pinned(file: &[u8], wanted: &Fingerprint) -> Result<Self> {
        const NOT_A_KEY: &str = "the file is not an OpenPGP public key";

        let keys = parse(file)
            .map_err(|error| untrusted(&format!("{NOT_A_KEY}: {}", short_cause(&error))))?;
        if keys.is_empty() {
            return Err(untrusted(NOT_A_KEY));
        }
        let key = keys.iter().find(|key| fingerprint(key) == **wanted).ok_or_else(|| {
            let found = ui::list(keys.iter().map(fingerprint));
            untrusted(&format!("its fingerprint is {found}, not {wanted}"))
                .hint("ask the key's owner which is right before you change the fingerprint")
        })?;
        Ok(Self([key.clone()].into()))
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
        let signatures: Vec<DetachedSignature> = DetachedSignature::from_reader_many(signatures)
            .and_then(|(signatures, _)| signatures.collect())
            .map_err(unreadable_signature)?;
        self.verify(signatures.iter().map(|detached| &detached.signature), text)
    }

    fn verify<'a>(
        &self,
        signatures: impl Iterator<Item = &'a Signature>,
        text: &[u8],
    ) -> Result<()> {
        let mut problem = "its signature is not a good one by a pinned key";
        for signature in signatures {
            let is_by = |key: &SignedPublicKey| {
                signature.verify(&key.primary_key, text).is_ok()
                    || key.public_subkeys.iter().any(|subkey| {
                        signature.verify(&subkey.key, text).is_ok()
                            && subkey.verify_bindings(&key.primary_key).is_ok()
                    })
            };
            if self.0.iter().any(is_by) {
                use HashAlgorithm::{Md5, Ripemd160, Sha1};
                if !matches!(signature.hash_alg(), None | Some(Md5 | Sha1 | Ripemd160)) {
                    return Ok(());
                }
                problem = "the signature uses a hash that is too weak";
            }
        }
        let pinned = ui::list(self.0.iter().map(fingerprint));
        Err(untrusted(problem).hint(format!("the file is damaged, or not signed by {pinned}")))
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

/// Parses keys in either the binary or the ASCII-armoured encoding.
fn parse(file: &[u8]) -> pgp::errors::Result<Vec<SignedPublicKey>> {
    SignedPublicKey::from_reader_many(file)?.0.collect()
}
