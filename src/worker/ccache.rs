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
    pub compiler_origin: String,
    pub size: Size,
}

/// Names the distribution or the base image from which an image has its compiler. The compiler's own
/// version is left out, because ccache tells versions apart, and each update would leave an old cache behind.
pub fn compiler_origin(image: &Image) -> String {
    let origin = match (&image.from, image.distro) {
        (None, Some(distro)) => distro.codename().to_owned(),
        _ => Digest::of(image.origin().as_bytes()).short(),
    };
    format!("{origin}-{}", String::from_iter(image.arch.map(|arch| arch.to_string())))
}
