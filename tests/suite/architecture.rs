//! Holds the source to the layout that docs/architecture.md describes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

/// From the bottom up. Folders of one tier do not import each other, except in the top one.
const TIERS: [&str; 7] = [
    "util",
    "types",
    "call",
    "dialect",
    "provider fleet",
    "layers",
    "stack adapter testing tools decision",
];

/// The part of the library that a file belongs to. Each layer is a part of its own.
fn part(file: &str) -> &str {
    file.trim_start_matches("layers::")
        .split("::")
        .next()
        .unwrap()
}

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
    let tier = |file: &str| {
        TIERS
            .iter()
            .position(|tier| {
                tier.split(' ')
                    .any(|it| file.split("::").next() == Some(it))
            })
            .unwrap()
    };
    for (file, imported) in imports() {
        for other in imported {
            let is_on_top = tier(&file) == TIERS.len() - 1;
            assert!(
                tier(&other) < tier(&file) || part(&other) == part(&file) || is_on_top,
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

#[test]
fn an_extension_that_crosses_between_parts_is_public() {
    let source = source();
    let read = Regex::new(
        r"extensions(?:_mut)?(?:\(\))?\s*\.(?:get|get_mut|remove)\b(?:::<(?:Arc<)?(\w+))?",
    )
    .unwrap();
    let mut extensions = BTreeSet::new();
    for (file, code) in &source {
        for found in read.captures_iter(code) {
            let name = found.get(1).unwrap_or_else(|| {
                panic!("{file} must name the type of the extension that it reads")
            });
            extensions.insert(name.as_str());
        }
    }
    assert!(extensions.len() > 10, "the extensions were not found");

    for name in extensions {
        let public = Regex::new(&format!(r"pub (?:struct|enum) {name}\b")).unwrap();
        if name == "Self" || source.values().any(|code| public.is_match(code)) {
            continue;
        }
        let mention = Regex::new(&format!(r"\b{name}\b")).unwrap();
        let users = source.iter().filter(|(_, code)| mention.is_match(code));
        let folders: BTreeSet<_> = users.map(|(file, _)| part(file)).collect();
        assert_eq!(
            folders.len(),
            1,
            "`{name}` is private, and is used in {folders:?}"
        );
    }
}

/// Converse shares the fewest words with other formats, so it shows how far a format has spread.
#[test]
fn few_files_outside_its_folder_know_a_format() {
    let words = r"(?i:converse)|\btool(Use|Result|Spec)(Id)?\b|inferenceConfig|cachePoint|stopReason|contentBlock|reasoningContent|inputTokens";
    let words = Regex::new(words).unwrap();
    let knowing: Vec<String> = source()
        .into_iter()
        .filter(|(file, code)| {
            !file.starts_with("dialect::formats::converse") && words.is_match(code)
        })
        .map(|it| it.0)
        .collect();
    assert!(knowing.len() <= 5, "{knowing:?}");
}

#[test]
fn no_folder_has_more_than_20_files() {
    let mut files_in = BTreeMap::new();
    for file in source().into_keys() {
        let folder = file.rsplit_once("::").map_or("", |(folder, _)| folder);
        *files_in.entry(folder.to_owned()).or_insert(0) += 1;
    }
    files_in.retain(|_, files| *files > 20);
    assert_eq!(files_in, BTreeMap::new());
}
