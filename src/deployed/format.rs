//! The stored form of a profile in `deployed/`.

use crate::config::Name;
use crate::config::format::Profile;
use crate::error::Result;
use crate::format::{self, Stored, stored_struct};

const VERSION: u32 = 1;

stored_struct! {
    struct DeployedProfile for super::DeployedProfile {
        const version: u32 = VERSION;
        "name" => name: Name,
        "profile" => profile: Profile,
        "script" => script: String,
    }
}

impl super::DeployedProfile {
    pub fn parse(json: &[u8]) -> Result<Self> {
        format::parse::<DeployedProfile>(json, VERSION)
    }

    /// Returns the text of the profile's file in `deployed/`. The file is named after this text's
    /// digest.
    pub fn text(&self) -> String {
        format!("{:#}\n", serde_json::json!(DeployedProfile::store(self)))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_deployed_profile_of_version_1_is_written_back_byte_for_byte() {
        let text = include_str!("../../tests/formats/deployed-profile-1.json");
        let profile = crate::deployed::DeployedProfile::parse(text.as_bytes()).unwrap();
        assert_eq!(profile.text(), text);
    }
}
