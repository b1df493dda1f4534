//! Divides an image's packages into layers, so that the layers of an earlier lock need not be built
//! again.

use crate::apt::{self, Package};
use crate::error::Result;

/// The maximum number of package layers, including the distribution layer. Each layer has a copy of
/// dpkg's database, and an engine allows only about 120 layers in all.
const MAX_LAYERS: usize = 8;

/// Reuses the layers of `earlier` from the bottom up, until a layer has a package that is no longer
/// wanted. The remaining wanted packages go into one new layer. `wanted` must already have its
/// installation batches from `assign_stages`, because `wanted` is returned unchanged if no layer can be
/// reused.
pub fn reuse_earlier_layers(earlier: &[Package], mut wanted: Vec<Package>) -> Result<Vec<Package>> {
    let is_among = |packages: &[Package], one: &Package| {
        packages.iter().any(|it| (&it.name, it.file.sha256) == (&one.name, one.file.sha256))
    };
    let layers = earlier.chunk_by(|left, right| left.layer == right.layer);
    let mut kept =
        Vec::from_iter(layers.take_while(|layer| layer.iter().all(|it| is_among(&wanted, it))));
    if kept.concat().len() < wanted.len() {
        kept.truncate(MAX_LAYERS - 1);
    }
    let reused_packages = kept.concat();
    let Some(last_reused_package) = reused_packages.last() else { return Ok(wanted) };

    wanted.retain(|it| !is_among(&reused_packages, it));
    // `assign_stages` puts Essential packages in stage 0, which creates the root filesystem. The lower
    // layers already have a root filesystem, so clear `essential` for the call, and restore it
    // afterwards.
    let essential = Vec::from_iter(wanted.iter().filter(|it| it.essential).cloned());
    wanted.iter_mut().for_each(|it| it.essential = false);
    apt::assign_stages(&mut wanted)?;
    for package in &mut wanted {
        package.essential = is_among(&essential, package);
        (package.layer, package.stage) =
            (last_reused_package.layer + 1, last_reused_package.stage + package.stage);
    }
    Ok([reused_packages, wanted].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::Lock;
    use crate::store::Digest;

    /// Each letter is a package, and `|` starts a layer. A capital is a newer version.
    fn packages(text: &str) -> Vec<Package> {
        let lock = Lock::parse(include_str!("../../../tests/formats/1.lock"), "1.lock").unwrap();
        let package = |(layer, letter): (u32, char)| {
            let mut package = lock.packages[0].clone();
            (package.name, package.version) =
                (letter.to_lowercase().to_string(), letter.to_string());
            package.file.sha256 = Digest::of(package.version.as_bytes());
            Package { layer, stage: layer, pre_depends: String::new(), ..package }
        };
        (0..)
            .zip(text.split('|'))
            .flat_map(|(layer, names)| names.chars().map(move |it| (layer, it)))
            .map(package)
            .collect()
    }

    #[test]
    fn a_layer_is_reused_unless_a_package_in_it_or_below_it_changed_or_was_removed() {
        for (earlier, wanted, expected) in [
            ("", "ab", "ab"),
            ("ab", "ab", "ab"),
            ("ab", "abc", "ab|c"),
            ("ab|c", "abcd", "ab|c|d"),
            ("ab|c|d", "abd", "ab|d"),
            ("ab|c|d", "abCd", "ab|cd"),
            ("ab|c", "Abc", "abc"),
            ("ab|c", "bc", "bc"),
            ("a|b|c|d|e|f|g|h", "abcdefgh", "a|b|c|d|e|f|g|h"),
            ("a|b|c|d|e|f|g|h", "abcdefghi", "a|b|c|d|e|f|g|hi"),
        ] {
            let layered = reuse_earlier_layers(&packages(earlier), packages(wanted)).unwrap();
            let layers = layered.chunk_by(|left, right| left.layer == right.layer);
            let names = layers.map(|layer| String::from_iter(layer.iter().map(|it| &*it.name)));
            assert_eq!(Vec::from_iter(names).join("|"), expected, "{earlier} to {wanted}");
            assert!(layered.is_sorted_by_key(|it| it.stage));
        }
    }
}
