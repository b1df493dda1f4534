//! A client for the parts of Buildbot's REST API that describe one build.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::error::{Doing, Error, Result};
use crate::store::{Downloader, join_url};

const ITEMS_PER_PAGE: usize = 100;
const MAX_ITEMS: usize = 10_000;
const LINES_PER_PAGE: u64 = 5_000;

pub struct MasterApi<'a> {
    downloader: &'a Downloader,
    api: Url,
}

#[derive(Deserialize)]
pub struct LogInfo {
    logid: u64,
    pub name: String,
    pub num_lines: u64,
    /// The log's type. If the type is `s`, each line begins with a letter that identifies its stream.
    #[serde(rename = "type")]
    kind: String,
}

impl<'a> MasterApi<'a> {
    /// Takes the URL of a build's web page. Returns the client, and the build's path in the API.
    pub fn of_page(downloader: &'a Downloader, page: &Url) -> Result<(Self, String)> {
        let parts = Vec::from_iter(
            page.fragment().unwrap_or_default().trim_start_matches('/').split(['/', '?']),
        );
        let ["builders", builder, "builds", number, ..] = parts[..] else {
            return Err(Error::input(format!("{} is not the page of a build", page)).hint(
                "a build's URL ends like #/builders/123/builds/4567; put the URL in quotes",
            ));
        };
        let mut root = page.clone();
        root.set_fragment(None);
        Ok((
            Self { downloader, api: join_url(&root, "api/v2") },
            format!("builders/{builder}/builds/{number}"),
        ))
    }

    async fn get(&self, path: &str, query: &str) -> Result<Value> {
        let mut url = join_url(&self.api, path);
        url.set_query(Some(query));
        let answer = self.downloader.read_uncached(&url).await?;
        let answer = answer.ok_or_else(|| Error::input(format!("there is nothing at {}", url)))?;
        or_api_error(serde_json::from_slice(&answer), path)
    }

    /// Fetches a single item. The API wraps even a single item in a list under the key `kind`.
    pub async fn one<T: DeserializeOwned>(&self, path: &str, kind: &str, query: &str) -> Result<T> {
        or_api_error(serde_json::from_value(self.get(path, query).await?[kind][0].take()), path)
    }

    pub async fn all<T: DeserializeOwned>(&self, path: &str, kind: &str) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            let mut page =
                self.get(path, &format!("offset={}&limit={ITEMS_PER_PAGE}", items.len())).await?;
            let more: Vec<T> = or_api_error(serde_json::from_value(page[kind].take()), path)?;
            let is_last = more.is_empty();
            items.extend(more);
            let total = page["meta"]["total"].as_u64().unwrap_or(u64::MAX);
            if is_last || items.len() as u64 >= total || items.len() >= MAX_ITEMS {
                return Ok(items);
            }
        }
    }

    /// Calls `visit` for each line in the range. The first argument of `visit` is true if the line
    /// belongs to the header that Buildbot adds to the log.
    pub async fn read(
        &self,
        log: &LogInfo,
        lines: std::ops::Range<u64>,
        mut visit: impl FnMut(bool, &str),
    ) -> Result<()> {
        let (path, end) = (format!("logs/{}/contents", log.logid), lines.end.min(log.num_lines));
        for offset in (lines.start..end).step_by(LINES_PER_PAGE as usize) {
            let query = format!("offset={offset}&limit={}", LINES_PER_PAGE.min(end - offset));
            let chunk: Value = self.one(&path, "logchunks", &query).await?;
            for line in chunk["content"].as_str().unwrap_or_default().lines() {
                match line.split_at_checked(1).filter(|_| log.kind == "s") {
                    Some((stream, text)) => visit(stream == "h", text),
                    None => visit(false, line),
                }
            }
        }
        Ok(())
    }
}

fn or_api_error<T>(answer: serde_json::Result<T>, path: &str) -> Result<T> {
    let hint = "check that the URL is on a Buildbot master of version 0.9 or newer";
    answer
        .map_err(|error| Error::input(error).hint(hint))
        .doing(format_args!("read the master's {path}"))
}
