//! `[limits]`: a worker's resource limits and timeouts.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Size, Timeout};

/// The limits of one worker. Cores, memory and jobs default to the worker's share of the host.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", default)]
pub struct Limits {
    pub cores: Option<NonZeroUsize>,
    pub memory: Option<Size>,
    pub jobs: Option<NonZeroUsize>,
    pub link_jobs: Option<NonZeroUsize>,
    pub processes: NonZeroUsize,
    pub core_dump: Size,
    /// The size of `/dev/shm`.
    pub shm: Option<Size>,
    pub open_files: Option<NonZeroUsize>,
    pub locked_memory: Option<Size>,
    pub ccache: Size,
    pub test_timeout: Timeout,
    pub silence_timeout: Timeout,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            cores: None,
            memory: None,
            jobs: None,
            link_jobs: None,
            processes: const { NonZeroUsize::new(16_384).unwrap() },
            core_dump: Size(64 << 20),
            shm: None,
            open_files: None,
            locked_memory: None,
            ccache: Size(20 << 30),
            test_timeout: Timeout::minutes(10),
            // LLVM's Buildbot master uses the same timeout.
            silence_timeout: Timeout::minutes(20),
        }
    }
}
