//! The JSON files that botyard keeps. Each says its format's version, which is read first.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

pub fn parse<T: DeserializeOwned>(json: &[u8], known: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }

    let foreign = |error| Error::input(format!("it is not in botyard's JSON format: {error}"));
    match serde_json::from_slice::<Header>(json).map_err(foreign)?.version {
        version if version == known => serde_json::from_slice(json).map_err(Error::input),
        other => Err(Error::input(format!("it has format version {other}"))
            .hint(format!("this botyard reads version {known}; use a newer one"))),
    }
}
