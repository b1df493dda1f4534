//! Image and profile files, as checked types.

mod directory;
mod document;
mod image;
mod platform;
mod profile;
mod quantity;
mod source;
mod words;

pub use directory::{Directory, Loaded, Noun, Origin};
pub use image::{Image, Request};
pub use platform::{Arch, Distro, Personality};
pub use profile::{
    Check, Exclusions, GpuWish, LLVM, Limits, OnFailure, Profile, TestSuite, Vendor,
};
pub use quantity::{Size, Timeout};
pub use source::Source;
pub use words::{GpuArch, Line, Name, Setting, Variable, web_url};
