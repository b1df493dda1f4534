//! An image's configuration, and the archive in which the image is loaded. The archive is an OCI layout
//! plus Docker's `manifest.json`, because each of Docker's two image stores reads only one of the
//! formats.

use std::collections::BTreeMap;
use std::io::Write;

use serde_json::{Value, json};

use super::{HOME, Lock, USER, WORK};
use crate::archive::Writer;
use crate::config::{Arch, expand_variables};
use crate::engine::Label;
use crate::engine::{self, Labels};
use crate::error::Result;
use crate::store::{Blob, Digest, Store};

pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The prefix of every command in a `linux32` image. A CPU with no 32-bit mode refuses the personality,
/// so the command then runs without it; qemu reports a 32-bit machine anyway.
pub const LINUX32: [&str; 4] = [
    "/bin/sh",
    "-c",
    r#"if linux32 true 2>/dev/null; then exec linux32 "$@"; fi; exec "$@""#,
    "linux32",
];

pub fn labels(lock: &Lock) -> Labels {
    engine::labels("image", &[(Label::Lock, &lock.digest().to_string())])
}

pub fn temporary_labels(tag: &str) -> Labels {
    engine::labels("scaffold", &[(Label::Tag, tag)])
}

pub fn config(lock: &Lock, diff_ids: &[Digest]) -> Vec<u8> {
    document(lock.arch(), settings(lock, labels(lock)), diff_ids)
}

/// Returns the variables of the image's containers.
pub fn environment(lock: &Lock) -> BTreeMap<String, String> {
    let mut inherited = BTreeMap::from(
        [("PATH", PATH), ("LANG", "C.UTF-8")]
            .map(|(name, value)| (name.to_owned(), value.to_owned())),
    );
    if let Some(base) = &lock.base {
        inherited.extend(base.env.clone());
        // The base's variables may name the home of the base's own user.
        inherited.insert("HOME".to_owned(), HOME.to_owned());
    }
    let own = lock.image.env.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    match lock.version.expands_variables() {
        true => expand_variables(&inherited, &own.collect()),
        false => inherited.into_iter().chain(own).collect(),
    }
}

fn settings(lock: &Lock, labels: Labels) -> Value {
    let env = environment(lock);
    json!({
        "Cmd": ["/bin/bash"],
        "Entrypoint": lock.is_linux32().then_some(LINUX32),
        "Env": env.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>(),
        "Labels": labels,
        "User": format!("{USER}:{USER}"),
        "WorkingDir": WORK,
    })
}

/// Serialises an image's config. The config has no dates and no history, so that it is reproducible.
fn document(arch: Arch, settings: Value, diff_ids: &[Digest]) -> Vec<u8> {
    let mut config = platform(arch);
    config["config"] = settings;
    config["rootfs"] = json!({"diff_ids": diff_ids, "type": "layers"});
    config.sort_all_objects();
    config.to_string().into_bytes()
}

pub(super) fn platform(arch: Arch) -> Value {
    match arch {
        Arch::Amd64 | Arch::Arm64 => json!({"architecture": arch, "os": "linux"}),
        Arch::Armhf => json!({"architecture": "arm", "os": "linux", "variant": "v7"}),
        Arch::I386 => json!({"architecture": "386", "os": "linux"}),
    }
}

/// An image whose layers are in the store, as plain tar.
#[derive(Clone)]
pub struct Manifest {
    pub tag: String,
    config: Vec<u8>,
    layers: Vec<Blob>,
}

impl Manifest {
    pub fn of_image(tag: &str, lock: &Lock, layers: Vec<Blob>) -> Self {
        Self::new(tag, lock.arch(), settings(lock, labels(lock)), layers)
    }

    pub fn of_temporary_image(tag: &str, lock: &Lock, layers: Vec<Blob>) -> Self {
        Self::new(tag, lock.arch(), settings(lock, temporary_labels(tag)), layers)
    }

    /// Describes a helper image of one layer, which no worker runs.
    pub fn of_files(tag: &str, kind: &str, host: Arch, layer: Blob) -> Self {
        Self::new(tag, host, json!({"Labels": engine::labels(kind, &[])}), vec![layer])
    }

    /// Describes an image with no layers.
    pub fn of_nothing(tag: &str, host: Arch) -> Self {
        Self::new(tag, host, json!({"Labels": engine::labels("empty", &[])}), Vec::new())
    }

    fn new(tag: &str, arch: Arch, settings: Value, layers: Vec<Blob>) -> Self {
        let bare = Self { tag: tag.to_owned(), config: Vec::new(), layers };
        Self { config: document(arch, settings, &bare.diff_ids()), ..bare }
    }

    pub fn diff_ids(&self) -> Vec<Digest> {
        self.layers.iter().map(|layer| layer.sha256).collect()
    }

    /// Writes the image's archive, omitting the content of the first `known` layers.
    pub fn write(&self, store: &Store, known: usize, output: &mut dyn Write) -> Result<()> {
        let mut archive = self.write_metadata(output)?;
        for layer in &self.layers[known..] {
            archive.copy(path(layer), &store.file(layer.sha256)?)?;
        }
        archive.finish().map(drop)
    }

    /// Starts the archive, and writes everything except the layers.
    pub fn write_metadata<W: Write>(&self, output: W) -> Result<Writer<W>> {
        let describe = |kind: &str, blob: &Blob| {
            let kind = format!("application/vnd.oci.image.{kind}");
            json!({"mediaType": kind, "digest": blob.sha256, "size": blob.size})
        };
        let layers: Vec<_> = self.layers.iter().map(|it| describe("layer.v1.tar", it)).collect();
        let config = Blob::of(&self.config);
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": describe("config.v1+json", &config),
            "layers": layers,
        })
        .to_string();
        let manifest_blob = Blob::of(manifest.as_bytes());
        let mut entry = describe("manifest.v1+json", &manifest_blob);
        // containerd knows an image only by its full name.
        let namespace = if self.tag.contains('/') { "" } else { "library/" };
        entry["annotations"] = json!({
            "io.containerd.image.name": format!("docker.io/{namespace}{}", self.tag),
            "org.opencontainers.image.ref.name": self.tag.rsplit(':').next(),
        });
        let index = json!({"schemaVersion": 2, "manifests": [entry]});
        let layer_paths: Vec<String> = self.layers.iter().map(path).collect();
        let for_docker =
            json!([{"Config": path(&config), "RepoTags": [self.tag], "Layers": layer_paths}]);

        let mut archive = Writer::new(output, 0);
        archive.file("oci-layout", 0o644, br#"{"imageLayoutVersion":"1.0.0"}"#)?;
        archive.file("index.json", 0o644, index.to_string().as_bytes())?;
        archive.file("manifest.json", 0o644, for_docker.to_string().as_bytes())?;
        archive.file(path(&manifest_blob), 0o644, manifest.as_bytes())?;
        archive.file(path(&config), 0o644, &self.config)?;
        Ok(archive)
    }
}

fn path(blob: &Blob) -> String {
    format!("blobs/sha256/{}", blob.sha256.hex())
}
