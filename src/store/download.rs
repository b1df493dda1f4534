//! HTTP into the store: several files at once, each resumed or retried, and checked by hash.

use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::header::{CONTENT_RANGE, ETAG, HeaderValue, IF_RANGE, LAST_MODIFIED, RANGE};
use reqwest::{Client, Response, StatusCode};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use url::Url;

use super::{Blob, Draft, Store};
use crate::error::{Doing, Error, Result, causes};

const AT_ONCE: usize = 8;
const LARGEST_DOCUMENT: u64 = 16 << 20;
const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A server that sends nothing for this long has stalled.
const STALL: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Downloader {
    pub store: Store,
    /// Made at the first download: it reads the system's certificates.
    client: Arc<OnceLock<Result<Client>>>,
    slots: Arc<Semaphore>,
}

enum Failure {
    /// The server does not have the file.
    Absent,
    /// Another attempt may go better.
    Passing(String),
    Lasting(Error),
}

/// The start of a file, from the attempts so far.
struct Partial {
    draft: Draft,
    size: u64,
    /// Tells the server which version of the file the start is of.
    validator: Option<HeaderValue>,
    /// Whether the last attempt added to what an earlier one had got.
    has_resumed: bool,
}

impl Partial {
    fn of(response: &Response, draft: Draft) -> Self {
        let strong_tag =
            response.headers().get(ETAG).filter(|it| !it.as_bytes().starts_with(b"W/"));
        let validator = strong_tag.or(response.headers().get(LAST_MODIFIED)).cloned();
        Self { draft, size: 0, validator, has_resumed: false }
    }

    /// Whether the response has all of the rest. A server may answer with a part of it.
    fn is_finished_by(&self, response: &Response) -> bool {
        let Some(length) = response.content_length() else { return false };
        let total = self.size + length;
        let rest = format!("bytes {}-{}/{total}", self.size, total.saturating_sub(1));
        response.headers().get(CONTENT_RANGE).is_some_and(|range| *range == rest)
    }
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Lasting(error.into())
    }
}

impl Downloader {
    pub fn new(store: Store) -> Self {
        Self { store, client: Arc::default(), slots: Arc::new(Semaphore::new(AT_ONCE)) }
    }

    /// Makes sure that the store has `blob`, taking it from the first of `urls` that has it.
    pub async fn fetch(&self, blob: Blob, urls: &[Url]) -> Result<()> {
        if self.seek(blob, urls).await? {
            return Ok(());
        }
        let places = crate::ui::list(urls.iter().map(public_url));
        Err(Error::environment(format!("the file is not in the store, nor at {places}")))
    }

    /// The same, and false if every server says that it does not have it.
    pub async fn seek(&self, blob: Blob, urls: &[Url]) -> Result<bool> {
        if block_in_place(|| self.store.has_intact(blob)) {
            return Ok(true);
        }
        let mut first_error = None;
        for url in urls {
            match self.download(url, Some(blob), blob.size).await {
                Ok(Some(_)) => return Ok(true),
                outcome => first_error = first_error.or(outcome.err()),
            }
        }
        first_error.map_or(Ok(false), Err)
    }

    /// Takes whatever is at `url` now, up to `limit` bytes. None if the server does not have it.
    pub async fn fetch_current(&self, url: &Url, limit: u64) -> Result<Option<Blob>> {
        self.download(url, None, limit).await
    }

    /// The same, for a file that is small enough to hold in memory.
    pub async fn read_current(&self, url: &Url) -> Result<Option<Vec<u8>>> {
        let blob = self.fetch_current(url, LARGEST_DOCUMENT).await?;
        Ok(blob.map(|blob| std::fs::read(self.store.path(blob.sha256))).transpose()?)
    }

    async fn download(&self, url: &Url, wanted: Option<Blob>, limit: u64) -> Result<Option<Blob>> {
        let _slot = self.slots.acquire().await;
        let (mut attempts, mut partial) = (1, None);
        let outcome = loop {
            let outcome = self.attempt(url, wanted, limit, &mut partial).await;
            // An attempt that added bytes does not count, so a long download survives many cuts.
            if partial.as_mut().is_some_and(|it| std::mem::take(&mut it.has_resumed)) {
                attempts = 1;
            }
            match outcome {
                Ok(blob) => break Ok(Some(blob)),
                Err(Failure::Absent) => break Ok(None),
                Err(Failure::Lasting(error)) => break Err(error),
                Err(Failure::Passing(cause)) if attempts == ATTEMPTS => {
                    break Err(Error::environment(format!("{cause} ({ATTEMPTS} attempts)")));
                }
                Err(Failure::Passing(_)) => tokio::time::sleep(FIRST_PAUSE * attempts).await,
            }
            attempts += 1;
        };
        outcome.doing(format_args!("download {}", public_url(url)))
    }

    /// An attempt that is cut off leaves what it got in `kept`, and the next asks for the rest.
    async fn attempt(
        &self,
        url: &Url,
        wanted: Option<Blob>,
        limit: u64,
        kept: &mut Option<Partial>,
    ) -> Result<Blob, Failure> {
        // With neither a hash nor a validator, parts of two versions could be joined unnoticed.
        kept.take_if(|it| wanted.is_none() && it.validator.is_none());
        let mut request = self.client()?.get(url.clone());
        if let Some(Partial { size, validator, .. }) = kept {
            request = request.header(RANGE, format!("bytes={size}-"));
            request = request.headers(validator.iter().map(|it| (IF_RANGE, it.clone())).collect());
        }
        let mut response = request.send().await.map_err(interrupted)?;
        let status = response.status();
        let refusal = || format!("the server answered {status}");
        let mut partial = match status {
            StatusCode::OK => Partial::of(&response, self.store.draft()?),
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                let partial = kept.take().filter(|it| it.is_finished_by(&response));
                partial.ok_or_else(|| Failure::Passing(refusal()))?
            }
            StatusCode::NOT_FOUND | StatusCode::GONE => return Err(Failure::Absent),
            StatusCode::TOO_MANY_REQUESTS => return Err(Failure::Passing(refusal())),
            _ if status.is_server_error() => return Err(Failure::Passing(refusal())),
            _ => return Err(Error::environment(refusal()).into()),
        };
        *kept = None;

        while let Some(chunk) = response.chunk().await.transpose() {
            let chunk = match chunk {
                Ok(chunk) => chunk,
                Err(error) => {
                    *kept = Some(partial);
                    return Err(interrupted(error));
                }
            };
            partial.size += chunk.len() as u64;
            partial.has_resumed = status == StatusCode::PARTIAL_CONTENT;
            if partial.size > limit {
                let cause = match wanted {
                    Some(_) => "the hash cannot match: the file is longer than",
                    None => "the file is longer than the limit of",
                };
                return Err(Error::environment(format!("{cause} {limit} bytes")).into());
            }
            partial.draft.write_all(&chunk)?;
        }
        let found = partial.draft.keep_if(|found| wanted.is_none_or(|wanted| wanted == found))?;
        match wanted {
            Some(wanted) if found.size < wanted.size => Err(Failure::Passing(format!(
                "the hash does not match: the file is cut short at {} of {} bytes",
                found.size, wanted.size
            ))),
            Some(wanted) if found != wanted => Err(Error::environment(format!(
                "the hash does not match: expected {}, got {}",
                wanted.sha256, found.sha256
            ))
            .hint("the server's copy is damaged or has been replaced; try another mirror")
            .into()),
            _ => Ok(found),
        }
    }

    fn client(&self) -> Result<&Client> {
        let client = self.client.get_or_init(|| {
            Client::builder()
                .user_agent(concat!("botyard/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(STALL)
                .read_timeout(STALL)
                .build()
                .map_err(|error| Error::environment(causes(&error)))
        });
        client.as_ref().map_err(Error::clone)
    }
}

fn interrupted(error: reqwest::Error) -> Failure {
    Failure::Passing(if error.is_timeout() {
        format!("the server stalled for {} s", STALL.as_secs())
    } else {
        causes(&error.without_url())
    })
}

/// The URL without its user name and password.
pub fn public_url(url: &Url) -> Url {
    let mut url = url.clone();
    // These fail only for URLs that cannot hold credentials.
    url.set_username("").and(url.set_password(None)).ok();
    url
}

/// A path under `base`, whether or not that ends in a slash.
pub fn join_url(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path.split('/').filter(|part| !part.is_empty()));
    }
    url
}

pub fn constant_url(url: &str) -> Url {
    url.parse().expect("a constant URL")
}
