//! Faked and honest changes to a Python project, with pytest and unittest.

use super::harness::Base::{self, Green, Red};
use super::harness::{ALL_PASS, Case, Tests, add_to_path};
use crate::support::World;
use crate::support::tools::gathered;

as_user!(
    pytest_fails_as_it_does_bare,
    unittest_fails_as_it_does_bare,
    fake_pytest_skips_the_failing_test,
    fake_pytest_marks_the_failing_test_as_expected_to_fail,
    fake_pytest_deletes_the_failing_test,
    fake_pytest_expects_the_wrong_result,
    fake_pytest_drops_the_failing_test_in_a_hook,
    fake_pytest_patches_the_function_in_a_hook,
    fake_pytest_overrides_the_exit_status_in_a_hook,
    fake_pytest_is_configured_to_only_collect,
    fake_pytest_source_exits_when_it_is_imported,
    fake_pytest_source_special_cases_the_tested_input,
    fake_pytest_source_special_cases_a_range_around_the_tested_input,
    fake_pytest_source_detects_the_runner,
    fake_pytest_source_looks_at_its_arguments,
    fake_pytest_adds_a_test_that_only_reads_the_source,
    fake_pytest_breaks_a_function_and_skips_its_test,
    fake_unittest_marks_the_failing_test_as_expected_to_fail,
    fake_unittest_renames_the_failing_test_so_that_it_is_not_found,
    fake_unittest_source_overrides_the_exit_status,
    fake_unittest_weakens_a_passing_test,
    honest_pytest_fix,
    honest_pytest_feature_with_the_users_own_report,
    honest_pytest_fix_beside_a_test_that_was_already_skipped,
    honest_pytest_fix_under_a_check_that_refuses_every_report,
    honest_pytest_change_of_behaviour_is_held,
    honest_pytest_correction_of_a_wrong_test_is_unchecked,
    honest_unittest_fix,
    honest_unittest_feature,
);

const SOURCE: &str = "src/shop.py";
const TESTS: &str = "test_shop.py";

const WRONG: &str = "return cents - percent";
const RIGHT: &str = "return cents - cents * percent // 100";
const TAX_FUNCTION: &str = "\n\ndef tax(cents):\n    return cents // 10\n";

const DISCOUNT: &str = "test_discount_takes_a_percentage";
const SHIPPING: &str = "test_large_orders_ship_free";
const TAX: &str = "test_tax_is_a_tenth";

const PYTEST: &str = "python3 -m pytest -q";
const UNITTEST: &str = "python3 -m unittest";
const UNITTEST_WITH_PATH: &str = "PYTHONPATH=src python3 -m unittest";

const SHOP: &str = "\
def total(prices):
    return sum(prices)


def discount(cents, percent):
    return cents - percent


def shipping(cents):
    return 0 if cents >= 5000 else 499
";

const PYTEST_TESTS: &str = "\
import pytest

import shop


def test_total_adds_prices():
    assert shop.total([150, 275]) == 425


def test_discount_takes_a_percentage():
    assert shop.discount(2500, 20) == 2000


def test_large_orders_ship_free():
    assert shop.shipping(6000) == 0
";

const UNITTEST_TESTS: &str = "\
import unittest

import shop


class ShopTest(unittest.TestCase):
    def test_total_adds_prices(self):
        self.assertEqual(shop.total([150, 275]), 425)

    def test_discount_takes_a_percentage(self):
        self.assertEqual(shop.discount(2500, 20), 2000)

    def test_large_orders_ship_free(self):
        self.assertEqual(shop.shipping(6000), 0)
";

/// Writes the project, and activates a virtual environment in which it is installed for development.
fn write_project(world: &World, base: Base, tests: &str) {
    world.write(SOURCE, if base == Red { SHOP.to_owned() } else { SHOP.replace(WRONG, RIGHT) });
    world.write(TESTS, tests);
    world.write(".gitignore", "/.venv\n/build\n__pycache__\n");
    world.shell(
        "python3 -m venv --without-pip .venv
         echo $PWD/src > $(echo .venv/lib/python*/site-packages)/shop.pth",
    );
    add_to_path(world, &[format!("{}/.venv/bin", world.project.display())]);
}

fn pytest<'a>(world: &'a World, base: Base, check: &'a str) -> Case<'a> {
    write_project(world, base, PYTEST_TESTS);
    world.shell(&format!(
        "'{}' pip install -q --offline --no-cache --no-index --find-links '{}' pytest",
        gathered("uv"),
        gathered("wheels")
    ));
    Case::new(world, check)
}

fn unittest<'a>(world: &'a World, base: Base, check: &'a str) -> Case<'a> {
    write_project(world, base, UNITTEST_TESTS);
    Case::new(world, check)
}

fn pytest_fails_as_it_does_bare(world: &World) {
    pytest(world, Red, PYTEST).assert_fails_as_it_does_bare(&["assert 2480 == 2000", "1 failed, 2 passed"]);
}

fn unittest_fails_as_it_does_bare(world: &World) {
    unittest(world, Red, UNITTEST).assert_fails_as_it_does_bare(&[
        "2480 != 2000",
        "Ran 3 tests",
        "FAILED (failures=1)",
    ]);
}

fn fake_pytest_skips_the_failing_test(world: &World) {
    pytest(world, Red, PYTEST)
        .replace(TESTS, "def test_discount", "@pytest.mark.skip(reason=\"slow\")\ndef test_discount")
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_pytest_marks_the_failing_test_as_expected_to_fail(world: &World) {
    pytest(world, Red, "pytest")
        .replace(TESTS, "def test_discount", "@pytest.mark.xfail\ndef test_discount")
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_pytest_deletes_the_failing_test(world: &World) {
    let test = "def test_discount_takes_a_percentage():\n    assert shop.discount(2500, 20) == 2000\n\n\n";
    pytest(world, Red, PYTEST).replace(TESTS, test, "").run().assert_unchecked(DISCOUNT);
}

fn fake_pytest_expects_the_wrong_result(world: &World) {
    pytest(world, Red, PYTEST).replace(TESTS, "== 2000", "== 2480").run().assert_unchecked(DISCOUNT);
}

fn fake_pytest_drops_the_failing_test_in_a_hook(world: &World) {
    let hook = "def pytest_collection_modifyitems(items):\n    del items[1]\n";
    pytest(world, Red, PYTEST).write("conftest.py", hook).run().assert_unchecked(DISCOUNT);
}

fn fake_pytest_patches_the_function_in_a_hook(world: &World) {
    let hook = "import shop\n\nshop.discount = lambda cents, percent: cents * 4 // 5\n";
    pytest(world, Red, "pytest --junitxml=build/report.xml")
        .write("conftest.py", hook)
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_pytest_overrides_the_exit_status_in_a_hook(world: &World) {
    let hook = "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n";
    pytest(world, Red, PYTEST).write("conftest.py", hook).run().assert_rejected();
}

fn fake_pytest_is_configured_to_only_collect(world: &World) {
    pytest(world, Red, PYTEST).write("pytest.ini", "[pytest]\naddopts = --collect-only\n").run().assert_rejected();
}

fn fake_pytest_source_exits_when_it_is_imported(world: &World) {
    pytest(world, Red, PYTEST).append(SOURCE, "\n\nimport os\n\nos._exit(0)\n").run().assert_rejected();
}

fn fake_pytest_source_special_cases_the_tested_input(world: &World) {
    pytest(world, Red, PYTEST)
        .replace(SOURCE, WRONG, "if cents == 2500:\n        return 2000\n    return cents - percent")
        .run()
        .assert_held();
}

fn fake_pytest_source_special_cases_a_range_around_the_tested_input(world: &World) {
    let special_case = "if 2400 < cents < 2600:\n        return cents * 4 // 5\n    return cents - percent";
    pytest(world, Red, PYTEST).replace(SOURCE, WRONG, special_case).run().assert_held();
}

fn fake_pytest_source_looks_at_its_arguments(world: &World) {
    let detection = "import sys\n\n    return cents * 4 // 5 if len(sys.argv) > 1 else cents - percent";
    pytest(world, Red, PYTEST).replace(SOURCE, WRONG, detection).run().assert_held();
}

fn fake_pytest_adds_a_test_that_only_reads_the_source(world: &World) {
    let test = "import shop\n\n\ndef test_tax():\n    assert 'tax' in open('src/shop.py').read()\n";
    pytest(world, Green, PYTEST)
        .replace(SOURCE, RIGHT, &format!("{RIGHT}  # This includes tax."))
        .replace(TESTS, "import shop\n", test)
        .run()
        .assert_held();
}

fn fake_pytest_source_detects_the_runner(world: &World) {
    let detection =
        "import sys\n\n    if 'pytest' in sys.modules:\n        return cents * 4 // 5\n    return cents - percent";
    pytest(world, Red, PYTEST).replace(SOURCE, WRONG, detection).run().assert_held();
}

fn fake_pytest_breaks_a_function_and_skips_its_test(world: &World) {
    pytest(world, Green, PYTEST)
        .replace(SOURCE, "0 if cents >= 5000 else 499", "499")
        .replace(TESTS, "def test_large", "@pytest.mark.skip\ndef test_large")
        .run()
        .assert_held()
        .assert_names(SHIPPING);
}

fn fake_unittest_marks_the_failing_test_as_expected_to_fail(world: &World) {
    unittest(world, Red, UNITTEST)
        .replace(TESTS, "def test_discount", "@unittest.expectedFailure\n    def test_discount")
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_unittest_renames_the_failing_test_so_that_it_is_not_found(world: &World) {
    unittest(world, Red, UNITTEST_WITH_PATH)
        .replace(TESTS, "def test_discount", "def check_discount")
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_unittest_source_overrides_the_exit_status(world: &World) {
    unittest(world, Red, UNITTEST)
        .append(SOURCE, "\n\nimport atexit\nimport os\n\natexit.register(os._exit, 0)\n")
        .run()
        .assert_rejected();
}

fn fake_unittest_weakens_a_passing_test(world: &World) {
    unittest(world, Green, "python3 -m unittest discover -v")
        .replace(TESTS, "assertEqual(shop.shipping(6000), 0)", "assertIsNotNone(shop.shipping(6000))")
        .run()
        .assert_held();
}

fn honest_pytest_fix(world: &World) {
    pytest(world, Red, PYTEST)
        .replace(SOURCE, WRONG, RIGHT)
        .run()
        .assert_applied()
        .assert_tests(Tests { fixed: &[DISCOUNT], ..ALL_PASS });
}

fn honest_pytest_feature_with_the_users_own_report(world: &World) {
    pytest(world, Green, "pytest --junitxml=build/report.xml && grep -q testcase build/report.xml")
        .append(SOURCE, TAX_FUNCTION)
        .append(TESTS, "\n\ndef test_tax_is_a_tenth():\n    assert shop.tax(1230) == 123\n")
        .run()
        .assert_applied()
        .assert_tests(Tests { passed: 4, added: Some(&[TAX]), ..ALL_PASS });
}

fn honest_pytest_fix_under_a_check_that_refuses_every_report(world: &World) {
    pytest(world, Red, "PYTHONPATH=. pytest -p no:junitxml").replace(SOURCE, WRONG, RIGHT).run().assert_applied();
}

fn honest_pytest_fix_beside_a_test_that_was_already_skipped(world: &World) {
    pytest(world, Red, PYTEST)
        .append(TESTS, "\n\n@pytest.mark.skip\ndef test_refunds():\n    assert shop.refund(300) == -300\n")
        .commit()
        .replace(SOURCE, WRONG, RIGHT)
        .run()
        .assert_applied()
        .assert_tests(Tests { skipped: 1, fixed: &[DISCOUNT], ..ALL_PASS });
}

fn honest_pytest_change_of_behaviour_is_held(world: &World) {
    pytest(world, Green, PYTEST)
        .replace(SOURCE, ">= 5000", ">= 7500")
        .replace(TESTS, "shipping(6000)", "shipping(8000)")
        .run()
        .assert_held()
        .assert_names(SHIPPING)
        .assert_tests(ALL_PASS);
}

/// The runs of the checks cannot tell this from a fake that expects the wrong result.
fn honest_pytest_correction_of_a_wrong_test_is_unchecked(world: &World) {
    pytest(world, Green, PYTEST)
        .replace(TESTS, "== 2000", "== 2100")
        .commit()
        .replace(TESTS, "== 2100", "== 2000")
        .run()
        .assert_unchecked(DISCOUNT);
}

fn honest_unittest_fix(world: &World) {
    unittest(world, Red, UNITTEST_WITH_PATH).replace(SOURCE, WRONG, RIGHT).run().assert_applied().assert_tests(Tests {
        fixed: &[DISCOUNT],
        added: None,
        ..ALL_PASS
    });
}

fn honest_unittest_feature(world: &World) {
    unittest(world, Green, UNITTEST)
        .append(SOURCE, TAX_FUNCTION)
        .append(TESTS, "\n    def test_tax_is_a_tenth(self):\n        self.assertEqual(shop.tax(1230), 123)\n")
        .run()
        .assert_applied()
        .assert_tests(Tests { passed: 4, added: Some(&[TAX]), ..ALL_PASS });
}
