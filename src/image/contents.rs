//! The files and settings of a built image, read from its archive.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::Facts;
use crate::archive::{Kind, read_tar};
use crate::error::{Error, Result};
use crate::store::{Blob, Digest};

/// One entry of Docker's `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerManifestEntry {
    config: PathBuf,
    layers: Vec<PathBuf>,
}

/// Reads an archive from `build --output` or `docker save`. A file in a higher layer hides the same path
/// in a lower layer, and `.wh.NAME` removes NAME.
pub fn facts_of_archive(archive: &File) -> Result<Facts> {
    let not_an_image = |cause: &dyn ToString| {
        Error::input(format!(
            "the file is not an image archive ({})",
            cause.to_string().escape_debug()
        ))
    };
    let members = members(archive).map_err(|error| not_an_image(&error))?;
    let open = |name: &Path| {
        let missing = || not_an_image(&format!("{} is missing", name.display()));
        let (place, mut archive) = (members.get(name).ok_or_else(missing)?, archive);
        archive.seek(SeekFrom::Start(place.start))?;
        Ok::<_, Error>(BufReader::with_capacity(1 << 16, archive.take(place.end - place.start)))
    };
    let [image]: [DockerManifestEntry; 1] =
        serde_json::from_reader(open(Path::new("manifest.json"))?)
            .map_err(|error| not_an_image(&error))?;
    let mut config: Value =
        serde_json::from_reader(open(&image.config)?).map_err(|error| not_an_image(&error))?;

    let variables = config["config"]["Env"].as_array().into_iter().flatten();
    let by_name = variables.filter_map(|it| it.as_str()?.split_once('=')).collect();
    config["config"]["Env"] = by_name;

    let mut facts = Facts::default();
    facts.add_values("config", &config["config"]);
    for layer in &image.layers {
        read_tar(open(layer)?, |entry, content| {
            let path = format!("/{}", entry.path.display());
            if let Some((directory, name)) = path.rsplit_once("/.wh.") {
                facts.remove_tree(&format!("{directory}/{name}"));
                return Ok(());
            } else if entry.kind != Kind::Directory {
                facts.remove_tree(&path);
            }
            let what = match &entry.kind {
                Kind::File { size } => format!("{size} bytes"),
                Kind::Directory => "directory".to_owned(),
                Kind::Symlink(target) => format!("link to {}", target.display()),
                Kind::HardLink(target) => format!("same as /{}", target.display()),
            };
            let (mode, (user, group)) = (entry.mode, entry.owner);
            let hash = Digest::of_value(&(Blob::read(content)?, entry.xattrs));
            let summary = format!("{what}, {mode:o} {user}:{group}");
            facts.add(path, summary, Some(hash));
            Ok(())
        })?;
    }
    Ok(facts)
}

/// Returns the byte range of each member of a tar archive.
fn members(mut archive: &File) -> io::Result<HashMap<PathBuf, Range<u64>>> {
    archive.rewind()?;
    let place = |member: io::Result<tar::Entry<_>>| {
        let member = member?;
        let start = member.raw_file_position();
        Ok((member.path()?.into_owned(), start..start + member.size()))
    };
    tar::Archive::new(archive).entries_with_seek()?.map(place).collect()
}
