//! Masks secrets in records on their way into the store.
//!
//! Evidence is masked in full. A field that checkrein goes on to act on, such as a branch's name, a message, a path
//! or an answer, is called *data* here. It is stored as it was given, except in a gate's request, where the values
//! that are known to be secrets are still masked.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::to_json;
use crate::domain::gate::Gate;
use crate::domain::run::Run;
use crate::error::{ErrorContext, Result};
use crate::policy::mask::Masker;
use crate::secrets::masker;

/// The parts of a run's record that hold both evidence and data. Their fields are masked one by one.
const RUN_SECTIONS: [&str; 8] =
    ["", "/start", "/sync", "/observed", "/outcome", "/change", "/change/state", "/change/state/hold"];

/// The fields of a run's record that checkrein acts on, as JSON pointers. Every other field is evidence.
const RUN_DATA: [&str; 20] = [
    "/retry",
    "/round",
    "/start/commit",
    "/start/branch",
    "/start/built_on",
    "/start/continued_branch",
    "/start/from_branch",
    "/start/shown_refs",
    "/sync/committed_files",
    "/observed/history",
    "/change/prepared_branch",
    "/observed/approved_paths",
    "/observed/pending_cleanups",
    "/change/branches",
    "/change/draft",
    "/change/edited",
    "/change/flags",
    "/change/resolutions",
    "/change/reviews",
    "/change/state/hold/git_marker",
];

/// The fields of a gate's request that an approval acts on.
const REQUEST_DATA: [&str; 4] = ["covers", "paths", "document", "lesson"];

/// Encodes a record that is all evidence.
pub(super) fn masked_json<T: Serialize + DeserializeOwned>(record: &T) -> Result<String> {
    encode(record, |value, masker| {
        map_texts(value, &|text| masker.mask_text(text));
        Ok(())
    })
}

/// Encodes a run. `stored` reads the run as the store has it now. A field that has not changed is not masked again.
/// This process may know more secrets than the one that wrote the run's events, and the field must go on matching those
/// events.
pub(super) fn run_json(run: &Run, stored: impl FnOnce() -> Result<Run>) -> Result<String> {
    encode(run, |value, masker| {
        let stored = serde_json::to_value(stored()?).cannot("encode a record")?;
        mask_changed_fields("", value, &stored, masker);
        Ok(())
    })
}

fn mask_changed_fields(pointer: &str, value: &mut Value, stored: &Value, masker: &Masker) {
    if value == stored || RUN_DATA.contains(&pointer) {
        return;
    }
    match value {
        Value::Object(fields) if RUN_SECTIONS.contains(&pointer) => {
            for (name, field) in fields {
                mask_changed_fields(&format!("{pointer}/{name}"), field, &stored[name], masker);
            }
        }
        _ => map_texts(value, &|text| masker.mask_text(text)),
    }
}

/// Encodes a gate. The answer is the user's, and is not masked because it must reach the agent as it was given. The
/// request is the agent's, so it is masked. In its data fields, only the secrets that this process holds are masked,
/// and not text that merely looks like a secret.
pub(super) fn gate_json(gate: &Gate) -> Result<String> {
    encode(gate, |value, masker| {
        for (name, field) in value["request"].as_object_mut().into_iter().flatten() {
            let is_data = REQUEST_DATA.contains(&name.as_str());
            map_texts(field, &|text| if is_data { masker.mask_known_only(text) } else { masker.mask_text(text) });
        }
        Ok(())
    })
}

/// Encodes `record`, and calls `mask` if it contains any secret. The record stays unmasked if masking would make it
/// unreadable, which happens when a secret equals one of the format's own words.
fn encode<T: Serialize + DeserializeOwned>(
    record: &T,
    mask: impl FnOnce(&mut Value, &Masker) -> Result<()>,
) -> Result<String> {
    let json = to_json(record)?;
    let masker = masker();
    if masker.find(json.as_bytes()).is_empty() {
        return Ok(json);
    }
    let mut value: Value = serde_json::from_str(&json).cannot("encode a record")?;
    mask(&mut value, &masker)?;
    Ok(if T::deserialize(&value).is_ok() { value.to_string() } else { json })
}

/// Replaces every string in `value` with the result of `map`.
fn map_texts(value: &mut Value, map: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = map(text),
        Value::Array(items) => items.iter_mut().for_each(|item| map_texts(item, map)),
        Value::Object(table) => table.values_mut().for_each(|item| map_texts(item, map)),
        _ => {}
    }
}
