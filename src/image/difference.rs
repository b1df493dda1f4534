//! Compares two locks or two images, by flattening each into a list of facts.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use serde::Serialize;
use serde_json::Value;

use super::Lock;
use super::input::PinnedInput;
use crate::apt::Package;
use crate::config::{Arch, Image, Location};
use crate::store::Digest;
use crate::{redact, ui};

/// Maps each subject, such as a package or a path, to a summary for the user. An optional hash detects
/// the changes that the summary does not show.
#[derive(Clone, Default)]
pub struct Facts(BTreeMap<String, (String, Option<Digest>)>);

#[derive(Debug, Serialize)]
pub struct Difference {
    pub subject: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Facts {
    pub fn of_lock(lock: &Lock) -> Self {
        let mut facts = Self::of_definition(&lock.image, &lock.inputs);
        facts.add_packages("package", &lock.packages);
        for (number, packages) in lock.layers_of_packages().enumerate().skip(1) {
            let names = Digest::of_value(&Vec::from_iter(packages.iter().map(|it| &it.name)));
            facts.add(
                format!("added layer {number}"),
                ui::count(packages.len(), "package"),
                Some(names),
            );
        }
        for (name, root) in &lock.roots {
            facts.add_packages(&format!("{name} package"), &root.packages);
        }
        if let Some(base) = &lock.base {
            let layers = ui::count(base.layers.len(), "layer");
            let summary = base.digest.map_or(layers, |digest| digest.to_string());
            facts.add(
                "base image".to_owned(),
                summary,
                Some(Digest::of_value(&(base.blobs(), &base.env))),
            );
            for (name, version) in &base.packages {
                facts.add(format!("base package {name}"), version, None);
            }
        }
        if let Some(python) = &lock.python {
            facts.add(
                "pip that installs the wheels".to_owned(),
                python.pip.file.version(),
                Some(python.pip.blob.sha256),
            );
        }
        for wheel in lock.python.iter().flat_map(|python| &python.wheels) {
            facts.add(
                format!("wheel {}", wheel.file.project()),
                wheel.file.version(),
                Some(wheel.blob.sha256),
            );
        }
        for (key, checkout) in &lock.checkouts {
            facts.add(format!("git {key}"), &checkout.commit, Some(checkout.blob.sha256));
        }
        for (number, stage) in (1..).zip(&lock.stages) {
            let of_stage = Self::of_lock(stage).0.into_iter();
            facts.0.extend(
                of_stage.map(|(subject, fact)| (format!("stage {number}: {subject}"), fact)),
            );
        }
        for (host, packages) in &lock.installer {
            facts.add_packages(&format!("{host} installer package"), packages);
        }
        facts
    }

    /// Returns the facts of an image's definition and of its input files.
    pub(super) fn of_definition(image: &Image, inputs: &BTreeMap<Location, PinnedInput>) -> Self {
        let mut facts = Self::default();
        // Packages and SDKs are keyed by name, so that adding one does not renumber the rest.
        let rest = Image { packages: vec![], rocm: vec![], cuda: vec![], ..image.clone() };
        facts.add_values("", &serde_json::json!(rest));
        for request in &image.packages {
            let version = request.version.as_deref().unwrap_or("any version");
            facts.add(format!("packages.{}", request.name), version, None);
        }
        for sdk in image.sdks() {
            facts.add_values(&sdk.name(), &serde_json::json!(sdk.keys));
        }
        let order: Vec<String> = image.sdks().map(|sdk| sdk.name()).collect();
        if order.len() > 1 {
            facts.add("SDK layers".to_owned(), order.join(", "), None);
        }
        for (location, input) in inputs {
            let mode = if input.executable { ", executable" } else { "" };
            let summary = format!("{} bytes{mode}", input.blob.size);
            facts.add(format!("input {location}"), summary, Some(input.blob.sha256));
        }
        facts
    }

    pub fn add(&mut self, subject: String, summary: impl ToString, hash: Option<Digest>) {
        self.0.insert(subject, (summary.to_string(), hash));
    }

    /// Removes the facts about `path` and about every path below it.
    pub(super) fn remove_tree(&mut self, path: &str) {
        // `0` is the character after `/`.
        self.0.extract_if(format!("{path}/")..format!("{path}0"), |_, _| true).for_each(drop);
        self.0.remove(path);
    }

    pub fn and(mut self, others: Self) -> Self {
        self.0.extend(others.0);
        self
    }

    /// Adds a fact for each leaf of `value`. The subject is the dotted path of keys to the leaf.
    pub fn add_values(&mut self, subject: &str, value: &Value) {
        let under =
            |key: &dyn Display| format!("{subject}.{key}").trim_start_matches('.').to_owned();
        match value {
            Value::Null => {}
            Value::Object(table) => {
                table.iter().for_each(|(key, it)| self.add_values(&under(key), it))
            }
            Value::Array(list) => {
                (1..).zip(list).for_each(|(n, it)| self.add_values(&under(&n), it))
            }
            Value::String(text)
                if redact::is_secret_variable(
                    subject.rsplit('.').next().unwrap_or_default(),
                    text,
                ) =>
            {
                self.add(subject.to_owned(), "a credential", Some(Digest::of(text.as_bytes())));
            }
            Value::String(text) => self.add(subject.to_owned(), text, None),
            other => self.add(subject.to_owned(), other, None),
        }
    }

    fn add_packages(&mut self, kind: &str, packages: &[Package]) {
        for Package { name, version, file, .. } in packages {
            self.add(format!("{kind} {name}"), version, Some(file.sha256));
        }
    }
}

impl Lock {
    /// Returns whether the lock matches the image's definition. Local inputs may be large, so they are
    /// not compared.
    pub fn matches_image(&self, image: &Image, host: Arch) -> bool {
        let facts = |image: &Image| Facts::of_definition(image, &BTreeMap::new());
        differences(&facts(&self.image), &facts(&self.with_locked_families(&image.canonical(host))))
            .is_empty()
    }
}

pub fn differences(Facts(old): &Facts, Facts(new): &Facts) -> Vec<Difference> {
    let compare = |subject: &String| {
        let sides = [old.get(subject), new.get(subject)];
        let has_same_summary = sides[0].map(|it| &it.0) == sides[1].map(|it| &it.0);
        let [old, new] = sides.map(|side| match side? {
            (summary, Some(hash)) if has_same_summary => {
                Some(format!("{summary} ({})", hash.short()))
            }
            (summary, _) => Some(summary.clone()),
        });
        (sides[0] != sides[1]).then(|| Difference { subject: subject.clone(), old, new })
    };
    old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(compare).collect()
}

impl Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |text: &String| ui::sanitize_line(&text.replace('\n', "; "));
        let subject = plain(&self.subject);
        match (self.old.as_ref().map(plain), self.new.as_ref().map(plain)) {
            (Some(old), Some(new)) => write!(formatter, "~ {subject}: {old} -> {new}"),
            (Some(old), None) => write!(formatter, "- {subject}: {old}"),
            (None, new) => write!(formatter, "+ {subject}: {}", new.unwrap_or_default()),
        }
    }
}
