//! Proposes the GPU family of a TheRock tarball, where the image names none.

use super::{Locking, Policy};
use crate::config::{Image, Loaded, Sdk, SdkEdit, family};
use crate::error::Result;
use crate::ui;

impl Locking<'_> {
    /// The image with a family for each tarball. A policy that writes the lock writes the family into
    /// the image's file, so that the file means the same on every host.
    pub(super) fn with_families(&self, policy: Policy) -> Result<Loaded<Image>> {
        let (mut image, family) = (self.image.clone(), family::serving(self.gpus));
        for sdk in self.image.sdks().filter(Sdk::lacks_family).filter(|_| policy != Policy::Locked)
        {
            image.value.rocm[sdk.position].therock = Some(family.clone());
            if policy != Policy::Preview {
                let version = Some(sdk.keys.version.clone());
                let edit = SdkEdit {
                    kind: sdk.kind,
                    old: version.clone(),
                    new: version,
                    source: None,
                    family: Some(family.clone()),
                };
                let file = self.directory.edit_rocm(self.image, sdk.position, &edit)?;
                ui::say(format_args!(
                    "{sdk} comes as one tarball for each GPU family; wrote `therock = \"{family}\"` in {file}"
                ));
            }
        }
        Ok(image)
    }
}
