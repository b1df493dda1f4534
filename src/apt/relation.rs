//! Relations between packages, as Debian Policy 7.1 writes them: `a (>= 1) | b:any, c`.

use std::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Relation<'a> {
    pub name: &'a str,
    /// The word after the colon: `any`, `native` or an architecture.
    pub qualifier: Option<&'a str>,
    /// An operator and a version.
    pub bound: Option<(&'a str, &'a str)>,
}

/// Splits a field at its commas. Each group is a choice among alternatives.
pub fn groups(field: &str) -> impl Iterator<Item = &str> {
    field.split(',').map(str::trim).filter(|group| !group.is_empty())
}

pub fn alternatives(group: &str) -> impl Iterator<Item = Relation<'_>> {
    group.split('|').map(Relation::parse)
}

pub fn alternative_names(group: &str) -> impl Iterator<Item = &str> {
    alternatives(group).map(|relation| relation.name)
}

/// Parses a field that has no alternatives, such as `Provides` or `Conflicts`.
pub fn each(field: &str) -> impl Iterator<Item = Relation<'_>> {
    groups(field).map(Relation::parse)
}

/// Splits a name such as `libc6:i386` at its colon.
pub fn split_qualifier(name: &str) -> (&str, Option<&str>) {
    name.split_once(':').map_or((name, None), |(name, qualifier)| (name, Some(qualifier)))
}

impl<'a> Relation<'a> {
    fn parse(text: &'a str) -> Self {
        let (name, bound) = text.split_once('(').map_or((text, None), |(name, bound)| {
            let bound = bound.trim().trim_end_matches(')');
            let (operator, version) =
                bound.split_at(bound.len() - bound.trim_start_matches(['<', '=', '>']).len());
            (name, Some((operator, version.trim())))
        });
        let (name, qualifier) = split_qualifier(name.trim());
        Self { name, qualifier, bound }
    }

    pub fn allows(&self, version: &str) -> bool {
        self.bound.is_none_or(|(operator, bound)| {
            let order = compare_versions(version, bound);
            match operator {
                "<<" => order.is_lt(),
                "<=" | "<" => order.is_le(),
                ">=" | ">" => order.is_ge(),
                ">>" => order.is_gt(),
                _ => order.is_eq(),
            }
        })
    }
}

/// Compares two Debian versions. If either version is invalid, they are compared as text.
pub fn compare_versions(left: &str, right: &str) -> Ordering {
    match (left.parse::<debversion::Version>(), right.parse()) {
        (Ok(left), Ok(right)) => left.cmp(&right),
        _ => left.cmp(right),
    }
}
