//! Tests what a sandbox gets from outside its project: dependencies, caches, settings and devices.

use crate::support::*;

as_root_and_as_user!(
    init_offers_what_the_project_depends_on,
    a_path_that_may_hold_secrets_is_not_shown_unasked,
    a_granted_path_may_be_relative_and_an_overlay_forgets_its_writes,
    a_failed_run_names_the_paths_that_it_missed,
    caches_are_warm_and_the_credentials_beside_them_are_absent,
    a_tools_home_elsewhere_is_writable_and_has_no_credentials,
    settings_and_caches_follow_the_xdg_variables,
    a_role_grants_a_device,
    an_apply_that_changes_dependencies_names_the_command_to_run,
);

fn notes(run: &Value) -> String {
    run["notes"].as_array().unwrap().iter().map(|note| format!("{}\n", text(note))).collect()
}

fn init_offers_what_the_project_depends_on(world: &World) {
    world.install_script("npm", "#!/bin/sh\n");
    world.write("package.json", r#"{ "dependencies": { "lib": "file:../lib" } }"#);
    world.write("../lib/package.json", r#"{ "dependencies": { "base": "link:../base" } }"#);
    world.write("../base/package.json", "{}");
    world.write(world.root.join("datasets/rates.csv"), "1\n");
    world.write(world.home.join("pythons/3.12/bin/python"), "");
    world.write("requirements.txt", "-e ../plugin\n");
    world.write("../plugin/pyproject.toml", "");
    world.write("env/pyvenv.cfg", format!("home = {}/pythons/3.12/bin\n", world.home.display()));
    world.shell(
        "ln -s $HOME/../datasets data.local; ln -s /bin/true ~/bin/python3; git add package.json requirements.txt",
    );
    world.checkrein(&["init", "--yes", "--no-try"]);

    let files = &world.json(&["roles", "coder"])["files"];
    assert_eq!(files["host"], json!([world.root.join("datasets"), "../base", "../lib", "~/pythons/3.12"]));
    assert_eq!(files["overlay"], json!(["../plugin"]));
    let agent = "cat data.local/rates.csv ../base/package.json; touch ../plugin/made; ! touch ../lib/made 2>/dev/null";
    assert_eq!(world.run("work", &["--setup", "true", "--check", "true"], agent)["ending"], "done");
    assert_eq!(world.checkrein(&["log", "work"]).trim_end(), "1\n{}");
}

fn a_path_that_may_hold_secrets_is_not_shown_unasked(world: &World) {
    world.install_script("npm", "#!/bin/sh\n");
    world.write("package.json", r#"{ "dependencies": { "a": "file:../../.ssh", "b": "file:../diary", "c": "file:../other", "d": "file:../.." } }"#);
    world.write(world.home.join(".ssh/package.json"), "{}");
    world.write("../diary/monday.txt", "canary");
    world.write("../other/package.json", "{}");
    world.write("../other/config/.env", "canary");
    world.shell("ln -s ../diary tracked-link; git add -A");
    let printed = world.checkrein(&["init", "--yes", "--no-try"]);
    assert!(
        printed.contains("it is not a package") && printed.contains("its config/.env may hold a credential"),
        "{printed}"
    );
    assert_eq!(world.json(&["roles", "coder"])["files"]["host"], json!([]));
}

fn a_granted_path_may_be_relative_and_an_overlay_forgets_its_writes(world: &World) {
    world.write("../lib/a", "read\n");
    world.write("../cache/b", "before\n");
    world.write_config("roles/near.toml", "files.host = ['../lib', '../gone', '../..']\nfiles.overlay = ['../cache']");
    let log = world.run_in_sandbox_as("near", "work", "cat ../lib/a; echo after >> ../cache/b; cat ../cache/b");
    assert_eq!((&*log, &*world.read("../cache/b")), ("read\nbefore\nafter\n", "before\n"));
    let notes = notes(&world.latest_run("work"));
    assert!(notes.contains("../gone, which is not there") && notes.contains("all of your home directory"), "{notes}");
}

fn a_failed_run_names_the_paths_that_it_missed(world: &World) {
    world.write(world.home.join("my data/rates.csv"), "");
    world.write(world.home.join(".ssh/id_ed25519"), "canary");
    world.shell("install -D /bin/true ~/tools/lint");
    let agent = "~/tools/lint 2>/dev/null; cat ~/.ssh/id_ed25519 /nowhere/a ~/'my data/rates.csv'";
    let found = notes(&world.run("agent", &[], agent));
    assert_eq!(found.lines().count(), 2, "{found}");
    assert!(
        found.contains("add \"~/tools/lint\" to files.host") && found.contains("\"~/my data/rates.csv\""),
        "{found}"
    );

    world.write("Cargo.toml", "[dependencies]\nlib = { path = '../lib' }");
    world.write("../lib/Cargo.toml", "");
    assert_contains(
        notes(&world.run("check", &["--check", "false"], "touch made")),
        "Cargo.toml refers to; to show it, add \"../lib\"",
    );
    assert_eq!(notes(&world.run("passes", &["--check", "true"], "touch made")), "");
}

fn caches_are_warm_and_the_credentials_beside_them_are_absent(world: &World) {
    let caches = ".m2/repository .gradle/caches .gradle/wrapper .cache/pypoetry .cache/pipenv .conda/pkgs .bun/install/cache \
                  .cache/deno .gem/ruby .local/share/gem/ruby .nuget/packages .dotnet .cache/pre-commit .cache/ccache .cache/sccache";
    world.shell(&format!("cd; for cache in {caches}; do mkdir -p $cache; touch $cache/warm; done"));
    for (path, text) in [
        (
            ".m2/settings.xml",
            "<settings><servers><server><password>canary</password></server></servers><offline>true</offline></settings>",
        ),
        (".m2/settings-security.xml", "canary"),
        (".gradle/gradle.properties", "repo=canary\norg.gradle.parallel=true"),
        (".gradle/init.d/login.gradle", "canary"),
        (".config/pypoetry/auth.toml", "canary"),
        (".config/pypoetry/config.toml", "[pypi-token]\nown = 'canary'"),
        (".condarc", "channels: ['https://own.example/t/canary/main']"),
        (".bunfig.toml", "[install.scopes]\nown = { token = 'canary', url = 'https://own.example' }"),
        (".gem/credentials", "canary"),
        (".local/share/gem/credentials", "canary"),
        (".bundle/config", "---\nBUNDLE_OWN__EXAMPLE: \"me:canary\""),
        (".nuget/NuGet/NuGet.Config", "<configuration><apikeys><add key='a' value='canary'/>"),
        (".dotnet/corefx/cryptography/x509stores/my/a.pfx", "canary"),
        (".cache/ccache/ccache.conf", "remote_storage = http://own.example|bearer-token=canary"),
        (".config/sccache/config", "canary"),
        (".cache/pre-commit/repo1/.git/config", "url = https://me:canary@own.example/hooks"),
        (".cache/pre-commit/patch1-2", "canary"),
        (".cache/deno/location_data/a/local_storage", "canary"),
        (".conda/pkgs/urls.txt", "https://own.example/t/canary/main/a.conda"),
        (".conda/envs/own/conda-meta/state", "{\"env_vars\": {\"A\": \"canary\"}}"),
        (".virtualenvs/own/bin/postactivate", "canary"),
        (".sdkman/candidates/maven/3/conf/settings.xml", "<settings><servers>canary</servers></settings>"),
    ] {
        world.write(world.home.join(path), text);
    }
    let agent = format!(
        "cd; for cache in {caches}; do rm $cache/warm; done; grep -rl canary . || true; grep -ho 'offline>true\\|parallel' .m2/*.xml .gradle/*.properties"
    );
    assert_eq!(world.run_in_sandbox("work", &agent), "offline>true\nparallel\n");
    world.shell(&format!("cd; for cache in {caches}; do test -e $cache/warm; done"));
    assert_contains(notes(&world.latest_run("work")), "NuGet.Config: line 1 is not valid XML");
}

fn a_tools_home_elsewhere_is_writable_and_has_no_credentials(world: &World) {
    world.write(world.root.join("gradle/caches/warm"), "");
    world.write(world.root.join("gradle/gradle.properties"), "repo=canary\norg.gradle.parallel=true");
    world.export("GRADLE_USER_HOME", world.root.join("gradle").to_str().unwrap());
    world.write(world.root.join("disk/m2/repository/warm"), "");
    world.write(world.root.join("disk/m2/settings.xml"), "<settings><servers>canary</servers><offline/></settings>");
    world.write(world.home.join("conda/conda-meta/history"), "");
    world.write(world.home.join("conda/.condarc"), "proxy_servers: canary");
    world.shell("ln -s ../disk/m2 ~/.m2; mkdir ~/conda/condabin");
    world.export("PATH", &format!("{}/conda/condabin:/usr/bin:/bin", world.home.display()));
    let agent = "cd $GRADLE_USER_HOME; touch lock ~/.m2/lock; ls caches ~/.m2/repository ~/conda/conda-meta | grep -c 'warm\\|history'
                 cat gradle.properties ~/.m2/settings.xml ~/conda/.condarc";
    assert_eq!(
        world.run_in_sandbox("work", agent),
        "3\norg.gradle.parallel=true\n<settings>\n<offline/>\n</settings>\n{}\n"
    );
}

fn settings_and_caches_follow_the_xdg_variables(world: &World) {
    world.write(world.root.join("config/pip/pip.conf"), "[global]\nindex-url = https://me:canary@own.example/\n");
    world.write(world.root.join("cache/pip/warm"), "warm\n");
    world.write(world.root.join("cache/browser/cookies"), "canary");
    world.export("XDG_CONFIG_HOME", world.root.join("config").to_str().unwrap());
    world.export("XDG_CACHE_HOME", world.root.join("cache").to_str().unwrap());
    let log = world.run_in_sandbox("work", "cd $XDG_CACHE_HOME; cat ~/.config/pip/pip.conf */*; mkdir other");
    assert_eq!(log, "[global]\nindex-url = https://own.example/\nwarm\n");
}

fn a_role_grants_a_device(world: &World) {
    // The device is a second name for /dev/zero, in a mount namespace of the test's own.
    let mounts = "mkdir ../dev; mount --rbind /dev ../dev; mount -t tmpfs none /dev; mkdir /dev/pts /dev/shm
                  for name in null zero urandom; do touch /dev/$name; mount --bind ../dev/$name /dev/$name; done
                  mount -t devpts -o newinstance,ptmxmode=0666 none /dev/pts; ln -s pts/ptmx /dev/ptmx
                  touch /dev/canary0; mount --bind ../dev/zero /dev/canary0";
    world.write_config("roles/gpu.toml", "devices = ['/dev/canary*', '/dev/absent']");
    world.write_config("roles/wrong.toml", "files.host = ['/dev/canary0']");
    let script = "for role in gpu wrong coder; do $CHECKREIN run --id $role --role $role -- sh -c 'head -c 3 /dev/canary0 > /tmp/read && wc -c < /tmp/read' || true; done
                  $CHECKREIN shutdown";
    world.shell_after_mounting(mounts, script);
    assert_eq!(world.checkrein(&["log", "gpu"]), "3\n");
    assert_contains(notes(&world.latest_run("gpu")), "/dev/absent, which matches no character device");
    assert_contains(notes(&world.latest_run("wrong")), "grant a device with `devices = [\"/dev/canary0\"]`");
    assert_contains(notes(&world.latest_run("coder")), "add \"/dev/canary0\" to devices");

    world.write_config("roles/gpu.toml", "devices = ['/dev/../etc/*']");
    assert_contains(world.expect_failure(2, &["roles", "gpu"]), "cannot be a device");
}

fn an_apply_that_changes_dependencies_names_the_command_to_run(world: &World) {
    world.install_script("pnpm", "#!/bin/sh\n");
    for path in ["web/package.json", "web/pnpm-lock.yaml", "web/packages/ui/package.json", "go.mod"] {
        world.write(path, "{}");
    }
    world.run("work", &["--check", "true"], "echo >> web/packages/ui/package.json; echo >> go.mod");
    let advice = "so run `cd web && pnpm install` and `go mod download`";
    assert_contains(world.try_checkrein(&["apply", "work"]).stderr, advice);
    assert_contains(notes(&world.latest_run("work")), advice);

    assert_contains(world.try_checkrein(&["undo", "work"]).stderr, advice);

    world.write("requirements.txt", "");
    world.run("docs", &["--check", "true"], "mkdir requirements; echo left > requirements/docs.txt");
    assert_contains(world.try_checkrein(&["apply", "docs"]).stderr, "`pip install -r requirements/docs.txt`");

    world.run("plain", &["--check", "true"], "echo >> notes.txt");
    assert!(!world.try_checkrein(&["apply", "plain"]).stderr.contains("so run"));
}
