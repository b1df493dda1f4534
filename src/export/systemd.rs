//! The unit that brings a lab up at boot, and drains it at shutdown.

use std::path::Path;

use crate::config::{Address, Lab, Loaded, Name, Timeout};
use crate::error::{Error, Result};
use crate::{redact, ui};

/// The variables that are copied into a unit, because a service does not inherit the login environment.
const VARIABLES: [&str; 5] =
    ["BOTYARD_MIRROR", "BOTYARD_SNAPSHOT", "DOCKER_CONFIG", "DOCKER_CONTEXT", "DOCKER_HOST"];

/// The global options with which the user ran `export systemd`.
pub struct Invocation<'a> {
    pub directory: &'a Path,
    pub host: Option<&'a Address>,
    pub host_root: &'a Path,
    pub home: &'a Path,
}

pub struct Unit<'a> {
    pub lab: &'a Name,
    /// The path of botyard, followed by the options that locate the lab.
    pub command: Vec<String>,
    /// The lab's directory, and the paths on this machine that the workers use.
    pub paths: Vec<String>,
    pub user: Option<String>,
    pub variables: Vec<(&'a str, String)>,
    /// The path of a file, readable only by root, for the variables that contain a credential.
    pub variables_file: Option<String>,
    /// How long a shutdown waits before killing the running builds.
    pub deadline: Option<Timeout>,
}

impl<'a> Unit<'a> {
    /// Builds a unit that runs botyard with this command's executable, directory and variables.
    pub fn new(
        lab: &'a Loaded<Lab>,
        Invocation { directory, host, host_root, home }: Invocation<'a>,
        deadline: Option<Timeout>,
    ) -> Result<Self> {
        let text = |path: &Path| path.display().to_string();
        let mut command = vec![text(&std::env::current_exe()?), "-C".to_owned(), text(directory)];
        if host_root != Path::new("/") {
            command.extend(["--host-root".to_owned(), text(host_root)]);
        }
        // Shutting this machine down must not drain the workers on other hosts.
        if host.is_some()
            || lab.workers.iter().any(|it| matches!(it.address(), Ok(Address::Ssh(_))))
        {
            if lab.part_on(&Address::Local).workers.is_empty()
                || matches!(host, Some(Address::Ssh(_)))
            {
                return Err(Error::input("a systemd unit can manage only the workers on this machine")
                .hint("after another host reboots, its engine restarts its workers; run `botyard up` to repair any that fail"));
            }
            command.extend(["--host", "local"].map(String::from));
        }
        let mut variables = vec![("BOTYARD_HOME", text(home))];
        variables
            .extend(VARIABLES.into_iter().flat_map(|name| Some((name, std::env::var(name).ok()?))));
        let private =
            Vec::from_iter(variables.extract_if(.., |(_, value)| redact::find(value).is_some()));
        let variables_file =
            (!private.is_empty()).then(|| format!("/etc/botyard/{}.env", lab.name));
        if let Some(path) = &variables_file {
            ui::warn(format_args!(
                "the unit leaves out {}, which has a credential; write the variable as NAME=VALUE in {path}, with mode 600",
                ui::list(private.iter().map(|(name, _)| name))
            ));
        }
        let user = Some(rustix::process::getuid()).filter(|user| !user.is_root());
        let user = user.map(|user| user.as_raw().to_string());
        let mut paths = vec![text(directory)];
        for group in &lab.part_on(&Address::Local).workers {
            paths.extend(group.storage().host_paths().map(|(_, path)| path.to_string()));
        }
        Ok(Self { lab: &lab.name, command, paths, user, variables, variables_file, deadline })
    }

    pub fn file_name(&self) -> String {
        format!("botyard-{}.service", self.lab)
    }

    pub fn text(&self) -> String {
        let lab = self.lab;
        let command = Vec::from_iter(self.command.iter().map(|word| argument(word))).join(" ");
        let mounts = Vec::from_iter(self.paths.iter().map(|path| quote(path))).join(" ");
        let user = self.user.iter().map(|user| format!("User={user}\n"));
        let variables = self
            .variables
            .iter()
            .map(|(name, it)| format!("Environment={}\n", quote(&format!("{name}={it}"))));
        let file = self.variables_file.iter().map(|path| format!("EnvironmentFile={path}\n"));
        let environment: String = user.chain(variables).chain(file).collect();
        let kill =
            self.deadline.map(|it| format!(" --kill --deadline {}", argument(&it.to_string())));
        let kill = kill.unwrap_or_default();
        format!(
            "\
# Save it in /etc/systemd/system, and start it with `systemctl enable --now`.
[Unit]
Description=botyard's Buildbot workers of the lab {lab}
# Units stop in the opposite order, so the builds finish while these are still there.
After=docker.service network-online.target nvidia-persistenced.service
Wants=docker.service network-online.target
RequiresMountsFor={mounts}

[Service]
Type=oneshot
RemainAfterExit=yes
{environment}ExecStart={command} up
# systemd would not stop a unit that had failed, and whatever `up` says, some workers may be building.
SuccessExitStatus=1 2 3
ExecStop={command} down{kill}
TimeoutStartSec=infinity
TimeoutStopSec=infinity

[Install]
WantedBy=multi-user.target
"
        )
    }
}

/// Quotes one word of a setting according to systemd.syntax(7). `%` is doubled, since it would begin a
/// specifier.
fn quote(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=:".contains(c)) {
        return text.to_owned();
    }
    let escaped =
        text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('\r', r"\r");
    format!("\"{}\"", escaped.replace('%', "%%"))
}

/// Quotes a command's argument. `$` is doubled as well, since it would begin a variable.
fn argument(text: &str) -> String {
    quote(text).replace('$', "$$")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_word_of_text() {
        assert_eq!(argument("/srv/lab-1"), "/srv/lab-1");
        assert_eq!(
            argument("/a \"b\" 5%h $HOME\\\nUser=root"),
            r#""/a \"b\" 5%%h $$HOME\\\nUser=root""#
        );
    }
}
