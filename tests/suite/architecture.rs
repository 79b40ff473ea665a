//! Holds the source to the layout that docs/architecture.md describes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

/// From the bottom up. Folders of one tier do not import each other, except in the top one.
const TIERS: [&str; 6] = [
    "types",
    "call",
    "dialect",
    "provider fleet",
    "classify retry fallback hedge limit breaker budget compact mend validate translate authorize observe tenant",
    "stack running health plugin config adapter testing tools decision",
];

/// Each module's code, without comments and re-exports.
fn modules(folder: &Path, prefix: &str, found: &mut BTreeMap<String, String>) {
    let left_out = Regex::new(r"//[^\n]*|pub use [^;]*;|(?s)#\[cfg\(test\)\].*").unwrap();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if path.is_dir() {
            modules(&path, &format!("{prefix}{name}::"), found);
        } else if path.extension().unwrap() == "rs" && name != "lib" {
            let module = format!("{prefix}{name}");
            let code = std::fs::read_to_string(&path).unwrap();
            found.insert(module, left_out.replace_all(&code, "").into_owned());
        }
    }
}

fn source() -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    modules(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        "",
        &mut found,
    );
    found
}

/// The files that each file names in a path.
fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let source = source();
    let path = Regex::new(r"\b(crate|super|self)::((?:\w+::)*)(\w+|\{[^}]*\})").unwrap();
    let owner = |mut path: String| loop {
        if let Some(file) = [path.clone(), format!("{path}::mod")]
            .into_iter()
            .find(|it| source.contains_key(it))
        {
            return file;
        }
        let (parent, _) = path
            .rsplit_once("::")
            .unwrap_or_else(|| panic!("`{path}` is imported from the root"));
        path = parent.to_owned();
    };
    let of_file = |(file, code): (&String, &String)| {
        let module = file.trim_end_matches("::mod");
        let mut named = BTreeSet::new();
        for found in path.captures_iter(code) {
            let base = match &found[1] {
                "crate" => String::new(),
                "self" => format!("{module}::"),
                _ => format!("{}::", module.rsplit_once("::").unwrap().0),
            };
            for item in found[3]
                .trim_matches(['{', '}'])
                .split(',')
                .map(str::trim)
                .filter(|it| !it.is_empty())
            {
                named.insert(owner(format!("{base}{}{item}", &found[2])));
            }
        }
        named.remove(file);
        (file.clone(), named)
    };
    source.iter().map(of_file).collect()
}

#[test]
fn imports_point_down_and_no_layer_imports_another() {
    let folder = |file: &str| file.split("::").next().unwrap().to_owned();
    let tier = |file: &str| {
        TIERS
            .iter()
            .position(|tier| tier.split(' ').any(|it| it == folder(file)))
            .unwrap()
    };
    for (file, imported) in imports() {
        for other in imported {
            let is_on_top = tier(&file) == TIERS.len() - 1;
            assert!(
                tier(&other) < tier(&file) || folder(&other) == folder(&file) || is_on_top,
                "{file} imports {other}"
            );
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut left = imports();
    assert!(
        left.values().flatten().count() > 500,
        "the imports were not found"
    );
    while let Some(file) = left
        .iter()
        .find(|(_, it)| it.iter().all(|other| !left.contains_key(other)))
        .map(|it| it.0)
    {
        left.remove(&file.clone());
    }
    assert!(
        left.is_empty(),
        "these are in a circle, or import one: {:?}",
        left.keys()
    );
}

#[test]
fn only_the_log_reads_a_rules_name() {
    let readers: Vec<String> = source()
        .into_iter()
        .filter(|(_, code)| code.contains(".rule()"))
        .map(|it| it.0)
        .collect();
    assert_eq!(
        readers,
        ["call::event", "types::error", "types::stored_error"]
    );
}
