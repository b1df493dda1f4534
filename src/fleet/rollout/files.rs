//! Writes the image's file and its lock when a rollout ends. Until then, a rollout changes neither file.

use std::path::PathBuf;

use crate::config::{ConfigKind, Directory, Name, SdkEdit};
use crate::deployed;
use crate::error::{Doing, Result};
use crate::files::replace_file;
use crate::fleet::state::{Journal, RollbackCause, Rollout};
use crate::image::Lock;
use crate::ui;

/// Returns the text of the image's file after the edit. If the lab has no file for the image, the
/// edit is applied to the text that botyard ships.
pub fn edited(directory: &Directory, image: &Name, edit: &SdkEdit) -> Result<String> {
    edited_text(directory.image_file(image)?.1, image, edit)
}

fn edited_text(own: Option<String>, image: &Name, edit: &SdkEdit) -> Result<String> {
    let shipped = || {
        ConfigKind::Image.shipped().find(|(name, _)| name == image).map(|(_, text)| text.to_owned())
    };
    edit.apply(&own.or_else(shipped).unwrap_or_default())
}

/// Writes the image's file and lock file to match the rollout's outcome. The function is idempotent.
pub fn write_result(directory: &Directory, rollout: &Rollout, journal: &Journal) -> Result<()> {
    let Rollout { image, from, to, edit, rollback, .. } = rollout;
    let lock = match rollback {
        None => {
            if let Some(edit) = edit {
                let (path, _) = directory.image_file(image)?;
                replace_file(&path, edited(directory, image, edit)?.as_bytes())?;
            }
            deployed::lock(directory, to.lock)?
        }
        // The rollback of a finished upgrade restores the old files. A reverted upgrade restores them
        // only if the new files are already there, which happens if `upgrade` was killed just before it
        // recorded the rollout's end.
        Some(cause)
            if *cause == RollbackCause::Requested
                || edit.is_some() && describes_new_image(directory, rollout)? =>
        {
            let lock = deployed::lock(directory, from.lock)?;
            restore(directory, rollout, &lock, journal)?;
            lock
        }
        Some(_) => return Ok(()),
    };
    lock.write(&Lock::path(directory, &directory.image(image)?, lock.arch())?)
}

fn describes_new_image(directory: &Directory, Rollout { image, to, .. }: &Rollout) -> Result<bool> {
    let (Some(lock), image) = (deployed::find_lock(directory, to.lock)?, directory.image(image)?)
    else {
        return Ok(false);
    };
    Ok(lock.matches_image(&image, lock.arch()))
}

/// Restores the image's old file. If the user has edited the current file, a copy is first saved
/// beside it. The file is generated from the lock if the old text is unknown, or if an image that the
/// old text extends has changed since.
fn restore(
    directory: &Directory,
    Rollout { image, edit, .. }: &Rollout,
    lock: &Lock,
    journal: &Journal,
) -> Result<()> {
    let is_restored =
        || directory.image(image).is_ok_and(|it| lock.matches_image(&it, lock.arch()));
    if is_restored() {
        return Ok(());
    }
    let (path, current) = directory.image_file(image)?;
    let old = journal.image_files.get(&lock.digest());
    let written =
        old.zip(edit.as_ref()).and_then(|(old, edit)| edited_text(old.clone(), image, edit).ok());
    if let Some(text) = current.as_ref().filter(|_| current != written) {
        let mut names =
            (1..).map(|number| path.with_extension(format!("toml.rolled-back-{number}")));
        let is_free = |it: &PathBuf| {
            !it.exists()
                || crate::files::read_to_string(it, text.len() as u64).is_ok_and(|it| it == *text)
        };
        let saved = names.find(is_free).expect("the sequence is endless");
        replace_file(&saved, text.as_bytes())?;
        ui::say(format_args!("Your edits are kept in {}", directory.shown(&saved)));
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
