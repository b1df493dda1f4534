//! JSON Schemas of the image, profile and lab files, for editors. A schema lists only the canonical
//! spelling of each key.

use schemars::Schema;
use serde_json::json;

use super::values::{keyword_enum, literal_schema};
use super::{Image, Lab, Master, Probe, Profile, PublicUrl, Request, Size, Timeout, Toolchain};
use crate::store::Digest;

keyword_enum! {
    FileKind, "kind of file" {
        Image = "image",
        Profile = "profile",
        Lab = "lab",
    }
}

impl FileKind {
    pub fn schema(self) -> Schema {
        let generator = schemars::generate::SchemaSettings::draft07().into_generator();
        let mut schema = match self {
            Self::Image => generator.into_root_schema_for::<Image>(),
            Self::Profile => generator.into_root_schema_for::<Profile>(),
            Self::Lab => return generator.into_root_schema_for::<Lab>(),
        };
        // No key is required, because any key can be inherited through `extends`.
        schema.remove("required");
        if let Some(gpu) =
            schema.pointer_mut("/definitions/GpuSelector").and_then(|it| it.as_object_mut())
        {
            gpu.remove("required");
        }
        schema.ensure_object()["properties"]["extends"] = json!({"type": "string", "description": format!("The {self} that this one starts from.")});
        schema
    }
}

literal_schema!(Digest, Master, PublicUrl, Request, Size, Timeout, Toolchain => {"type": "string"});
literal_schema!(Probe => {"type": ["boolean", "string"]});
