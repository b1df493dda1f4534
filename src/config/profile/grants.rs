//! `grants`: the named permissions that a profile can ask for.

use crate::config::values::keyword_enum;

keyword_enum! {
    Grant, "grant" {
        Perf = "perf",
        Ptrace = "ptrace",
    }
}

impl Grant {
    pub fn effect(self) -> &'static str {
        match self {
            Self::Perf => "reading the performance counters of the worker's own processes",
            Self::Ptrace => "attaching a debugger to any process in the container",
        }
    }

    pub fn syscalls(self) -> &'static [&'static str] {
        match self {
            Self::Perf => &["perf_event_open"],
            // The default seccomp filter already allows `ptrace`. Docker also allows these calls when a
            // container has CAP_SYS_PTRACE.
            Self::Ptrace => &["kcmp", "pidfd_getfd", "process_madvise"],
        }
    }

    pub fn capability(self) -> Option<&'static str> {
        match self {
            // CAP_PERFMON would let a test watch every process on the host.
            Self::Perf => None,
            Self::Ptrace => Some("SYS_PTRACE"),
        }
    }
}
