//! Finds what a store has made and nothing uses: its own files, and the engine's images and volumes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::config::{ConfigKind, Directory, Name};
use crate::engine::{Engine, Item, Label};
use crate::error::{Doing, Error, Result};
use crate::image::{self, Lock};
use crate::record::Record;
use crate::run::PendingRun;
use crate::store::{Digest, Store, Topic};

/// What the store's labs and records use.
#[derive(Default)]
pub struct Uses {
    files: HashSet<Digest>,
    tags: HashSet<String>,
    pub profiles: HashSet<String>,
    /// Those that have been removed, or moved.
    pub lost_labs: Vec<PathBuf>,
}

impl Uses {
    /// A lock or a record that cannot be read is an error, since it may be using anything.
    pub fn gather(store: &Store, records: &Path, uncollected: &[PendingRun]) -> Result<Self> {
        let mut uses = Self::default();
        for lab in store.notes(Topic::Labs)?.into_iter().map(PathBuf::from) {
            if !lab.try_exists()? {
                uses.lost_labs.push(lab);
                continue;
            }
            uses.add_lab(store, &Directory::open(&lab)?)
                .doing(format_args!("tell what {} uses", lab.display()))?;
        }
        // A record keeps its inputs, from which its image can be built again.
        if records.exists() {
            for found in walkdir::WalkDir::new(records) {
                let found = found.map_err(Error::environment)?;
                if found.file_name() == "record.json" {
                    uses.files.extend(Record::read(found.path())?.files());
                }
            }
        }
        uses.files.extend(uncollected.iter().flat_map(|run| run.record.files()));
        Ok(uses)
    }

    fn add_lab(&mut self, store: &Store, lab: &Directory) -> Result<()> {
        self.profiles.extend(lab.names(ConfigKind::Profile)?.keys().map(ToString::to_string));
        for name in &lab.locked_images()? {
            if let Some(lock) = Lock::of(lab, name)? {
                self.add_lock(store, name, &lock);
            }
        }
        Ok(())
    }

    pub fn add_lock(&mut self, store: &Store, image: &Name, lock: &Lock) {
        self.tags.extend(image::tags(image, lock));
        self.files.extend(lock.files());
        self.files.extend(image::stored_layers(store, lock).iter().map(|it| it.sha256));
    }
}

pub struct Surplus {
    pub images: Vec<String>,
    pub volumes: Vec<String>,
    pub files: Vec<PathBuf>,
    /// Unused files that stay, because they may be impossible to download again.
    pub kept: Vec<PathBuf>,
}

impl Surplus {
    pub async fn find(
        store: &Store,
        engine: &Engine,
        uses: &Uses,
        takes_irreplaceable: bool,
    ) -> Result<Self> {
        let (tags, profiles) = (store.notes(Topic::Images)?, store.notes(Topic::Profiles)?);
        let is_spare_image = |it: &Item| tags.contains(&it.name) && !uses.tags.contains(&it.name);
        let is_spare_volume = |it: &Item| {
            let profile = it.labels.get(&Label::Profile.key());
            profile.is_some_and(|it| profiles.contains(it) && !uses.profiles.contains(it))
        };
        let unused = store.unused(&uses.files)?;
        let (mut files, mut kept) = (unused.replaceable, unused.irreplaceable);
        if takes_irreplaceable {
            files.append(&mut kept);
        }
        Ok(Self {
            images: idle(engine.images().await?, is_spare_image),
            volumes: idle(engine.volumes().await?, is_spare_volume),
            files,
            kept,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.volumes.is_empty() && self.files.is_empty()
    }

    pub async fn remove(&self, store: &Store, engine: &Engine) -> Result<()> {
        for tag in &self.images {
            engine.remove_image(tag).await?;
        }
        for name in &self.volumes {
            engine.remove_volume(name).await?;
        }
        store.remove(&self.files)
    }
}

pub fn total_size(files: &[PathBuf]) -> u64 {
    files.iter().flat_map(|file| file.metadata()).map(|status| status.len()).sum()
}

fn idle(items: Vec<Item>, is_spare: impl Fn(&Item) -> bool) -> Vec<String> {
    let idle = items.into_iter().filter(|item| !item.is_in_use && is_spare(item));
    let mut names: Vec<String> = idle.map(|item| item.name).collect();
    names.sort();
    names
}
