//! Reproduces a failure from a record, a bundle or a Buildbot build.
//!
//! All three are untrusted input. botyard never opens a path or joins a network just because such an
//! input names it, and a reproduction gets volumes of its own. Unless the original run was the user's
//! own, the reproduction gets no secrets, and gets a network only with the user's consent.

mod adapt;
pub mod bisect;
mod build;
mod build_logs;
pub mod bundle;
mod case;
mod format;
mod history;
mod log;
mod master;
mod options;
mod runner;
mod sources;
pub mod trust;
mod verdict;

pub use build::BuildLookup;
pub use case::{Case, Original};
pub use history::commits_between;
pub use options::ReplayOptions;
pub use runner::Replay;
pub use sources::Replacements;
pub use verdict::{ReplayFinding, ReplayVerdict};
