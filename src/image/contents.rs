//! The files and settings of a built image, read from its archive.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::Facts;
use super::layer_format::{decompress, hidden_by};
use crate::archive::{Kind, read_tar};
use crate::error::{Error, Result};
use crate::store::{Blob, Digest};

/// One entry of Docker's `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DockerManifestEntry {
    pub config: PathBuf,
    pub layers: Vec<PathBuf>,
}

/// A tar archive of an image, whose members can be read in any order.
pub struct ImageArchive<'a> {
    file: &'a File,
    members: HashMap<PathBuf, Range<u64>>,
}

fn not_an_image(cause: impl ToString) -> Error {
    Error::input(format!("the file is not an image archive ({})", cause.to_string().escape_debug()))
}

impl<'a> ImageArchive<'a> {
    pub fn open(file: &'a File) -> Result<Self> {
        Ok(Self { file, members: members(file).map_err(not_an_image)? })
    }

    pub fn has(&self, name: &Path) -> bool {
        self.members.contains_key(name)
    }

    pub fn member(&self, name: &Path) -> Result<impl Read + use<'a>> {
        let missing = || not_an_image(format!("{} is missing", name.display()));
        let (place, mut file) = (self.members.get(name).ok_or_else(missing)?, self.file);
        file.seek(SeekFrom::Start(place.start))?;
        Ok(BufReader::with_capacity(1 << 16, file.take(place.end - place.start)))
    }

    pub fn docker_manifest(&self) -> Result<DockerManifestEntry> {
        let manifest = self.member(Path::new("manifest.json"))?;
        let images: Vec<_> = serde_json::from_reader(manifest).map_err(not_an_image)?;
        let count = images.len();
        let [image] = images
            .try_into()
            .map_err(|_| not_an_image(format!("it holds {count} images, not one")))?;
        Ok(image)
    }
}

/// Reads an archive from `build --output` or `docker save`.
pub fn facts_of_archive(archive: &File) -> Result<Facts> {
    let archive = ImageArchive::open(archive)?;
    let image = archive.docker_manifest()?;
    let mut config: Value =
        serde_json::from_reader(archive.member(&image.config)?).map_err(not_an_image)?;

    let variables = config["config"]["Env"].as_array().into_iter().flatten();
    let by_name = variables.filter_map(|it| it.as_str()?.split_once('=')).collect();
    config["config"]["Env"] = by_name;

    let mut facts = Facts::default();
    facts.add_values("config", &config["config"]);
    for layer in &image.layers {
        facts = with_layer(facts, archive.member(layer)?)?;
    }
    Ok(facts)
}

/// Adds a layer's files to the facts of the lower layers, and removes the files that the layer hides.
fn with_layer(mut lower: Facts, layer: impl Read) -> Result<Facts> {
    let mut added = Facts::default();
    read_tar(decompress(layer)?, |entry, content| {
        if let Some(hidden) = hidden_by(&entry.path) {
            // The root's path is empty, and `remove_tree` takes a path without a final slash.
            lower.remove_tree(format!("/{}", hidden.display()).trim_end_matches('/'));
            return Ok(());
        }
        let path = format!("/{}", entry.path.display());
        if entry.kind != Kind::Directory {
            lower.remove_tree(&path);
        }
        let what = match &entry.kind {
            Kind::File { size } => format!("{size} bytes"),
            Kind::Directory => "directory".to_owned(),
            Kind::Symlink(target) => format!("link to {}", target.display()),
            Kind::HardLink(target) => format!("same as /{}", target.display()),
        };
        let (mode, (user, group)) = (entry.mode, entry.owner);
        let hash = Digest::of_value(&(Blob::read(content)?, entry.xattrs));
        added.add(path, format!("{what}, {mode:o} {user}:{group}"), Some(hash));
        Ok(())
    })?;
    Ok(lower.and(added))
}

/// Returns the byte range of each member of a tar archive. `docker save` stores a repeated layer as a
/// link to `../ID/layer.tar`.
fn members(mut archive: &File) -> io::Result<HashMap<PathBuf, Range<u64>>> {
    archive.rewind()?;
    let plain =
        |path: &Path| PathBuf::from_iter(path.iter().filter(|part| *part != "." && *part != ".."));
    let (mut members, mut links) = (HashMap::new(), Vec::new());
    for member in tar::Archive::new(archive).entries_with_seek()? {
        let member = member?;
        let (path, start) = (plain(&member.path()?), member.raw_file_position());
        match member.link_name()? {
            Some(target) => links.push((path, plain(&target))),
            None => drop(members.insert(path, start..start + member.size())),
        }
    }
    for (path, target) in links {
        members.extend(members.get(&target).cloned().map(|place| (path, place)));
    }
    Ok(members)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::differences;

    fn layer(names: &[&str]) -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        for name in names {
            let mut header = tar::Header::new_gnu();
            header.set_size(0);
            header.set_mode(0o644);
            archive.append_data(&mut header, name, io::empty()).unwrap();
        }
        archive.into_inner().unwrap()
    }

    #[test]
    fn a_layer_in_any_compression_hides_files_only_of_lower_layers() {
        let lower = with_layer(Facts::default(), &layer(&["a/x", "a/y", "ab"])[..]).unwrap();
        for (upper, changed) in [
            (&["a/.wh.x"][..], &["/a/x"][..]),
            (&[".wh.a"], &["/a/x", "/a/y"]),
            (&["a/x", "a/.wh..wh..opq"], &["/a/y"]),
            (&[".wh..wh..opq", "a/y"], &["/a/x", "/ab"]),
        ] {
            let plain = layer(upper);
            let mut gzip = Vec::new();
            let mut encoder = flate2::read::GzEncoder::new(&plain[..], flate2::Compression::fast());
            encoder.read_to_end(&mut gzip).unwrap();
            for bytes in [zstd::encode_all(&plain[..], 1).unwrap(), gzip, plain.clone()] {
                let facts = with_layer(lower.clone(), &bytes[..]).unwrap();
                let found = differences(&lower, &facts).into_iter().map(|it| it.subject);
                assert_eq!(Vec::from_iter(found), changed, "{upper:?}");
            }
        }
    }
}
