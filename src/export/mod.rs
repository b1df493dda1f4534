//! A lab in other tools' formats.

pub mod buildbot;
pub mod prometheus;
pub mod systemd;
