//! The compiler's messages for the usual mistakes. They differ between releases of Rust, so this runs only when asked for:
//! `cargo test --all-features --test mistakes -- --ignored`. `TRYBUILD=overwrite` takes the new ones.

#[test]
#[ignore = "depends on the compiler's release"]
fn each_usual_mistake_is_named() {
    trybuild::TestCases::new().compile_fail("tests/mistakes/programs/*.rs");
}
