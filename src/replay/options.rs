//! The command line's options for a reproduction.

use super::Replacements;

#[derive(Clone, Default)]
pub struct ReplayOptions {
    pub replacements: Replacements,
    /// A GPU id or architecture to use in place of the original's architecture.
    pub gpu: Option<String>,
    /// The network to join. `None` selects the engine's default network.
    pub network: Option<String>,
    pub is_compile_only: bool,
    pub only_failed: bool,
    /// Whether the run ends after the first step that failed in the original.
    pub ends_at_failure: bool,
    pub allows_any_image: bool,
}
