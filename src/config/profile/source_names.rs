//! The source names that have a built-in meaning.

use crate::config::Name;

/// The source that `[build]` builds.
pub const LLVM: &str = "llvm";
pub const TEST_SUITE: &str = "test-suite";
pub const SOLLVE: &str = "sollve-vv";
pub const TOOLCHAIN: &str = "toolchain";

/// Converts a constant to a `Name`.
pub(super) fn builtin_name(name: &str) -> Name {
    name.parse().expect("built-in names are valid")
}
