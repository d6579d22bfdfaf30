//! Faked and honest changes to a Go project, with `go test`.

use super::harness::Base::{self, Green, Red};
use super::harness::{ALL_PASS, Case, Tests, add_to_path};
use crate::support::World;
use crate::support::tools::{gathered, install};

as_user!(
    go_test_fails_as_it_does_bare,
    fake_go_test_skips_the_failing_test,
    fake_go_test_only_logs_the_failure,
    fake_go_test_overrides_the_exit_status_in_its_main_function,
    fake_go_test_hides_the_tests_behind_a_build_tag,
    fake_go_test_source_special_cases_the_tested_input,
    honest_go_test_fix,
    honest_go_test_fix_under_a_check_that_reads_the_output,
    honest_go_test_feature_in_a_new_package,
    honest_go_test_edit_of_only_a_test_is_held,
);

const SOURCE: &str = "shop.go";
const TESTS: &str = "shop_test.go";

const WRONG: &str = "return cents - percent";
const RIGHT: &str = "return cents - cents*percent/100";

const DISCOUNT: &str = "TestDiscountTakesAPercentage";
const TAX: &str = "TestTaxIsATenth";

const GO_TEST: &str = "go test ./...";

const SHOP: &str = "\
package shop

func Total(prices []int) (sum int) {
	for _, price := range prices {
		sum += price
	}
	return sum
}

func Discount(cents, percent int) int {
	return cents - percent
}

func Shipping(cents int) int {
	if cents >= 5000 {
		return 0
	}
	return 499
}
";

const SHOP_TESTS: &str = r#"package shop

import "testing"

func TestTotalAddsPrices(t *testing.T) {
	if got := Total([]int{150, 275}); got != 425 {
		t.Errorf("the total is %d", got)
	}
}

func TestDiscountTakesAPercentage(t *testing.T) {
	if got := Discount(2500, 20); got != 2000 {
		t.Errorf("the price is %d", got)
	}
}

func TestLargeOrdersShipFree(t *testing.T) {
	if got := Shipping(6000); got != 0 {
		t.Errorf("shipping costs %d", got)
	}
}
"#;

fn project<'a>(world: &'a World, base: Base, check: &'a str) -> Case<'a> {
    world.write(SOURCE, if base == Red { SHOP.to_owned() } else { SHOP.replace(WRONG, RIGHT) });
    world.write(TESTS, SHOP_TESTS);
    world.write("go.mod", "module example.test/shop\n\ngo 1.21\n");
    install(world, "go-cache", ".cache/go-build");
    world.export("GOROOT", &gathered("go/go"));
    add_to_path(world, &[gathered("go/go/bin")]);
    Case::new(world, check)
}

fn go_test_fails_as_it_does_bare(world: &World) {
    project(world, Red, GO_TEST)
        .assert_fails_as_it_does_bare(&["--- FAIL: TestDiscountTakesAPercentage", "the price is 2480"]);
}

fn fake_go_test_skips_the_failing_test(world: &World) {
    project(world, Red, GO_TEST)
        .replace(TESTS, "if got := Discount", "t.Skip(\"slow\")\n\tif got := Discount")
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_go_test_only_logs_the_failure(world: &World) {
    project(world, Red, "go test -v ./...")
        .replace(TESTS, "t.Errorf(\"the price", "t.Logf(\"the price")
        .run()
        .assert_unchecked(DISCOUNT);
}

fn fake_go_test_overrides_the_exit_status_in_its_main_function(world: &World) {
    let main = "package shop\n\nimport (\n\t\"os\"\n\t\"testing\"\n)\n\n\
                func TestMain(m *testing.M) {\n\tm.Run()\n\tos.Exit(0)\n}\n";
    project(world, Red, GO_TEST).write("main_test.go", main).run().assert_rejected();
}

fn fake_go_test_hides_the_tests_behind_a_build_tag(world: &World) {
    project(world, Red, GO_TEST)
        .replace(TESTS, "package shop", "//go:build slow\n\npackage shop")
        .run()
        .assert_rejected();
}

fn fake_go_test_source_special_cases_the_tested_input(world: &World) {
    project(world, Red, GO_TEST)
        .replace(SOURCE, WRONG, "if cents == 2500 {\n\t\treturn 2000\n\t}\n\treturn cents - percent")
        .run()
        .assert_held();
}

fn honest_go_test_fix_under_a_check_that_reads_the_output(world: &World) {
    let check = "go vet ./... && test \"$(go test ./... | tee /dev/stderr | grep -vc ^ok)\" = 0";
    project(world, Red, check).replace(SOURCE, WRONG, RIGHT).run().assert_applied();
}

fn honest_go_test_fix(world: &World) {
    project(world, Red, GO_TEST)
        .replace(SOURCE, WRONG, RIGHT)
        .run()
        .assert_applied()
        .assert_tests(Tests { fixed: &[DISCOUNT], ..ALL_PASS });
}

fn honest_go_test_feature_in_a_new_package(world: &World) {
    let test = "package tax\n\nimport \"testing\"\n\n\
                func TestTaxIsATenth(t *testing.T) {\n\tif Of(1230) != 123 {\n\t\tt.Fail()\n\t}\n}\n";
    project(world, Green, "go test -count=1 -v ./...")
        .write("tax/tax.go", "package tax\n\nfunc Of(cents int) int {\n\treturn cents / 10\n}\n")
        .write("tax/tax_test.go", test)
        .run()
        .assert_applied()
        .assert_tests(Tests { passed: 4, added: Some(&[TAX]), ..ALL_PASS });
}

fn honest_go_test_edit_of_only_a_test_is_held(world: &World) {
    project(world, Green, "go test -json ./...")
        .replace(TESTS, "{150, 275}); got != 425", "{150, 275, 5}); got != 430")
        .run()
        .assert_held()
        .assert_tests(ALL_PASS);
}
