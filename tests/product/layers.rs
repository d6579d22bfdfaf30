//! The rules of `docs/architecture.md` that the compiler does not keep.

use std::fs;
use std::path::Path;

fn sources(path: &Path) -> Vec<(String, String)> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).map(|text| (path.display().to_string(), text)).into_iter().collect(),
    }
}

#[test]
fn a_module_imports_only_from_those_above_it_and_keeps_to_its_own_tools() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let list = fs::read_to_string(root.join("lib.rs")).unwrap();
    let modules: Vec<&str> = list.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert_eq!(modules.len(), fs::read_dir(&root).unwrap().count() - 2);
    for (place, module) in modules.iter().enumerate() {
        let mut forbidden: Vec<String> = modules[place + 1..].iter().map(|below| format!("crate::{below}")).collect();
        for (owner, tool) in [("store", "rusqlite"), ("sandbox", "unsafe_code")] {
            forbidden.extend((*module != owner).then(|| tool.to_owned()));
        }
        if matches!(*module, "domain" | "policy") {
            forbidden.extend(["std::fs", "std::io", "std::process", "std::env"].map(String::from));
        }
        for (file, text) in [root.join(module), root.join(format!("{module}.rs"))].iter().flat_map(|path| sources(path))
        {
            let grouped =
                text.lines().filter_map(|line| line.strip_prefix("use crate::{")).flat_map(|names| names.split(", "));
            let text = grouped.fold(text.clone(), |text, name| text + "crate::" + name + "\n");
            forbidden.iter().for_each(|name| assert!(!text.contains(name), "{file} uses {name}"));
        }
    }
}
