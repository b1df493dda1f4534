//! The available packages, indexed by name and by the names that they provide.

use std::collections::{BTreeSet, HashMap};

use super::Package;
use super::architecture::Architecture;
use super::relation::{self, Relation};
use crate::config::Arch;

/// A package's position in an `Index`.
pub type Id = usize;

#[derive(Clone, Default)]
pub struct Index {
    /// The distribution's suites that the mirror served.
    pub suites: BTreeSet<String>,
    packages: Vec<Package>,
    /// Maps each package name to its versions. The first version is the candidate, which apt would
    /// install.
    named: HashMap<String, Vec<Id>>,
    providers: HashMap<String, Vec<Id>>,
    /// The architectures of the foreign packages.
    foreign: BTreeSet<String>,
}

impl Index {
    /// The priority of a package from an earlier lock, which is higher than any repository's priority.
    const KEPT: i32 = i32::MAX;

    pub fn new(packages: Vec<Package>) -> Self {
        let mut index = Self::default();
        packages.into_iter().for_each(|package| index.add(package));
        index
    }

    /// Makes `packages` the first choice, even if no repository has them any more.
    pub fn keep<'a>(&mut self, packages: impl IntoIterator<Item = &'a Package>) {
        for package in packages {
            let architecture = match package.architecture.listed_for {
                Some(_) => package.architecture,
                None => self.architecture_like(package),
            };
            self.add(Package { priority: Self::KEPT, architecture, ..package.clone() });
        }
    }

    /// Returns the architecture fields for a package from a lock, which does not store those fields.
    /// The fields are copied from the same version in the repositories if possible, or else from the
    /// candidate.
    fn architecture_like(&self, package: &Package) -> Architecture {
        let mut versions = self.versions(&package.name).iter().map(|id| &self[*id]);
        let like = versions.find(|it| it.version == package.version);
        match like.or(self.candidate(&package.name)) {
            Some(like) => like.architecture,
            None if package.foreign_arch().is_some() => Architecture::default(),
            None => Architecture { listed_for: self.arch(), ..Architecture::default() },
        }
    }

    /// Returns the architecture for which the package lists were read.
    pub(super) fn arch(&self) -> Option<Arch> {
        self.packages.iter().find_map(|package| package.architecture.listed_for)
    }

    /// Returns one index with the packages of this index and the `foreign` packages.
    pub(super) fn with(&self, foreign: impl Iterator<Item = Package>) -> Self {
        let all = self.packages.iter().cloned().chain(foreign);
        let (kept, offered): (Vec<_>, Vec<_>) = all.partition(|it| it.priority == Self::KEPT);
        let mut index = Self::new(offered);
        index.keep(&kept);
        index
    }

    pub(super) fn packages(&self) -> &[Package] {
        &self.packages
    }

    fn add(&mut self, package: Package) {
        let id = self.packages.len();
        for provided in relation::each(&package.provides) {
            self.providers.entry(provided.name.to_lowercase()).or_default().push(id);
        }
        self.foreign.extend(package.foreign_arch().map(str::to_owned));
        let versions = self.named.entry(package.name.clone()).or_default();
        let place =
            versions.partition_point(|other| self.packages[*other].preference(&package).is_le());
        versions.insert(place, id);
        self.packages.push(package);
    }

    pub(super) fn versions(&self, name: &str) -> &[Id] {
        self.named.get(name).map_or(&[], Vec::as_slice)
    }

    /// The version that apt would install.
    pub fn candidate(&self, name: &str) -> Option<&Package> {
        self.versions(name).first().map(|id| &self[*id])
    }

    /// Returns the preferred package among those that satisfy a dependency.
    pub fn satisfier(&self, group: &str) -> Option<&Package> {
        self.options(group, None).first().map(|id| &self[*id])
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.named.keys().map(String::as_str)
    }

    /// The names whose candidates are Essential, sorted.
    pub fn essential(&self) -> Vec<&str> {
        let candidates = self.named.values().map(|versions| &self[versions[0]]);
        let mut names: Vec<&str> =
            candidates.filter(|it| it.essential).map(|it| &*it.name).collect();
        names.sort_unstable();
        names
    }

    /// Returns every version of `name`, for the native architecture and then for the foreign ones.
    pub(super) fn versions_for_any_arch(&self, name: &str) -> Vec<Id> {
        let foreign = self.foreign.iter().flat_map(|arch| self.versions(&format!("{name}:{arch}")));
        self.versions(name).iter().chain(foreign).copied().collect()
    }

    /// Returns the packages that satisfy a relation, in the order in which apt tries them: first the
    /// packages with that name, then the providers by importance. `fits` checks the architecture.
    pub(super) fn matching(&self, relation: Relation, fits: impl Fn(&Package) -> bool) -> Vec<Id> {
        let name = relation.name.to_lowercase();
        let mut providers = self.providers.get(&name).cloned().unwrap_or_default();
        providers.sort_by(|left, right| {
            let key = |package: &Package| {
                let is_foreign = package.foreign_arch().is_some();
                (package.priority != Self::KEPT, is_foreign, !package.essential, package.rank)
            };
            let (left, right) = (&self[*left], &self[*right]);
            key(left)
                .cmp(&key(right))
                .then(left.name.cmp(&right.name))
                .then_with(|| left.preference(right))
        });
        let all = self.versions_for_any_arch(&name).into_iter().chain(providers);
        all.filter(|id| self[*id].satisfies(relation, fits(&self[*id]))).collect()
    }

    /// Returns the packages that satisfy any of a group's alternatives. Packages from an earlier lock
    /// come first. As in apt, any alternative's candidate comes before an older version.
    /// `from` is the architecture of the package that has the dependency, if that package is foreign.
    pub(super) fn options(&self, group: &str, from: Option<&str>) -> Vec<Id> {
        let matching =
            |need: Relation| self.matching(need, |it| it.fits_dependency(need.qualifier, from));
        let mut options: Vec<Id> = relation::alternatives(group).flat_map(matching).collect();
        options.sort_by_key(|id| {
            let is_candidate =
                self.versions(&self[*id].name).iter().find(|it| self[**it].priority != Self::KEPT)
                    == Some(id);
            (self[*id].priority != Self::KEPT, !is_candidate)
        });
        options
    }
}

impl std::ops::Index<Id> for Index {
    type Output = Package;

    fn index(&self, id: Id) -> &Package {
        &self.packages[id]
    }
}
