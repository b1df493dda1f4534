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

/// Returns a name for the distribution or the base image that supplies the image's compiler. The name
/// omits the compiler's version: ccache tells versions apart by itself, and a new name after each update
/// would leave an unused cache behind.
pub fn compiler_origin(image: &Image) -> String {
    let origin = match (&image.from, image.distro) {
        (None, Some(distro)) => distro.codename().to_owned(),
        _ => Digest::of(image.origin().as_bytes()).short(),
    };
    format!("{origin}-{}", String::from_iter(image.arch.map(|arch| arch.to_string())))
}
