//! An image's software bill of materials, from its lock, as CycloneDX 1.6 JSON.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::apt::{Package, Repository};
use crate::config::{BaseSource, Distro, Image, Location, Name, SdkSource};
use crate::image::Lock;
use crate::store::Digest;

/// The characters that a package URL percent-encodes.
const ENCODED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~').remove(b':');

struct Component {
    kind: &'static str,
    name: String,
    version: Option<String>,
    purl: String,
    sha256: Option<Digest>,
}

/// The document has no date and no serial number, so one lock always gives the same text.
pub fn document(name: &Name, lock: &Lock) -> Value {
    // A stage's components helped to build the image, and are not in it.
    let of_stages = lock.stages.iter().flat_map(components).map(|it| (it, "excluded"));
    let own = components(lock).into_iter().map(|it| (it, "required"));
    let entry = |(Component { kind, name, version, purl, sha256 }, scope): (Component, &str)| {
        let mut entry =
            json!({"type": kind, "bom-ref": purl, "name": name, "purl": purl, "scope": scope});
        if let Some(version) = version {
            entry["version"] = version.into();
        }
        if let Some(sha256) = sha256 {
            entry["hashes"] = json!([{"alg": "SHA-256", "content": sha256.hex()}]);
        }
        (purl, entry)
    };
    let by_purl = BTreeMap::from_iter(of_stages.chain(own).map(entry));
    json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "botyard", "version": env!("CARGO_PKG_VERSION")}]},
            "component": {
                "type": "container",
                "name": format!("botyard/{name}"),
                "version": lock.digest().short(),
                "properties": [{"name": "botyard:lock", "value": lock.digest()}],
            },
        },
        "components": Vec::from_iter(by_purl.into_values()),
    })
}

fn components(lock: &Lock) -> Vec<Component> {
    let distro = lock.distro_or_default();
    let mut all = Vec::from_iter(lock.packages.iter().map(|package| deb(package, distro, lock)));
    for sdk in lock.image.sdks() {
        let distro = if let Ok(SdkSource::Debian(own)) = sdk.source() { own } else { distro };
        let packages = lock.roots.get(&sdk.name()).into_iter().flat_map(|root| &root.packages);
        all.extend(packages.map(|package| deb(package, distro, lock)));
    }
    if let (Some(source), Some(base)) = (&lock.image.from, &lock.base) {
        let layers = Digest::of_value(&base.blobs());
        all.extend(base_image(source, base.digest.unwrap_or(layers)));
        let is_replaced = |name: &str| lock.packages.iter().any(|package| package.name == name);
        for (name, version) in base.packages.iter().filter(|(name, _)| !is_replaced(name)) {
            let purl = purl(
                &format!("deb/{}", vendor_of(distro)),
                name,
                version,
                &[("distro", distro.codename())],
            );
            all.push(Component {
                kind: "library",
                name: name.clone(),
                version: Some(version.clone()),
                purl,
                sha256: None,
            });
        }
    }
    for wheel in lock.python.iter().flat_map(|python| &python.wheels) {
        let (name, version) = (wheel.file.project(), wheel.file.version());
        let purl = purl("pypi", &name, version, &[("file_name", &wheel.file.to_string())]);
        all.push(Component {
            kind: "library",
            name,
            version: Some(version.to_owned()),
            purl,
            sha256: Some(wheel.blob.sha256),
        });
    }
    for checkout in &lock.image.checkouts {
        let Some(commit) = lock.checkouts.get(&checkout.key()).map(|it| &it.commit) else {
            continue;
        };
        let name = checkout
            .url
            .trim_end_matches('/')
            .rsplit(['/', ':'])
            .next()
            .unwrap_or_default()
            .trim_end_matches(".git");
        let purl = purl(
            "generic",
            name,
            commit,
            &[("vcs_url", &format!("git+{}@{commit}", checkout.url))],
        );
        all.push(Component {
            kind: "library",
            name: name.to_owned(),
            version: Some(commit.clone()),
            purl,
            sha256: None,
        });
    }
    // A lock's inputs include the files of its stages. Skip the files that only a stage uses, because
    // `document` lists each stage's components separately.
    let own = Image { stages: Vec::new(), ..lock.image.clone() };
    let is_of_stage = |location: &Location| {
        let names = |image: &Image| image.named_inputs().any(|it| it.location == *location);
        !names(&own) && names(&lock.image)
    };
    for (location, input) in lock.inputs.iter().filter(|(location, _)| !is_of_stage(location)) {
        let (text, checksum) = (location.to_string(), input.blob.sha256.to_string());
        let name = Some(location.file_name()).filter(|name| !name.is_empty()).unwrap_or(&text);
        let mut qualifiers = vec![("checksum", &*checksum)];
        qualifiers.extend(matches!(location, Location::Url(_)).then_some(("download_url", &*text)));
        let purl = purl("generic", name, "", &qualifiers);
        all.push(Component {
            kind: "file",
            name: name.to_owned(),
            version: None,
            purl,
            sha256: Some(input.blob.sha256),
        });
    }
    all
}

/// Returns the base image's component. Returns None if the base image is an archive, because
/// `components` lists the archive with the lock's other input files.
fn base_image(source: &BaseSource, digest: Digest) -> Option<Component> {
    let (name, purl) = match source {
        BaseSource::Archive { .. } => return None,
        BaseSource::Engine { engine } => {
            (engine.to_string(), purl("generic", engine, &digest.short(), &[]))
        }
        BaseSource::Registry(name) => {
            let reference: oci_client::Reference = name.parse().ok()?;
            let repository = format!("{}/{}", reference.registry(), reference.repository());
            let mut qualifiers = vec![("repository_url", &*repository)];
            qualifiers.extend(reference.tag().map(|tag| ("tag", tag)));
            (
                repository.clone(),
                purl("oci", repository.rsplit('/').next()?, &digest.to_string(), &qualifiers),
            )
        }
    };
    Some(Component {
        kind: "container",
        name,
        version: Some(digest.to_string()),
        purl,
        sha256: None,
    })
}

fn deb(
    package @ Package { version, file, .. }: &Package,
    distro: Distro,
    lock: &Lock,
) -> Component {
    let arch = match file.name().ends_with("_all.deb") {
        true => "all".to_owned(),
        false => package.foreign_arch().map_or_else(|| lock.arch().to_string(), str::to_owned),
    };
    let name = package.plain_name();
    let mut qualifiers = vec![("arch", &*arch), ("distro", distro.codename())];
    if let Repository::Other(url) = &file.repository {
        qualifiers.push(("repository_url", url.as_str()));
    }
    let purl = purl(&format!("deb/{}", vendor_of(distro)), name, version, &qualifiers);
    Component {
        kind: "library",
        name: name.to_owned(),
        version: Some(version.clone()),
        purl,
        sha256: Some(file.sha256),
    }
}

fn vendor_of(distro: Distro) -> String {
    distro.to_string().split(':').next().unwrap_or_default().to_owned()
}

/// Returns a package URL. `qualifiers` must be sorted by key.
fn purl(kind: &str, name: &str, version: &str, qualifiers: &[(&str, &str)]) -> String {
    let encode = |text: &str| utf8_percent_encode(text, ENCODED).to_string();
    let mut purl = format!("pkg:{kind}/{}", encode(name));
    purl.extend((!version.is_empty()).then(|| format!("@{}", encode(version))));
    for (index, (key, value)) in qualifiers.iter().enumerate() {
        purl += &format!("{}{key}={}", if index == 0 { '?' } else { '&' }, encode(value));
    }
    purl
}
