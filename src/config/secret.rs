//! Reads the values of `secrets`: local files whose content reaches a worker but never a shared file.

use std::path::{Path, PathBuf};

use super::text_file::{normalize_text, warn_if_public};
use super::{Delivery, Directory, Profile, SecretSource, Variable};
use crate::error::{Doing, Error, Result};
use crate::files;
use crate::redact::{self, MAX_SECRET_LENGTH, MIN_SECRET_LENGTH};

/// A secret with its value. The type can be neither printed nor serialized.
#[derive(Clone)]
pub struct Secret {
    /// The file that holds the value. `None` for a proxy setting with a login, which comes from the
    /// Docker client's settings.
    pub path: Option<PathBuf>,
    pub delivery: Delivery,
    value: Vec<u8>,
}

impl Secret {
    /// Reads each of the profile's secrets, and masks the values in all later output.
    pub fn read_all(directory: &Directory, profile: &Profile) -> Result<Vec<Self>> {
        let read = |source: &SecretSource| {
            let (path, delivery) = (directory.root.join(&*source.from), source.delivery()?);
            let mut value = Self::read_value(&path)?;
            warn_if_public(&path, &source.from);
            if matches!(delivery, Delivery::Variable(_)) {
                let text = str::from_utf8(&value).ok().filter(|text| !text.contains('\0'));
                let text = text.ok_or_else(|| {
                    Error::input(format!("{} is not text, so it cannot be a variable", source.from))
                })?;
                value = normalize_text(text).trim_end_matches('\n').into();
            }
            Ok(Self { path: Some(path), delivery, value })
        };
        profile.secrets.iter().map(read).collect()
    }

    pub fn variable(name: Variable, value: &str) -> Self {
        Self { path: None, delivery: Delivery::Variable(name), value: value.into() }
    }

    /// Reads one file, and masks its content in all later output.
    pub fn read_value(path: &Path) -> Result<Vec<u8>> {
        let value = files::read(path, MAX_SECRET_LENGTH as u64).map_err(Error::input);
        let value = value.doing(format_args!("read the secret {}", path.display()))?;
        tracing::debug!("read the secret file {}", path.display());
        let content = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&value);
        if !redact::register(content) {
            return Err(Error::input(format!(
                "the secret {} has no line of {MIN_SECRET_LENGTH} characters or more",
                path.display()
            ))
            .hint("use a longer secret; botyard cannot mask a short value without also masking ordinary text in logs"));
        }
        Ok(value)
    }

    pub fn reveal(&self) -> &[u8] {
        &self.value
    }
}
