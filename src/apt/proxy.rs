//! Chooses the proxy for a repository as this machine's apt does. See apt-transport-http(1).

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use url::Url;

use super::host_config::{HOST_CONFIG, HostConfig};
use crate::store::ChooseProxy;

/// Returns apt's choice of proxies, or `None` if apt's configuration mentions no proxy.
pub fn rule() -> Option<ChooseProxy> {
    let options = ["Acquire::http::Proxy", "Acquire::https::Proxy"];
    let choose: ChooseProxy =
        |url| choose(url, &HOST_CONFIG, |name| std::env::var(name).ok(), detect);
    options.iter().any(|it| HOST_CONFIG.has_name_starting_with(it)).then_some(choose)
}

/// `variable` reads the environment, and `detect` runs a `Proxy-Auto-Detect` program.
fn choose(
    url: &Url,
    config: &HostConfig,
    variable: impl Fn(&str) -> Option<String>,
    detect: impl Fn(&str, &Url) -> Option<String>,
) -> Option<Url> {
    let (scheme, host) = (url.scheme(), url.host_str()?);
    let variable = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
    let is_exempt = |end: &str| end == "*" || (!end.is_empty() && host.ends_with(end));
    if variable("no_proxy").is_some_and(|list| list.split(',').map(str::trim).any(is_exempt)) {
        return None;
    }

    let option = |scheme: &str, name: &str| {
        config.get(&format!("Acquire::{scheme}::{name}")).map(str::to_owned)
    };
    let detected = || {
        let program = option(scheme, "Proxy-Auto-Detect").or(option(scheme, "ProxyAutoDetect"))?;
        detect(&program, url)
    };
    // The options for https default to those for http.
    let for_host = format!("Proxy::{host}");
    let configured = option(scheme, &for_host)
        .or_else(detected)
        .or_else(|| option("http", &for_host))
        .or_else(|| option(scheme, "Proxy"))
        .or_else(|| option("http", "Proxy"));
    let proxy = configured.or_else(|| {
        let value = variable(&format!("{scheme}_proxy")).or_else(|| variable("all_proxy"))?;
        Some(if value.contains("://") { value } else { format!("http://{value}") })
    })?;
    // `DIRECT` and `false` are not URLs, so both mean a direct connection.
    proxy.parse().ok().filter(Url::has_host)
}

/// Returns the first line that the program prints. The program runs once for each server.
fn detect(program: &str, url: &Url) -> Option<String> {
    static ANSWERS: Mutex<BTreeMap<String, Option<String>>> = Mutex::new(BTreeMap::new());

    let server = format!("{}/", url.origin().ascii_serialization());
    let mut answers = ANSWERS.lock().expect("nothing panics while it holds the mutex");
    let run = |server: &String| {
        let output = Command::new(program).arg(server).stdin(Stdio::null()).output();
        let Some(output) = output.ok().filter(|it| it.status.success()) else {
            crate::ui::warn(format_args!("apt's Proxy-Auto-Detect program {program} failed"));
            return None;
        };
        let line = String::from_utf8_lossy(&output.stdout).lines().next()?.trim().to_owned();
        (!line.is_empty()).then_some(line)
    };
    answers.entry(server).or_insert_with_key(run).clone()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_setting_chooses_the_proxy() {
        const GENERAL: &str = "http::Proxy\thttp://general";
        const DETECT: &str = "http::Proxy-Auto-Detect\t/bin/detect";
        for (url, options, wanted) in [
            ("http://a.test", &[GENERAL][..], Some("general")),
            ("https://a.test", &[GENERAL], Some("general")),
            ("https://a.test", &[GENERAL, "https::proxy\tsocks5h://own"], Some("own")),
            ("https://a.test", &[GENERAL, "https::Proxy\tfalse"], None),
            ("http://a.test:81", &[GENERAL, "http::Proxy::a.test\tDIRECT"], None),
            ("http://a.test", &[GENERAL, DETECT], Some("detected")),
            ("http://a.test", &[DETECT, "http::Proxy::a.test\thttp://own"], Some("own")),
            ("http://a.test", &["http::Proxy::b.test\thttp://own"], Some("variable")),
            ("http://a.exempt.test", &[GENERAL], None),
        ] {
            let dump = String::from_iter(options.iter().map(|it| format!("Acquire::{it}\n")));
            let variable = |name: &str| match name {
                "http_proxy" => Some("variable:3128".to_owned()),
                "NO_PROXY" => Some("localhost, exempt.test".to_owned()),
                _ => None,
            };
            let detect = |_: &str, _: &Url| Some("http://detected".to_owned());
            let proxy = choose(&url.parse().unwrap(), &HostConfig::parse(&dump), variable, detect);
            assert_eq!(proxy.as_ref().and_then(Url::host_str), wanted, "{url} {options:?}");
        }
    }
}
