//! Images: resolves a definition into a lock, builds the lock's layers, and loads them into the engine.

mod base;
mod build;
mod builder;
mod changes;
mod contents;
mod custom;
mod difference;
mod execution;
pub mod format;
mod input;
mod installer;
mod integrity;
mod links;
mod lock;
mod locking;
mod lost_changes;
mod native;
mod oci;
mod pin;
mod registry;
mod sdk;
mod temporary;
mod user;
mod version;

pub use build::{Built, empty, stored_layers, tags};
pub use builder::Builder;
pub use contents::facts_of_archive;
pub use difference::{Difference, Facts, differences};
pub use execution::cannot_execute;
pub use lock::Lock;
pub use locking::ImageLocker;
pub use pin::Policy;
pub use registry::Pushed;
pub use user::{CCACHE, EXCHANGE, HOME, USER, WORK};
pub use version::LockVersion;
