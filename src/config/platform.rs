//! Distributions, architectures and personalities, and what each is called elsewhere.

use super::words::words;
use crate::error::{Error, Result};

words! {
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

words! {
    /// A machine, under Debian's name for it.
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

    /// This machine's.
    pub fn local() -> Result<Self> {
        Self::of_host(std::env::consts::ARCH)
    }

    pub fn of_host(name: &str) -> Result<Self> {
        name.parse().ok().filter(|arch| Self::HOSTS.contains(arch)).ok_or_else(|| {
            Error::environment(format!("the host is {name}, and botyard needs amd64 or arm64"))
        })
    }

    /// None for a machine that botyard has no name for.
    pub fn of_triple(triple: &str) -> Option<Self> {
        triple.split('-').next()?.parse().ok()
    }

    /// The host that can run this architecture without an emulator.
    pub fn native_host(self) -> Self {
        match self {
            Self::Amd64 | Self::I386 => Self::Amd64,
            Self::Arm64 | Self::Armhf => Self::Arm64,
        }
    }

    pub fn is_32_bit(self) -> bool {
        self.native_host() != self
    }

    /// The triple that LLVM is configured with, unless a profile gives its own.
    pub fn triple(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64-unknown-linux-gnu",
            Self::Arm64 => "aarch64-unknown-linux-gnu",
            Self::Armhf => "armv7-unknown-linux-gnueabihf",
            Self::I386 => "i686-unknown-linux-gnu",
        }
    }

    /// The directory of its libraries, under `/usr/lib`.
    pub fn multiarch(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64-linux-gnu",
            Self::Arm64 => "aarch64-linux-gnu",
            Self::Armhf => "arm-linux-gnueabihf",
            Self::I386 => "i386-linux-gnu",
        }
    }

    /// What `uname -m` may print.
    pub fn machines(self) -> &'static [&'static str] {
        match self {
            Self::Amd64 => &["x86_64"],
            Self::Arm64 => &["aarch64"],
            Self::Armhf => &["armv7l", "armv8l"],
            Self::I386 => &["i686"],
        }
    }
}

words! {
    /// The machine that the kernel says it is.
    Personality, "personality" {
        Linux = "linux" | "linux64" | "none",
        Linux32 = "linux32",
    }
}
