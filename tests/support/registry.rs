//! A package registry for npm, PyPI and cargo on the loopback interface.

use super::tools::install;
use super::{Server, World};

/// A Python script that writes the packages `left` and `right` as npm, PyPI and cargo would serve them.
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

/// A running registry.
pub struct Registry {
    server: Server,
    /// The registry's name and port. Only checkrein's proxy can resolve the name.
    pub host: String,
    /// A shell prefix that lets tools outside a sandbox reach the registry by its name, using the server as their
    /// proxy.
    pub proxy_prefix: String,
}

impl Registry {
    /// Publishes the packages, and starts the server. This replaces `config.toml`.
    pub fn start(world: &World) -> Self {
        world.write("../site/publish.py", PUBLISH);
        let server = Server::start(world.home.join("code/site"));
        let host = format!("registry.test:{}", server.port);
        world.shell(&format!("cd ../site; python3 publish.py http://{host}"));
        world.resolve_locally(&["registry.test"]);
        let proxy_prefix =
            format!("export http_proxy=http://127.0.0.1:{0} https_proxy=http://127.0.0.1:{0};", server.port);
        Self { server, host, proxy_prefix }
    }

    /// Publishes the collected wheels of pytest and its dependencies.
    pub fn add_pytest(&self, world: &World) {
        install(world, "wheels", "code/site/wheels");
        world.shell(
        "cd ../site; for wheel in wheels/*.whl; do
             name=$(basename \"${wheel%%-*}\" | tr 'A-Z_' 'a-z-'); mkdir -p simple/$name; echo \"<a href='../../$wheel'>$(basename $wheel)</a>\" > simple/$name/index.html
         done",
    );
    }

    /// Counts the GET requests whose path contains `file`.
    pub fn downloads(&self, file: &str) -> usize {
        self.server
            .requests()
            .iter()
            .filter(|head| head.starts_with("GET") && head.lines().next().unwrap().contains(file))
            .count()
    }
}
