//! The subset of the Kubernetes API that botyard exports. The types and fields have the API's names.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

pub type StringMap = BTreeMap<String, String>;

pub fn string_map<const N: usize>(entries: [(&str, &str); N]) -> StringMap {
    entries.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

/// Renders the objects as a YAML stream. Each document is written as JSON, which is valid YAML and quotes
/// every string, so no parser can mistake `no` or `1e3` for a boolean or a number.
pub fn to_yaml(objects: &[Object]) -> String {
    let document = |object| {
        // Converting to a `Value` sorts the keys, so the output does not depend on the fields' order.
        let value = serde_json::to_value(object).expect("an object is plain data");
        format!("---\n{value:#}\n")
    };
    objects.iter().map(document).collect()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Object {
    api_version: &'static str,
    metadata: ObjectMeta,
    #[serde(flatten)]
    body: ObjectBody,
}

impl Object {
    pub fn new(name: &str, body: ObjectBody) -> Self {
        let api_version = match body {
            ObjectBody::ConfigMap { .. } | ObjectBody::PersistentVolumeClaim { .. } => "v1",
            ObjectBody::StatefulSet { .. } => "apps/v1",
            ObjectBody::Job { .. } => "batch/v1",
        };
        Self { api_version, metadata: ObjectMeta::named(name), body }
    }
}

#[derive(Serialize)]
#[serde(tag = "kind")]
pub enum ObjectBody {
    ConfigMap { data: StringMap },
    PersistentVolumeClaim { spec: PersistentVolumeClaimSpec },
    StatefulSet { spec: StatefulSetSpec },
    Job { spec: JobSpec },
}

#[derive(Default, Serialize)]
pub struct ObjectMeta {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: StringMap,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: StringMap,
}

impl ObjectMeta {
    pub fn named(name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..Self::default() }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatefulSetSpec {
    pub replicas: usize,
    pub service_name: String,
    pub pod_management_policy: &'static str,
    pub selector: LabelSelector,
    pub template: Template<PodSpec>,
    pub volume_claim_templates: Vec<Template<PersistentVolumeClaimSpec>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobSpec {
    pub backoff_limit: u32,
    pub template: Template<PodSpec>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    pub match_labels: StringMap,
}

/// The template from which a controller creates pods or volume claims.
#[derive(Serialize)]
pub struct Template<Spec> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<ObjectMeta>,
    pub spec: Spec,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PersistentVolumeClaimSpec {
    pub access_modes: [&'static str; 1],
    pub resources: Resources,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Resources {
    Limits(StringMap),
    Requests(StringMap),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSpec {
    pub automount_service_account_token: bool,
    pub enable_service_links: bool,
    pub share_process_namespace: bool,
    pub node_selector: StringMap,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime_class_name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<ObjectMeta>,
    pub security_context: PodSecurityContext,
    pub containers: [PodContainer; 1],
    pub volumes: Vec<Volume>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_policy: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub termination_grace_period_seconds: Option<u32>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
pub struct Toleration {
    pub key: String,
    pub operator: &'static str,
    pub value: Option<String>,
    pub effect: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSecurityContext {
    pub run_as_non_root: bool,
    pub run_as_user: u64,
    pub run_as_group: u64,
    pub fs_group: u64,
    pub fs_group_change_policy: &'static str,
    pub supplemental_groups: Vec<u32>,
    pub seccomp_profile: SeccompProfile,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum SeccompProfile {
    RuntimeDefault,
    Localhost { localhost_profile: String },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodContainer {
    pub name: &'static str,
    pub image: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: Vec<EnvVar>,
    pub resources: Resources,
    pub security_context: SecurityContext,
    pub volume_mounts: Vec<VolumeMount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifecycle: Option<Lifecycle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub readiness_probe: Option<Handler>,
}

#[derive(Serialize)]
pub struct EnvVar {
    pub name: String,
    pub value: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SecurityContext {
    pub allow_privilege_escalation: bool,
    pub capabilities: Capabilities,
}

#[derive(Serialize)]
pub struct Capabilities {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub add: Vec<&'static str>,
    pub drop: &'static [&'static str],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lifecycle {
    pub pre_stop: Handler,
}

/// The action of a lifecycle hook or a readiness probe.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Handler {
    Exec { command: Vec<String> },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeMount {
    pub name: String,
    pub mount_path: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sub_path: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
}

impl VolumeMount {
    pub fn writable(name: &str, path: impl Into<PathBuf>) -> Self {
        Self { name: name.to_owned(), mount_path: path.into(), sub_path: None, read_only: false }
    }

    pub fn read_only(name: &str, path: impl Into<PathBuf>) -> Self {
        Self { read_only: true, ..Self::writable(name, path) }
    }
}

#[derive(Serialize)]
pub struct Volume {
    pub name: String,
    #[serde(flatten)]
    pub source: VolumeSource,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum VolumeSource {
    ConfigMap {
        name: String,
        default_mode: u32,
    },
    EmptyDir {
        #[serde(skip_serializing_if = "Option::is_none")]
        medium: Option<&'static str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        size_limit: Option<String>,
    },
    HostPath {
        path: String,
    },
    PersistentVolumeClaim {
        claim_name: String,
    },
    Secret {
        secret_name: String,
        items: Vec<KeyToPath>,
        #[serde(skip_serializing_if = "Option::is_none")]
        default_mode: Option<u32>,
    },
}

impl VolumeSource {
    pub const ON_DISK: Self = Self::EmptyDir { medium: None, size_limit: None };

    pub fn named(self, name: &str) -> Volume {
        Volume { name: name.to_owned(), source: self }
    }
}

#[derive(Serialize)]
pub struct KeyToPath {
    pub key: String,
    pub path: String,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_has_its_kind_and_api_version_beside_its_body() {
        let resources = Resources::Requests(string_map([("storage", "1Gi")]));
        let spec = PersistentVolumeClaimSpec { access_modes: ["ReadWriteOnce"], resources };
        let expected = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "no"},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
        });
        let object = Object::new("no", ObjectBody::PersistentVolumeClaim { spec });
        assert_eq!(to_yaml(&[object]), format!("---\n{expected:#}\n"));
    }

    #[test]
    fn a_volume_has_its_source_beside_its_name() {
        let secret =
            VolumeSource::Secret { secret_name: "s".into(), items: vec![], default_mode: None };
        let volumes = [VolumeSource::ON_DISK, secret].map(|source| source.named("v"));
        let expected = json!([
            {"name": "v", "emptyDir": {}},
            {"name": "v", "secret": {"secretName": "s", "items": []}},
        ]);
        assert_eq!(json!(volumes), expected);
    }
}
