//! Uploads secrets to a container. Secrets go into the container's own file system, so they appear in
//! no volume and in no output of `docker inspect`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::archive::{Entry, Kind, Writer};
use crate::config::{Delivery, Secret};
use crate::engine::Container;
use crate::error::Result;
use crate::image::{EXCHANGE, HOME};

/// The directory under `EXCHANGE` that holds one file for each secret variable, named after the variable.
const VARIABLES: &str = "secrets";
const EXPORT_THEN_RUN: &str = r#"shopt -s nullglob; for file in /botyard/secrets/*; do export "${file##*/}=$(<"$file")"; done; exec "$@""#;

/// Returns the container's directory for a secret, and the secret's path under that directory.
pub fn place(delivery: &Delivery) -> (&'static str, PathBuf) {
    match delivery {
        Delivery::Variable(name) => (EXCHANGE, Path::new(VARIABLES).join(&**name)),
        Delivery::File(path) => (HOME, PathBuf::from(&**path)),
    }
}

/// Wraps `command` so that it runs with whichever secret variables its container has.
pub(super) fn with_any_variables(command: Vec<String>) -> Vec<String> {
    ["/bin/bash", "-c", EXPORT_THEN_RUN, "bash"]
        .map(String::from)
        .into_iter()
        .chain(command)
        .collect()
}

/// Wraps `command` so that it runs with the secrets that are variables, if there are any.
pub fn with_variables(secrets: &[Delivery], command: Vec<String>) -> Vec<String> {
    match secrets.iter().any(|secret| matches!(secret, Delivery::Variable(_))) {
        true => with_any_variables(command),
        false => command,
    }
}

pub async fn send(secrets: &[Secret], container: &Container, uid: u64) -> Result<()> {
    for directory in [EXCHANGE, HOME] {
        let files =
            secrets.iter().map(|secret| (place(&secret.delivery), secret.reveal().to_vec()));
        let files = Vec::from_iter(files.filter(|((it, _), _)| *it == directory));
        if files.is_empty() {
            continue;
        }
        let write = move |output: &mut dyn Write| {
            let mut archive = Writer::new(output, 0);
            let private = |mode, entry| Entry { mode, owner: (uid, uid), ..entry };
            for ((_, path), value) in files {
                for parent in Vec::from_iter(path.ancestors().skip(1)).into_iter().rev() {
                    archive.add(
                        private(0o700, Entry::new(parent, Kind::Directory)),
                        &mut io::empty(),
                    )?;
                }
                archive.add(
                    private(0o400, Entry::new(path, Kind::File { size: value.len() as u64 })),
                    &mut &*value,
                )?;
            }
            archive.finish().map(drop)
        };
        container.upload(directory, write).await?;
    }
    Ok(())
}
