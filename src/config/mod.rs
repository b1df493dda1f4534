//! Parses and validates image, profile and lab files.

mod additions;
mod address;
mod base;
mod directory;
mod document;
pub mod family;
pub mod format;
mod gpu_arch;
mod image;
mod kubernetes;
mod lab;
mod loaded;
mod location;
mod master;
mod notify;
mod password;
mod platform;
mod profile;
mod quantity;
mod registry;
mod request;
pub(crate) mod schema;
mod sdk;
mod sdk_edit;
mod secret;
mod secret_source;
mod shareable;
mod snippet;
mod source;
mod stage;
mod storage;
mod text_file;
mod values;
mod variables;
mod vendor;

pub use additions::{
    AddedFile, Checkout, Command, DebconfAnswer, ExtraRepository, Fingerprint, Install, Key,
};
pub use address::{Address, Remote};
pub use base::{BaseSource, ImageName};
pub use directory::{ConfigKind, Directory, Origin};
pub use gpu_arch::GpuArch;
pub use image::{Image, NamedInput};
pub use kubernetes::{Kubernetes, TaintEffect};
pub use lab::{DEPLOYED, Group, LAB_FILE, Lab, WorkerName};
pub use loaded::Loaded;
pub use location::{ImagePath, Location, PublicUrl, web_url};
pub use master::Master;
pub use notify::Notify;
pub use password::Password;
pub use platform::{Arch, Distro, Personality};
pub use profile::{
    Build, Check, CpuNeeds, Exclusions, External, GPU_ARCH, GpuRuntime, GpuSelector, Grant, LLVM,
    Limits, OnFailure, Probe, Profile, SOLLVE, ScriptFile, TOOLCHAIN, TestSuite, Toolchain,
    UpstreamScript,
};
pub use quantity::{Size, Timeout};
pub use registry::{Reference, Registry};
pub use request::Request;
pub use schema::FileKind;
pub use sdk::{Sdk, SdkKeys, SdkSource, SdkVersion};
pub use sdk_edit::SdkEdit;
pub use secret::Secret;
pub use secret_source::{Delivery, SecretSource};
pub use shareable::credential_error;
pub use source::{Shipped, Source, local_path, release_of};
pub use stage::{BuildStage, StageOutput};
pub use storage::{AbsolutePath, HostMount, Storage};
pub use values::{Name, Setting, SingleLine, Variable};
pub use variables::expand_variables;
pub use vendor::{SdkKind, Vendor};
