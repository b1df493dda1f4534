//! Flattens a record into a list of facts, so that two records can be compared.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use serde_json::json;

use super::{Record, RecordedHost, Revision};
use crate::config::Name;
use crate::host::Gpu;
use crate::image::Facts;
use crate::store::Digest;
use crate::worker::Share;

impl Record {
    pub fn facts(&self) -> Facts {
        let mut options = json!(self.profile);
        // `revisions` below describes the sources more exactly than the profile does.
        options["sources"].take();
        let mut facts = Facts::of_lock(&self.lock).and(self.conditions());
        facts.add_values("profile", &options);
        facts.add_values("sandbox", &json!(self.sandbox));
        facts.add_values("arguments", &json!(self.arguments));
        facts.add_values("device.id", &json!(self.gpu.as_ref().map(|gpu| &gpu.id)));
        facts.add("passed".into(), self.passed, None);
        facts.add("host.name".into(), &self.host.name, None);
        facts.add("image digest".into(), self.image.config_digest, None);
        facts.add("script".into(), Digest::of(self.script.as_bytes()).short(), None);
        facts.and(revisions(&self.sources))
    }

    pub fn conditions(&self) -> Facts {
        conditions(&self.host, self.gpu.as_ref(), &self.share, self.emulated)
    }
}

/// Returns the facts that depend on the machine, and so may differ in a reproduction.
pub fn conditions(
    host: &RecordedHost,
    gpu: Option<&Gpu>,
    share: &Share,
    is_emulated: bool,
) -> Facts {
    let device = gpu.map(|it| json!({"vendor": it.vendor, "arch": it.arch, "model": it.model}));
    let drivers = gpu.map(|_| json!({"amd": host.amd_driver, "nvidia": host.nvidia_driver}));
    let all = json!({
        "device": device,
        "driver": drivers,
        "host": {"arch": host.arch, "kernel": host.kernel},
        "cores": share.cpus.0.len(),
        "memory": ByteSize(share.memory).to_string(),
        "jobs": share.jobs,
        "emulated": is_emulated,
    });
    let mut facts = Facts::default();
    facts.add_values("", &all);
    facts
}

pub fn revisions(sources: &BTreeMap<Name, Revision>) -> Facts {
    let mut facts = Facts::default();
    for (name, Revision { commit, modified, version, archive, patch, .. }) in sources {
        let files = archive.map(|it| format!("the files {}", it.sha256.short()));
        let mut words = Vec::from_iter(commit.iter().chain(version).cloned());
        words.extend(files.filter(|_| *modified || words.is_empty()));
        words.extend(patch.map(|it| format!("the patch {}", it.sha256.short())));
        let description =
            if words.is_empty() { "unknown".to_owned() } else { words.join(" with ") };
        facts.add(format!("source {name}"), description, None);
    }
    facts
}
