//! Cargo, Go, Bundler, .NET, CMake, make and the compiler caches.

use super::{assert_cold_task_is_verified, assert_task_is_verified, init, use_tools};
use crate::support::registry::Registry;
use crate::support::tools::{gathered, install};
use crate::support::*;

as_user!(
    cargo_with_sccache_and_a_path_dependency,
    go,
    bundler,
    bundler_without_rake,
    ruby_without_bundler,
    dotnet,
    cmake_with_ccache,
    make
);

fn cargo_with_sccache_and_a_path_dependency(world: &World) {
    let registry = Registry::start_on_loopback(world);
    use_tools(world, &["rust/bin", "sccache/bin"]);
    world.write(
        world.home.join(".cargo/config.toml"),
        format!("source.crates-io.replace-with = 'own'\n[registries.own]\nindex = 'sparse+http://{}/cargo/'\ntoken = 'canary'", registry.host),
    );
    world.write(".gitignore", "/target\n");
    world.write("../crates/Cargo.toml", "[workspace]\nmembers = ['base']\npackage.edition = '2021'\n");
    world.write("../crates/base/Cargo.toml", "[package]\nname = 'base'\nedition.workspace = true\n");
    world.write("../crates/base/src/lib.rs", "pub const NAME: &str = \"left\";");
    world.write("Cargo.toml", "[package]\nname = 'shop'\nedition = '2021'\n[lib]\ndoctest = false\n[dependencies]\nleft = '1'\nbase.path = '../crates/base'\n");
    world.write("src/lib.rs", "#[test]\nfn left() { assert_eq!(left::NAME, base::NAME); }\n");
    world.shell("cargo test -q; mkdir -p ~/.cache/sccache");
    // sccache's server runs only inside the sandboxes, where it ends with them.
    world.export("RUSTC_WRAPPER", "sccache");
    assert_contains(init(world, "cargo test"), ", 1 test\n");
    assert_cold_task_is_verified(world, &registry, "target ~/.cargo/registry", "left.crate");
    assert!(world.events_of("work", "command").iter().any(|event| text(&event["program"]).ends_with("sccache")));
}

fn go(world: &World) {
    let registry = Registry::start_on_loopback(world);
    // Only the program is on the PATH, and its GOROOT is somewhere else.
    install(world, "go-cache", ".cache/go-build");
    world.shell(&format!("ln -s {} ~/bin/go", gathered("go/go/bin/go")));
    world.write(world.home.join(".config/go/env"), format!("GOPROXY=http://{}/go\nGOSUMDB=off\n", registry.host));
    world.write("go.mod", "module shop\n\ngo 1.21\n\nrequire left.test/left v1.0.0\n");
    world.write(
        "shop_test.go",
        "package shop\n\nimport (\"testing\"; \"left.test/left\")\n\nfunc TestLeft(t *testing.T) { if left.Name != \"left\" { t.Fail() } }\n",
    );
    world.shell("go mod tidy; go test ./...");
    assert_contains(init(world, "go test ./..."), ", 1 test\n");
    assert_cold_task_is_verified(world, &registry, "~/go", "v1.0.0.zip");
}

/// Keeps `init` from looking up the public registry's address.
fn remove_default_gem_source(world: &World) {
    world.write(world.home.join(".gemrc"), ":sources: []\n");
}

fn bundler(world: &World) {
    remove_default_gem_source(world);
    let registry = Registry::start_on_loopback(world);
    world.export("GEM_HOME", world.home.join("gems").to_str().unwrap());
    world.write("../left/lib/left.rb", "LEFT = 'left'");
    world.write("../left/left.gemspec", "Gem::Specification.new('left', '1.0.0') { _1.summary = 'Left'; _1.authors = ['Test']; _1.files = ['lib/left.rb'] }");
    world.shell("mkdir -p ../site/ruby/gems; cd ../left; gem build -q left.gemspec -o ../site/ruby/gems/left-1.0.0.gem; gem generate_index -d ../site/ruby");
    world.write("Gemfile", format!("source 'http://{}/ruby'\ngem 'left'\ngem 'rake'\n", registry.host));
    world.write("Rakefile", "require 'left'\ntask(:test) { abort unless LEFT == 'left' }\n");
    world.shell("bundle install; bundle exec rake test");
    init(world, "bundle exec rake test");
    // A port that only the project names is not a safe choice, so the user adds it.
    let port = registry.host.rsplit(':').next().unwrap();
    world.shell(&format!("sed -i 's/ports = .*/ports = [{port}]/' .checkrein/roles/coder.toml; $CHECKREIN trust"));
    assert_cold_task_is_verified(world, &registry, "~/gems/* ~/.bundle", "left-1.0.0.gem");
}

fn bundler_without_rake(world: &World) {
    remove_default_gem_source(world);
    world.write("Gemfile", "gem 'minitest'\n");
    world.write("lib/shop.rb", "PRICE = 1\n");
    let test = "require 'minitest/autorun'\nrequire 'shop'\n\
                class ShopTest < Minitest::Test\n  def test_price = assert_equal(1, PRICE)\nend\n";
    world.write("test/units/shop_test.rb", test);
    world.shell("bundle install --local");
    init(world, "bundle exec ruby");
    assert_task_is_verified(world);
    assert_eq!(world.run("broken", &[], "echo PRICE = 2 > lib/shop.rb")["verdict"], "rejected");
}

fn ruby_without_bundler(world: &World) {
    remove_default_gem_source(world);
    world.write("Gemfile", "gem 'only-for-releases'\n");
    world.write("Rakefile", "task(:test) { puts 'tested' }\n");
    world.shell("git add -A; git commit -qm Shop");
    assert_contains(world.shell("$CHECKREIN init --yes 2>&1"), "✓ rake test");
    assert_task_is_verified(world);
}

fn dotnet(world: &World) {
    let registry = Registry::start_on_loopback(world);
    use_tools(world, &["dotnet-sdk/lib/dotnet"]);
    world.export("DOTNET_CLI_TELEMETRY_OPTOUT", "1");
    world.export("DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE", "true");
    world.export("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1");
    world.write(
        world.home.join(".nuget/NuGet/NuGet.Config"),
        format!(
            "<configuration><packageSources><clear/>\n<add key='own' value='http://{}/nuget/index.json' allowInsecureConnections='true'/>\n\
             </packageSources><apikeys><add key='own' value='canary'/></apikeys></configuration>",
            registry.host
        ),
    );
    world.write(".gitignore", "/bin\n/obj\n");
    world.write("Shop.cs", "return Left.Name == \"left\" ? 0 : 1;");
    // The registry has no test framework, so the project's own target runs the program as its test.
    let version = world.shell("dotnet --version | cut -d. -f1");
    world.write(
        "Shop.csproj",
        format!(
            "<Project><Import Project='Sdk.props' Sdk='Microsoft.NET.Sdk'/>
             <PropertyGroup><OutputType>Exe</OutputType><TargetFramework>net{}.0</TargetFramework><UseAppHost>false</UseAppHost>
             <UseSharedCompilation>false</UseSharedCompilation></PropertyGroup>
             <ItemGroup><PackageReference Include='left' Version='1.0.0'/></ItemGroup><Import Project='Sdk.targets' Sdk='Microsoft.NET.Sdk'/>
             <Target Name='VSTest' DependsOnTargets='Build'><Exec Command='dotnet $(TargetPath)'/></Target></Project>",
            version.trim()
        ),
    );
    world.shell("dotnet test --disable-build-servers");
    init(world, "dotnet test");
    assert_cold_task_is_verified(
        world,
        &registry,
        "bin obj ~/.nuget/packages ~/.local/share/NuGet",
        "left.1.0.0.nupkg",
    );
}

fn cmake_with_ccache(world: &World) {
    world.export("CMAKE_C_COMPILER_LAUNCHER", "ccache");
    world.write("../left/CMakeLists.txt", "add_library(left left.c)");
    world.write("../left/left.c", "int left(void) { return 0; }");
    world.write("main.c", "int left(void);\nint main(void) { return left(); }");
    world.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)\nproject(shop C)\nenable_testing()\nadd_subdirectory(../left left)\n\
         add_executable(shop main.c)\ntarget_link_libraries(shop left)\nadd_test(NAME shop COMMAND shop)\n",
    );
    world.shell("cmake -B build; cmake --build build; ctest --test-dir build");
    assert_contains(init(world, "cmake -B build"), ", 1 test\n");
    world.shell("rm -r build");
    assert_task_is_verified(world);
    let build = "ccache -z >&2; cmake -B build >&2; cmake --build build >&2";
    let hits =
        "ccache --print-stats | awk '/_cache_hit/ { hits += $2 } END { if (hits >= 2) print \"both are cached\" }'";
    assert_contains(world.run_in_sandbox("hits", &format!("{build}; {hits}")), "both are cached");
}

fn make(world: &World) {
    world.write("main.c", "int main(void) { return 0; }");
    world.write("Makefile", "check: build/shop\n\tbuild/shop\nbuild/shop: main.c\n\tmkdir -p build; cc -o $@ $<\n");
    world.shell("make check");
    init(world, "make check");
    assert_task_is_verified(world);
}
