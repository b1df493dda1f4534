//! Exports a lab in other tools' formats.

mod bot;
pub mod buildbot;
mod builders;
mod compilers;
pub mod kubernetes;
mod manifest;
mod pod;
pub mod prometheus;
pub mod sbom;
pub mod status_page;
pub mod systemd;
