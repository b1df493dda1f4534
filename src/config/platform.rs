//! Distributions, CPU architectures and Linux personalities, with the names that other tools use for
//! them.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::values::{keyword_enum, literal_schema};
use crate::error::{Error, Result};
use crate::ui;

/// A release of Debian or Ubuntu, written as `debian:CODENAME` or `ubuntu:CODENAME`. Those two words
/// are also the `ID` and the `VERSION_CODENAME` in the release's os-release file.
///
/// A release has a variant of its own if botyard treats it specially. Create `OtherDebian` and
/// `OtherUbuntu` values only by parsing, so that no release is represented by two different values.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub enum Distro {
    Bullseye,
    Bookworm,
    Trixie,
    Forky,
    Sid,
    Bionic,
    Focal,
    Jammy,
    Noble,
    OtherDebian(&'static str),
    OtherUbuntu(&'static str),
}

literal_schema!(Distro => {
    "type": "string",
    "examples": Vec::from_iter(Distro::known().map(|distro| distro.to_string())),
});

impl Distro {
    /// The releases whose codename is accepted without `debian:` or `ubuntu:`. Each release is paired
    /// with a version number or alias that is accepted after that prefix, as in `debian:12`.
    const KNOWN: [(Self, &str); 17] = [
        (Self::OtherDebian("buster"), "10"),
        (Self::Bullseye, "11"),
        (Self::Bookworm, "12"),
        (Self::Trixie, "13"),
        (Self::Forky, "14"),
        (Self::Forky, "testing"),
        (Self::OtherDebian("duke"), "15"),
        (Self::Sid, "unstable"),
        (Self::OtherUbuntu("xenial"), "16.04"),
        (Self::Bionic, "18.04"),
        (Self::Focal, "20.04"),
        (Self::Jammy, "22.04"),
        (Self::Noble, "24.04"),
        (Self::OtherUbuntu("oracular"), "24.10"),
        (Self::OtherUbuntu("plucky"), "25.04"),
        (Self::OtherUbuntu("questing"), "25.10"),
        (Self::OtherUbuntu("resolute"), "26.04"),
    ];

    /// Returns the releases whose codenames botyard knows.
    pub fn known() -> impl Iterator<Item = Self> {
        std::collections::BTreeSet::from(Self::KNOWN.map(|(distro, _)| distro)).into_iter()
    }

    pub fn codename(self) -> &'static str {
        match self {
            Self::Bullseye => "bullseye",
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
            Self::Forky => "forky",
            Self::Sid => "sid",
            Self::Bionic => "bionic",
            Self::Focal => "focal",
            Self::Jammy => "jammy",
            Self::Noble => "noble",
            Self::OtherDebian(codename) | Self::OtherUbuntu(codename) => codename,
        }
    }

    pub fn is_ubuntu(self) -> bool {
        matches!(
            self,
            Self::Bionic | Self::Focal | Self::Jammy | Self::Noble | Self::OtherUbuntu(_)
        )
    }

    fn id(self) -> &'static str {
        if self.is_ubuntu() { "ubuntu" } else { "debian" }
    }
}

impl Display for Distro {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{}:{}", self.id(), self.codename()))
    }
}

impl FromStr for Distro {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.trim().to_lowercase();
        let (id, release) = word.split_once(':').unwrap_or(("", &word));
        let is_named = |(distro, other): &(Self, &str)| match id {
            "" => word == distro.codename(),
            _ => id == distro.id() && [distro.codename(), other].contains(&release),
        };
        if let Some((distro, _)) = Self::KNOWN.into_iter().find(is_named) {
            return Ok(distro);
        }

        // A name such as `stable` moves from one release to the next, so it cannot identify a release.
        let is_codename = !release.is_empty()
            && release.bytes().all(|byte| byte.is_ascii_lowercase())
            && !release.ends_with("stable")
            && !["devel", "experimental", "latest", "rolling", "testing"].contains(&release)
            && Self::known().all(|distro| distro.codename() != release);
        // The codename is leaked so that `Distro` can be `Copy`. A command parses only a few of them.
        let codename = || &*release.to_owned().leak();
        let hint = match id {
            "debian" if is_codename => return Ok(Self::OtherDebian(codename())),
            "ubuntu" if is_codename => return Ok(Self::OtherUbuntu(codename())),
            _ => ui::suggestion(release, Self::known().map(|distro| distro.codename())),
        };
        let usual = "write `debian:CODENAME` or `ubuntu:CODENAME`, such as `debian:trixie`";
        Err(format!("unknown distribution `{text}`\n{}", hint.as_deref().unwrap_or(usual)))
    }
}

keyword_enum! {
    /// A CPU architecture, named as in Debian.
    Arch, "architecture" {
        Amd64 = "amd64" | "x86_64" | "x86-64" | "x64",
        Arm64 = "arm64" | "aarch64",
        Armhf = "armhf" | "armv7" | "armv7l" | "armv7hf" | "armv8l" | "arm/v7",
        I386 = "i386" | "i686" | "386",
    }
}

impl Arch {
    /// The architectures on which the engine can run.
    pub const HOSTS: [Self; 2] = [Self::Amd64, Self::Arm64];

    /// Returns the architecture of this machine.
    pub fn local() -> Result<Self> {
        Self::of_host(std::env::consts::ARCH)
    }

    pub fn of_host(name: &str) -> Result<Self> {
        name.parse().ok().filter(|arch| Self::HOSTS.contains(arch)).ok_or_else(|| {
            Error::environment(format!("the host is {name}, and botyard needs amd64 or arm64"))
        })
    }

    /// Returns the architecture of a target triple, or `None` if botyard does not support it.
    pub fn of_triple(triple: &str) -> Option<Self> {
        triple.split('-').next()?.parse().ok()
    }

    /// Returns the host architecture that runs this architecture without an emulator.
    pub fn native_host(self) -> Self {
        match self {
            Self::Amd64 | Self::I386 => Self::Amd64,
            Self::Arm64 | Self::Armhf => Self::Arm64,
        }
    }

    pub fn is_32_bit(self) -> bool {
        self.native_host() != self
    }

    /// Returns the triple that LLVM is configured with, unless the profile sets `build.triple`.
    pub fn triple(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64-unknown-linux-gnu",
            Self::Arm64 => "aarch64-unknown-linux-gnu",
            Self::Armhf => "armv7-unknown-linux-gnueabihf",
            Self::I386 => "i686-unknown-linux-gnu",
        }
    }

    /// Returns the name of the architecture's library directory under `/usr/lib`.
    pub fn multiarch(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64-linux-gnu",
            Self::Arm64 => "aarch64-linux-gnu",
            Self::Armhf => "arm-linux-gnueabihf",
            Self::I386 => "i386-linux-gnu",
        }
    }

    /// Returns the values that `uname -m` can print on this architecture.
    pub fn machines(self) -> &'static [&'static str] {
        match self {
            Self::Amd64 => &["x86_64"],
            Self::Arm64 => &["aarch64"],
            Self::Armhf => &["armv7l", "armv8l"],
            Self::I386 => &["i686"],
        }
    }
}

keyword_enum! {
    /// The Linux personality, which determines the machine name that `uname` reports.
    Personality, "personality" {
        Linux = "linux" | "linux64" | "none",
        Linux32 = "linux32",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_named_by_number_or_codename_and_stored_by_codename() {
        for (typed, stored) in [
            ("debian:12", "debian:bookworm"),
            (" Trixie ", "debian:trixie"),
            ("debian:testing", "debian:forky"),
            ("debian:11", "debian:bullseye"),
            ("debian:unstable", "debian:sid"),
            ("ubuntu:18.04", "ubuntu:bionic"),
            ("focal", "ubuntu:focal"),
            ("ubuntu:22.04", "ubuntu:jammy"),
            ("ubuntu:24.04", "ubuntu:noble"),
            ("ubuntu:26.04", "ubuntu:resolute"),
            ("ubuntu:unheard", "ubuntu:unheard"),
            ("debian:unheard", "debian:unheard"),
        ] {
            let distro: Distro = typed.parse().unwrap();
            assert_eq!(serde_json::json!(distro), stored);
            assert_eq!(stored.parse(), Ok(distro));
        }
    }

    #[test]
    fn a_name_that_identifies_no_release_is_refused() {
        for (typed, hint) in [
            ("trixy", "did you mean `trixie`?"),
            ("debian:noble", "did you mean `noble`?"),
            ("debian:oldstable", "`debian:CODENAME`"),
            ("ubuntu:99.04", "`ubuntu:CODENAME`"),
            ("debian:../a", "`debian:CODENAME`"),
            ("debian:", "`debian:CODENAME`"),
            ("rhel:9", "`debian:CODENAME`"),
        ] {
            let error = typed.parse::<Distro>().unwrap_err();
            assert!(error.contains(hint), "{error}");
        }
    }
}
