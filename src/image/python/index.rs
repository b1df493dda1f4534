//! The package indexes that this machine's pip uses, and their lists of files (PEP 503).

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;

use regex::Regex;
use tokio::process::Command;
use url::Url;

use super::{Wheel, WheelName};
use crate::config::web_url;
use crate::error::{Doing, Error, Result};
use crate::store::{Digest, Downloader};
use crate::{redact, ui};

const PYPI: &str = "https://pypi.org/simple";
/// A later section of pip's configuration overrides an earlier one.
const SECTIONS: [&str; 3] = ["global", "install", ":env:"];

pub struct Indexes<'a> {
    downloader: &'a Downloader,
    pub urls: Vec<Url>,
    /// The file of certificates that pip trusts in place of its own.
    pub certificates: Option<PathBuf>,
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

impl<'a> Indexes<'a> {
    /// A machine without pip uses pip's environment variables, and otherwise PyPI.
    pub async fn of_host(downloader: &'a Downloader) -> Result<Self> {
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
        for password in urls.iter().filter_map(Url::password) {
            redact::register(password.as_bytes());
        }
        let certificates = setting("cert").or_else(|| {
            ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"].iter().find_map(|name| std::env::var(name).ok())
        });
        Ok(Self {
            downloader,
            urls,
            certificates: certificates.map(PathBuf::from),
            trusted_hosts: words("trusted-host"),
        })
    }

    /// Makes sure that the store has the wheel intact.
    pub async fn fetch(&self, wheel: &Wheel) -> Result<()> {
        let urls = self.urls_of(&wheel.file).await?;
        self.downloader.fetch(wheel.blob, &urls).await.doing(format_args!("get {}", wheel.file))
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
        let blob =
            self.downloader.fetch_current(&link.url, link.sha256).await?.ok_or_else(missing)?;
        Ok(Wheel { file: link.file, blob })
    }

    async fn links(&self, project: &str) -> Result<Vec<Link>> {
        let mut links = Vec::new();
        for index in &self.urls {
            let page = format!("{}/{project}/", index.as_str().trim_end_matches('/'));
            let page = web_url(&page).map_err(Error::input)?;
            let html = self.downloader.read_current(&page).await?.unwrap_or_default();
            links.extend(parse_links(&String::from_utf8_lossy(&html), &page));
        }
        Ok(links)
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
