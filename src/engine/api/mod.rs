//! The methods and handles of the engine's API. They hold no logic of their own: each calls the feature that it belongs
//! to.

pub mod background;
pub mod changes;
pub mod controls;
mod evidence;
mod forge;
mod knowledge;
mod landing;
mod live;
pub mod subscription;
pub mod tasks;
pub mod terminal;
