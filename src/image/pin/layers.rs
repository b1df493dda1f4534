//! Divides an image's packages into layers, so that the layers of an earlier lock need not be built again.

use crate::apt::{self, Package};
use crate::error::Result;

/// The most layers of packages, with the base. Each has a copy of dpkg's database, and an engine allows
/// only about 120 layers in all.
const MOST_LAYERS: usize = 8;

/// Keeps the lowest layers of `earlier` of which every package is still wanted, and puts the other wanted
/// packages in one layer above them. `wanted` must have the stages of an image with one layer.
pub fn on_earlier_layers(earlier: &[Package], mut wanted: Vec<Package>) -> Result<Vec<Package>> {
    let is_among = |packages: &[Package], one: &Package| {
        packages.iter().any(|it| (&it.name, it.file.sha256) == (&one.name, one.file.sha256))
    };
    let layers = earlier.chunk_by(|left, right| left.layer == right.layer);
    let mut kept =
        Vec::from_iter(layers.take_while(|layer| layer.iter().all(|it| is_among(&wanted, it))));
    if kept.concat().len() < wanted.len() {
        kept.truncate(MOST_LAYERS - 1);
    }
    let lower = kept.concat();
    let Some(top) = lower.last() else { return Ok(wanted) };

    wanted.retain(|it| !is_among(&lower, it));
    // Stage 0 creates the root filesystem, which the lower layers already have.
    let essential = Vec::from_iter(wanted.iter().filter(|it| it.essential).cloned());
    wanted.iter_mut().for_each(|it| it.essential = false);
    apt::assign_stages(&mut wanted)?;
    for package in &mut wanted {
        package.essential = is_among(&essential, package);
        (package.layer, package.stage) = (top.layer + 1, top.stage + package.stage);
    }
    Ok([lower, wanted].concat())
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
    fn a_layer_stays_while_it_and_the_layers_below_it_are_wanted_unchanged() {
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
            let layered = on_earlier_layers(&packages(earlier), packages(wanted)).unwrap();
            let layers = layered.chunk_by(|left, right| left.layer == right.layer);
            let names = layers.map(|layer| String::from_iter(layer.iter().map(|it| &*it.name)));
            assert_eq!(Vec::from_iter(names).join("|"), expected, "{earlier} to {wanted}");
            assert!(layered.is_sorted_by_key(|it| it.stage));
        }
    }
}
