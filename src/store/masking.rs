//! The secrets that this process knows of, which are masked in all that it stores of a run.

use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::to_json;
use crate::error::Result;
use crate::policy::mask::Masker;

static MASKER: LazyLock<RwLock<Masker>> = LazyLock::new(RwLock::default);

pub fn learn(secret: &str) {
    MASKER.write().unwrap_or_else(PoisonError::into_inner).learn(secret);
}

pub fn masker() -> RwLockReadGuard<'static, Masker> {
    MASKER.read().unwrap_or_else(PoisonError::into_inner)
}

/// A secret that happens to be one of the format's own words is left, since the record must stay readable.
pub(super) fn masked_json<T: Serialize + DeserializeOwned>(record: &T) -> Result<String> {
    let (json, masker) = (to_json(record)?, masker());
    if masker.find(json.as_bytes()).is_empty() {
        return Ok(json);
    }
    let mut value: Value = serde_json::from_str(&json).unwrap_or_default();
    mask_texts(&mut value, &masker);
    Ok(if T::deserialize(&value).is_ok() { value.to_string() } else { json })
}

fn mask_texts(value: &mut Value, masker: &Masker) {
    match value {
        Value::String(text) => *text = masker.text(text),
        Value::Array(items) => items.iter_mut().for_each(|item| mask_texts(item, masker)),
        Value::Object(table) => table.values_mut().for_each(|item| mask_texts(item, masker)),
        _ => {}
    }
}
