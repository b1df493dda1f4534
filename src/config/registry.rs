//! OCI registry addresses and image references.

use super::values::checked_text;
use crate::store::Digest;

checked_text!(
    /// A repository prefix, `HOST[:PORT][/PATH]`, to which an image's name is appended.
    Registry,
    |text| {
        let place = text.to_lowercase().trim_start_matches("https://").trim_end_matches('/').to_owned();
        let is_part = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
        };
        // Without a dot or a port, the engine would read the host as a Docker Hub user name.
        let host = place.split('/').next().unwrap_or_default();
        let is_host = host.contains(['.', ':']) || host == "localhost";
        if is_host && place.split('/').all(is_part) && !place[host.len()..].contains(':') {
            return Ok(place);
        }
        Err(format!("`{text}` is not a registry address\nwrite it like \"registry.example.org/lab\""))
    }
);

checked_text!(
    /// An immutable image reference: `REGISTRY/NAME@DIGEST`.
    Reference,
    |text| {
        let (repository, digest) = text.split_once('@').unwrap_or((text, ""));
        Ok(format!("{}@{}", repository.parse::<Registry>()?, digest.parse::<Digest>()?))
    }
);
