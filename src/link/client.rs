//! Reads the Docker client's settings: the engine's address, and the proxy for containers.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::error::{Error, Result};
use crate::store::Digest;
use crate::{files, redact, ui};

const DEFAULT_ADDRESS: &str = "unix:///var/run/docker.sock";

/// The keys of a proxy's settings, and the variable that each key sets.
const PROXY_KEYS: [(&str, &str); 5] = [
    ("httpProxy", "http_proxy"),
    ("httpsProxy", "https_proxy"),
    ("ftpProxy", "ftp_proxy"),
    ("allProxy", "all_proxy"),
    ("noProxy", "no_proxy"),
];

/// A variable such as `https_proxy`. The value may be a secret, so the type cannot be printed.
#[derive(Clone)]
pub struct ProxyVariable {
    pub name: String,
    pub value: String,
}

impl ProxyVariable {
    pub fn has_login(&self) -> bool {
        self.value.contains('@')
    }
}

/// Finds the engine as the Docker client does: from `DOCKER_HOST`, a context, or the default socket.
pub fn engine_address() -> Result<String> {
    if let Some(address) = variable("DOCKER_HOST") {
        return Ok(address);
    }
    let config_directory = config_directory();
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

/// Returns the variables that `docker run` would set on this engine, each in lower and in upper case.
/// Also masks each login in all later output.
pub fn proxy_variables(engine: &str) -> Vec<ProxyVariable> {
    let file = config_directory().join("config.json");
    let config = read_json(&file).unwrap_or_else(|| {
        if file.metadata().is_ok_and(|it| it.len() > 0) {
            ui::warn(format_args!(
                "{} cannot be read as JSON, so workers get no proxy from that file",
                file.display()
            ));
        }
        Value::Null
    });
    let settings = config["proxies"].get(engine).unwrap_or(&config["proxies"]["default"]);
    let mut variables = Vec::new();
    for (key, name) in PROXY_KEYS {
        // The Docker client ignores the letter case of these keys.
        let found =
            settings.as_object().into_iter().flatten().find(|(it, _)| it.eq_ignore_ascii_case(key));
        let value = match found.map(|(_, value)| value) {
            Some(Value::String(value)) if !value.is_empty() => value,
            None | Some(Value::Null | Value::String(_)) => continue,
            Some(_) => {
                ui::warn(format_args!(
                    "`{key}` in {} is not a string, so workers do not get it",
                    file.display()
                ));
                continue;
            }
        };
        let both = [name.to_owned(), name.to_uppercase()];
        variables.extend(both.map(|name| ProxyVariable { name, value: value.to_owned() }));
    }
    for variable in variables.iter().filter(|variable| variable.has_login()) {
        redact::register(variable.value.as_bytes());
    }
    variables
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn config_directory() -> PathBuf {
    variable("DOCKER_CONFIG")
        .map_or_else(|| dirs::home_dir().unwrap_or_default().join(".docker"), PathBuf::from)
}

fn read_json(file: &Path) -> Option<Value> {
    serde_json::from_slice(&files::read(file, 16 << 20).ok()?).ok()
}

fn json_string_at(file: &Path, pointer: &str) -> Option<String> {
    Some(read_json(file)?.pointer(pointer)?.as_str()?.to_owned())
}
