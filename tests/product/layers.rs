//! The rules of `docs/architecture.md` that the compiler does not enforce. The sources are parsed, so a rule holds however
//! an import is written, and a word in a comment or a string does not break it.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};

/// Collects every path that a file names, with `crate`, `super` and `self` resolved to `crate::…`.
struct PathCollector {
    module: Vec<String>,
    paths: Vec<Vec<String>>,
}

impl PathCollector {
    fn add(&mut self, segments: Vec<String>) {
        let supers = segments.iter().take_while(|segment| *segment == "super").count();
        if supers > 0 {
            self.paths.push([&self.module[..self.module.len() - supers], &segments[supers..]].concat());
        } else if segments[0] == "self" {
            self.paths.push([&self.module[..], &segments[1..]].concat());
        } else {
            self.paths.push(segments);
        }
    }

    fn add_use_tree(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.add_use_tree(&with(&path.ident), &path.tree),
            syn::UseTree::Name(name) => self.add(with(&name.ident)),
            syn::UseTree::Rename(rename) => self.add(with(&rename.ident)),
            syn::UseTree::Glob(_) => self.add(prefix.to_vec()),
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.add_use_tree(prefix, item);
                }
            }
        }
    }

    /// The arguments of a macro or an attribute are not parsed, so paths are read from their tokens.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let mut path: Vec<String> = Vec::new();
        let mut colons = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) if colons == 2 => path.push(name.to_string()),
                other => {
                    if !path.is_empty() {
                        self.add(std::mem::take(&mut path));
                    }
                    match other {
                        TokenTree::Ident(name) => path.push(name.to_string()),
                        TokenTree::Group(group) => self.add_tokens(group.stream()),
                        _ => {}
                    }
                }
            }
            colons = 0;
        }
        if !path.is_empty() {
            self.add(path);
        }
    }
}

impl Visit<'_> for PathCollector {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use_tree(&[], &item.tree);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.module.push(item.ident.to_string());
        visit::visit_item_mod(self, item);
        self.module.pop();
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        self.add_tokens(tokens.clone());
    }
}

/// Returns the broken rules of one file. `module` is its path below the crate, and `layers` lists the top-level modules.
fn violations(layers: &[String], module: &[&str], source: &str) -> Vec<String> {
    let own_path = ["crate"].iter().chain(module).map(|name| name.to_string()).collect();
    let mut collector = PathCollector { module: own_path, paths: Vec::new() };
    collector.visit_file(&syn::parse_file(source).unwrap());

    let layer_of = |name: &str| layers.iter().position(|layer| layer == name);
    let is_pure = matches!(module[0], "domain" | "describe" | "policy");
    let is_front_end = matches!(module[0], "cli" | "console");
    let mut broken = Vec::new();
    for path in &collector.paths {
        let segments: Vec<&str> = path.iter().map(String::as_str).collect();
        let rule = match segments[..] {
            ["crate", layer, ..] if layer_of(layer) > layer_of(module[0]) => "imports from a later module",
            ["crate", "os", "socket" | "message" | "flag" | "lock", ..] if is_front_end => "does IPC in a front end",
            ["rusqlite", ..] if !module.starts_with(&["engine", "store"]) => "uses SQL outside the store",
            ["unsafe_code"] if module[0] != "sandbox" => "allows unsafe code outside the sandbox",
            ["std", "fs" | "io" | "process" | "env", ..] if is_pure => "does I/O in a pure module",
            ["ratatui" | "crossterm", ..] if is_pure || module[0] == "engine" => "draws outside a front end",
            _ => continue,
        };
        broken.push(format!("{rule}: {}", path.join("::")));
    }
    broken
}

fn source_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(source_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

fn source_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Returns the modules that a file declares, each with whether it is private.
fn declared_modules(file: &str) -> Vec<(String, bool)> {
    let parsed = syn::parse_file(&fs::read_to_string(source_root().join(file)).unwrap()).unwrap();
    let declared = parsed.items.iter().filter_map(|item| match item {
        syn::Item::Mod(module) => Some((module.ident.to_string(), matches!(module.vis, syn::Visibility::Inherited))),
        _ => None,
    });
    declared.collect()
}

fn layers() -> Vec<String> {
    declared_modules("lib.rs").into_iter().map(|(name, _)| name).collect()
}

#[test]
fn every_source_file_keeps_to_its_layer() {
    let layers = layers();
    let files = source_files(&source_root());
    assert!(files.len() > 100);
    for file in files {
        let relative = file.strip_prefix(source_root()).unwrap().with_extension("");
        let module: Vec<&str> =
            relative.iter().map(|name| name.to_str().unwrap()).filter(|name| *name != "mod").collect();
        if !matches!(module[..], ["lib" | "main"]) {
            let broken = violations(&layers, &module, &fs::read_to_string(&file).unwrap());
            assert!(broken.is_empty(), "{}: {broken:#?}", file.display());
        }
    }
}

#[test]
fn every_module_of_the_engine_is_private() {
    let modules = declared_modules("engine/mod.rs");
    assert!(modules.iter().any(|(name, _)| name == "store"));
    assert!(modules.iter().all(|(_, is_private)| *is_private), "{modules:?}");
}

#[test]
fn a_broken_rule_is_found_however_it_is_written() {
    let layers = layers();
    for source in [
        "use crate::engine::Engine;",
        "use crate::{\n error::Error,\n engine::{self},\n};",
        "use super::super::cli as front_end;",
        "mod tests { use super::super::super::engine::*; }",
        "fn f() { println!(\"{}\", crate::console::NAME); }",
        "use std::{fmt, fs};",
        "fn f() -> rusqlite::Result<()> { todo!() }",
        "#[allow(unsafe_code)] fn f() {}",
    ] {
        assert_eq!(violations(&layers, &["domain", "task"], source).len(), 1, "{source}");
    }
    let harmless = "use crate::error::Error; /** Not crate::engine or std::fs. */ const NAME: &str = \"rusqlite\";";
    assert_eq!(violations(&layers, &["domain", "task"], harmless), Vec::<String>::new());
}
