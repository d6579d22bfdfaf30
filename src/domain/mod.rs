//! The data types and their state changes. Nothing here does I/O or draws anything.

/// Defines an enum whose variants each have one name, which is the same in files, JSON and messages.
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $text)] $variant),+
        }

        impl $name {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text),+
                }
            }
        }

        impl From<$name> for &'static str {
            fn from(value: $name) -> Self {
                value.name()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

pub mod action;
pub mod agent;
pub mod alarm;
pub mod candidate;
pub mod change;
pub mod event;
pub mod forge;
pub mod gate;
pub mod history;
mod id;
pub mod lesson;
pub mod model;
pub mod notification;
pub mod operation;
pub mod path;
pub mod queue;
pub mod review;
pub mod role;
pub mod round;
pub mod run;
pub mod stats;
pub mod task;
pub mod test_report;
pub mod text;
pub mod toolchain;

/// Tells serde to leave out a field that has its default value.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
