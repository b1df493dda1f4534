//! Decides whether an OpenPGP key may still sign, from its self-signatures and revocations.
//!
//! Like `gpgv`, which apt runs, this module checks whether a key is valid now, and not whether the key
//! was valid at the date of the signature. The signer can put any date in a signature, so an expired
//! key is refused even if the signature is dated before the expiry.

use pgp::composed::{SignedPublicKey, SignedPublicSubKey};
use pgp::packet::{Signature, SignatureType};
use pgp::types::{ExpirationDuration, KeyDetails, Tag, Timestamp};

/// The reason why a signature that is mathematically correct does not count.
#[derive(Debug, PartialEq)]
pub enum Lapse {
    Revoked,
    KeyExpired(jiff::Timestamp),
    SignatureExpired(jiff::Timestamp),
    /// No valid self-signature says that the key belongs to its owner.
    Unbound,
}

/// Checks that `signature` and the key that made it are valid at the time `now`. Returns `None` if
/// `signature` is not a signature of `text` by `key` or by one of its subkeys.
pub fn check(
    key: &SignedPublicKey,
    signature: &Signature,
    text: &[u8],
    now: Timestamp,
) -> Option<Result<(), Lapse>> {
    let subkey = match signature.verify(&key.primary_key, text) {
        Ok(()) => None,
        Err(_) => {
            Some(key.public_subkeys.iter().find(|it| signature.verify(&it.key, text).is_ok())?)
        }
    };
    let start = signature.created().unwrap_or_default();
    let end = passed_end(start, signature.signature_expiration_time(), now);
    Some(
        check_primary(key, now)
            .and_then(|()| subkey.map_or(Ok(()), |subkey| check_subkey(key, subkey, now)))
            .and(end.map_or(Ok(()), |end| Err(Lapse::SignatureExpired(end)))),
    )
}

pub fn check_primary(key: &SignedPublicKey, now: Timestamp) -> Result<(), Lapse> {
    let (primary, details) = (&key.primary_key, &key.details);
    let is_own = |signature: &&Signature| signature.verify_key(primary).is_ok();
    if details.revocation_signatures.iter().any(|it| is_own(&it)) {
        return Err(Lapse::Revoked);
    }
    let certifications = details.users.iter().flat_map(|user| {
        user.signatures.iter().filter(|it| {
            it.typ() != Some(SignatureType::CertRevocation)
                && it.verify_certification(primary, Tag::UserId, &user.id).is_ok()
        })
    });
    let latest = [newest(details.direct_signatures.iter().filter(is_own)), newest(certifications)];
    if latest.iter().all(Option::is_none) {
        return Err(Lapse::Unbound);
    }
    let lifetime = latest.into_iter().flatten().find_map(Signature::key_expiration_time);
    passed_end(primary.created_at(), lifetime, now)
        .map_or(Ok(()), |end| Err(Lapse::KeyExpired(end)))
}

fn check_subkey(
    key: &SignedPublicKey,
    subkey: &SignedPublicSubKey,
    now: Timestamp,
) -> Result<(), Lapse> {
    let (revocations, bindings): (Vec<&Signature>, Vec<_>) = subkey
        .signatures
        .iter()
        .filter(|it| it.verify_subkey_binding(&key.primary_key, &subkey.key).is_ok())
        .partition(|it| it.typ() == Some(SignatureType::SubkeyRevocation));
    if !revocations.is_empty() {
        return Err(Lapse::Revoked);
    }
    // A signing subkey must sign the primary key in return.
    let is_mutual = |binding: &&Signature| {
        let back = binding.embedded_signature();
        back.is_some_and(|it| it.verify_primary_key_binding(&subkey.key, &key.primary_key).is_ok())
    };
    let binding = newest(bindings.into_iter()).filter(is_mutual).ok_or(Lapse::Unbound)?;
    let end = passed_end(subkey.key.created_at(), binding.key_expiration_time(), now);
    end.map_or(Ok(()), |end| Err(Lapse::KeyExpired(end)))
}

/// Joins two copies of one key, so that a renewal or a revocation in either copy counts.
pub fn merge(mut key: SignedPublicKey, copy: SignedPublicKey) -> SignedPublicKey {
    key.details.revocation_signatures.extend(copy.details.revocation_signatures);
    key.details.direct_signatures.extend(copy.details.direct_signatures);
    key.details.users.extend(copy.details.users);
    for subkey in copy.public_subkeys {
        let is_same =
            |it: &&mut SignedPublicSubKey| it.key.fingerprint() == subkey.key.fingerprint();
        match key.public_subkeys.iter_mut().find(is_same) {
            Some(known) => known.signatures.extend(subkey.signatures),
            None => key.public_subkeys.push(subkey),
        }
    }
    key
}

fn newest<'a>(signatures: impl Iterator<Item = &'a Signature>) -> Option<&'a Signature> {
    signatures.max_by_key(|signature| signature.created())
}

/// Returns the expiry time, which is `start` plus `lifetime`, if that time has been reached at `now`.
fn passed_end(
    start: Timestamp,
    lifetime: Option<ExpirationDuration>,
    now: Timestamp,
) -> Option<jiff::Timestamp> {
    let end = start.as_secs().checked_add(lifetime?.as_secs()?)?;
    jiff::Timestamp::from_second(end.into()).ok().filter(|_| end <= now.as_secs())
}
