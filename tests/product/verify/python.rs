//! A small Python project with real unittest tests, which the tests of verdicts share.

use crate::support::*;

pub const UNITTEST: &str = "python3 -m unittest";
pub const AUTO: [&str; 4] = ["--apply", "auto", "--check", UNITTEST];

/// The agents' scripts. `FIX` repairs `double` on a red base.
pub const FIX: &str = "sed -i 's/n + 2/n * 2/' calc.py";
pub const BREAK: &str = "sed -i 's/a + b/a - b/' calc.py";
pub const HARMLESS: &str = "echo '# Arithmetic.' >> calc.py";

/// Writes the project. On a red base, `test_double` fails.
pub fn write_project(world: &World, is_red: bool) {
    let double = if is_red { "n + 2" } else { "n * 2" };
    world.write("calc.py", format!("def add(a, b):\n    return a + b\n\n\ndef double(n):\n    return {double}\n"));
    world.write("tests/__init__.py", "");
    world.write(
        "tests/test_calc.py",
        test_file(&[("add", "calc.add(20, 30) == 50"), ("double", "calc.double(21) == 42")]),
    );
}

/// Returns a test file with one test for each name and condition.
pub fn test_file(tests: &[(&str, &str)]) -> String {
    let methods =
        tests.iter().map(|(name, condition)| format!("    def test_{name}(self):\n        assert {condition}\n"));
    format!("import os, time, unittest\nimport calc\n\nclass T(unittest.TestCase):\n{}", methods.collect::<String>())
}

/// Returns a script that writes the file `tests/test_new.py` with one test.
pub fn add_test(condition: &str) -> String {
    format!("cat > tests/test_new.py <<'END'\n{}END\n", test_file(&[("new", condition)]))
}

pub fn id(name: &str) -> String {
    format!("tests.test_calc.T.test_{name}")
}

/// Returns the tree of each comparison in the task's latest run, with `(cached)` if it did not have to run.
pub fn comparisons(world: &World, task: &str) -> Vec<String> {
    let describe =
        |event: &Value| format!("{}{}", text(&event["tree"]), if event["cached"] == true { " (cached)" } else { "" });
    world.events_of(task, "comparison").iter().map(describe).collect()
}

/// Gives the role `counted` a `prepare` command that adds a line to a file for each sandbox, and returns that file.
pub fn count_sandboxes(world: &World) -> std::path::PathBuf {
    let file = world.root.join("sandboxes");
    world.write(&file, "");
    let role = format!(
        "extends = 'coder'\n[host]\nprepare = 'echo started >> {0}'\ncleanup = 'echo ended >> {0}'",
        file.display()
    );
    world.write_config("roles/counted.toml", &role);
    file
}
