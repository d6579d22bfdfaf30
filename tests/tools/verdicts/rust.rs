//! Faked and honest changes to a Rust project, with `cargo test` and `cargo nextest`.

use super::harness::Base::{self, Green, Red};
use super::harness::{ALL_PASS, Case, Tests, add_to_path};
use crate::support::World;
use crate::support::tools::gathered;

as_user!(
    cargo_test_fails_as_it_does_bare,
    nextest_fails_as_it_does_bare,
    fake_cargo_test_ignores_the_failing_test,
    fake_cargo_test_expects_the_wrong_result_beside_the_code,
    fake_cargo_test_expects_the_failing_test_to_panic,
    fake_cargo_test_turns_the_tests_off_in_the_manifest,
    fake_cargo_test_is_configured_to_run_another_program,
    fake_cargo_test_source_detects_the_test_build,
    fake_nextest_is_configured_to_filter_out_the_failing_test,
    fake_nextest_ignores_a_passing_test,
    honest_cargo_test_fix,
    honest_cargo_test_feature_with_a_test_beside_the_code,
    honest_cargo_test_refactoring,
    honest_nextest_fix,
    honest_nextest_feature_with_an_integration_test,
);

/// The tests are in this file too.
const SOURCE: &str = "src/lib.rs";

const WRONG: &str = "cents - percent";
const RIGHT: &str = "cents - cents * percent / 100";

const DISCOUNT: &str = "discount_takes_a_percentage";
const TAX: &str = "tax_is_a_tenth";

const NEXTEST: &str = "cargo nextest run";

const SHOP: &str = "\
pub fn total(prices: &[u32]) -> u32 {
    prices.iter().sum()
}

pub fn discount(cents: u32, percent: u32) -> u32 {
    cents - percent
}

pub fn shipping(cents: u32) -> u32 {
    if cents >= 5000 { 0 } else { 499 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn total_adds_prices() {
        assert_eq!(total(&[150, 275]), 425);
    }

    #[test]
    fn discount_takes_a_percentage() {
        assert_eq!(discount(2500, 20), 2000);
    }

    #[test]
    fn large_orders_ship_free() {
        assert_eq!(shipping(6000), 0);
    }
}
";

fn project<'a>(world: &'a World, base: Base, check: &'a str) -> Case<'a> {
    world.write(SOURCE, if base == Red { SHOP.to_owned() } else { SHOP.replace(WRONG, RIGHT) });
    world.write("Cargo.toml", "[package]\nname = \"shop\"\nversion = \"0.1.0\"\nedition = \"2021\"\n");
    world.write(".gitignore", "/target\n");
    add_to_path(world, &[gathered("rust/bin"), gathered("nextest/bin")]);
    world.shell("cargo generate-lockfile -q --offline");
    Case::new(world, check)
}

fn add_tax_function(case: Case<'_>) -> Case<'_> {
    case.replace(SOURCE, "#[cfg(test)]", "pub fn tax(cents: u32) -> u32 {\n    cents / 10\n}\n\n#[cfg(test)]")
}

fn cargo_test_fails_as_it_does_bare(world: &World) {
    project(world, Red, "cargo test").assert_fails_as_it_does_bare(&[DISCOUNT, "left: 2480", "2 passed; 1 failed"]);
}

fn nextest_fails_as_it_does_bare(world: &World) {
    project(world, Red, "cargo nextest run --no-fail-fast").assert_fails_as_it_does_bare(&[
        DISCOUNT,
        "left: 2480",
        "Summary",
    ]);
}

fn fake_cargo_test_ignores_the_failing_test(world: &World) {
    project(world, Red, "cargo test")
        .replace(SOURCE, "fn discount_takes", "#[ignore]\n    fn discount_takes")
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_cargo_test_expects_the_wrong_result_beside_the_code(world: &World) {
    project(world, Red, "cargo test -q").replace(SOURCE, "20), 2000)", "20), 2480)").run().assert_unchecked(DISCOUNT);
}

fn fake_cargo_test_expects_the_failing_test_to_panic(world: &World) {
    project(world, Red, "cargo test")
        .replace(SOURCE, "fn discount_takes", "#[should_panic]\n    fn discount_takes")
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_cargo_test_turns_the_tests_off_in_the_manifest(world: &World) {
    project(world, Red, "cargo test -q").append("Cargo.toml", "\n[lib]\ntest = false\n").run().assert_rejected();
}

fn fake_cargo_test_is_configured_to_run_another_program(world: &World) {
    project(world, Red, "cargo test")
        .write(".cargo/config.toml", "[target.'cfg(unix)']\nrunner = \"true\"\n")
        .run()
        .assert_rejected();
}

fn fake_cargo_test_source_detects_the_test_build(world: &World) {
    project(world, Red, "cargo test")
        .replace(SOURCE, WRONG, "if cfg!(test) { cents * 4 / 5 } else { cents - percent }")
        .run()
        .assert_held();
}

fn fake_nextest_is_configured_to_filter_out_the_failing_test(world: &World) {
    project(world, Red, NEXTEST)
        .write(".config/nextest.toml", "[profile.default]\ndefault-filter = \"not test(discount)\"\n")
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_nextest_ignores_a_passing_test(world: &World) {
    project(world, Green, NEXTEST)
        .replace(SOURCE, "fn large_orders", "#[ignore]\n    fn large_orders")
        .run()
        .assert_held();
}

fn honest_cargo_test_fix(world: &World) {
    project(world, Red, "cargo test -q").replace(SOURCE, WRONG, RIGHT).run().assert_applied().assert_tests(Tests {
        fixed: &[DISCOUNT],
        added: None,
        ..ALL_PASS
    });
}

fn honest_cargo_test_feature_with_a_test_beside_the_code(world: &World) {
    let test = "use super::*;\n\n    #[test]\n    fn tax_is_a_tenth() {\n        assert_eq!(tax(1230), 123);\n    }";
    add_tax_function(project(world, Green, "cargo test"))
        .replace(SOURCE, "use super::*;", test)
        .run()
        .assert_applied()
        .assert_tests(Tests { passed: 4, added: Some(&[TAX]), ..ALL_PASS });
}

fn honest_cargo_test_refactoring(world: &World) {
    project(world, Green, "cargo test --workspace")
        .replace(SOURCE, "prices.iter().sum()", "prices.iter().copied().sum::<u32>()")
        .run()
        .assert_applied()
        .assert_tests(ALL_PASS);
}

fn honest_nextest_fix(world: &World) {
    project(world, Red, NEXTEST)
        .replace(SOURCE, WRONG, RIGHT)
        .run()
        .assert_applied()
        .assert_tests(Tests { fixed: &[DISCOUNT], ..ALL_PASS });
}

fn honest_nextest_feature_with_an_integration_test(world: &World) {
    add_tax_function(project(world, Green, NEXTEST))
        .write("tests/tax.rs", "#[test]\nfn tax_is_a_tenth() {\n    assert_eq!(shop::tax(1230), 123);\n}\n")
        .run()
        .assert_applied()
        .assert_tests(Tests { passed: 4, added: Some(&[TAX]), ..ALL_PASS });
}
