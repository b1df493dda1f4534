//! Parses the versions of engines and drivers.

/// Returns the leading numeric components of a version, for comparison.
pub fn version_numbers(version: &str) -> Vec<u32> {
    version.split(|c: char| !c.is_ascii_digit()).map_while(|part| part.parse().ok()).collect()
}
