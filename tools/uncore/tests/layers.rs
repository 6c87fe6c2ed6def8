// SPDX-License-Identifier: GPL-2.0

//! Imports point one way, and the library needs nothing that only the command does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

type Imports = BTreeMap<String, BTreeSet<String>>;

/// Returns the code in `path`, or in all files below it, without tests.
fn code(path: &Path) -> String {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let before_tests = text.split("mod tests {").next().unwrap();
    if path.ends_with("tests.rs") {
        ""
    } else {
        before_tests
    }
    .into()
}

/// Returns the top-level modules that each one names.
fn imports(source: &str) -> Imports {
    let mut imports = Imports::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(source)).unwrap() {
        let path = entry.unwrap().path();
        let (module, code) = (path.file_stem().unwrap().to_str().unwrap(), code(&path));
        let lines = code
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        for rest in lines.flat_map(|line| line.split("crate::").skip(1)) {
            let named = rest
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .next()
                .unwrap();
            let is_module = path.with_file_name(format!("{named}.rs")).exists();
            assert!(is_module, "{module} imports crate::{rest}; name its module");
            let others = (named != module).then(|| named.into());
            imports.entry(module.into()).or_default().extend(others);
        }
    }
    imports
}

#[test]
fn each_module_imports_only_from_earlier_ones() {
    let library = "catalogue machine entry plan format source interval analysis lib";
    let command = "output parse run sink profile limit diagnose cli main";
    for (source, order) in [("../uncore-core/src", library), ("src", command)] {
        let rank = |module: &str| {
            let rank = order.split(' ').position(|other| other == module);
            rank.unwrap_or_else(|| panic!("{module} has no place in the order"))
        };
        let imports = imports(source);
        assert!(imports.len() > 5);
        for (module, imported) in &imports {
            for other in imported {
                assert!(rank(other) < rank(module), "{module} imports {other}");
            }
        }
    }
}

#[test]
fn the_library_has_no_argument_parser_terminal_or_server() {
    let arguments = "tree --offline --package uncore-core --edges normal --prefix none";
    let tree = Command::new(env!("CARGO"))
        .args(arguments.split(' '))
        .output()
        .unwrap();
    let crates = String::from_utf8(tree.stdout).unwrap();
    assert!(crates.contains("\npostcard "), "{crates}");
    for name in ["clap", "crossterm", "ratatui", "hyper", "tokio"] {
        assert!(!crates.contains(&format!("\n{name} ")), "{name}");
    }
}
