//! Chooses the GPU family of a TheRock tarball when the image does not specify a family.

use crate::config::{Directory, Image, Loaded, Sdk, SdkEdit, SingleLine, family};
use crate::error::Result;
use crate::files::replace_file;
use crate::image::{ImageLocker, Lock};
use crate::ui;

impl ImageLocker<'_> {
    /// Returns the image with a GPU family for each TheRock tarball that lacks one. The family comes
    /// from the lock, or else is the family that best suits `self.gpus`.
    pub(super) fn with_families(&self) -> Result<Loaded<Image>> {
        let mut image = self.image.clone();
        for sdk in self.image.sdks().filter(Sdk::lacks_family) {
            let propose = || {
                let family = family::serving(self.gpus);
                let why = match &*family {
                    family::ALL => {
                        "the largest, since no single family covers all of the host's GPUs"
                    }
                    _ => "which covers the host's GPUs",
                };
                ui::say(format_args!(
                    "{sdk} has a tarball for each GPU family; taking {family}, {why}"
                ));
                family
            };
            let locked = Lock::of(self.directory, self.image, self.host)?
                .and_then(|lock| lock.family_of(&sdk));
            image.value.rocm[sdk.position].therock = Some(locked.unwrap_or_else(propose));
        }
        Ok(image)
    }

    /// Writes the locked families into the image's files, so that the files mean the same on every host.
    pub(super) fn write_families(&self, lock: &Lock) -> Result<()> {
        let mut lacking = self.image.sdks().filter(Sdk::lacks_family);
        lacking.try_for_each(|sdk| {
            lock.family_of(&sdk).map_or(Ok(()), |it| self.write_family(&sdk, &it))
        })
    }

    /// Edits the file that has the SDK's table. A shipped file is copied into the working directory.
    fn write_family(&self, sdk: &Sdk, family: &SingleLine) -> Result<()> {
        let line = format!("`therock = \"{family}\"`");
        let place = self.image.place_of(&["rocm", &sdk.position.to_string(), "version"]);
        let Some(((name, is_shipped), place)) =
            place.as_ref().and_then(Directory::image_at).zip(place)
        else {
            return Ok(());
        };
        let (path, own_text) = self.directory.image_file(&name)?;
        let file = self.directory.shown(&path);
        // The SDK's table is in a shipped file, and a local file of the same name already exists.
        // Copying the shipped file would overwrite the local file, so only the lock records the family.
        if is_shipped && own_text.is_some() {
            return Ok(());
        }
        let (version, family) = (Some(sdk.keys.version.clone()), Some(family.clone()));
        let edit =
            SdkEdit { kind: sdk.kind, old: version.clone(), new: version, source: None, family };
        replace_file(&path, edit.apply(&own_text.unwrap_or(place.text))?.as_bytes())?;
        ui::say(format_args!("Wrote {line} in {file}"));
        Ok(())
    }
}
