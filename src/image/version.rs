//! The versions of the lock format. A version determines the keys of the lock file, and also the exact
//! bytes of every layer that is built from the lock.
//!
//! A released version never changes. Code that builds a layer selects its behaviour through a method
//! here, so this file lists every difference between the versions.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(into = "u32", try_from = "u32")]
pub enum LockVersion {
    V1 = 1,
    V2 = 2,
}

impl LockVersion {
    /// The version of every new lock.
    pub const CURRENT: Self = Self::V2;

    /// Whether a ROCm layer links libdrm's table of GPU names to the paths at which libdrm opens it.
    pub fn links_amdgpu_ids(self) -> bool {
        self >= Self::V2
    }

    /// Whether the image has `/Externals/hip/managed`, where llvm-test-suite writes its downloads.
    pub fn has_managed_directory(self) -> bool {
        self >= Self::V2
    }

    /// Whether the build fails if the top layer cannot keep a change. Version 1 leaves the change out.
    pub fn refuses_lost_changes(self) -> bool {
        self >= Self::V2
    }

    /// Whether `$NAME` in `[env]` stands for the value of the variable.
    pub fn expands_variables(self) -> bool {
        self >= Self::V2
    }

    /// Whether packages' scripts can replace `/etc/resolv.conf`, which the engine would otherwise mount.
    pub fn has_plain_network_files(self) -> bool {
        self >= Self::V2
    }

    /// Whether the files that Java's packages generate are made reproducible.
    pub fn normalizes_java(self) -> bool {
        self >= Self::V2
    }

    /// Whether qemu emulates an Armv8.0 processor for the scripts of a distribution's arm64 packages.
    pub fn emulates_plain_cpu(self) -> bool {
        self >= Self::V2
    }

    /// Whether the lock's file has a `checksum` of its own content.
    pub fn has_checksum(self) -> bool {
        self >= Self::V2
    }
}

impl From<LockVersion> for u32 {
    fn from(version: LockVersion) -> Self {
        version as Self
    }
}

impl TryFrom<u32> for LockVersion {
    type Error = String;

    fn try_from(number: u32) -> Result<Self, String> {
        let known = [Self::V1, Self::V2].into_iter().find(|version| *version as u32 == number);
        known.ok_or_else(|| format!("the lock has format version {number}; use a newer botyard"))
    }
}
