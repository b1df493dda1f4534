//! The stored formats of a lock and of the `.pushed` file that `push` writes in `deployed/`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Deserialize;
use toml::de::DeTable;

use super::LockVersion;
use super::lock::{DAMAGED_LOCK_HINT, stages_and_hashes};
use super::wheel::WheelName;
use crate::apt::{self, Repository};
use crate::config::format::Image;
use crate::config::{Arch, Distro, Location, Reference, credential_error};
use crate::error::{Error, Place, Result};
use crate::format::{self, Stored, stored_as_is, stored_struct};
use crate::redact;
use crate::store::Digest;
use crate::store::format::Blob;

const HEADING: &str =
    "# Written by `botyard lock`. Keep it under version control, and do not edit it.\n\n";
const PUSHED_VERSION: u32 = 1;

stored_as_is!(LockVersion, Repository, WheelName);

stored_struct! {
    #[serde(deny_unknown_fields)]
    pub struct Lock for super::Lock {
        "version" => version: LockVersion,
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        "suites" => suites: BTreeSet<String>,
        "image" => image: Image,
        #[serde(skip_serializing_if = "Option::is_none")]
        "base" => base: Option<Base>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        "input" => inputs: BTreeMap<Location, Input>,
        "package" => packages: Vec<Package>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        "root" => roots: BTreeMap<String, Root>,
        "installer" => installer: BTreeMap<Arch, Vec<Package>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "python" => python: Option<Python>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        "git" => checkouts: BTreeMap<String, Checkout>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "stage" => stages: Vec<Lock>,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct Base for super::pinned::PinnedBase {
        #[serde(skip_serializing_if = "Option::is_none")]
        "digest" => digest: Option<Digest>,
        "layer" => layers: Vec<BaseLayer>,
        "env" => env: BTreeMap<String, String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "distro" => distro: Option<Distro>,
        #[serde(skip_serializing_if = "Option::is_none")]
        "glibc" => glibc: Option<String>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        "packages" => packages: BTreeMap<String, String>,
    }
}

stored_struct! {
    struct BaseLayer for super::pinned::BaseLayer {
        #[serde(flatten)]
        "blob" => blob: Blob,
        #[serde(skip_serializing_if = "Option::is_none")]
        "in-registry" => in_registry: Option<Digest>,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct Python for super::pinned::PythonPackages {
        "version" => version: String,
        "installer" => pip: Wheel,
        "wheel" => wheels: Vec<Wheel>,
    }
}

stored_struct! {
    struct Wheel for super::wheel::Wheel {
        "file" => file: WheelName,
        #[serde(flatten)]
        "blob" => blob: Blob,
    }
}

stored_struct! {
    struct Checkout for super::pinned::PinnedCheckout {
        "commit" => commit: String,
        #[serde(flatten)]
        "blob" => blob: Blob,
    }
}

stored_struct! {
    struct Input for super::input::PinnedInput {
        #[serde(flatten)]
        "blob" => blob: Blob,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        "directory" => directory: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        "executable" => executable: bool,
    }
}

stored_struct! {
    #[serde(deny_unknown_fields)]
    struct Root for super::lock::SdkRoot {
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "archives" => archives: Vec<Location>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        "package" => packages: Vec<Package>,
    }
}

stored_struct! {
    struct Package for apt::Package {
        "name" => name: String,
        "version" => version: String,
        #[serde(default)]
        "stage" => stage: u32,
        #[serde(default, skip_serializing_if = "is_zero")]
        "layer" => layer: u32,
        #[serde(flatten)]
        "file" => file: RemoteFile,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        "essential" => essential: bool,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        "pre-depends" => pre_depends: String,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        "depends" => depends: String,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        "provides" => provides: String,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        "conflicts" => conflicts: String,
    } without { rank, priority, architecture, sha512 }
}

stored_struct! {
    pub struct RemoteFile for apt::RemoteFile {
        "repository" => repository: Repository,
        "path" => path: String,
        "sha256" => sha256: Digest,
        "size" => size: u64,
        "seen" => seen: Option<Timestamp>,
    }
}

stored_struct! {
    struct Pushed for super::Pushed {
        const version: u32 = PUSHED_VERSION;
        "reference" => reference: Reference,
        "config_digest" => config_digest: Digest,
    }
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl super::Lock {
    /// Parses a lock and verifies its checksum. `shown` is the file's name in error messages.
    pub fn parse(text: &str, shown: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
            checksum: Option<Digest>,
        }

        let damaged = |error: toml::de::Error| {
            let place = Place {
                file: shown.to_owned(),
                text: text.to_owned(),
                span: error.span().unwrap_or_default(),
            };
            Error::input(format!("the lock is damaged: {}", error.message()))
                .at(Some(place))
                .hint(DAMAGED_LOCK_HINT)
        };
        let Header { version, checksum } = toml::from_str(text).map_err(damaged)?;
        if LockVersion::try_from(version).is_err() {
            let newest = u32::from(LockVersion::CURRENT);
            let advice = if version > newest { "use a newer botyard" } else { DAMAGED_LOCK_HINT };
            return Err(Error::input(format!("{shown} has format version {version}"))
                .hint(format!("this botyard reads versions 1 to {newest}; {advice}")));
        }
        let mut table = DeTable::parse(text).map_err(damaged)?;
        table.get_mut().remove("checksum");
        let stored = Lock::deserialize(toml::de::Deserializer::from(table)).map_err(damaged)?;
        if stored.version.has_checksum() && checksum != Some(Digest::of_value(&stored)) {
            return Err(Error::input(format!(
                "{shown} is damaged: its content does not match its checksum"
            ))
            .hint(DAMAGED_LOCK_HINT));
        }
        Ok(stored.open())
    }

    pub fn text(&self) -> String {
        let stored = Lock::store(self);
        let checksum = self
            .version
            .has_checksum()
            .then(|| format!("checksum = \"{}\"\n", Digest::of_value(&stored)));
        let content = toml::to_string(&stored).expect("a lock is plain data");
        format!("{HEADING}{}{content}", checksum.unwrap_or_default())
    }

    /// Fails if the lock holds a credential. Call this before writing the lock to a shared place.
    pub fn refuse_credentials(&self) -> Result<()> {
        redact::find_in_json(serde_json::json!(Image::store(&self.image))).map_or(Ok(()), |keys| {
            Err(credential_error(&format!("the locked image's `{}`", keys.join("."))))
        })
    }

    /// Hashes the image's definition and the content of its inputs, but no mirror and no date. The
    /// image's config holds this digest, so the JSON that is hashed must never change.
    pub fn digest(&self) -> Digest {
        let installers =
            Vec::from_iter(self.installer.values().map(|packages| stages_and_hashes(packages)));
        let roots =
            Vec::from_iter(self.roots.values().map(|root| stages_and_hashes(&root.packages)));
        let packages = (stages_and_hashes(&self.packages), roots, installers);
        let inputs = BTreeMap::<_, Input>::store(&self.inputs);
        let digest = Digest::of_value(&(self.version, Image::store(&self.image), inputs, packages));
        let digest = match Vec::from_iter(self.layers_of_packages().map(<[_]>::len)) {
            sizes if sizes.len() > 1 => Digest::of_value(&(digest, sizes)),
            _ => digest,
        };
        if self.base.is_none()
            && self.python.is_none()
            && self.checkouts.is_empty()
            && self.stages.is_empty()
        {
            return digest;
        }
        Digest::of_value(&(
            digest,
            Option::<Base>::store(&self.base),
            Option::<Python>::store(&self.python),
            BTreeMap::<_, Checkout>::store(&self.checkouts),
            Vec::from_iter(self.stages.iter().map(Self::digest)),
        ))
    }
}

impl super::Pushed {
    pub fn parse(json: &[u8]) -> Result<Self> {
        format::parse::<Pushed>(json, PUSHED_VERSION)
    }

    pub fn text(&self) -> String {
        format!("{:#}\n", serde_json::json!(Pushed::store(self)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image;

    #[test]
    fn a_lock_of_version_1_opens_whole_and_keeps_its_config_digest() {
        let text = include_str!("../../tests/formats/1.lock");
        let lock = image::Lock::parse(text, "1.lock").unwrap();
        assert_eq!(lock.text().parse::<toml::Table>(), text.parse());
        let config = Digest::of(&image::oci::config(&lock, &[Digest::of(b"a layer")]));
        assert_eq!(
            config.hex(),
            "954bc98ad92d141a536761c321864aeceb2fe052fe5c234e19417af89c1e4104"
        );
    }

    #[test]
    fn the_note_of_a_pushed_image_of_version_1_opens_whole() {
        let text = include_str!("../../tests/formats/pushed-1.json");
        assert_eq!(image::Pushed::parse(text.as_bytes()).unwrap().text(), text);
    }
}
