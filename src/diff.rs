//! Recognizes the operands of `botyard diff`, and compares two locks or two images.

use crate::config::Directory;
use crate::engine::Engine;
use crate::error::{Doing, Error, Result};
use crate::files;
use crate::image::{Difference, Facts, Lock, differences, facts_of_archive};
use crate::record::records_at;
use crate::store::Store;

#[derive(PartialEq)]
enum OperandKind {
    Lock,
    Image,
}

/// Returns whether the operand names a JSON file, or a folder with records in it.
pub fn is_record(directory: &Directory, operand: &str) -> bool {
    operand.to_lowercase().ends_with(".json")
        || directory.root.join(operand).is_dir() && records_at(directory, operand).is_ok()
}

/// `connect` is called only for an image's tag, so that comparing files needs no engine.
pub async fn compare_locks_or_images(
    directory: &Directory,
    old: &str,
    new: &str,
    connect: impl AsyncFn() -> Result<(Engine, Store)>,
) -> Result<Vec<Difference>> {
    let ((old_kind, old), (new_kind, new)) =
        (read(directory, old, &connect).await?, read(directory, new, &connect).await?);
    if old_kind != new_kind {
        return Err(Error::input("a lock cannot be compared with an image")
            .hint("a name stands for its lock; `botyard build NAME` prints the image's tag"));
    }
    Ok(differences(&old, &new))
}

async fn read(
    directory: &Directory,
    operand: &str,
    connect: &impl AsyncFn() -> Result<(Engine, Store)>,
) -> Result<(OperandKind, Facts)> {
    let path = directory.root.join(operand);
    let reading = format_args!("read {operand}");
    if operand.ends_with(".tar") {
        let archive = files::open(&path, u64::MAX).map_err(Error::input).doing(reading)?;
        return Ok((OperandKind::Image, facts_of_archive(&archive).doing(reading)?));
    }
    if !path.exists() && operand.contains(':') {
        let (engine, store) = connect().await?;
        let mut archive = store.scratch()?;
        if engine.image(operand).await?.is_none() {
            return Err(Error::input(format!("the engine has no image {operand}")));
        }
        engine.save(operand, &mut archive).await?;
        return Ok((OperandKind::Image, facts_of_archive(&archive).doing(reading)?));
    }
    if operand.to_lowercase().ends_with(".toml") {
        return Err(Error::input(format!("{operand} is an image's file, and not its lock"))
            .hint("give the image's name, or the .lock beside it"));
    }
    let lock = match operand.parse() {
        Ok(name) if !path.is_file() => Lock::read_complete(directory, &directory.lock_path(&name))?,
        _ => Lock::read(&path, operand)?,
    };
    let absent = || {
        Error::input(format!("`{operand}` is neither a file nor an image that has a lock"))
            .hint("`botyard lock IMAGE` writes the lock")
    };
    Ok((OperandKind::Lock, Facts::of_lock(&lock.ok_or_else(absent)?)))
}
