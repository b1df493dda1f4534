//! Finds what botyard has made and nothing uses any more: files in the store, and images and volumes
//! in the engine.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use crate::config::{ConfigKind, DEPLOYED, Directory, Name};
use crate::deployed;
use crate::engine::{Engine, Label, StoredObject};
use crate::error::{Doing, Error, Result};
use crate::fleet::Fleet;
use crate::image::{self, Lock};
use crate::record::Record;
use crate::run::PendingRun;
use crate::store::{Digest, NoteKind, Store};
use crate::ui;

/// The files, images and profiles that a record or a lab uses. The store keeps the list of labs.
#[derive(Default)]
pub struct InUse {
    files: HashSet<Digest>,
    tags: HashSet<String>,
    pub profiles: HashSet<String>,
    /// The directories of labs that have been removed or moved.
    pub lost_labs: Vec<PathBuf>,
}

impl InUse {
    /// A lock or a record that cannot be read is an error, since it may be using anything.
    pub async fn gather(store: &Store, records: &Path, uncollected: &[PendingRun]) -> Result<Self> {
        let mut in_use = Self::default();
        for lab in store.notes(NoteKind::Labs)?.into_iter().map(PathBuf::from) {
            if !lab.try_exists()? {
                in_use.lost_labs.push(lab);
                continue;
            }
            in_use
                .add_lab(store, &Directory::open(&lab)?)
                .await
                .doing(format_args!("tell what {} uses", lab.display()))?;
        }
        // A record's inputs count as in use, because they are needed to rebuild the record's image.
        if records.exists() {
            for found in walkdir::WalkDir::new(records) {
                let found = found.map_err(Error::environment)?;
                if found.file_name() == "record.json" {
                    in_use.files.extend(Record::read(found.path())?.files());
                }
            }
        }
        in_use.files.extend(uncollected.iter().flat_map(|run| run.record.files()));
        Ok(in_use)
    }

    async fn add_lab(&mut self, store: &Store, lab: &Directory) -> Result<()> {
        self.profiles.extend(lab.names(ConfigKind::Profile)?.keys().map(ToString::to_string));
        for (name, path) in &lab.lock_files()? {
            if let Some(lock) = Lock::read_complete(lab, path)? {
                self.add_lock(store, name, &lock);
            }
        }
        // Deployed locks count too: a worker may still run a lock that is older than the image's lock
        // file, and `rollback` needs the previous lock.
        if lab.has_lab() && lab.root.join(DEPLOYED).exists() {
            for (image, digest) in
                Fleet::connect(lab, lab.lab()?, None).await?.locks_in_use().await?
            {
                if let Some(lock) = deployed::find_lock(lab, digest)? {
                    self.add_lock(store, &image, &lock);
                }
            }
        }
        Ok(())
    }

    fn add_lock(&mut self, store: &Store, image: &Name, lock: &Lock) {
        self.tags.extend(image::tags(image, lock));
        self.files.extend(lock.files());
        self.files.extend(image::stored_layers(store, lock).iter().map(|it| it.sha256));
    }
}

pub struct Garbage {
    pub images: Vec<String>,
    pub volumes: Vec<String>,
    /// The bytes of each image and volume that the engine could measure.
    pub sizes: BTreeMap<String, u64>,
    pub files: Vec<PathBuf>,
    /// Unused files that stay, because they may be impossible to download again.
    pub kept: Vec<PathBuf>,
}

impl Garbage {
    pub async fn find(
        store: &Store,
        engine: &Engine,
        in_use: &InUse,
        takes_irreplaceable: bool,
    ) -> Result<Self> {
        let (tags, profiles) = (store.notes(NoteKind::Images)?, store.notes(NoteKind::Profiles)?);
        let is_unused_image =
            |it: &StoredObject| tags.contains(&it.name) && !in_use.tags.contains(&it.name);
        let is_unused_volume = |it: &StoredObject| {
            let profile = it.labels.get(&Label::Profile.key());
            profile.is_some_and(|it| profiles.contains(it) && !in_use.profiles.contains(it))
        };
        let unused = store.unused(&in_use.files)?;
        let (mut files, mut kept) = (unused.replaceable, unused.irreplaceable);
        if takes_irreplaceable {
            files.append(&mut kept);
        }
        let images = idle(engine.images().await?, is_unused_image);
        let mut volumes = idle(engine.volumes().await?, is_unused_volume);
        if !volumes.is_empty() {
            let sizes = engine.volume_sizes().await.doing("measure the volumes").map_err(ui::warn);
            for volume in &mut volumes {
                volume.bytes =
                    sizes.as_ref().ok().and_then(|sizes| sizes.get(&volume.name).copied());
            }
        }
        let size = |it: &StoredObject| Some((it.name.clone(), it.bytes?));
        let sizes = images.iter().chain(&volumes).filter_map(size).collect();
        let [images, volumes] =
            [images, volumes].map(|all| all.into_iter().map(|it| it.name).collect());
        Ok(Self { images, volumes, sizes, files, kept })
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.volumes.is_empty() && self.files.is_empty()
    }

    pub async fn remove(&self, store: &Store, engine: &Engine) -> Result<()> {
        // Deleting a volume on another disk needs an image, so the volumes go first.
        for name in &self.volumes {
            engine.remove_volume(name).await?;
        }
        for tag in &self.images {
            engine.remove_image(tag).await?;
        }
        store.remove(&self.files)
    }
}

pub fn total_size(files: &[PathBuf]) -> u64 {
    files.iter().flat_map(|file| file.metadata()).map(|status| status.len()).sum()
}

fn idle(
    mut items: Vec<StoredObject>,
    is_unused: impl Fn(&StoredObject) -> bool,
) -> Vec<StoredObject> {
    items.retain(|item| !item.is_in_use && is_unused(item));
    items.sort_by(|a, b| a.name.cmp(&b.name));
    items
}
