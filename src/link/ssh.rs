//! Runs the user's ssh client. All commands share one login through a control socket.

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

/// The options that override the user's ssh configuration. In batch mode ssh never prompts, and so
/// rejects unknown host keys. A peer that does not respond for 20 s counts as disconnected.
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
/// The time limit for a whole login. ssh's `ConnectTimeout` may not apply to a proxy that hangs.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
const LOGIN_MARKER: &str = "botyard-is-in";

pub struct Ssh {
    pub remote: Remote,
    /// The private directory for the sockets and ssh's standard error.
    folder: TempDir,
}

pub struct Login {
    pub process: Child,
    /// The login ends when this pipe closes, so ssh exits with botyard even if botyard is killed.
    _stdin: Option<ChildStdin>,
}

impl Ssh {
    pub fn new(remote: &Remote) -> Result<Self> {
        // A socket's path is limited to about 100 bytes, which a long TMPDIR could exceed.
        let mut builder = tempfile::Builder::new();
        let folder = builder
            .prefix("botyard-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/tmp");
        Ok(Self { remote: remote.clone(), folder: folder.doing("make a folder in /tmp")? })
    }

    pub async fn log_in(&self) -> Result<Login> {
        for stale in ["control", "engine"] {
            fs::remove_file(self.path(stale)).ok();
        }
        tracing::debug!(host = %self.remote, "logging in with ssh");
        let mut command = self.command(&["-o", "ControlMaster=yes"]);
        command.arg(format!("echo {LOGIN_MARKER} && exec cat"));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(self.path("log"))?);
        // In its own process group ssh survives a Ctrl-C, so botyard can still clean up on the host.
        let mut process = command.process_group(0).kill_on_drop(true).spawn().doing("start ssh")?;
        let mut lines =
            BufReader::new(process.stdout.take().expect("stdout is piped")).split(b'\n');
        let logged_in = async {
            while let Ok(Some(line)) = lines.next_segment().await {
                if line.ends_with(LOGIN_MARKER.as_bytes()) {
                    return true;
                }
            }
            false
        };
        if tokio::time::timeout(LOGIN_TIMEOUT, logged_in).await == Ok(true) {
            return Ok(Login { _stdin: process.stdin.take(), process });
        }
        process.kill().await?;
        Err(login_error(&self.remote, &self.read_stderr()))
    }

    /// Returns whether the last login failed for a reason that retrying cannot fix.
    pub fn has_failed_permanently(&self) -> bool {
        PermanentFailure::of(&self.read_stderr()).is_some()
    }

    pub fn shell(&self) -> Command {
        let mut command = self.command(&["-o", "ControlMaster=no"]);
        command.arg("sh");
        command
    }

    /// Forwards `self.socket()` to `target`, which is a socket's path or a `HOST:PORT` on the remote
    /// host.
    pub async fn forward(&self, target: &str) -> Result<()> {
        tracing::debug!(host = %self.remote, "forwarding the engine's socket {target}");
        let mut command = Command::new("ssh");
        // The command only talks to the control socket. `-F none` keeps ssh from also adding the
        // forwardings in the user's configuration.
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

    fn command(&self, extra_options: &[&str]) -> Command {
        let (Remote { user, name, port, .. }, mut command) = (&self.remote, Command::new("ssh"));
        command.args(OPTIONS.iter().flat_map(|option| ["-o", option])).args(extra_options);
        command.args(user.iter().flat_map(|user| ["-l", user]));
        command.args(port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
        command.arg("-S").arg(self.path("control")).args(["--", name]);
        command
    }

    fn read_stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap_or_default()).into_owned()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

enum PermanentFailure {
    ChangedKey,
    UnknownKey,
    RefusedLogin,
}

impl PermanentFailure {
    /// Classifies a failure by ssh's messages, since ssh exits with 255 for every error.
    fn of(stderr: &str) -> Option<Self> {
        let patterns = [
            ("HOST IDENTIFICATION HAS CHANGED", Self::ChangedKey),
            ("Host key verification failed", Self::UnknownKey),
            ("Permission denied (", Self::RefusedLogin),
            ("Too many authentication", Self::RefusedLogin),
        ];
        patterns
            .into_iter()
            .find_map(|(pattern, failure)| stderr.contains(pattern).then_some(failure))
    }
}

fn login_error(remote: &Remote, stderr: &str) -> Error {
    let ssh_command = format!("`ssh {}`", Remote { socket: None, ..remote.clone() });
    let (message, hint) = match PermanentFailure::of(stderr) {
        Some(PermanentFailure::ChangedKey) => (
            format!("the host key of {remote} has changed"),
            format!(
                "someone may be intercepting the connection; if you know why the key changed, {ssh_command} shows how to remove the old key"
            ),
        ),
        Some(PermanentFailure::UnknownKey) => (
            format!("the host key of {remote} is not known"),
            format!("run {ssh_command} once, and check the fingerprint that it shows"),
        ),
        Some(PermanentFailure::RefusedLogin) => (
            format!("{remote} has refused the login: {}", last_line(stderr)),
            format!(
                "{ssh_command} must work without asking: check the user's name, and give your key to ssh-agent"
            ),
        ),
        None => {
            (format!("cannot reach {remote}: {}", last_line(stderr)), format!("try {ssh_command}"))
        }
    };
    Error::environment(message).hint(hint)
}

fn last_line(stderr: &str) -> String {
    stderr
        .trim_end()
        .lines()
        .last()
        .map_or("the host does not answer".to_owned(), ui::sanitize_line)
}
