//! The address of a Buildbot master.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};
use url::Url;

/// The address on which a master listens for workers: `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct Master {
    /// The host name or IP address. An IPv6 address is stored without brackets.
    pub host: String,
    pub port: u16,
}

impl Master {
    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
    }
}

impl FromStr for Master {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let url = Url::parse(&format!("tcp://{}", text.trim().to_lowercase())).ok()?;
            let host = url.host_str()?.trim_matches(['[', ']']).to_owned();
            let port = url.port().filter(|port| *port > 0)?;
            (!text.contains(['/', '@', '?', '#'])).then_some(Self { host, port })
        };
        parse().ok_or_else(|| {
            format!(
                "`{text}` is not HOST:PORT\ngive the master's port for workers, not its web page"
            )
        })
    }
}

impl Display for Master {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { host, port } if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Self { host, port } => write!(formatter, "{host}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_master_is_a_host_and_a_port() {
        let read =
            |text: &str| text.parse().ok().map(|it: Master| (it.to_string(), it.is_loopback()));
        assert_eq!(read(" Lab.Example.org:9994 "), Some(("lab.example.org:9994".into(), false)));
        assert_eq!(read("[::1]:80"), Some(("[::1]:80".into(), true)));
        assert_eq!(read("127.0.0.2:1"), Some(("127.0.0.2:1".into(), true)));
        for wrong in ["lab", "lab:0", "lab:70000", ":9", "http://lab:8010", "me@lab:9", "a b:9"] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
