//! The secrets that this process knows of. They are masked in the evidence, the recordings and the log that it writes.

use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard};

use crate::policy::mask::Masker;

static MASKER: LazyLock<RwLock<Masker>> = LazyLock::new(RwLock::default);

/// Masks `secret` in everything that this process records from now on.
pub fn add_to_masker(secret: &str) {
    MASKER.write().unwrap_or_else(PoisonError::into_inner).add_secret(secret);
}

pub fn masker() -> RwLockReadGuard<'static, Masker> {
    MASKER.read().unwrap_or_else(PoisonError::into_inner)
}
