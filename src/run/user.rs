//! Prepares a new container, before it starts, to run under a user id other than the image's.

use std::io::{self, Write};

use super::container::read_single_file;
use crate::archive::{Entry, Kind, Writer};
use crate::engine::Container;
use crate::error::Result;
use crate::image::{HOME, Lock, user_directories};

const NAME: &str = "botyard";

/// Makes `uid` the owner of the user's directories, and gives the id a name. ssh and git refuse to
/// run under an id that has no name.
pub async fn set_uid(container: &Container, lock: &Lock, uid: u64) -> Result<()> {
    let entries = [
        ("/etc/passwd", format!("{NAME}:x:{uid}:{uid}:{NAME}:{HOME}:/bin/bash")),
        ("/etc/group", format!("{NAME}:x:{uid}:")),
    ];
    let mut files = Vec::new();
    for (path, entry) in entries {
        let text = container.download(path, read_single_file).await?.unwrap_or_default();
        // The new entry goes first, because a lookup by id returns the first entry that has the id.
        let others = text.lines().filter(|line| line.split(':').next() != Some(NAME));
        files.push((
            &path[1..],
            String::from_iter([&*entry].into_iter().chain(others).flat_map(|line| [line, "\n"])),
        ));
    }
    let directories = user_directories(lock);

    let write = move |output: &mut dyn Write| {
        let mut archive = Writer::new(output, 0);
        for path in directories {
            archive.add(
                Entry { owner: (uid, uid), ..Entry::new(&path[1..], Kind::Directory) },
                &mut io::empty(),
            )?;
        }
        for (path, text) in files {
            archive.file(path, 0o644, text.as_bytes())?;
        }
        archive.finish().map(drop)
    };
    container.upload("/", write).await
}
