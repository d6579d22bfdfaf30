//! The numbers by which the store identifies its records. Each has a type of its own, so that they cannot be mixed up.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// The default value, zero, stands for a record that has not been stored yet.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub i64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    };
}

id_type!(
    /// A task's number in the store. Users know a task by its `id` instead, which is unique only within its project.
    TaskKey
);
id_type!(
    /// A run's number in the store. Users know a run as `TASK.N` instead.
    RunKey
);
id_type!(
    /// The number of a gate, which users give to `checkrein approve`.
    GateId
);
id_type!(
    /// The number of a request for an action, which users give to `checkrein resolve`.
    ActionId
);
id_type!(
    /// The number of an operation on a change.
    OperationId
);
