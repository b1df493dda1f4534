//! The user's own ssh: one login, which all that follows shares through a control socket.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};

use crate::config::Remote;
use crate::error::{Doing, Error, Result};
use crate::ui;

/// All else is as the user's configuration has it. In batch mode ssh asks nothing, and so takes no key
/// that it does not know. A peer that is silent for 20 s counts as gone.
const OPTIONS: [&str; 9] = [
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "ClearAllForwardings=yes",
    "ControlPersist=no",
    "LogLevel=ERROR",
    "RemoteCommand=none",
    "RequestTTY=no",
];
/// It covers a proxy that hangs, which ssh's own timeout may not.
const LONGEST_LOGIN: Duration = Duration::from_secs(60);
const GREETING: &str = "botyard-is-in";

pub struct Ssh {
    pub remote: Remote,
    /// For the sockets, and what ssh says.
    folder: TempDir,
}

pub struct Login {
    pub process: Child,
    /// The login lasts while its input is open. So it ends with botyard, however that ends.
    _lifeline: Option<ChildStdin>,
}

impl Ssh {
    pub fn new(remote: &Remote) -> Result<Self> {
        // A socket's path has room for about 100 bytes, which TMPDIR may use up.
        let mut private = tempfile::Builder::new();
        let folder = private
            .prefix("botyard-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/tmp");
        Ok(Self { remote: remote.clone(), folder: folder.doing("make a folder in /tmp")? })
    }

    pub async fn log_in(&self) -> Result<Login> {
        for stale in ["control", "engine"] {
            fs::remove_file(self.path(stale)).ok();
        }
        let mut command = self.command(&["-o", "ControlMaster=yes"]);
        command.arg(format!("echo {GREETING} && exec cat"));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(self.path("log"))?);
        // In a group of its own it outlasts a Ctrl-C, after which botyard has cleaning up to do.
        let mut process = command.process_group(0).kill_on_drop(true).spawn().doing("start ssh")?;
        let mut lines = BufReader::new(process.stdout.take().expect("it is piped")).split(b'\n');
        let greeted = async {
            while let Ok(Some(line)) = lines.next_segment().await {
                if line.ends_with(GREETING.as_bytes()) {
                    return true;
                }
            }
            false
        };
        if tokio::time::timeout(LONGEST_LOGIN, greeted).await == Ok(true) {
            return Ok(Login { _lifeline: process.stdin.take(), process });
        }
        process.kill().await?;
        Err(refusal(&self.remote, &self.said()))
    }

    /// The last login has failed for a reason that waiting will not cure.
    pub fn is_shut_out(&self) -> bool {
        Obstacle::of(&self.said()).is_some()
    }

    pub fn shell(&self) -> Command {
        let mut command = self.command(&["-o", "ControlMaster=no"]);
        command.arg("sh");
        command
    }

    /// Makes `self.socket()` lead to a socket's path or a `HOST:PORT` on the other side.
    pub async fn forward(&self, target: &str) -> Result<()> {
        let mut command = Command::new("ssh");
        // This only talks to the login, and the configuration's own forwardings would come along.
        command.args(["-F", "none", "-O", "forward", "-S"]).arg(self.path("control"));
        command.arg("-L").arg(format!("{}:{target}", self.socket().display())).arg("login");
        let output = command.stdin(Stdio::null()).output().await?;
        match output.status.success() {
            true => Ok(()),
            false => Err(Error::environment(last_line(&String::from_utf8_lossy(&output.stderr))))
                .doing(format_args!("forward {target} from {}", self.remote)),
        }
    }

    pub fn socket(&self) -> PathBuf {
        self.path("engine")
    }

    fn command(&self, more: &[&str]) -> Command {
        let (Remote { user, name, port, .. }, mut command) = (&self.remote, Command::new("ssh"));
        command.args(OPTIONS.iter().flat_map(|option| ["-o", option])).args(more);
        command.args(user.iter().flat_map(|user| ["-l", user]));
        command.args(port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
        command.arg("-S").arg(self.path("control")).args(["--", name]);
        command
    }

    fn said(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap_or_default()).into_owned()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

enum Obstacle {
    ChangedKey,
    UnknownKey,
    RefusedLogin,
}

impl Obstacle {
    /// ssh's exit status is 255 whatever is wrong, so this goes by its words.
    fn of(said: &str) -> Option<Self> {
        let signs = [
            ("HOST IDENTIFICATION HAS CHANGED", Self::ChangedKey),
            ("Host key verification failed", Self::UnknownKey),
            ("Permission denied (", Self::RefusedLogin),
            ("Too many authentication", Self::RefusedLogin),
        ];
        signs.into_iter().find_map(|(words, obstacle)| said.contains(words).then_some(obstacle))
    }
}

fn refusal(remote: &Remote, said: &str) -> Error {
    let by_hand = format!("`ssh {}`", Remote { socket: None, ..remote.clone() });
    let (message, hint) = match Obstacle::of(said) {
        Some(Obstacle::ChangedKey) => (
            format!("the host key of {remote} has changed"),
            format!(
                "someone may be in between; if you know the cause, {by_hand} says how to forget the old key"
            ),
        ),
        Some(Obstacle::UnknownKey) => (
            format!("the host key of {remote} is not known"),
            format!("run {by_hand} once, and check the fingerprint that it shows"),
        ),
        Some(Obstacle::RefusedLogin) => (
            format!("{remote} has refused the login: {}", last_line(said)),
            format!(
                "{by_hand} must work without asking: check the user's name, and give your key to ssh-agent"
            ),
        ),
        None => (format!("cannot reach {remote}: {}", last_line(said)), format!("try {by_hand}")),
    };
    Error::environment(message).hint(hint)
}

fn last_line(said: &str) -> String {
    said.trim_end().lines().last().map_or("it does not answer".to_owned(), ui::harmless)
}
