//! The configuration of this machine's apt, as `apt-config` reports it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// The configuration is read when it is first needed. It is empty on a machine without apt.
pub static HOST_CONFIG: LazyLock<HostConfig> = LazyLock::new(|| {
    let mut command = Command::new("apt-config");
    let output = command.args(["dump", "--format", "%f\t%v%n"]).stdin(Stdio::null()).output();
    HostConfig::parse(&String::from_utf8_lossy(&output.map(|it| it.stdout).unwrap_or_default()))
});

/// The options that have a value. apt ignores the case of an option's name.
pub struct HostConfig(HashMap<String, String>);

impl HostConfig {
    /// Parses lines of a name, a tab and a value.
    pub fn parse(dump: &str) -> Self {
        let options = dump.lines().filter_map(|line| line.split_once('\t'));
        let set = options.filter(|(_, value)| !value.is_empty());
        Self(set.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(&name.to_lowercase()).map(String::as_str)
    }

    pub fn has_name_starting_with(&self, start: &str) -> bool {
        self.0.keys().any(|name| name.starts_with(&start.to_lowercase()))
    }

    /// Returns the directory that holds the sources, which is usually `/etc/apt`.
    pub fn directory(&self) -> PathBuf {
        Path::new(self.get("Dir").unwrap_or("/")).join(self.get("Dir::Etc").unwrap_or("etc/apt"))
    }
}
