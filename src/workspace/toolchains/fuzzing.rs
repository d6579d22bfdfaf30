//! The fuzz target for the settings files of toolchains.

use super::settings::clean;
use crate::domain::toolchain::{SettingsFile, SettingsSyntax};
use crate::fuzz::FuzzTarget;

pub const TOOL_SETTINGS: FuzzTarget =
    FuzzTarget { name: "tool_settings", seeds: tool_settings_seeds, check: check_tool_settings };

fn tool_settings_seeds() -> Vec<Vec<u8>> {
    let seeds: &[&[u8]] =
        &[b"<a b='c'><d/>e&amp;<![CDATA[f]]></a>", b"[a]\nb = https://c:d@e/?f\\\n  g", b"a { b 'https://c/' } // d"];
    seeds.iter().map(|seed| seed.to_vec()).collect()
}

/// No setting gets through an empty list of allowed ones.
fn check_tool_settings(input: &[u8], _: usize) {
    for format in [SettingsSyntax::Lines, SettingsSyntax::Xml, SettingsSyntax::Script] {
        let file = SettingsFile { paths: Vec::new(), format, keep: Vec::new(), drop: Vec::new() };
        assert!(!clean(&file, &String::from_utf8_lossy(input)).is_ok_and(|clean| clean.has_settings));
    }
}
