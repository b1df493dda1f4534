//! The available packages, indexed by name and by the names that they provide.

use std::collections::{BTreeSet, HashMap};

use super::Package;
use super::relation::{self, Relation};

/// A package's position in an `Index`.
pub type Id = usize;

#[derive(Clone, Default)]
pub struct Index {
    /// The distribution's suites that the mirror served.
    pub suites: BTreeSet<String>,
    packages: Vec<Package>,
    /// The versions of each name, the candidate first.
    named: HashMap<String, Vec<Id>>,
    providers: HashMap<String, Vec<Id>>,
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
            self.add(Package { priority: Self::KEPT, ..package.clone() });
        }
    }

    fn add(&mut self, package: Package) {
        let id = self.packages.len();
        for provided in relation::each(&package.provides) {
            self.providers.entry(provided.name.to_owned()).or_default().push(id);
        }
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
        self.options(group).first().map(|id| &self[*id])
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

    /// Returns the packages that satisfy a relation, in the order in which apt tries them: first the
    /// packages with that name, then the providers by importance.
    pub(super) fn matching(&self, relation: Relation) -> Vec<Id> {
        let mut providers = self.providers.get(relation.name).cloned().unwrap_or_default();
        providers.sort_by(|left, right| {
            let key = |package: &Package| {
                (package.priority != Self::KEPT, !package.essential, package.rank)
            };
            let (left, right) = (&self[*left], &self[*right]);
            key(left)
                .cmp(&key(right))
                .then(left.name.cmp(&right.name))
                .then_with(|| left.preference(right))
        });
        let all = self.versions(relation.name).iter().copied().chain(providers);
        all.filter(|id| self[*id].satisfies(relation)).collect()
    }

    /// Returns the packages that satisfy any of a group's alternatives. Packages from an earlier lock
    /// come first. As in apt, any alternative's candidate comes before an older version.
    pub(super) fn options(&self, group: &str) -> Vec<Id> {
        let mut options: Vec<Id> =
            relation::alternatives(group).flat_map(|it| self.matching(it)).collect();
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
