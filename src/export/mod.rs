//! A lab in other tools' formats.

pub mod buildbot;
pub mod kubernetes;
mod pod;
pub mod prometheus;
pub mod systemd;
