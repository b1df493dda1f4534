//! The kernel's settings that decide whether debuggers, profilers and sanitizers work in a container.

use super::snapshot::{FileQuery, Snapshot};

const PERF_EVENT_PARANOID: &str = "proc/sys/kernel/perf_event_paranoid";
const PTRACE_SCOPE: &str = "proc/sys/kernel/yama/ptrace_scope";
const MMAP_RND_BITS: &str = "proc/sys/vm/mmap_rnd_bits";
const SELINUX_ENFORCE: &str = "sys/fs/selinux/enforce";
const SELINUX_DEVICES: &str = "sys/fs/selinux/booleans/container_use_devices";

pub const FILES: &[FileQuery] = &[
    FileQuery::Text(PERF_EVENT_PARANOID),
    FileQuery::Text(PTRACE_SCOPE),
    FileQuery::Text(MMAP_RND_BITS),
    FileQuery::Text(SELINUX_ENFORCE),
    FileQuery::Text(SELINUX_DEVICES),
];

/// A number is `None` if the kernel lacks the setting, or if this user may not read the setting.
#[derive(Clone, Debug, Default)]
pub struct KernelSettings {
    pub perf_event_paranoid: Option<i32>,
    pub ptrace_scope: Option<i32>,
    /// Only root may read this setting.
    pub mmap_rnd_bits: Option<i32>,
    pub enforces_selinux: bool,
    pub selinux_allows_devices: bool,
}

impl KernelSettings {
    pub(super) fn parse(snapshot: &Snapshot) -> Self {
        // The file of an SELinux boolean has the current value, and then the pending value.
        let number = |path| snapshot.text(path)?.split_whitespace().next()?.parse().ok();
        Self {
            perf_event_paranoid: number(PERF_EVENT_PARANOID),
            ptrace_scope: number(PTRACE_SCOPE),
            mmap_rnd_bits: number(MMAP_RND_BITS),
            enforces_selinux: number(SELINUX_ENFORCE) == Some(1),
            selinux_allows_devices: number(SELINUX_DEVICES) == Some(1),
        }
    }
}
