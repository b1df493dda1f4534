//! The package indexes that this machine's pip uses, and their lists of files (PEP 503).

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;

use regex::Regex;
use tokio::process::Command;
use url::Url;

use crate::config::web_url;
use crate::error::{Doing, Error, Result};
use crate::image::wheel::{Wheel, WheelName};
use crate::store::{ConnectionSettings, Digest, Downloader};
use crate::{files, redact, ui};

const PYPI: &str = "https://pypi.org/simple";
const LARGEST_CERTIFICATES: u64 = 16 << 20;
/// A later section of pip's configuration overrides an earlier one.
const SECTIONS: [&str; 3] = ["global", "install", ":env:"];

pub struct Indexes {
    downloader: Downloader,
    /// The downloader for `trusted_hosts`, whose certificates pip does not check.
    trusting: Downloader,
    pub urls: Vec<Url>,
    pub connection: ConnectionSettings,
    pub trusted_hosts: Vec<String>,
}

/// One wheel in an index's list.
#[derive(Debug)]
struct Link {
    file: WheelName,
    url: Url,
    sha256: Option<Digest>,
    /// The oldest minor version of Python 3 that the wheel supports.
    oldest_python: u32,
    is_yanked: bool,
}

impl Indexes {
    /// Reads the settings of this machine's pip. If pip is not installed, pip's environment variables
    /// still apply. The default index is PyPI.
    pub async fn of_host(downloader: &Downloader) -> Result<Self> {
        let mut list = Command::new("python3");
        let listed = list.args(["-m", "pip", "config", "list"]).stdin(Stdio::null()).output().await;
        let settings = parse_settings(
            &listed.map(|it| String::from_utf8_lossy(&it.stdout).into_owned()).unwrap_or_default(),
        );
        let setting = |key: &str| {
            let variable =
                std::env::var(format!("PIP_{}", key.to_uppercase().replace('-', "_"))).ok();
            variable.or_else(|| {
                SECTIONS
                    .iter()
                    .rev()
                    .find_map(|section| settings.get(&format!("{section}.{key}")).cloned())
            })
        };
        let words = |key| {
            Vec::from_iter(setting(key).unwrap_or_default().split_whitespace().map(str::to_owned))
        };
        let urls = [setting("index-url").unwrap_or(PYPI.to_owned())]
            .into_iter()
            .chain(words("extra-index-url"));
        let urls = urls
            .map(|url| web_url(&url).map_err(Error::input))
            .collect::<Result<Vec<_>>>()
            .doing("read pip's settings")?;
        let proxy = setting("proxy")
            .map(|url| web_url(&url).map_err(Error::input))
            .transpose()
            .doing("read pip's proxy")?;
        for password in urls.iter().chain(&proxy).filter_map(Url::password) {
            redact::register(password.as_bytes());
        }
        let certificates = setting("cert").or_else(|| {
            ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"].iter().find_map(|name| std::env::var(name).ok())
        });
        let read = |path: String| {
            files::read(Path::new(&path), LARGEST_CERTIFICATES)
                .doing(format_args!("read pip's certificates in {path}"))
        };
        let certificates = certificates.map(read).transpose()?.unwrap_or_default();
        let connection = ConnectionSettings { certificates, skips_verification: false, proxy };
        let with = |skips_verification| {
            downloader
                .clone()
                .with_settings(ConnectionSettings { skips_verification, ..connection.clone() })
        };
        Ok(Self {
            downloader: with(false),
            trusting: with(true),
            urls,
            connection,
            trusted_hosts: words("trusted-host"),
        })
    }

    fn downloader_for(&self, url: &Url) -> &Downloader {
        let host = url.host_str().unwrap_or_default();
        let names = [
            host.to_owned(),
            format!("{host}:{}", url.port_or_known_default().unwrap_or_default()),
        ];
        if self.trusted_hosts.iter().any(|it| names.contains(it)) {
            &self.trusting
        } else {
            &self.downloader
        }
    }

    /// Makes sure that the store has the wheel intact.
    pub async fn fetch(&self, wheel: &Wheel) -> Result<()> {
        let mut outcome = Ok(());
        for url in self.urls_of(&wheel.file).await? {
            outcome = self.downloader_for(&url).fetch(wheel.blob, &[url]).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome.doing(format_args!("get {}", wheel.file))
    }

    /// Fails if no index lists the file.
    pub async fn urls_of(&self, file: &WheelName) -> Result<Vec<Url>> {
        let links = self.links(&file.project()).await?;
        let urls = Vec::from_iter(
            links.into_iter().filter(|link| link.file == *file).map(|link| link.url),
        );
        if urls.is_empty() {
            return Err(Error::environment(format!(
                "{file} is not in the index {}",
                ui::list(&self.urls)
            ))
            .hint("botyard takes wheels only from the indexes that this machine's pip uses"));
        }
        Ok(urls)
    }

    /// Downloads the newest release of pip that runs on Python 3.`minor`.
    pub async fn newest_pip(&self, minor: u32) -> Result<Wheel> {
        let numbers = |link: &Link| {
            link.file
                .version()
                .split('.')
                .map(|part| part.parse::<u32>().ok())
                .collect::<Option<Vec<_>>>()
        };
        let usable =
            |link: &Link| link.oldest_python <= minor && !link.is_yanked && numbers(link).is_some();
        let missing = || {
            Error::environment(format!(
                "the index {} has no wheel of pip for Python 3.{minor}",
                ui::list(&self.urls)
            ))
        };
        let link = self
            .links("pip")
            .await?
            .into_iter()
            .filter(usable)
            .max_by_key(numbers)
            .ok_or_else(missing)?;
        let blob = self
            .downloader_for(&link.url)
            .fetch_uncached(&link.url, link.sha256)
            .await?
            .ok_or_else(missing)?;
        Ok(Wheel { file: link.file, blob })
    }

    /// Lists the project's wheels in all indexes. As in pip, an index's failure is ignored if another
    /// index has the project.
    async fn links(&self, project: &str) -> Result<Vec<Link>> {
        let (mut links, mut first_error) = (Vec::new(), None);
        for index in &self.urls {
            let page = format!("{}/{project}/", index.as_str().trim_end_matches('/'));
            let page = web_url(&page).map_err(Error::input)?;
            match self.downloader_for(&page).read_uncached(&page).await {
                Ok(html) => links.extend(parse_links(
                    &String::from_utf8_lossy(&html.unwrap_or_default()),
                    &page,
                )),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        first_error.filter(|_| links.is_empty()).map_or(Ok(links), Err)
    }
}

/// Parses lines such as `global.index-url='https://example.org/simple'`.
fn parse_settings(listing: &str) -> BTreeMap<String, String> {
    let setting = |(key, value): (&str, &str)| {
        (key.to_owned(), value.trim_matches(['\'', '"']).replace("\\n", " "))
    };
    listing.lines().filter_map(|line| line.split_once('=')).map(setting).collect()
}

fn parse_links(html: &str, page: &Url) -> Vec<Link> {
    let pattern = |text| Regex::new(text).expect("a constant");
    let anchor = pattern(r#"<[aA][ \t\r\n]((?:[^>"]|"[^"]*")*)>([^<]*)<"#);
    let (href, oldest) = (pattern(r#"href=["']([^"']*)"#), pattern(r"(?:&gt;|>)= *3\.([0-9]+)"));
    let link = |found: regex::Captures| {
        let mut url = page.join(&href.captures(&found[1])?[1].replace("&amp;", "&")).ok()?;
        let sha256 = url.fragment().and_then(|it| it.strip_prefix("sha256=")?.parse().ok());
        url.set_fragment(None);
        if url.origin() == page.origin() && url.username().is_empty() {
            url.set_username(page.username()).and(url.set_password(page.password())).ok()?;
        }
        Some(Link {
            file: found[2].trim().parse().ok()?,
            url,
            sha256,
            oldest_python: oldest
                .captures(&found[1])
                .and_then(|it| it[1].parse().ok())
                .unwrap_or(0),
            is_yanked: found[1].contains("data-yanked"),
        })
    };
    anchor.captures_iter(html).filter_map(link).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_indexs_login_goes_only_to_the_index() {
        let html = r#"<a href="https://a.test/f">a-1-py3-none-any.whl</a><a href="https://b.test/f">a-2-py3-none-any.whl</a>"#;
        let links = parse_links(html, &"https://me:word@a.test/simple/a/".parse().unwrap());
        assert_eq!(
            Vec::from_iter(links.iter().map(|it| it.url.as_str())),
            ["https://me:word@a.test/f", "https://b.test/f"]
        );
    }

    #[test]
    fn a_page_lists_wheels_with_their_hashes_and_their_oldest_python() {
        let hash = Digest::of(b"");
        let html = format!(
            r#"<a href="../../f/Pi_p.x-1.0-py3-none-any.whl#sha256={}" data-requires-python="&gt;=3.9">Pi_p.x-1.0-py3-none-any.whl</a><br/>
            <A data-yanked="" data-requires-python=">=3.10" href='https://files.example.org/b?a=1&amp;b=2'>
              pip-2.0-py3-none-any.whl </A><a href="pip-3.0.tar.gz">pip-3.0.tar.gz</a>"#,
            hash.hex()
        );
        let links = parse_links(&html, &"https://example.org/simple/pip/".parse().unwrap());
        let facts = links.iter().map(|it| {
            (it.file.requirement(), it.url.as_str(), it.sha256, it.oldest_python, it.is_yanked)
        });
        assert_eq!(
            Vec::from_iter(facts),
            [
                (
                    "pi-p-x==1.0".to_owned(),
                    "https://example.org/f/Pi_p.x-1.0-py3-none-any.whl",
                    Some(hash),
                    9,
                    false
                ),
                ("pip==2.0".to_owned(), "https://files.example.org/b?a=1&b=2", None, 10, true),
            ]
        );
    }
}
