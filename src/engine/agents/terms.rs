//! The notice that a provider's terms may not allow the gateway to carry a subscription's login.

use std::fs::File;
use std::io::ErrorKind;

use crate::config::paths::Paths;
use crate::domain::agent::ModelEndpoint;

pub const WARNING: &str = "the provider's terms may not allow another program to carry a subscription's login or token";

/// Returns the notice, unless the user has had it for this endpoint's API before.
pub fn take_notice(paths: &Paths, endpoint: &ModelEndpoint) -> Option<String> {
    // If the record cannot be written, the user merely gets the notice again.
    let record = File::create_new(paths.state.join(format!("terms-notice-{}", endpoint.api)));
    let is_first = !record.is_err_and(|error| error.kind() == ErrorKind::AlreadyExists);
    is_first.then(|| {
        format!(
            "{WARNING}, as checkrein does here. With login = \"agent\" under [providers.{}], the agent signs in by itself",
            endpoint.provider
        )
    })
}
