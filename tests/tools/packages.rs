//! Tests everyday work with each toolchain, against a registry that the test serves. Only the registry's host may open
//! a gate.

use crate::installed::{changed_paths, install, node, work};
use crate::support::registry::Registry;
use crate::support::*;

fn cargo_builds_warm_and_adds_a_crate(world: &World) {
    let registry = Registry::start(world);
    install(world, "rust", ".rustup/toolchains/stable");
    world.write(
        "../../.cargo/config.toml",
        format!(
            "[source.crates-io]\nreplace-with = 'own'\n[registries.own]\nindex = 'sparse+http://{}/cargo/'",
            registry.host
        ),
    );
    world.write(
        "Cargo.toml",
        "[package]\nname = 'shop'\nversion = '0.1.0'\nedition = '2021'\n[dependencies]\nleft = '1'\n",
    );
    world.write("src/lib.rs", "#[test]\nfn left() { assert_eq!(left::NAME, \"left\"); }\n");
    let path = "PATH=~/.rustup/toolchains/stable/bin:$PATH";
    world.shell(&format!("{} {path} cargo test -q --lib", registry.proxy_prefix));

    let agent = "echo \"right = '1'\" >> Cargo.toml; echo '#[test] fn right() { assert_eq!(right::NAME, \"right\"); }' >> src/lib.rs; cargo test --lib";
    let (run, log) = work(world, path, "cargo test --lib 2>&1 | grep '2 passed'", agent);
    assert!(log.contains("Compiling right") && !log.contains("Compiling left"), "{log}");
    assert_eq!(
        (changed_paths(&run), world.gates_opened("work")),
        (vec!["Cargo.lock", "Cargo.toml", "src/lib.rs"], vec![registry.host])
    );
    assert_eq!(world.shell("ls ~/.cargo/registry/cache/*"), "left-1.0.0.crate\n", "the host's cache is as it was");
}

/// Adds one package on the host and a second in a task, with the package manager `manager`. Returns the task's log.
fn with_node_project(world: &World, manager: &str, add: &str, lockfile: &str) -> String {
    let registry = Registry::start(world);
    let path = node(world);
    world.write("package.json", "{ \"name\": \"shop\", \"scripts\": { \"test\": \"node test.js\" } }");
    world.write("test.js", "console.log(require('left'), require('right'))");
    world.write(".npmrc", format!("registry=http://{}/npm/\naudit=false\nupdate-notifier=false\n", registry.host));
    world.shell(&format!("{} {path} {manager} {add} left", registry.proxy_prefix));
    let before = world.shell("find ~/.npm ~/.local ~/.cache node_modules -type f 2>/dev/null | sort");

    let check = format!("{manager} install && {manager} test | grep 'left right'");
    let (run, log) = work(world, path, &check, &format!("{manager} {add} right; {manager} test"));
    assert_contains(&log, "left right");
    let mut expected = vec!["package.json", lockfile];
    expected.sort_unstable();
    assert_eq!(
        (changed_paths(&run), registry.downloads("left.tgz"), world.gates_opened("work")),
        (expected, 1, vec![registry.host])
    );
    assert_eq!(world.shell("find ~/.npm ~/.local ~/.cache node_modules -type f 2>/dev/null | sort"), before);
    log
}

fn npm_adds_a_package(world: &World) {
    assert_contains(with_node_project(world, "npm", "install", "package-lock.json"), "added 1 package");
}

fn pnpm_adds_a_package_with_no_full_reinstall(world: &World) {
    assert_contains(with_node_project(world, "pnpm", "add", "pnpm-lock.yaml"), "Packages: +1\n");
}

fn pnpm_works_where_its_home_is_on_the_path_and_has_no_store_yet(world: &World) {
    let registry = Registry::start(world);
    let path = node(world);
    world.write("package.json", "{}");
    world.shell("mkdir -p ~/.local/share/pnpm");
    let add = format!("pnpm add left --registry http://{}/npm/ --config.update-notifier=false", registry.host);
    let (run, _) = work(
        world,
        &format!("PNPM_HOME=~/.local/share/pnpm {path}:~/.local/share/pnpm"),
        "grep left package.json",
        &add,
    );
    assert_eq!(changed_paths(&run), ["package.json", "pnpm-lock.yaml"]);
}

fn pip_installs_into_the_projects_venv_and_into_a_new_one(world: &World) {
    let registry = Registry::start(world);
    let index = format!(
        "--disable-pip-version-check --index-url http://{}/simple/ --trusted-host registry.test",
        registry.host
    );
    world.shell(&format!("{} python3 -m venv .venv; .venv/bin/pip -q install {index} left", registry.proxy_prefix));
    let agent = format!(
        ". .venv/bin/activate; pip install {index} right; python -c 'import left, right; print(left.NAME, right.NAME)'; pip freeze > requirements.txt
         /usr/bin/python3 -m venv fresh; fresh/bin/pip install {index} left; pip uninstall -y left"
    );
    let check =
        format!(".venv/bin/pip install {index} -r requirements.txt && .venv/bin/python -c 'import left, right'");
    let (run, log) = work(world, "", &check, &agent);
    assert_contains(&log, "left right");
    assert_contains(&log, "Successfully uninstalled left");
    assert_eq!((changed_paths(&run), world.gates_opened("work")), (vec!["requirements.txt"], vec![registry.host]));
}

fn uv_runs_pytest_with_no_full_reinstall_and_adds_a_package(world: &World) {
    let registry = Registry::start(world);
    install(world, "uv", ".local/bin/uv");
    registry.add_pytest(world);
    let project = "[project]\nname = 'shop'\nversion = '1'\nrequires-python = '>=3.11'\ndependencies = ['pytest']\n\
                   [tool.uv]\nenvironments = [\"sys_platform == 'linux'\"]\n";
    world.write(
        "pyproject.toml",
        format!("{project}[[tool.uv.index]]\nurl = 'http://{}/simple/'\ndefault = true\n", registry.host),
    );
    world.write("test_shop.py", "def test_it():\n    assert True\n");
    let path = "PATH=~/.local/bin:$PATH";
    world.shell(&format!("{} {path} uv sync -q --no-managed-python", registry.proxy_prefix));

    let (run, log) = work(
        world,
        path,
        "uv run python -c 'import right' && uv run pytest",
        "uv run pytest -q; echo ---; uv add right",
    );
    let (testing, adding) = log.split_once("---").unwrap();
    assert!(testing.contains("1 passed") && !testing.contains("nstalled") && !log.contains("warning"), "{log}");
    assert_contains(adding, "Installed 1 package");
    assert_eq!(
        (changed_paths(&run), world.gates_opened("work")),
        (vec!["pyproject.toml", "uv.lock"], vec![registry.host])
    );
}

fn make_and_git_do_a_days_work_with_no_gate(world: &World) {
    world.write(
        "Makefile",
        "build/shop: build/main.o build/price.o\n\tcc -o $@ $^\nbuild/%.o: src/%.c\n\tmkdir -p build; cc -c -o $@ $<\n",
    );
    world.write("src/main.c", "int price(void);\nint main(void) { return price(); }\n");
    world.write("src/price.c", "int price(void) { return 1; }\n");
    world.write("docs/guide.md", "guide\n");
    world.shell("install -D \"$(command -v make)\" ~/tools/bin/make; git add -A; git commit -qm Shop; make -s");
    let agent = "command -v make; git switch -qc fix; sed -i s/1/0/ src/price.c; git stash -q; make; git stash pop -q; make -j2; build/shop
                 git mv docs manual; git commit -qam Fix; git branch --format='%(refname:short)'; git log --format=%s";
    let (run, log) = work(world, "PATH=~/tools/bin:$PATH", "make && build/shop", agent);
    assert!(
        log.starts_with(&format!("{}/tools/bin/make\n", world.home.display()))
            && log.ends_with("fix\nmain\nFix\nShop\nFirst\n"),
        "{log}"
    );
    assert!(log.contains("src/price.c") && !log.contains("src/main.c"), "{log}");
    assert_eq!(
        (changed_paths(&run), world.gates_opened("work")),
        (vec!["docs/guide.md", "manual/guide.md", "src/price.c"], vec![])
    );
}

as_root_and_as_user!(
    pnpm_works_where_its_home_is_on_the_path_and_has_no_store_yet,
    cargo_builds_warm_and_adds_a_crate,
    npm_adds_a_package,
    pnpm_adds_a_package_with_no_full_reinstall,
    pip_installs_into_the_projects_venv_and_into_a_new_one,
    uv_runs_pytest_with_no_full_reinstall_and_adds_a_package,
    make_and_git_do_a_days_work_with_no_gate,
);
