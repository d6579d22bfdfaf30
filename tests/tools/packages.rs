//! A day's work with each toolchain, against a registry that the test serves. The only gate is for its host.

use crate::installed::{changed, install, node, work};
use crate::support::*;

/// Writes the packages `left` and `right` as npm, PyPI and cargo would serve them.
const PUBLISH: &str = r#"
import hashlib, io, json, pathlib, sys, tarfile, zipfile
url = sys.argv[1]
def put(path, data):
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(path).write_bytes(data if isinstance(data, bytes) else data.encode())
def tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()
put("cargo/config.json", json.dumps({"dl": url + "/crates/{crate}.crate"}))
for name in ["left", "right"]:
    about = {"name": name, "version": "1.0.0"}
    package = tar({"package/package.json": json.dumps(about), "package/index.js": f"module.exports = '{name}'"})
    put(f"tarballs/{name}.tgz", package)
    dist = {"tarball": f"{url}/tarballs/{name}.tgz", "shasum": hashlib.sha1(package).hexdigest()}
    put(f"npm/{name}", json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {**about, "dist": dist}}}))

    wheel, info = f"{name}-1.0.0-py3-none-any.whl", f"{name}-1.0.0.dist-info"
    put(f"simple/{name}/index.html", f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>')
    with zipfile.ZipFile(f"simple/{name}/{wheel}", "w") as archive:
        archive.writestr(f"{name}.py", f"NAME = '{name}'")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")

    manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = tar({f"{name}-1.0.0/Cargo.toml": manifest, f"{name}-1.0.0/src/lib.rs": f'pub const NAME: &str = "{name}";'})
    put(f"crates/{name}.crate", crate)
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    put(f"cargo/{name[:2]}/{name[2:4]}/{name}", json.dumps(entry))
"#;

struct Registry {
    server: Server,
    host: String,
    /// The start of a line under which the developer's own tools find the registry by its name too.
    on_host: String,
}

impl Registry {
    fn start(world: &World) -> Self {
        world.write("../site/publish.py", PUBLISH);
        let server = Server::start(world.home.join("code/site"));
        let host = format!("registry.test:{}", server.port);
        world.shell(&format!("cd ../site; python3 publish.py http://{host}"));
        world.resolve_locally(&["registry.test"]);
        let on_host = format!("export http_proxy=http://127.0.0.1:{0} https_proxy=http://127.0.0.1:{0};", server.port);
        Self { server, host, on_host }
    }

    fn downloads(&self, file: &str) -> usize {
        self.server
            .requests()
            .iter()
            .filter(|head| head.starts_with("GET") && head.lines().next().unwrap().contains(file))
            .count()
    }
}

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
    world.shell(&format!("{} {path} cargo test -q --lib", registry.on_host));

    let agent = "echo \"right = '1'\" >> Cargo.toml; echo '#[test] fn right() { assert_eq!(right::NAME, \"right\"); }' >> src/lib.rs; cargo test --lib";
    let (run, log) = work(world, path, "cargo test --lib 2>&1 | grep '2 passed'", agent);
    assert!(log.contains("Compiling right") && !log.contains("Compiling left"), "{log}");
    assert_eq!(
        (changed(&run), world.gates_opened("work")),
        (vec!["Cargo.lock", "Cargo.toml", "src/lib.rs"], vec![registry.host])
    );
    assert_eq!(world.shell("ls ~/.cargo/registry/cache/*"), "left-1.0.0.crate\n", "the host's cache is as it was");
}

fn with_node_project(world: &World, manager: &str, add: &str, lockfile: &str) -> String {
    let (registry, path) = (Registry::start(world), node(world));
    world.write("package.json", "{ \"name\": \"shop\", \"scripts\": { \"test\": \"node test.js\" } }");
    world.write("test.js", "console.log(require('left'), require('right'))");
    world.write(".npmrc", format!("registry=http://{}/npm/\naudit=false\nupdate-notifier=false\n", registry.host));
    world.shell(&format!("{} {path} {manager} {add} left", registry.on_host));
    let before = world.shell("find ~/.npm ~/.local ~/.cache node_modules -type f 2>/dev/null | sort");

    let check = format!("{manager} install && {manager} test | grep 'left right'");
    let (run, log) = work(world, path, &check, &format!("{manager} {add} right; {manager} test"));
    assert_has(&log, "left right");
    let mut expected = vec!["package.json", lockfile];
    expected.sort_unstable();
    assert_eq!(
        (changed(&run), registry.downloads("left.tgz"), world.gates_opened("work")),
        (expected, 1, vec![registry.host])
    );
    assert_eq!(world.shell("find ~/.npm ~/.local ~/.cache node_modules -type f 2>/dev/null | sort"), before);
    log
}

fn npm_adds_a_package(world: &World) {
    assert_has(with_node_project(world, "npm", "install", "package-lock.json"), "added 1 package");
}

fn pnpm_adds_a_package_with_no_full_reinstall(world: &World) {
    assert_has(with_node_project(world, "pnpm", "add", "pnpm-lock.yaml"), "Packages: +1\n");
}

fn pnpm_works_where_its_home_is_on_the_path_and_has_no_store_yet(world: &World) {
    let (registry, path) = (Registry::start(world), node(world));
    world.write("package.json", "{}");
    world.shell("mkdir -p ~/.local/share/pnpm");
    let add = format!("pnpm add left --registry http://{}/npm/ --config.update-notifier=false", registry.host);
    let (run, _) = work(
        world,
        &format!("PNPM_HOME=~/.local/share/pnpm {path}:~/.local/share/pnpm"),
        "grep left package.json",
        &add,
    );
    assert_eq!(changed(&run), ["package.json", "pnpm-lock.yaml"]);
}

fn pip_installs_into_the_projects_venv_and_into_a_new_one(world: &World) {
    let registry = Registry::start(world);
    let index = format!(
        "--disable-pip-version-check --index-url http://{}/simple/ --trusted-host registry.test",
        registry.host
    );
    world.shell(&format!("{} python3 -m venv .venv; .venv/bin/pip -q install {index} left", registry.on_host));
    let agent = format!(
        ". .venv/bin/activate; pip install {index} right; python -c 'import left, right; print(left.NAME, right.NAME)'; pip freeze > requirements.txt
         /usr/bin/python3 -m venv fresh; fresh/bin/pip install {index} left; pip uninstall -y left"
    );
    let check =
        format!(".venv/bin/pip install {index} -r requirements.txt && .venv/bin/python -c 'import left, right'");
    let (run, log) = work(world, "", &check, &agent);
    assert_has(&log, "left right");
    assert_has(&log, "Successfully uninstalled left");
    assert_eq!((changed(&run), world.gates_opened("work")), (vec!["requirements.txt"], vec![registry.host]));
}

fn uv_runs_pytest_with_no_full_reinstall_and_adds_a_package(world: &World) {
    let registry = Registry::start(world);
    install(world, "uv", ".local/bin/uv");
    install(world, "wheels", "code/site/wheels");
    world.shell(
        "cd ../site; for wheel in wheels/*.whl; do
             name=$(basename \"${wheel%%-*}\" | tr 'A-Z_' 'a-z-'); mkdir -p simple/$name; echo \"<a href='../../$wheel'>$(basename $wheel)</a>\" > simple/$name/index.html
         done",
    );
    let project = "[project]\nname = 'shop'\nversion = '1'\nrequires-python = '>=3.11'\ndependencies = ['pytest']\n\
                   [tool.uv]\nenvironments = [\"sys_platform == 'linux'\"]\n";
    world.write(
        "pyproject.toml",
        format!("{project}[[tool.uv.index]]\nurl = 'http://{}/simple/'\ndefault = true\n", registry.host),
    );
    world.write("test_shop.py", "def test_it():\n    assert True\n");
    let path = "PATH=~/.local/bin:$PATH";
    world.shell(&format!("{} {path} uv sync -q --no-managed-python", registry.on_host));

    let (run, log) = work(
        world,
        path,
        "uv run python -c 'import right' && uv run pytest",
        "uv run pytest -q; echo ---; uv add right",
    );
    let (testing, adding) = log.split_once("---").unwrap();
    assert!(testing.contains("1 passed") && !testing.contains("nstalled") && !log.contains("warning"), "{log}");
    assert_has(adding, "Installed 1 package");
    assert_eq!((changed(&run), world.gates_opened("work")), (vec!["pyproject.toml", "uv.lock"], vec![registry.host]));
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
        (changed(&run), world.gates_opened("work")),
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
