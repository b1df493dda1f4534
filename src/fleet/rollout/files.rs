//! What a rollout does to the lab's files, which is nothing until it has ended.

use std::path::PathBuf;

use super::{Retreat, Rollout};
use crate::config::{ConfigKind, Directory, Name, SdkEdit};
use crate::deployed;
use crate::error::{Doing, Result};
use crate::files::replace_file;
use crate::fleet::journal::Journal;
use crate::image::Lock;
use crate::ui;

/// A shipped image gets a file of its own.
pub fn edited(directory: &Directory, image: &Name, edit: &SdkEdit) -> Result<String> {
    edited_text(directory.image_file(image)?.1, image, edit)
}

fn edited_text(own: Option<String>, image: &Name, edit: &SdkEdit) -> Result<String> {
    let shipped = || {
        ConfigKind::Image.shipped().find(|(name, _)| name == image).map(|(_, text)| text.to_owned())
    };
    edit.apply(&own.or_else(shipped).unwrap_or_default())
}

/// Doing it twice changes nothing more.
pub fn conclude(directory: &Directory, rollout: &Rollout, journal: &Journal) -> Result<()> {
    let Rollout { image, from, to, edit, retreat, .. } = rollout;
    let lock = match retreat {
        None => {
            if let Some(edit) = edit {
                let (path, _) = directory.image_file(image)?;
                replace_file(&path, edited(directory, image, edit)?.as_bytes())?;
            }
            deployed::lock(directory, to.lock)?
        }
        // An upgrade that was killed at its very end has written them.
        Some(retreat)
            if *retreat == Retreat::Rollback
                || edit.is_some() && has_moved_on(directory, rollout)? =>
        {
            let lock = deployed::lock(directory, from.lock)?;
            restore(directory, rollout, &lock, journal)?;
            lock
        }
        Some(_) => return Ok(()),
    };
    lock.write(&directory.lock_path(image))
}

fn has_moved_on(directory: &Directory, Rollout { image, to, .. }: &Rollout) -> Result<bool> {
    let (Some(lock), image) = (deployed::find_lock(directory, to.lock)?, directory.image(image)?)
    else {
        return Ok(false);
    };
    Ok(lock.is_of(&image, lock.arch()))
}

/// Text that botyard did not write is kept beside the file. Where the old text is not known, or its
/// parents have changed, the lock says what the image was.
fn restore(
    directory: &Directory,
    Rollout { image, edit, .. }: &Rollout,
    lock: &Lock,
    journal: &Journal,
) -> Result<()> {
    let is_restored = || directory.image(image).is_ok_and(|it| lock.is_of(&it, lock.arch()));
    if is_restored() {
        return Ok(());
    }
    let (path, current) = directory.image_file(image)?;
    let old = journal.files.get(&lock.digest());
    let written =
        old.zip(edit.as_ref()).and_then(|(old, edit)| edited_text(old.clone(), image, edit).ok());
    if let Some(text) = current.as_ref().filter(|_| current != written) {
        let mut names =
            (1..).map(|number| path.with_extension(format!("toml.rolled-back-{number}")));
        let is_free = |it: &PathBuf| {
            !it.exists()
                || crate::files::read_to_string(it, text.len() as u64).is_ok_and(|it| it == *text)
        };
        let aside = names.find(is_free).expect("numbers do not end");
        replace_file(&aside, text.as_bytes())?;
        ui::say(format_args!("Your edits are kept in {}", directory.shown(&aside)));
    }
    match old {
        Some(Some(text)) => replace_file(&path, text.as_bytes())?,
        Some(None) if current.is_some() => {
            std::fs::remove_file(&path).doing(format_args!("remove {}", path.display()))?
        }
        _ => {}
    }
    if !is_restored() {
        replace_file(
            &path,
            toml::to_string(&lock.image).expect("an image is plain data").as_bytes(),
        )?;
        ui::warn(format_args!(
            "{} is written from the lock, since its old text no longer gives that image",
            directory.shown(&path)
        ));
    }
    Ok(())
}
