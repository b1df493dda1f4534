//! Divides packages into stages, so that a package's Pre-Depends are configured before the package is
//! unpacked.

use super::index::Id;
use super::{Index, Package, relation};
use crate::error::{Error, Result};

/// A package above this size goes in stage 2 or later, unless stage 0 needs the package. dpkg can then
/// install smaller packages while the large package is downloaded.
const LARGEST_EARLY: u64 = 4 << 20;

/// Sets each package's stage, and sorts the packages by stage. Stage 0 is the Essential set and its
/// dependencies. Stage 0 is extracted before dpkg first runs, so the order within it does not matter.
/// A foreign package is never in stage 0, because dpkg must first be told about its architecture.
pub fn assign_stages(packages: &mut [Package]) -> Result<()> {
    let index = Index::new(packages.to_vec());
    let is_foreign = |id: Id| index[id].foreign_arch().is_some();
    // For each dependency of each package: the packages that satisfy it, and the minimum gap in stages.
    let needs: Vec<Vec<(Vec<Id>, u32)>> = (0..packages.len())
        .map(|id| {
            let options = |group| index.options(group, index[id].foreign_arch());
            let providers = |field| relation::groups(field).map(options);
            let before = providers(&index[id].pre_depends).map(|options| (options, 1));
            before.chain(providers(&index[id].depends).map(|options| (options, 0))).collect()
        })
        .collect();

    let first_stage =
        |package: &Package| match package.essential && package.foreign_arch().is_none() {
            true => 0,
            false => 1 + u32::from(package.file.size > LARGEST_EARLY),
        };
    let mut stages: Vec<u32> = packages.iter().map(first_stage).collect();
    let mut pending: Vec<Id> = (0..packages.len()).filter(|id| stages[*id] == 0).collect();
    while let Some(id) = pending.pop() {
        for (options, _) in &needs[id] {
            let first = options.iter().find(|it| !is_foreign(**it));
            if let Some(&first) = first.filter(|_| options.iter().all(|it| stages[*it] > 0)) {
                stages[first] = 0;
                pending.push(first);
            }
        }
    }

    let earliest = |stages: &[u32], id: Id| {
        let ready =
            |(options, gap): &(Vec<Id>, u32)| options.iter().map(|it| stages[*it] + gap).min();
        needs[id].iter().filter_map(ready).max().unwrap_or(0)
    };
    while let Some(id) =
        (0..stages.len()).find(|id| (1..earliest(&stages, *id)).contains(&stages[*id]))
    {
        stages[id] = earliest(&stages, id);
        if stages[id] as usize > stages.len() + 1 {
            let name = &packages[id].name;
            return Err(Error::input(format!("the Pre-Depends of `{name}` form a cycle")));
        }
    }

    packages.iter_mut().zip(stages).for_each(|(package, stage)| package.stage = stage);
    packages.sort_by(|left, right| (left.stage, &left.name).cmp(&(right.stage, &right.name)));
    Ok(())
}
