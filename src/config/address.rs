//! The address of a host: `local`, or `ssh://[USER@]NAME[:PORT][/SOCKET]`.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};
use url::Url;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub enum Address {
    Local,
    Ssh(Remote),
}

/// An ssh destination. No field can be mistaken for an ssh option or contain shell syntax, because a
/// user's `ProxyCommand` may pass the host name to a shell.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remote {
    pub user: Option<String>,
    /// The host name or IP address. An IPv6 address is stored without brackets.
    pub name: String,
    pub port: Option<u16>,
    /// The path of the container engine's socket on the remote host.
    pub socket: Option<String>,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, own_name) = (text.trim(), sysinfo::System::host_name().unwrap_or_default());
        if ["local", "localhost", &own_name].iter().any(|it| it.eq_ignore_ascii_case(text)) {
            return Ok(Self::Local);
        }
        Remote::parse(text).map(Self::Ssh).ok_or_else(|| {
            format!("`{text}` is not a host's address\nwrite `local`, or ssh://[USER@]NAME[:PORT][/SOCKET]")
        })
    }
}

impl Remote {
    fn parse(text: &str) -> Option<Self> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@:/[]".contains(c);
        let url = Url::parse(text).ok().filter(|_| text.chars().all(is_plain))?;
        let part = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        let remote = Self {
            user: part(&url.username().replace("%40", "@")),
            name: part(url.host_str()?.trim_matches(['[', ']']))?,
            port: url.port(),
            socket: part(url.path().trim_end_matches('/')),
        };
        let has_option = remote.user.iter().chain([&remote.name]).any(|it| it.starts_with('-'));
        (url.scheme() == "ssh" && url.password().is_none() && !has_option).then_some(remote)
    }
}

impl Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => formatter.write_str("local"),
            Self::Ssh(remote) => remote.fmt(formatter),
        }
    }
}

impl Display for Remote {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, name, port, socket } = self;
        let user = String::from_iter(user.iter().map(|user| format!("{user}@")));
        let name = if name.contains(':') { &format!("[{name}]") } else { name };
        let port = String::from_iter(port.map(|port| format!(":{port}")));
        write!(formatter, "ssh://{user}{name}{port}{}", socket.as_deref().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ssh_address_holds_nothing_that_ssh_or_a_shell_would_obey() {
        let read = |text: &str| text.parse().ok().map(|it: Address| it.to_string());
        for (typed, meant) in [
            (" LocalHost ", "local"),
            ("SSH://Gpu-01/", "ssh://Gpu-01"),
            (
                "ssh://me@corp@[::1]:2222/run/podman.sock",
                "ssh://me@corp@[::1]:2222/run/podman.sock",
            ),
        ] {
            assert_eq!(read(typed).as_deref(), Some(meant));
        }
        for wrong in [
            "elsewhere.invalid",
            "ssh://",
            "tcp://gpu-01",
            "ssh://-oProxyCommand",
            "ssh://-v@gpu-01",
            "ssh://me:secret@gpu-01",
            "ssh://gpu-01:70000",
            "ssh://a$(b)",
            "ssh://a;b",
            "ssh://a b",
            "ssh://a%24b",
        ] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
