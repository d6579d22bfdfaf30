//! The fuzz target for the feature list of a long task.

use super::FeatureList;
use crate::fuzz::FuzzTarget;

pub const FEATURE_LISTS: FuzzTarget =
    FuzzTarget { name: "feature_lists", seeds: feature_lists_seeds, check: check_feature_lists };

fn feature_lists_seeds() -> Vec<Vec<u8>> {
    let seeds: &[&[u8]] = &[
        br#"{"main":{"tasks":[{"id":1,"title":"a","status":"pending","dependencies":[2]},{"id":2,"name":"b"},]}}"#,
        br#"[{"description":"a","passes":true,"evidence":"x"}, /* b */ {"title":"b","done":false,"priority":1}]"#,
    ];
    seeds.iter().map(|seed| seed.to_vec()).collect()
}

/// A list is refused, or can be worked to its end.
fn check_feature_lists(bytes: &[u8], _: usize) {
    let Ok(list) = FeatureList::parse(bytes) else { return };
    assert_eq!(list.next().is_none(), list.passing().count() == list.features.len());
    assert_eq!(list.text_with_progress_from(&list), Ok(list.text.clone()));
}
