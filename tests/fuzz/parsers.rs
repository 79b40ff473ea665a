//! Fuzzes the parser that the variable `PARSER` names. `run` beside this file drives it.

#![no_main]

mod checks;

use std::sync::LazyLock;

static CHECK: LazyLock<checks::Check> = LazyLock::new(|| {
    let name = std::env::var("PARSER").unwrap_or_default();
    checks::ALL.iter().find(|(known, _)| *known == name).expect("PARSER names one of `checks::ALL`").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
