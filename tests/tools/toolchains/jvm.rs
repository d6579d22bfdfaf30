//! Maven and Gradle, with Debian's Maven repository as the registry.

use super::{assert_cold_task_is_verified, assert_task_is_verified, init, use_tools};
use crate::support::registry::Registry;
use crate::support::*;

as_user!(maven, gradle);

const JUNIT: &str = "junit-4.x.jar";

fn write_project(world: &World) -> Registry {
    let registry = Registry::start_on_loopback(world);
    world.shell("ln -s /usr/share/maven-repo ../site/maven");
    world.write(".gitignore", "/target\n/build\n/.gradle\n");
    world.write("src/test/java/ShopTest.java", "public class ShopTest { @org.junit.Test public void adds() {} }");
    registry
}

/// Runs a command on the host. The test's user has no account, so Java must be told where HOME is.
fn run_bare(world: &World, command: &str) {
    world.shell(&format!("JAVA_TOOL_OPTIONS=-Duser.home=$HOME {command}"));
}

fn maven(world: &World) {
    let registry = write_project(world);
    let settings = format!(
        "<settings><servers><server><id>other</id><password>canary</password></server></servers>
         <mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf>\n<url>http://{}/maven</url>\n</mirror></mirrors></settings>",
        registry.host
    );
    world.write(world.home.join(".m2/settings.xml"), &settings);
    let plugins = world.shell(
        "cd /usr/share/maven-repo/org/apache/maven/plugins
         for name in maven-resources-plugin maven-compiler-plugin maven-surefire-plugin; do
             echo \"<plugin><artifactId>$name</artifactId><version>$(ls $name | sort -V | tail -1)</version></plugin>\"
         done",
    );
    world.write(
        "pom.xml",
        format!(
            "<project><modelVersion>4.0.0</modelVersion><groupId>shop</groupId><artifactId>shop</artifactId><version>1</version>
             <properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target></properties>
             <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency></dependencies>
             <build><plugins>{plugins}</plugins></build></project>"
        ),
    );
    run_bare(world, "mvn -B test");

    // From here on the registry has a name, which Maven must reach although it ignores the proxy variables.
    world.write(world.home.join(".m2/settings.xml"), settings.replace("127.0.0.1", "registry.test"));
    assert_contains(init(world, "mvn -B test"), ", 1 test\n");
    assert_cold_task_is_verified(world, &registry, "target ~/.m2/repository", JUNIT);
    assert_eq!(world.events_of("work", "connection")[0]["host"], "registry.test");
}

fn gradle(world: &World) {
    let registry = write_project(world);
    use_tools(world, &["gradle/bin"]);
    world.write(world.home.join(".gradle/gradle.properties"), "repositoryLogin=canary\norg.gradle.daemon=false\n");
    world.write(
        world.home.join(".gradle/init.d/mirror.gradle"),
        format!(
            "allprojects {{ repositories {{ maven {{ url = 'http://{}/maven'; allowInsecureProtocol = true }} }} }}\n",
            registry.host
        ),
    );
    world.write(world.home.join(".gradle/init.d/login.gradle"), "allprojects { ext.login = 'canary' }\n");
    world.write("build.gradle", "plugins { id 'java' }\ndependencies { testImplementation 'junit:junit:4.x' }\n");
    run_bare(world, "gradle test");
    assert_contains(init(world, "gradle cleanTest test"), ", 1 test\n");
    assert_eq!(world.json(&["roles", "coder"])["network"]["ports"].as_array().unwrap().len(), 1);
    assert_task_is_verified(world);
    assert_eq!(registry.downloads(JUNIT), 1);

    // Gradle's cache has the compiled scripts, with their strings.
    let search = "cd ~/.gradle; grep -rl canary . || true";
    assert_contains(world.shell(search), "./caches/");
    world.write(".checkrein/project.toml", "");
    world.checkrein(&["trust"]);
    assert_eq!(world.run_in_sandbox("search", search), "");
}
