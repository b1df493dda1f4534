//! Distributions, CPU architectures and Linux personalities, with the names that other tools use for
//! them.

use super::values::keyword_enum;
use crate::error::{Error, Result};

keyword_enum! {
    Distro, "distribution" {
        Bookworm = "debian:bookworm" | "debian:12" | "bookworm",
        Trixie = "debian:trixie" | "debian:13" | "trixie",
        Forky = "debian:forky" | "debian:14" | "forky" | "debian:testing",
        Jammy = "ubuntu:jammy" | "ubuntu:22.04" | "jammy",
        Noble = "ubuntu:noble" | "ubuntu:24.04" | "noble",
    }
}

impl Distro {
    pub fn codename(self) -> &'static str {
        match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
            Self::Forky => "forky",
            Self::Jammy => "jammy",
            Self::Noble => "noble",
        }
    }

    pub fn is_ubuntu(self) -> bool {
        matches!(self, Self::Jammy | Self::Noble)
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
