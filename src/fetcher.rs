//! The services through which botyard gets an input file: the store, plain downloads and apt mirrors.

use crate::apt::{Apt, Mirrors};
use crate::error::Result;
use crate::store::{Downloader, Store};

#[derive(Clone)]
pub struct Fetcher {
    pub store: Store,
    pub downloader: Downloader,
    pub apt: Apt,
}

impl Fetcher {
    pub fn new(downloader: Downloader) -> Result<Self> {
        let apt = Apt::new(downloader.clone(), Mirrors::find()?);
        Ok(Self { store: downloader.store.clone(), downloader, apt })
    }
}
