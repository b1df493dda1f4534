//! Concurrent HTTP downloads into the store, with resumption, retries and hash verification.

use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::header::{
    CONTENT_RANGE, ETAG, HeaderValue, IF_RANGE, LAST_MODIFIED, RANGE, RETRY_AFTER,
};
use reqwest::{Certificate, Client, Proxy, Response, StatusCode};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use url::Url;

use super::retry::{self, RetryKind};
use super::{Blob, Digest, Draft, LARGEST_INPUT, Sha512, Store};
use crate::error::{Doing, Error, Result, causes};
use crate::ui;

const MAX_CONCURRENT_DOWNLOADS: usize = 8;
const LARGEST_DOCUMENT: u64 = 16 << 20;
/// A transfer has stalled if the server sends nothing, or less than the minimum rate, for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);
const DAMAGED_COPY_HINT: &str =
    "the server's copy is damaged or has been replaced; try another mirror";

/// Returns the proxy for a URL, or `None` for a direct connection.
pub type ChooseProxy = fn(&Url) -> Option<Url>;

/// The TLS and proxy settings for a downloader, taken from another program's configuration.
#[derive(Clone, Default)]
pub struct ConnectionSettings {
    /// The certificates to trust besides the system's, as PEM.
    pub certificates: Vec<u8>,
    pub skips_verification: bool,
    pub proxy: Option<Url>,
}

#[derive(Clone)]
pub struct Downloader {
    pub store: Store,
    /// The client is created at the first download, because creating it reads the system's certificates.
    client: Arc<OnceLock<Result<Client>>>,
    slots: Arc<Semaphore>,
    /// Returns the rule that replaces the proxy variables of the environment, if there is one.
    proxy_rule: fn() -> Option<ChooseProxy>,
    settings: Arc<ConnectionSettings>,
}

enum Failure {
    /// The server does not have the file.
    Absent,
    /// A retry may succeed. The string describes the failure.
    Retryable(RetryKind, String),
    Final(Error),
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Final(error.into())
    }
}

impl Downloader {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            client: Arc::default(),
            slots: Arc::new(Semaphore::new(MAX_CONCURRENT_DOWNLOADS)),
            proxy_rule: || None,
            settings: Arc::default(),
        }
    }

    /// Returns a downloader with its own choice of proxies. `proxy_rule` is not called until the first
    /// download. The two downloaders share the limit on concurrent downloads.
    pub fn with_proxy_rule(self, proxy_rule: fn() -> Option<ChooseProxy>) -> Self {
        Self { client: Arc::default(), proxy_rule, ..self }
    }

    pub fn with_settings(self, settings: ConnectionSettings) -> Self {
        Self { client: Arc::default(), settings: settings.into(), ..self }
    }

    /// Makes sure that the store has `blob` intact, taking it from the first of `urls` that has it.
    pub async fn fetch(&self, blob: Blob, urls: &[Url]) -> Result<()> {
        let places = ui::list(urls);
        match (self.try_fetch(blob, urls).await, self.store.find(blob.sha256)) {
            (Ok(true), _) => Ok(()),
            (Ok(false), None) => {
                Err(Error::environment(format!("the file is not in the store, nor at {places}")))
            }
            (Err(error), None) => Err(error),
            (outcome, Some(_)) => {
                let cause = outcome
                    .err()
                    .map_or(format!("the file is not at {places}"), |it| it.to_string());
                let path = self.store.path(blob.sha256);
                Err(Error::environment(format!("{} is damaged, and {cause}", path.display())))
            }
        }
    }

    /// Works like `fetch`, but returns `false` if every server says that it does not have the file.
    pub async fn try_fetch(&self, blob: Blob, urls: &[Url]) -> Result<bool> {
        if block_in_place(|| self.store.has_intact(blob.sha256)) {
            return Ok(true);
        }
        let mut first_error = None;
        for url in urls {
            match self.download(url, Some(blob.sha256), Length::Exactly(blob.size)).await {
                Ok(Some(_)) => return Ok(true),
                outcome => first_error = first_error.or(outcome.err()),
            }
        }
        first_error.map_or(Ok(false), Err)
    }

    /// Works like `try_fetch` for a file whose SHA-256 is not known yet, and returns the stored file.
    pub async fn try_fetch_by_sha512(
        &self,
        sha512: Sha512,
        size: u64,
        urls: &[Url],
    ) -> Result<Option<Blob>> {
        let key = Digest::of_value(&("sha512", sha512.hex()));
        if let Some(blob) = block_in_place(|| self.store.recall(key)) {
            return Ok(Some(blob));
        }
        let mut first_error = None;
        for url in urls {
            let blob = match self.download(url, None, Length::Exactly(size)).await {
                Ok(Some(blob)) => blob,
                outcome => {
                    first_error = first_error.or(outcome.err());
                    continue;
                }
            };
            let file = self.store.file(blob.sha256)?;
            if block_in_place(|| Sha512::read(file))? == sha512 {
                return self.store.remember(key, blob).map(|()| Some(blob));
            }
            let mismatch = format!("the hash does not match: {url} has the wrong SHA-512");
            first_error.get_or_insert(Error::environment(mismatch).hint(DAMAGED_COPY_HINT));
        }
        first_error.map_or(Ok(None), Err)
    }

    /// Downloads the current content of `url`, which must match `expected` if that is given. Returns
    /// `None` if the server does not have the file.
    pub async fn fetch_uncached(
        &self,
        url: &Url,
        expected: Option<Digest>,
    ) -> Result<Option<Blob>> {
        self.download(url, expected, Length::AtMost(LARGEST_INPUT)).await
    }

    /// Works like `fetch_uncached`, but returns the bytes. Use it for small files that no lock pins.
    pub async fn read_uncached(&self, url: &Url) -> Result<Option<Vec<u8>>> {
        let Some(blob) = self.download(url, None, Length::AtMost(LARGEST_DOCUMENT)).await? else {
            return Ok(None);
        };
        self.store.mark_replaceable(blob.sha256)?;
        self.store.read(blob.sha256).map(Some)
    }

    async fn download(
        &self,
        url: &Url,
        sha256: Option<Digest>,
        length: Length,
    ) -> Result<Option<Blob>> {
        let _slot = self.slots.acquire().await;
        let mut transfer =
            Transfer { downloader: self, url, sha256, length, draft: None, validator: None };
        tracing::debug!("downloading {url}");
        let outcome = transfer.run().await;
        match &outcome {
            Ok(Some(blob)) => tracing::debug!(blob.size, %blob.sha256, "downloaded {url}"),
            Ok(None) => tracing::debug!("the server does not have {url}"),
            Err(error) => tracing::debug!("cannot download {url}: {error}"),
        }
        transfer.draft.filter(|it| it.size() == 0).map_or(Ok(()), Draft::discard)?;
        let proxy = (self.proxy_rule)().and_then(|choose| choose(url));
        // The proxy's URL may contain a login, so only its host is shown.
        match proxy.as_ref().and_then(Url::host_str) {
            Some(host) => outcome.doing(format_args!("download {url} through the proxy {host}")),
            None => outcome.doing(format_args!("download {url}")),
        }
    }

    fn client(&self) -> Result<&Client> {
        let ConnectionSettings { certificates, skips_verification, proxy } = &*self.settings;
        let build = || {
            let chosen = (self.proxy_rule)().map(Proxy::custom);
            let proxies = proxy.clone().map(Proxy::all).transpose()?.into_iter().chain(chosen);
            proxies
                .fold(Client::builder(), |builder, proxy| builder.proxy(proxy))
                .tls_certs_merge(Certificate::from_pem_bundle(certificates)?)
                .tls_danger_accept_invalid_certs(*skips_verification)
                .user_agent(concat!("botyard/", env!("CARGO_PKG_VERSION")))
                .build()
        };
        let client =
            self.client.get_or_init(|| build().map_err(|error| Error::environment(causes(&error))));
        client.as_ref().map_err(Error::clone)
    }
}

#[derive(Clone, Copy)]
enum Length {
    Exactly(u64),
    AtMost(u64),
}

/// The download of one file from one server, across all attempts.
struct Transfer<'a> {
    downloader: &'a Downloader,
    url: &'a Url,
    sha256: Option<Digest>,
    length: Length,
    /// The bytes that earlier attempts received.
    draft: Option<Draft>,
    /// The `ETag` or `Last-Modified` value of the bytes in `draft`, which is sent as `If-Range`.
    validator: Option<HeaderValue>,
}

impl Transfer<'_> {
    async fn run(&mut self) -> Result<Option<Blob>> {
        let (mut failures, mut since, mut furthest) = (0, Instant::now(), 0);
        loop {
            let (kind, cause) = match self.attempt().await {
                Ok(blob) => return Ok(Some(blob)),
                Err(Failure::Absent) => return Ok(None),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Retryable(kind, cause)) => (kind, cause),
            };
            // Progress resets the retry budget, so a long download survives many interruptions.
            let size = self.draft.as_ref().map_or(0, Draft::size);
            if retry::is_progress(size.saturating_sub(furthest), since.elapsed()) {
                (failures, since, furthest) = (0, Instant::now(), size);
            }
            failures += 1;
            let Some(pause) = retry::pause(kind, failures, since.elapsed()) else {
                return Err(Error::environment(format!(
                    "{cause} ({})",
                    ui::count(failures as usize, "attempt")
                )));
            };
            tracing::debug!(?pause, "retrying {}: {cause}", self.url);
            if since.elapsed() + pause > Duration::from_secs(3) {
                ui::warn(format_args!("trying {} again: {cause}", self.url));
            }
            sleep(pause).await;
        }
    }

    /// Makes one request. An interrupted attempt leaves its bytes in `draft`, and the
    /// next attempt resumes.
    async fn attempt(&mut self) -> Result<Blob, Failure> {
        // With neither a hash nor a validator, parts of two versions could be joined unnoticed.
        if self.sha256.is_none() && self.validator.is_none() {
            self.discard()?;
        }
        let start = self.draft()?.size();
        let mut request = self.downloader.client()?.get(self.url.clone());
        if start > 0 {
            tracing::debug!("resuming {} at byte {start}", self.url);
            request = request.header(RANGE, format!("bytes={start}-"));
            request =
                request.headers(self.validator.iter().map(|it| (IF_RANGE, it.clone())).collect());
        }
        let response = timeout(STALL_TIMEOUT, request.send())
            .await
            .map_err(|_| stalled())?
            .map_err(interrupted)?;
        let is_resumed =
            response.status() == StatusCode::PARTIAL_CONTENT && has_all_from(start, &response);
        match response.status() {
            _ if is_resumed => {}
            StatusCode::OK => {
                self.discard()?;
                let strong_tag =
                    response.headers().get(ETAG).filter(|it| !it.as_bytes().starts_with(b"W/"));
                self.validator = strong_tag.or(response.headers().get(LAST_MODIFIED)).cloned();
            }
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                self.discard()?;
                return Err(Failure::Retryable(
                    RetryKind::Persistent,
                    "the server cannot resume the download".into(),
                ));
            }
            _ => return Err(status_failure(&response)),
        }
        self.receive(response).await?;
        self.keep(is_resumed)
    }

    async fn receive(&mut self, mut response: Response) -> Result<(), Failure> {
        let (limit, cause) = match self.length {
            Length::Exactly(size) => (size, "the hash cannot match: the file is longer than"),
            Length::AtMost(limit) => (limit, "the file is longer than the limit of"),
        };
        let draft = self.draft()?;
        let promised = draft.size().saturating_add(response.content_length().unwrap_or(0));
        let (mut deadline, mut size_before) = (Instant::now() + STALL_TIMEOUT, draft.size());
        while draft.size().max(promised) <= limit {
            match timeout_at(deadline, response.chunk())
                .await
                .map_err(|_| stalled())?
                .map_err(interrupted)?
            {
                Some(chunk) => draft.write_all(&chunk)?,
                None => return Ok(()),
            }
            if retry::is_progress(draft.size() - size_before, STALL_TIMEOUT) {
                (deadline, size_before) = (Instant::now() + STALL_TIMEOUT, draft.size());
            }
        }
        self.discard()?;
        Err(Error::environment(format!("{cause} {limit} bytes")).into())
    }

    fn keep(&mut self, is_resumed: bool) -> Result<Blob, Failure> {
        let draft = self.draft.take().expect("the response went into a draft");
        let is_right = |found: Blob| self.sha256.is_none_or(|wanted| wanted == found.sha256);
        let found = block_in_place(|| draft.keep_input_if(is_right))?;
        let Some(wanted) = self.sha256.filter(|_| !is_right(found)) else { return Ok(found) };
        let mismatch = format!("the hash does not match: expected {wanted}, got {}", found.sha256);
        Err(match self.length {
            Length::Exactly(size) if found.size < size => Failure::Retryable(
                RetryKind::Persistent,
                format!(
                    "the hash does not match: the file is cut short at {} of {size} bytes",
                    found.size
                ),
            ),
            // The bytes from before the resumption may be damaged, or may have come from another server.
            _ if is_resumed => Failure::Retryable(RetryKind::Persistent, mismatch),
            _ => Error::environment(mismatch).hint(DAMAGED_COPY_HINT).into(),
        })
    }

    /// Returns the draft, opening it if needed. If the hash is known, the draft starts with any bytes
    /// that an earlier command downloaded.
    fn draft(&mut self) -> Result<&mut Draft> {
        let store = &self.downloader.store;
        let draft = match (self.draft.take(), self.sha256) {
            (Some(draft), _) => draft,
            (None, Some(digest)) => block_in_place(|| store.resumable_draft(digest))?,
            (None, None) => store.draft()?,
        };
        Ok(self.draft.insert(draft))
    }

    fn discard(&mut self) -> Result<()> {
        self.draft.take().map_or(Ok(()), Draft::discard)
    }
}

/// Returns whether the response covers the file from `start` to the end. A server may
/// send a shorter range.
fn has_all_from(start: u64, response: &Response) -> bool {
    let Some(total) = response.content_length().and_then(|it| it.checked_add(start)) else {
        return false;
    };
    let rest = format!("bytes {start}-{}/{total}", total.saturating_sub(1));
    response.headers().get(CONTENT_RANGE).is_some_and(|range| *range == rest)
}

fn status_failure(response: &Response) -> Failure {
    let status = response.status();
    let answer = format!("the server answered {status}");
    if [StatusCode::NOT_FOUND, StatusCode::GONE].contains(&status) {
        return Failure::Absent;
    }
    if !status.is_server_error()
        && ![StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
    {
        return Error::environment(answer).into();
    }
    let header = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok());
    let asked = header.and_then(|it| retry::retry_after(it, jiff::Timestamp::now()));
    let requested_pause =
        asked.map(|it| format!(", and asked for a pause of {}", ui::duration(it.as_secs_f64())));
    Failure::Retryable(RetryKind::Transient(asked), answer + &requested_pause.unwrap_or_default())
}

fn stalled() -> Failure {
    Failure::Retryable(
        RetryKind::Transient(None),
        format!("the server stalled for {} s", STALL_TIMEOUT.as_secs()),
    )
}

fn interrupted(error: reqwest::Error) -> Failure {
    let kind = if error.is_connect() || error.is_redirect() {
        RetryKind::Persistent
    } else {
        RetryKind::Transient(None)
    };
    Failure::Retryable(kind, causes(&error.without_url()))
}

/// Appends `path` to `base`, whether or not `base` ends in a slash.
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
