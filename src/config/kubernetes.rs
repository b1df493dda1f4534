//! `[kubernetes]` in `lab.toml`: the settings that only `export kubernetes` reads.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SingleLine;
use super::values::keyword_enum;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Kubernetes {
    pub runtime_class: Option<SingleLine>,
    pub tolerations: Option<Vec<Toleration>>,
    /// The name of the Secret that has the registry's login.
    pub pull_secret: Option<SingleLine>,
    /// The resource under which the device plugin offers the GPUs.
    pub gpu_resource: Option<SingleLine>,
    /// The directory that has botyard's seccomp filters, relative to the kubelet's own seccomp directory.
    pub seccomp_directory: Option<SingleLine>,
}

impl Kubernetes {
    /// Fills in each key that `self` does not set with the value from `defaults`.
    pub fn or(self, defaults: Self) -> Self {
        Self {
            runtime_class: self.runtime_class.or(defaults.runtime_class),
            tolerations: self.tolerations.or(defaults.tolerations),
            pull_secret: self.pull_secret.or(defaults.pull_secret),
            gpu_resource: self.gpu_resource.or(defaults.gpu_resource),
            seccomp_directory: self.seccomp_directory.or(defaults.seccomp_directory),
        }
    }
}

/// Lets a pod run on a node that has this taint.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Toleration {
    pub key: SingleLine,
    /// Defaults to any value.
    pub value: Option<SingleLine>,
    /// Defaults to any effect.
    pub effect: Option<TaintEffect>,
}

keyword_enum! {
    TaintEffect, "effect" {
        NoSchedule = "no-schedule" | "noschedule",
        PreferNoSchedule = "prefer-no-schedule" | "prefernoschedule",
        NoExecute = "no-execute" | "noexecute",
    }
}
