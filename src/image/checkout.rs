//! The git checkouts in an image. The store keeps each checkout as the canonical tar of one commit.

use tokio::task::block_in_place;

use super::input::PinnedInput;
use super::pinned::PinnedCheckout;
use super::{ImageLocker, Lock};
use crate::archive::Writer;
use crate::config::Checkout;
use crate::error::{Doing, Error, Result};
use crate::store::Store;
use crate::{git, ui};

impl PinnedCheckout {
    fn fetch(store: &Store, url: &str, revision: &str) -> Result<Self> {
        let _bar = ui::activity(format_args!("Fetching {revision} of {url}"));
        let repository = tempfile::tempdir()?;
        let commit = git::fetch_commit(repository.path(), url, revision)?;
        if let Some((path, _)) = git::submodules(repository.path(), &commit)?.first() {
            ui::warn(format_args!(
                "{url} has submodules, such as {}, which stay empty; add a [[git]] entry for each that you need",
                path.display()
            ));
        }
        let mut tar = Writer::new(store.draft()?, 0);
        block_in_place(|| {
            git::read_commit(repository.path(), &commit, &mut |entry, content| {
                tar.add(entry.plain(), content)
            })
        })?;
        let blob = tar.finish()?.keep_input_if(|_| true)?;
        store.note_remote_origin(url, blob).map(|()| Self { commit, blob })
    }
}

impl ImageLocker<'_> {
    /// Pins each checkout at the commit that `earlier` pins, or else at the commit that the checkout's
    /// revision names now.
    pub(super) fn pin_checkouts(&self, lock: &mut Lock, earlier: Option<&Lock>) -> Result<()> {
        for (position, checkout @ Checkout { url, revision, .. }) in
            lock.image.checkouts.iter().enumerate()
        {
            let pinned =
                match earlier.and_then(|lock| lock.checkouts.get(&checkout.key())) {
                    Some(pinned) => pinned.clone(),
                    None => PinnedCheckout::fetch(&self.fetcher.store, url, revision).map_err(
                        |error| error.at(self.image.place_of(&["git", &position.to_string()])),
                    )?,
                };
            lock.checkouts.insert(checkout.key(), pinned);
        }
        Ok(())
    }
}

impl Lock {
    /// Makes sure that the store has the checkout intact.
    pub(super) fn fetch_checkout(&self, store: &Store, checkout: &Checkout) -> Result<PinnedInput> {
        let key = checkout.key();
        let PinnedCheckout { commit, blob } =
            self.checkouts.get(&key).ok_or_else(|| Self::missing_pin_error(&key))?;
        if !store.has_intact(blob.sha256)
            && PinnedCheckout::fetch(store, &checkout.url, commit)
                .doing(format_args!("get {key}"))?
                .blob
                != *blob
        {
            return Err(Error::environment(format!(
                "the files of {commit} in {} do not match the lock",
                checkout.url
            )));
        }
        Ok(PinnedInput { blob: *blob, directory: true, executable: false })
    }
}
