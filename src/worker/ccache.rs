//! The ccache that several workers of one host share.

use crate::config::{Image, Size};
use crate::store::Digest;

/// Shell commands for the start of a container's command. With them, workers that need the same
/// compilation at the same time run the compiler only once.
pub const SHARE_COMPILATIONS: &str = concat!(
    "share_compilations() {\n",
    include_str!("share-compilations.sh"),
    "}\nshare_compilations '",
    include_str!("ccache.sh"),
    "'\n",
);

#[derive(Clone, Debug)]
pub struct SharedCcache {
    /// Workers share a cache only if this name is the same.
    pub compiler: String,
    pub size: Size,
}

/// Names the origin of an image's compiler. The name has no version, because ccache itself tells a
/// compiler's versions apart, and a new cache for each update would leave the old caches behind.
pub fn compiler_of(image: &Image) -> String {
    let origin = match (&image.from, image.distro) {
        (None, Some(distro)) => distro.codename().to_owned(),
        _ => Digest::of(image.origin().as_bytes()).short(),
    };
    format!("{origin}-{}", String::from_iter(image.arch.map(|arch| arch.to_string())))
}
