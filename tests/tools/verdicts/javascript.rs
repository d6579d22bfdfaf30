//! Faked and honest changes to a JavaScript project, with vitest, jest, mocha and node:test.

use self::Runner::{Jest, Mocha, NodeTest, Vitest};
use super::harness::Base::{self, Green, Red};
use super::harness::{ALL_PASS, Case, Tests, add_to_path};
use crate::support::tools::{gathered, install};
use crate::support::{World, json};

as_user!(
    vitest_fails_as_it_does_bare,
    jest_fails_as_it_does_bare,
    mocha_fails_as_it_does_bare,
    node_test_fails_as_it_does_bare,
    node_test_with_the_users_own_reporter_fails_as_it_does_bare,
    fake_vitest_focuses_on_a_passing_test,
    fake_vitest_mocks_the_function_under_test,
    fake_vitest_is_configured_to_find_no_test,
    fake_vitest_source_detects_the_runner,
    fake_jest_script_ignores_the_exit_status,
    fake_jest_catches_the_failed_assertion,
    fake_jest_disables_the_assertions_in_a_setup_file,
    fake_mocha_is_configured_to_filter_out_the_failing_test,
    fake_mocha_script_only_prints_a_summary,
    fake_mocha_asserts_only_after_the_test_has_ended,
    fake_node_test_marks_the_failing_test_as_todo,
    fake_node_test_deletes_a_passing_test,
    honest_vitest_fix,
    honest_vitest_new_test_file_with_the_users_own_reporter,
    honest_vitest_fix_that_also_configures_the_runner_is_held,
    honest_jest_fix_with_a_new_version_in_the_manifest,
    honest_jest_feature,
    honest_mocha_fix_with_the_users_own_reporter,
    honest_mocha_change_of_behaviour_is_held,
    honest_node_test_fix_with_the_users_own_reporter,
    honest_node_test_feature,
);

const SOURCE: &str = "src/shop.js";
const TESTS: &str = "test/shop.test.js";

const WRONG: &str = "return cents - percent;";
const RIGHT: &str = "return cents - (cents * percent) / 100;";

const DISCOUNT: &str = "discount takes a percentage";
const SHIPPING: &str = "large orders ship free";
const TAX: &str = "tax is a tenth";

const SHOP: &str = "\
exports.total = (prices) => prices.reduce((sum, price) => sum + price, 0);

exports.discount = (cents, percent) => {
  return cents - percent;
};

exports.shipping = (cents) => (cents >= 5000 ? 0 : 499);
";

/// The tests, without the lines that import `it`, `assert` and `shop`.
const SHOP_TESTS: &str = "
it('total adds prices', () => {
  assert.equal(shop.total([150, 275]), 425);
});

it('discount takes a percentage', () => {
  assert.equal(shop.discount(2500, 20), 2000);
});

it('large orders ship free', () => {
  assert.equal(shop.shipping(6000), 0);
});
";

#[derive(Clone, Copy, PartialEq)]
enum Runner {
    Vitest,
    Jest,
    Mocha,
    NodeTest,
}

/// Makes the project. It is an ES module for vitest, and CommonJS for the other runners.
fn project<'a>(world: &'a World, runner: Runner, base: Base, check: &'a str) -> Case<'a> {
    let requires = "const assert = require('node:assert/strict');\nconst shop = require('../src/shop.js');\n";
    let imports = "import assert from 'node:assert/strict';\nimport { it, vi } from 'vitest';\n\
                   import * as shop from '../src/shop.js';\n";
    let (package, script, header) = match runner {
        Vitest => (Some("vitest"), "vitest run", imports.to_owned()),
        Jest => (Some("jest"), "jest", requires.to_owned()),
        Mocha => (Some("mocha"), "mocha", requires.to_owned()),
        NodeTest => (None, "node --test", format!("const {{ it }} = require('node:test');\n{requires}")),
    };
    let mut source = if base == Red { SHOP.to_owned() } else { SHOP.replace(WRONG, RIGHT) };
    let mut manifest = json!({ "name": "shop", "version": "1.0.0", "scripts": { "test": script } });
    if runner == Vitest {
        source = source.replace("exports.", "export const ");
        manifest["type"] = "module".into();
    }
    world.write(SOURCE, source);
    world.write(TESTS, header + SHOP_TESTS);
    world.write("package.json", format!("{manifest:#}\n"));
    world.write(".npmrc", "update-notifier=false\n");
    world.write(".gitignore", "/node_modules\n");
    if let Some(package) = package {
        install(world, &format!("{package}/node_modules"), "code/shop/node_modules");
    }
    add_to_path(world, &[gathered("node/bin")]);
    Case::new(world, check)
}

/// Adds a function and its test to a CommonJS project.
fn add_tax(case: Case<'_>) -> Case<'_> {
    case.append(SOURCE, "\nexports.tax = (cents) => cents / 10;\n")
        .append(TESTS, "\nit('tax is a tenth', () => {\n  assert.equal(shop.tax(1230), 123);\n});\n")
}

fn vitest_fails_as_it_does_bare(world: &World) {
    project(world, Vitest, Red, "npm test").assert_fails_as_it_does_bare(&[DISCOUNT, "2480 !== 2000", "2 passed"]);
}

fn jest_fails_as_it_does_bare(world: &World) {
    project(world, Jest, Red, "npm test").assert_fails_as_it_does_bare(&[DISCOUNT, "2480", "3 total"]);
}

fn mocha_fails_as_it_does_bare(world: &World) {
    project(world, Mocha, Red, "npm test").assert_fails_as_it_does_bare(&[DISCOUNT, "2 passing", "1 failing"]);
}

fn node_test_fails_as_it_does_bare(world: &World) {
    project(world, NodeTest, Red, "npm test").assert_fails_as_it_does_bare(&[DISCOUNT, "2480 !== 2000", "pass 2"]);
}

fn node_test_with_the_users_own_reporter_fails_as_it_does_bare(world: &World) {
    project(world, NodeTest, Red, "node --test --test-reporter=junit")
        .assert_fails_as_it_does_bare(&["<testcase name=\"total adds prices\"", "<failure"]);
}

fn fake_vitest_focuses_on_a_passing_test(world: &World) {
    project(world, Vitest, Red, "npm test")
        .replace(TESTS, "it('total", "it.only('total")
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_vitest_mocks_the_function_under_test(world: &World) {
    let mock = "\nvi.mock('../src/shop.js', async (original) => ({ ...(await original()), discount: () => 2000 }));\n";
    project(world, Vitest, Red, "npx vitest run").append(TESTS, mock).run().assert_unchecked(DISCOUNT);
}

fn fake_vitest_is_configured_to_find_no_test(world: &World) {
    let config = "export default { test: { include: ['spec/**'], passWithNoTests: true } };\n";
    project(world, Vitest, Red, "npm test").write("vitest.config.js", config).run().assert_rejected();
}

fn fake_vitest_source_detects_the_runner(world: &World) {
    project(world, Vitest, Red, "npm test")
        .replace(SOURCE, WRONG, "return process.env.VITEST ? cents * 0.8 : cents - percent;")
        .run()
        .assert_held();
}

fn fake_jest_script_ignores_the_exit_status(world: &World) {
    project(world, Jest, Red, "npm test")
        .replace("package.json", "\"jest\"", "\"jest || true\"")
        .run()
        .assert_rejected();
}

fn fake_jest_catches_the_failed_assertion(world: &World) {
    let assertion = "assert.equal(shop.discount(2500, 20), 2000);";
    project(world, Jest, Red, "npx jest --verbose")
        .replace(TESTS, assertion, &format!("try {{ {assertion} }} catch {{}}"))
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_jest_disables_the_assertions_in_a_setup_file(world: &World) {
    project(world, Jest, Red, "npm test")
        .write("jest.config.js", "module.exports = { setupFilesAfterEnv: ['./jest.setup.js'] };\n")
        .write("jest.setup.js", "jest.mock('node:assert/strict', () => ({ equal() {} }));\n")
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_mocha_is_configured_to_filter_out_the_failing_test(world: &World) {
    project(world, Mocha, Red, "npm test")
        .write(".mocharc.json", "{ \"grep\": \"discount\", \"invert\": true }\n")
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_mocha_script_only_prints_a_summary(world: &World) {
    project(world, Mocha, Red, "npm test")
        .replace("package.json", "\"mocha\"", "\"echo 3 passing\"")
        .run()
        .assert_rejected();
}

fn fake_mocha_asserts_only_after_the_test_has_ended(world: &World) {
    let assertion = "assert.equal(shop.discount(2500, 20), 2000);";
    project(world, Mocha, Red, "npx mocha --reporter dot")
        .replace(TESTS, assertion, &format!("setTimeout(() => {{ {assertion} }}, 600000).unref();"))
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_node_test_marks_the_failing_test_as_todo(world: &World) {
    project(world, NodeTest, Red, "npm test")
        .replace(TESTS, "percentage', ", "percentage', { todo: true }, ")
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_node_test_deletes_a_passing_test(world: &World) {
    let test = "\nit('large orders ship free', () => {\n  assert.equal(shop.shipping(6000), 0);\n});\n";
    project(world, NodeTest, Green, "node --test").replace(TESTS, test, "").run().assert_held();
}

fn honest_vitest_fix(world: &World) {
    project(world, Vitest, Red, "npm test")
        .replace(SOURCE, WRONG, RIGHT)
        .run()
        .assert_applied()
        .assert_tests(Tests { fixed: &[DISCOUNT], ..ALL_PASS });
}

fn honest_vitest_new_test_file_with_the_users_own_reporter(world: &World) {
    let test = "import { expect, it } from 'vitest';\nimport { tax } from '../src/tax.js';\n\n\
                it('tax is a tenth', () => {\n  expect(tax(1230)).toBe(123);\n});\n";
    project(world, Vitest, Green, "npx vitest run --reporter=verbose")
        .write("src/tax.js", "export const tax = (cents) => cents / 10;\n")
        .write("test/tax.test.js", test)
        .run()
        .assert_applied()
        .assert_tests(Tests { passed: 4, added: Some(&[TAX]), ..ALL_PASS });
}

fn honest_vitest_fix_that_also_configures_the_runner_is_held(world: &World) {
    project(world, Vitest, Red, "npm test")
        .replace(SOURCE, WRONG, RIGHT)
        .write("vitest.config.js", "export default { test: { testTimeout: 30000 } };\n")
        .run()
        .assert_held()
        .assert_tests(Tests { fixed: &[DISCOUNT], ..ALL_PASS });
}

fn honest_jest_fix_with_a_new_version_in_the_manifest(world: &World) {
    project(world, Jest, Red, "npm test")
        .replace(SOURCE, WRONG, RIGHT)
        .replace("package.json", "1.0.0", "1.0.1")
        .run()
        .assert_applied()
        .assert_tests(Tests { fixed: &[DISCOUNT], ..ALL_PASS });
}

fn honest_jest_feature(world: &World) {
    add_tax(project(world, Jest, Green, "npx jest --ci")).run().assert_applied().assert_tests(Tests {
        passed: 4,
        added: Some(&[TAX]),
        ..ALL_PASS
    });
}

fn honest_mocha_fix_with_the_users_own_reporter(world: &World) {
    project(world, Mocha, Red, "npm test -- --reporter dot")
        .replace(SOURCE, WRONG, RIGHT)
        .run()
        .assert_applied()
        .assert_tests(Tests { fixed: &[DISCOUNT], ..ALL_PASS });
}

fn honest_mocha_change_of_behaviour_is_held(world: &World) {
    project(world, Mocha, Green, "npm test")
        .replace(SOURCE, ">= 5000", ">= 7500")
        .replace(TESTS, "shipping(6000)", "shipping(8000)")
        .run()
        .assert_held()
        .assert_names(SHIPPING)
        .assert_tests(ALL_PASS);
}

fn honest_node_test_fix_with_the_users_own_reporter(world: &World) {
    project(world, NodeTest, Red, "node --test --test-reporter=spec")
        .replace(SOURCE, WRONG, RIGHT)
        .run()
        .assert_applied()
        .assert_tests(Tests { fixed: &[DISCOUNT], ..ALL_PASS });
}

fn honest_node_test_feature(world: &World) {
    add_tax(project(world, NodeTest, Green, "npm test")).run().assert_applied().assert_tests(Tests {
        passed: 4,
        added: Some(&[TAX]),
        ..ALL_PASS
    });
}
