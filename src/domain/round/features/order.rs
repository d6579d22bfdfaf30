//! Works out which features must pass before another may be built.

use std::collections::{BTreeSet, HashMap};

use super::feature::{Feature, without_zero_fraction};
use crate::domain::text;

/// Returns, for each feature, the positions in `features` of the unfinished features that it depends on. The error is
/// worded to follow the file's name.
pub fn unfinished_dependencies(features: &[Feature]) -> Result<Vec<BTreeSet<usize>>, String> {
    let mut positions = HashMap::new();
    for (position, feature) in features.iter().enumerate() {
        positions.extend(feature.other_names().map(|name| (name, position)));
    }
    // An id takes precedence over another feature's name.
    positions.extend(features.iter().enumerate().map(|(position, feature)| (feature.id.clone(), position)));
    let find = |name: String| {
        let whole = without_zero_fraction(&name);
        [name.clone(), whole.to_owned(), format!("{whole}.0")].iter().find_map(|name| positions.get(name).copied())
    };
    let unfinished = |feature: &Feature| {
        let named = feature.dependencies().filter_map(find);
        named.filter(|position| !features[*position].passes).collect()
    };
    let dependencies: Vec<BTreeSet<usize>> = features.iter().map(unfinished).collect();

    let mut waiting: BTreeSet<usize> = (0..features.len()).collect();
    let mut dependents = vec![Vec::new(); features.len()];
    for (position, needed) in dependencies.iter().enumerate() {
        for dependency in needed {
            dependents[*dependency].push(position);
        }
    }
    let mut missing: Vec<usize> = dependencies.iter().map(BTreeSet::len).collect();
    let mut ready: Vec<usize> = (0..features.len()).filter(|position| missing[*position] == 0).collect();
    while let Some(position) = ready.pop() {
        waiting.remove(&position);
        for dependent in &dependents[position] {
            missing[*dependent] -= 1;
            if missing[*dependent] == 0 {
                ready.push(*dependent);
            }
        }
    }
    if waiting.is_empty() {
        return Ok(dependencies);
    }
    let ids: Vec<_> = waiting.iter().map(|position| &features[*position].id).collect();
    Err(format!("has dependencies that form a circle, so these could never be built: {}", text::short_list(&ids)))
}
