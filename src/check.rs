//! Validates a directory's images, profiles and lab without the network or the engine.

use std::collections::BTreeSet;

use crate::config::{Arch, ConfigKind, Directory, Location, Name};
use crate::error::{Error, Result};
use crate::fleet::read_group_files;
use crate::image::Lock;
use crate::pipeline::Script;

/// Returns the distinct errors in the directory's files.
pub fn problems(directory: &Directory) -> Result<Vec<Error>> {
    let (images, profiles) =
        (directory.names(ConfigKind::Image)?, directory.names(ConfigKind::Profile)?);
    let mut problems =
        [directory.misnamed(ConfigKind::Image)?, directory.misnamed(ConfigKind::Profile)?].concat();
    problems.extend(images.keys().filter_map(|name| check_image(directory, name).err()));
    problems.extend(profiles.keys().filter_map(|name| check_profile(directory, name).err()));
    if directory.has_lab() {
        problems.extend(check_lab(directory));
    }

    // An error in one file recurs in every file that builds on that file, so remove the duplicates.
    let mut seen = BTreeSet::new();
    problems.retain(|problem| seen.insert(problem.report()));
    Ok(problems)
}

/// The password files are not checked, because a checkout of a lab's repository has none.
fn check_lab(directory: &Directory) -> Vec<Error> {
    match directory.lab() {
        Ok(lab) => (0..lab.workers.len())
            .filter_map(|it| read_group_files(directory, &lab, it).err())
            .collect(),
        Err(error) => vec![error],
    }
}

/// Checks the image's file, its locks and its local inputs.
pub fn check_image(directory: &Directory, name: &Name) -> Result<()> {
    let image = directory.image(name)?;
    let locks = Arch::HOSTS.map(|host| Lock::of(directory, &image, host));
    let locks =
        Vec::from_iter(locks.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten());
    image.require_shareable()?;
    for input in image.named_inputs() {
        // A locked input may be missing from the directory, because the store has a copy.
        let is_locked = locks.iter().any(|it| it.inputs.contains_key(&input.location));
        if let (Location::Path(path), false) = (&input.location, is_locked) {
            let place = image.place_of(&input.key_path);
            directory.locate(ConfigKind::Image, path).map_err(|error| error.at(place))?;
        }
    }
    for (typed, key) in image.keys() {
        if let Some(path) = &key.path {
            directory
                .locate(ConfigKind::Image, path)
                .map_err(|error| error.at(image.place_of(&typed)))?;
        }
    }
    Ok(())
}

fn check_profile(directory: &Directory, name: &Name) -> Result<()> {
    let profile = directory.profile(name)?;
    let image = directory.image_of(&profile)?;
    profile.fits(&image, Arch::local()?)?;
    Script::of(directory, &profile, &image)?;
    for (name, source) in &profile.used_sources() {
        if let Some(path) = source.local_path() {
            let place =
                ["path", "git"].iter().find_map(|key| profile.place_of(&["sources", name, key]));
            directory.locate(ConfigKind::Profile, path).map_err(|error| error.at(place))?;
        }
    }
    Ok(())
}
