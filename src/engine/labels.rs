//! The labels that mark images, containers and volumes as botyard's. Labels outlive the release that
//! wrote them, so their keys are a stored format.

use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy)]
pub enum Label<'a> {
    /// What the object is for: `worker`, `run`, `image`, `ccache` and so on.
    Kind,
    Lab,
    Worker,
    Profile,
    Gpu,
    /// The digest of an image's lock.
    Lock,
    /// The tag of an image that exists only during a build.
    Tag,
    /// The process that created the container, as `PID@HOST/PID_NAMESPACE`.
    Owner,
    /// The kernel's boot id when the owner created the container.
    Boot,
    /// The `Connection::number` of the connection over which the owner created the container.
    Connection,
    /// The directory of a run's note file. That file is named after the container's id, and exists
    /// until the run's results are collected.
    Notes,
    /// The host's directory that contains a volume on another disk.
    Parent,
    /// The digest of one part of a worker's settings. The string names the part, such as `image` or
    /// `limits`.
    Digest(&'a str),
    /// On Kubernetes, the group of workers that a pod belongs to.
    Group,
    /// On Kubernetes, the digest of the files in a pod's ConfigMap.
    Files,
    /// On Kubernetes, the architecture of a node's GPUs.
    GpuArch,
}

impl Label<'_> {
    pub fn key(self) -> String {
        let key = match self {
            Self::Kind => "botyard.kind",
            Self::Lab => "botyard.lab",
            Self::Worker => "botyard.worker",
            Self::Profile => "botyard.profile",
            Self::Gpu => "botyard.gpu",
            Self::Lock => "botyard.lock",
            Self::Tag => "botyard.tag",
            Self::Owner => "botyard.owner",
            Self::Boot => "botyard.boot",
            Self::Connection => "botyard.connection",
            Self::Notes => "botyard.notes",
            Self::Parent => "botyard.parent",
            Self::Group => "botyard.group",
            Self::Files => "botyard.files",
            Self::GpuArch => "botyard.gpu-arch",
            Self::Digest(aspect) => return format!("botyard.digest.{aspect}"),
        };
        key.to_owned()
    }

    pub fn value_in(self, labels: &Labels) -> Option<&str> {
        labels.get(&self.key()).map(String::as_str)
    }
}

/// Returns the labels for an object of this kind.
pub fn labels(kind: &str, details: &[(Label, &str)]) -> Labels {
    let all = details.iter().copied().chain([(Label::Kind, kind)]);
    all.map(|(label, value)| (label.key(), value.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_labels_of_version_1_keep_their_keys() {
        use Label::*;

        let objects: BTreeMap<String, Labels> =
            serde_json::from_str(include_str!("../../tests/formats/labels-1.json")).unwrap();
        let aspects = ["device", "image", "limits", "master", "password", "profile", "set-up"];
        let known = [Kind, Lab, Worker, Profile, Lock, Owner, Boot, Connection];
        let mut keys = Vec::from_iter(known.into_iter().chain(aspects.map(Digest)).map(Label::key));
        keys.sort();
        assert_eq!(keys, Vec::from_iter(objects["worker"].keys().cloned()));
        assert_eq!(labels("work", &[(Lab, "example"), (Worker, "example-0")]), objects["volume"]);
    }
}
