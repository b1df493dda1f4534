//! Small operations on a run's container: reading one file, and removing the container.

use std::io::{self, Read};

use crate::archive::read_tar;
use crate::engine::Container;
use crate::error::Result;
use crate::ui;

/// Returns the text of the file in a tar that `Container::download` fetched.
pub fn read_single_file(archive: &mut dyn Read) -> Result<String> {
    let mut text = String::new();
    read_tar(archive, |_, content| {
        text = io::read_to_string(content)?;
        Ok(())
    })?;
    Ok(text)
}

/// Removes the container. A failure is only a warning, because a leftover container does not change a
/// result, and the next run removes the container.
pub async fn remove_container(container: &Container) {
    if container.engine.link.is_up() {
        container.remove().await.unwrap_or_else(ui::warn);
    }
}
