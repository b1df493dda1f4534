//! Chooses packages as apt does, and backtracks where apt's first choice fails.
//!
//! An attempt takes the first option of each dependency, depth first. A failed attempt yields a set of
//! packages that cannot all be installed, and later attempts avoid that set. Every set is new, so the
//! search terminates. An empty set means that there is no solution.

use std::collections::{BTreeSet, HashMap};

use super::index::Id;
use super::relation::{self, Relation};
use super::{Index, Package};
use crate::config::Request;
use crate::error::Error;
use crate::ui;

const MAX_ATTEMPTS: usize = 2000;

#[derive(Debug)]
pub struct Unresolved {
    /// The requested package whose chain of dependencies failed.
    pub request: String,
    pub error: Error,
}

/// Packages that cannot all be installed, and the first reason found.
#[derive(Clone)]
struct Incompatibility {
    packages: BTreeSet<Id>,
    request: String,
    reason: String,
}

/// Returns the requested packages and all of their dependencies, sorted by name.
pub fn resolve(index: &Index, requests: &[Request]) -> Result<Vec<Package>, Unresolved> {
    let roots = requests.iter().map(|request| {
        options_for(index, request)
            .map_err(|error| Unresolved { request: request.name.clone(), error })
    });
    let roots = roots.collect::<Result<Vec<_>, _>>()?;

    let mut incompatibilities = Vec::new();
    loop {
        let mut attempt = Attempt {
            index,
            incompatibilities: &incompatibilities,
            chosen: HashMap::new(),
            parents: HashMap::new(),
            banned: HashMap::new(),
        };
        match attempt.run(&roots) {
            Ok(()) => {
                let mut packages: Vec<Package> =
                    attempt.chosen.values().map(|id| index[*id].clone()).collect();
                packages.sort_by(|left, right| left.name.cmp(&right.name));
                return Ok(packages);
            }
            Err(incompatibility)
                if incompatibility.packages.is_empty()
                    || incompatibilities.len() == MAX_ATTEMPTS =>
            {
                let error = Error::input(format!(
                    "these packages cannot be installed: {}",
                    incompatibility.reason
                ));
                return Err(Unresolved { request: incompatibility.request, error });
            }
            Err(incompatibility) => incompatibilities.push(incompatibility),
        }
    }
}

fn options_for(index: &Index, Request { name, version }: &Request) -> Result<Vec<Id>, Error> {
    let versions = index.versions(name);
    if versions.is_empty() {
        let (plain_name, arch) = relation::split_qualifier(name);
        let bound = version.as_deref().map(|it| ("=", it));
        let relation = Relation { name: plain_name, qualifier: None, bound };
        let providers = index.matching(relation, |it| it.foreign_arch() == arch);
        let names: BTreeSet<&str> = providers.iter().map(|id| &*index[*id].name).collect();
        return match names.len() {
            0 => Err(Error::input(format!("there is no package called `{name}`"))
                .hint_if(ui::suggestion(name, index.names()))),
            1 => Ok(providers),
            _ => Err(Error::input(format!("`{name}` is a virtual package"))
                .hint(format!("choose among {}", ui::list(names)))),
        };
    }
    let Some(version) = version else { return Ok(versions.to_vec()) };
    let is_pinned = |id: &Id| relation::compare_versions(&index[*id].version, version).is_eq();
    let pinned: Vec<Id> = versions.iter().copied().filter(is_pinned).collect();
    if pinned.is_empty() {
        let known: BTreeSet<&str> = versions.iter().map(|id| &*index[*id].version).collect();
        return Err(Error::input(format!("there is no version {version} of `{name}`"))
            .hint(format!("the repositories have {}", ui::list(known))));
    }
    Ok(pinned)
}

struct Attempt<'a> {
    index: &'a Index,
    incompatibilities: &'a [Incompatibility],
    chosen: HashMap<&'a str, Id>,
    /// Maps each chosen package to the package that needed it, or to `None` for a request.
    parents: HashMap<Id, Option<Id>>,
    /// Maps each excluded package to the chosen package that conflicts with it.
    banned: HashMap<Id, Id>,
}

impl<'a> Attempt<'a> {
    /// Like apt, chooses every requested package before any dependency. So if a dependency has
    /// alternatives and one of them was requested, the requested package satisfies the dependency.
    fn run(&mut self, roots: &[Vec<Id>]) -> Result<(), Incompatibility> {
        let mut fresh = Vec::new();
        for options in roots {
            fresh.extend(self.choose(None, "", options)?);
        }
        for root in fresh {
            let mut pending: Vec<(Id, &str)> = self.needs(root).collect();
            while let Some((parent, group)) = pending.pop() {
                let options = self.index.options(group, self.index[parent].foreign_arch());
                if let Some(id) = self.choose(Some(parent), group, &options)? {
                    pending.extend(self.needs(id));
                }
            }
        }
        Ok(())
    }

    /// Returns a package's dependencies in reverse order, for pushing onto a stack.
    fn needs(&self, id: Id) -> impl Iterator<Item = (Id, &'a str)> + use<'a> {
        let groups: Vec<&str> = self.index[id].dependencies().collect();
        groups.into_iter().rev().map(move |group| (id, group))
    }

    /// Chooses the first option that is not ruled out. Returns `None` if an option was already chosen.
    fn choose(
        &mut self,
        parent: Option<Id>,
        group: &str,
        options: &[Id],
    ) -> Result<Option<Id>, Incompatibility> {
        if options.iter().any(|id| self.parents.contains_key(id)) {
            return Ok(None);
        }
        let mut causes = Vec::new();
        for &id in options {
            match self.ruled_out_by(parent, group, id) {
                Some(cause) => causes.push(cause),
                None => {
                    self.chosen.insert(&self.index[id].name, id);
                    self.parents.insert(id, parent);
                    self.banned.extend(self.conflicting(id).map(|conflict| (conflict, id)));
                    return Ok(Some(id));
                }
            }
        }
        let packages =
            causes.iter().flat_map(|it| it.packages.iter().copied()).chain(parent).collect();
        let first = causes.into_iter().next().unwrap_or_else(|| self.missing(parent, group));
        Err(Incompatibility { packages, ..first })
    }

    /// Returns the chosen packages that rule out `id`, if there are any.
    fn ruled_out_by(&self, parent: Option<Id>, group: &str, id: Id) -> Option<Incompatibility> {
        let package = &self.index[id];
        let mut chain = self.chain(parent);
        if let Some(&other) = self.chosen.get(&*package.name) {
            let requirement = match parent {
                Some(_) => format!("{} needs `{group}`", chain.join(" -> ")),
                None => format!("version {} of {} is asked for", package.version, package.name),
            };
            let (held, version) =
                (self.chain(Some(other)).join(" -> "), &self.index[other].version);
            chain.push(&package.name);
            let reason = format!("{requirement}, but {held} is at {version}");
            return Some(Incompatibility {
                packages: [other].into(),
                request: chain[0].to_owned(),
                reason,
            });
        }
        let conflict = self.conflicting(id).find(|conflict| self.parents.contains_key(conflict));
        if let Some(conflict) = conflict.or(self.banned.get(&id).copied()) {
            chain.push(&package.name);
            let reason = format!(
                "{} conflicts with {}{}",
                chain.join(" -> "),
                self.chain(Some(conflict)).join(" -> "),
                package
                    .clash_with(&self.index[conflict])
                    .map_or(String::new(), |it| format!(": {it}"))
            );
            return Some(Incompatibility {
                packages: [conflict].into(),
                request: chain[0].to_owned(),
                reason,
            });
        }
        let would_complete = |incompatibility: &&Incompatibility| {
            incompatibility.packages.contains(&id)
                && incompatibility
                    .packages
                    .iter()
                    .all(|it| *it == id || self.parents.contains_key(it))
        };
        let mut incompatibility = self.incompatibilities.iter().find(would_complete)?.clone();
        incompatibility.packages.remove(&id);
        Some(incompatibility)
    }

    /// Returns the packages that `id` conflicts with. A package may both provide and conflict with a
    /// virtual package, so `Conflicts` and `Breaks` are not applied to packages that have the same name
    /// as `id`. Such a package is returned only if the Multi-Arch rules forbid installing it together
    /// with `id`.
    fn conflicting(&self, id: Id) -> impl Iterator<Item = Id> + use<'a> {
        let (index, package) = (self.index, &self.index[id]);
        let matching = relation::each(&package.conflicts).flat_map(|relation| {
            index.matching(relation, |other| other.fits_conflict(relation.qualifier))
        });
        let namesakes = index.versions_for_any_arch(package.plain_name()).into_iter();
        matching
            .filter(move |other| index[*other].plain_name() != package.plain_name())
            .chain(namesakes.filter(move |other| package.clash_with(&index[*other]).is_some()))
    }

    fn missing(&self, parent: Option<Id>, group: &str) -> Incompatibility {
        let chain = self.chain(parent);
        let from = parent.and_then(|id| self.index[id].foreign_arch());
        let versions = relation::alternatives(group).flat_map(|need| {
            let versions = self.index.versions_for_any_arch(need.name).into_iter();
            versions.filter(move |id| self.index[*id].fits_dependency(need.qualifier, from))
        });
        let known: BTreeSet<&str> = versions.map(|id| &*self.index[id].version).collect();
        let found = match known.is_empty() {
            true => match from {
                Some(arch) => format!("which no repository has for {arch}"),
                None => "which no repository has".to_owned(),
            },
            false => format!("but the repositories have only {}", ui::list(known)),
        };
        let reason = format!("{} needs `{group}`, {found}", chain.join(" -> "));
        Incompatibility {
            packages: BTreeSet::new(),
            request: chain.first().copied().unwrap_or_default().to_owned(),
            reason,
        }
    }

    /// Returns the chain of package names from a request to `last`.
    fn chain(&self, last: Option<Id>) -> Vec<&'a str> {
        let upward = std::iter::successors(last, |id| self.parents[id]);
        let mut names: Vec<&str> = upward.map(|id| &*self.index[id].name).collect();
        names.reverse();
        names
    }
}
