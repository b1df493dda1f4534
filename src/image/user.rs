//! The unprivileged user of every image, and the directories that the user owns.

/// The ID of the image's unprivileged user, which is also the ID of its group.
pub const USER: u64 = 1000;
/// The directory for builds.
pub const WORK: &str = "/work";
/// The directory for ccache's files.
pub const CCACHE: &str = "/ccache";
/// The directory for the files that botyard sends to a container and collects from it.
pub const EXCHANGE: &str = "/botyard";
/// The user's home directory.
pub const HOME: &str = "/home/botyard";
