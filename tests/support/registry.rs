//! A package registry for npm, PyPI, cargo, Go, conda and NuGet on the loopback interface.

use super::tools::install;
use super::{Server, World};

/// A Python script that writes the packages `left` and `right` as each kind of registry would serve them.
const PUBLISH: &str = r##"
import hashlib, io, json, pathlib, sys, tarfile, zipfile
url = sys.argv[1]
def put(path, data):
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(path).write_bytes(data if isinstance(data, bytes) else data.encode())
def tar(files, mode="w:gz"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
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

def put_zip(path, files):
    put(path, "")
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
module = "module left.test/left\n"
put("go/left.test/left/@v/list", "v1.0.0")
put("go/left.test/left/@v/v1.0.0.info", json.dumps({"Version": "v1.0.0"}))
put("go/left.test/left/@v/v1.0.0.mod", module)
put_zip("go/left.test/left/@v/v1.0.0.zip", {"left.test/left@v1.0.0/go.mod": module, "left.test/left@v1.0.0/left.go": 'package left\nconst Name = "left"'})

packages = {}
for name in ["left", "right"]:
    about = {"name": name, "version": "1.0.0", "build": "0", "build_number": 0, "depends": [], "noarch": "generic", "subdir": "noarch"}
    package = tar({"info/index.json": json.dumps(about), "info/files": f"bin/{name}\n", f"bin/{name}": f"#!/bin/sh\necho {name}\n"}, "w:bz2")
    put(f"conda/noarch/{name}-1.0.0-0.tar.bz2", package)
    packages[f"{name}-1.0.0-0.tar.bz2"] = {**about, "size": len(package), "md5": hashlib.md5(package).hexdigest()}
put("conda/noarch/repodata.json", json.dumps({"packages": packages}))

put("nuget/index.json", json.dumps({"version": "3.0.0", "resources": [{"@id": url + "/nuget/", "@type": "PackageBaseAddress/3.0.0"}]}))
put("nuget/left/index.json", json.dumps({"versions": ["1.0.0"]}))
put_zip("nuget/left/1.0.0/left.1.0.0.nupkg", {
    "left.nuspec": "<package><metadata><id>left</id><version>1.0.0</version><authors>Test</authors><description>Left</description></metadata></package>",
    "contentFiles/cs/any/Left.cs": 'static class Left { public const string Name = "left"; }',
})
"##;

/// A running registry.
pub struct Registry {
    server: Server,
    /// The registry's host and port. Only checkrein's proxy can resolve the name `registry.test`.
    pub host: String,
    /// A shell prefix that lets tools outside a sandbox reach the registry by its name, using the server as their
    /// proxy.
    pub proxy_prefix: String,
}

impl Registry {
    /// Publishes the packages, and starts the server. This replaces `config.toml`.
    pub fn start(world: &World) -> Self {
        Self::start_as(world, "registry.test")
    }

    /// Does the same as [`Self::start`], for tools that must also reach the registry outside a sandbox with no proxy.
    pub fn start_on_loopback(world: &World) -> Self {
        Self::start_as(world, "127.0.0.1")
    }

    fn start_as(world: &World, name: &str) -> Self {
        world.write("../site/publish.py", PUBLISH);
        let server = Server::start(world.home.join("code/site"));
        let host = format!("{name}:{}", server.port);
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
