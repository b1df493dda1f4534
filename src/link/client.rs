//! Finds the engine as the Docker client does: from `DOCKER_HOST`, a context, or the default socket.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::error::{Error, Result};
use crate::files;
use crate::store::Digest;

const DEFAULT_ADDRESS: &str = "unix:///var/run/docker.sock";

pub fn engine_address() -> Result<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    if let Some(address) = variable("DOCKER_HOST") {
        return Ok(address);
    }
    let config_directory = variable("DOCKER_CONFIG")
        .map_or_else(|| dirs::home_dir().unwrap_or_default().join(".docker"), PathBuf::from);
    let context = variable("DOCKER_CONTEXT")
        .or_else(|| json_string_at(&config_directory.join("config.json"), "/currentContext"));
    match context.as_deref() {
        None | Some("" | "default") => Ok(DEFAULT_ADDRESS.to_owned()),
        Some(name) => {
            let folder =
                config_directory.join("contexts/meta").join(Digest::of(name.as_bytes()).hex());
            json_string_at(&folder.join("meta.json"), "/Endpoints/docker/Host").ok_or_else(|| {
                Error::environment(format!("there is no Docker context called `{name}`"))
                    .hint("`docker context ls` lists the contexts")
            })
        }
    }
}

fn json_string_at(file: &Path, pointer: &str) -> Option<String> {
    let document: Value = serde_json::from_slice(&files::read(file, 16 << 20).ok()?).ok()?;
    Some(document.pointer(pointer)?.as_str()?.to_owned())
}
