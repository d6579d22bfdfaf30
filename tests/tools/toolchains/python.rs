//! pip, virtual environments, uv, Poetry, pipenv, conda and pre-commit.

use super::{assert_cold_task_is_verified, assert_task_is_verified, init, use_tools};
use crate::support::registry::Registry;
use crate::support::tools::{gathered, install};
use crate::support::*;

as_user!(pip, a_virtual_environment_whose_interpreter_is_not_on_the_path, uv, poetry, pipenv, conda, pre_commit);

const TEST: &str = "import unittest, left\n\nclass Shop(unittest.TestCase):\n    def test_left(self):\n        self.assertEqual(left.NAME, 'left')\n";
const IN_VENV: &str = "PATH=$PWD/.venv/bin:$PATH .venv/bin/python -m unittest";
const WHEEL: &str = "left-1.0.0-py3-none-any.whl";

/// Writes a project whose test needs `left`, and links the Python tools into `~/bin` as pipx would.
fn write_project(world: &World) -> (Registry, String) {
    let registry = Registry::start_on_loopback(world);
    let index = format!("http://{}/simple/", registry.host);
    world.write(world.home.join(".config/pip/pip.conf"), format!("[global]\nindex-url = {index}\n"));
    world.export("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    world.write(".gitignore", "/.venv\n__pycache__\n");
    world.write("test_shop.py", TEST);
    world.shell(&format!(
        "mkdir ~/bin; cd {}; ln -s $PWD/poetry $PWD/pipenv $PWD/pre-commit ~/bin/",
        gathered("python-tools/bin")
    ));
    (registry, index)
}

fn pip(world: &World) {
    let (registry, _) = write_project(world);
    world.write("requirements-test.txt", "left\n");
    assert_contains(init(world, IN_VENV), ", 1 test\n");
    assert_cold_task_is_verified(world, &registry, "~/.cache/pip", WHEEL);
}

fn a_virtual_environment_whose_interpreter_is_not_on_the_path(world: &World) {
    let (registry, _) = write_project(world);
    world.write("requirements.txt", "left\n");
    world.write("pyproject.toml", "[tool.black]\n");
    world.write("test_path.py", "import shutil\nassert '/.venv/' in shutil.which('pip')\n");
    world.shell(
        "mkdir -p ~/pythons/own/bin; cp -L /usr/bin/python3 ~/pythons/own/bin/; ~/pythons/own/bin/python3 -m venv .venv
         . .venv/bin/activate; pip install -q -r requirements.txt; python -m unittest",
    );
    assert_contains(init(world, IN_VENV), "Show ~/pythons/own to tasks?");
    assert_task_is_verified(world);
    assert_eq!(registry.downloads(WHEEL), 1);

    let agent = "echo right >> requirements.txt; echo 'import right' >> test_shop.py";
    assert_eq!(world.run("adds", &[], agent)["verdict"], "verified");
}

fn uv(world: &World) {
    let (registry, index) = write_project(world);
    install(world, "uv", "bin/uv");
    world.write(world.home.join(".config/uv/uv.toml"), format!("[[index]]\nurl = '{index}'\ndefault = true\n"));
    world.write(
        "pyproject.toml",
        "[project]\nname = 'shop'\nversion = '1'\nrequires-python = '>=3.9'\noptional-dependencies.test = ['left']\n",
    );
    world.shell("uv sync -q --no-managed-python --extra test; uv run python -m unittest");
    init(world, "uv run python -m unittest");
    assert_cold_task_is_verified(world, &registry, ".venv ~/.cache/uv", WHEEL);
}

fn poetry(world: &World) {
    let (registry, index) = write_project(world);
    world.write(
        "pyproject.toml",
        format!(
            "[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = '^3.9'\n\
             [tool.poetry.group.test]\noptional = true\ndependencies.left = '*'\n[[tool.poetry.source]]\nname = 'own'\nurl = '{index}'\n"
        ),
    );
    world.shell("poetry install -q --with test; poetry run python -m unittest");
    init(world, "poetry run python -m unittest");
    assert_cold_task_is_verified(world, &registry, "~/.cache/pypoetry", WHEEL);
}

fn pipenv(world: &World) {
    let (registry, index) = write_project(world);
    world.write(
        "Pipfile",
        format!("[[source]]\nname = 'own'\nurl = '{index}'\nverify_ssl = false\n[dev-packages]\nleft = '*'\n"),
    );
    world.shell("pipenv install --dev; pipenv run python -m unittest");
    init(world, "pipenv run python -m unittest");
    assert_cold_task_is_verified(world, &registry, "~/.local/share/virtualenvs ~/.cache/pipenv", WHEEL);
}

fn conda(world: &World) {
    let (registry, _) = write_project(world);
    use_tools(world, &["conda/condabin"]);
    world.shell("ln -s /usr/bin/python3 ~/bin/python");
    world.write(
        world.home.join(".condarc"),
        format!("channel_alias: http://{}\ndefault_channels: []\nnumber_channel_notices: 0\n", registry.host),
    );
    world.write("environment.yml", "name: shop\nchannels: [conda]\ndependencies: [left]\n");
    world.write(
        "test_shop.py",
        TEST.replace("left\n", "subprocess\n").replace("left.NAME", "subprocess.getoutput('left')"),
    );
    world.shell("conda env create -q -y -f environment.yml; conda run -n shop python -m unittest");
    init(world, "conda run -n shop python -m unittest");
    let agent =
        r#"sed -i 's/\[left/[left, right/' environment.yml; echo 'subprocess.check_call("right")' >> test_shop.py"#;
    assert_eq!(world.run("adds", &[], agent)["verdict"], "verified");
    assert_cold_task_is_verified(world, &registry, "~/.conda ~/.cache/conda", "left-1.0.0-0.tar.bz2");
}

fn pre_commit(world: &World) {
    let (registry, _) = write_project(world);
    world.write("../hooks/.pre-commit-hooks.yaml", "- {id: left, name: left, entry: left.sh, language: script}\n");
    world.write("../hooks/left.sh", "#!/bin/sh\n");
    world.write(
        ".pre-commit-config.yaml",
        format!("repos:\n- repo: http://{}/hooks.git\n  rev: v1\n  hooks: [id: left]\n", registry.host),
    );
    world.shell(
        "rm test_shop.py; cd ../hooks; chmod +x left.sh; git init -q; git add -A; git commit -qm Hook; git tag v1
         git clone -q --bare . ../site/hooks.git; git -C ../site/hooks.git update-server-info
         cd ../shop; git add -A; pre-commit run --all-files",
    );
    let before = registry.downloads("hooks.git");
    init(world, "pre-commit run --all-files");
    assert_task_is_verified(world);
    assert_eq!(registry.downloads("hooks.git"), before);
}
