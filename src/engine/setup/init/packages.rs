//! Finds what a project's package managers need in a sandbox: their settings, and the hosts of their registries.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use super::{GrantOffer, RoleGrant};
use crate::config::registries::{self, RegistryOrigin};
use crate::config::toolchains::DetectedToolchain;
use crate::domain::task::Submitter;
use crate::os::process::poll_fd;
use crate::policy::secrets::is_secret_name;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_FILE_BYTES: u64 = 64 << 20;

/// A script that prints pip's configured indexes, and its built-in one unless that has been replaced.
const PIP_REGISTRIES_SCRIPT: &str = "python3 -m pip config list | grep -E 'index-url|find-links'
python3 -m pip config list | grep -q '\\.index-url' ||
python3 -c 'from pip._internal.models.index import PyPI as it; print(it.simple_url, \"https://\" + it.file_storage_domain)'";

/// Where one family of package managers keeps its registry settings.
struct PackageManager {
    tools: &'static [&'static str],
    /// The user's settings files, relative to HOME. Cargo's config is in every sandbox already, without its tokens.
    settings: &'static [&'static str],
    /// The prefixes of the manager's environment variables, which match in any case.
    variables: &'static [&'static str],
    /// The project's files that may name a registry.
    in_project: &'static [&'static str],
    /// A shell script that prints the manager's registries. `$0` is the tool.
    registries_script: &'static str,
}

const MANAGERS: [PackageManager; 5] = [
    PackageManager {
        tools: &["npm", "pnpm", "yarn"],
        settings: &[".npmrc", ".yarnrc", ".yarnrc.yml"],
        variables: &["NPM_CONFIG_REGISTRY", "YARN_REGISTRY", "YARN_NPM_", "COREPACK_NPM_"],
        in_project: &[".npmrc", ".yarnrc", ".yarnrc.yml", "package-lock.json", "pnpm-lock.yaml", "yarn.lock"],
        registries_script: "$0 config get registry || npm config get registry",
    },
    PackageManager {
        tools: &["pip"],
        settings: &[".config/pip/pip.conf", ".pip/pip.conf"],
        variables: &["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST"],
        in_project: &["requirements.txt", "requirements-dev.txt"],
        registries_script: PIP_REGISTRIES_SCRIPT,
    },
    PackageManager {
        tools: &["uv"],
        settings: &[".config/uv/uv.toml"],
        variables: &["UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_INSECURE_HOST"],
        in_project: &["uv.lock", "uv.toml"],
        registries_script: "",
    },
    PackageManager {
        tools: &["cargo"],
        settings: &[".cargo/credentials.toml"],
        variables: &["CARGO_REGISTRIES_"],
        in_project: &[".cargo/config.toml"],
        // A stable cargo cannot print its settings. However, it keeps a directory for each index that it has used, and
        // that directory's name starts with the index's host.
        registries_script: "cd \"${CARGO_HOME:-$HOME/.cargo}\" || exit; grep -hE '^[^#]*(index|registry) *=' config.toml config
            for index in registry/index/*/config.json; do
                grep -o '\"dl\": *\"[^\"]*' \"$index\" || continue
                host=${index#registry/index/}; host=${host%-*}; grep -qs \"//$host\" config.toml config || echo \"https://$host\"
            done",
    },
    PackageManager {
        tools: &["go"],
        settings: &[".config/go/env"],
        variables: &["GOPROXY", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOSUMDB"],
        in_project: &[],
        registries_script: "go env GOPROXY; sums=$(go env GOSUMDB) && [ \"$sums\" != off ] && echo \"https://${sums%%+*}\"",
    },
];

/// Where the mention of a registry was found.
struct RegistrySource {
    description: String,
    /// Whether the registry comes from the user's own settings, and not from a file of the project.
    is_users_own: bool,
}

/// Returns an offer for each settings file, variable and registry that the project's package managers use.
pub fn offers(project: &Path, submitter: &Submitter, toolchains: &[DetectedToolchain]) -> Vec<GrantOffer> {
    let mut offers = Vec::new();
    let mut origins = BTreeMap::<RegistryOrigin, RegistrySource>::new();
    for tool in toolchains.iter().map(|toolchain| toolchain.tool) {
        let Some(manager) = MANAGERS.iter().find(|manager| manager.tools.contains(&tool)) else { continue };
        let user_files: Vec<_> = manager
            .settings
            .iter()
            .filter_map(|name| Some((format!("~/{name}"), read(&submitter.home()?.join(name))?)))
            .collect();
        let project_files: Vec<_> =
            manager.in_project.iter().filter_map(|name| Some((*name, read(&project.join(name))?))).collect();
        let is_mentioned = |variable: &str| {
            let rc_files = project_files.iter().filter(|(name, _)| name.contains("rc")).map(|(_, text)| text);
            let texts = user_files.iter().map(|(_, text)| text).chain(rc_files);
            texts.flat_map(|text| registries::variables_in(text)).any(|mentioned| mentioned == variable)
        };
        let has_prefix = |name: &str| manager.variables.iter().any(|prefix| name.to_uppercase().starts_with(prefix));
        let variables: BTreeMap<_, _> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, value)| !value.is_empty() && (has_prefix(name) || is_mentioned(name)))
            .collect();

        for (path, text) in &user_files {
            offers.push(setting_offer(tool, path, registries::holds_credentials(text), RoleGrant::File(path.clone())));
        }
        for (name, value) in &variables {
            // A project's files may name any variable at all.
            let is_secret = !has_prefix(name) || is_secret_name(name) || registries::holds_credentials(value);
            offers.push(setting_offer(tool, &format!("${name}"), is_secret, RoleGrant::Variable(name.clone())));
        }
        let in_variables =
            variables.iter().filter(|(name, _)| has_prefix(name)).flat_map(|(_, value)| registries::origins(value));
        let reported =
            registries::origins(&run_script(tool, manager.registries_script)).into_iter().chain(in_variables);
        for origin in reported.chain(user_files.iter().flat_map(|(_, text)| registries::named_in(text))) {
            origins.insert(origin, RegistrySource { description: format!("your {tool}"), is_users_own: true });
        }
        for (name, text) in &project_files {
            for origin in registries::named_in(text) {
                let source = RegistrySource { description: format!("the project's {name}"), is_users_own: false };
                origins.entry(origin).or_insert(source);
            }
        }
    }
    offers.extend(origins.into_iter().map(|(origin, source)| registry_offer(origin, &source)));
    offers
}

/// Builds the offer to pass a settings file or a variable into the sandbox.
fn setting_offer(tool: &str, what: &str, is_secret: bool, grant: RoleGrant) -> GrantOffer {
    let if_yes = match (is_secret, &grant) {
        (true, _) => "it may hold a credential, which an agent can then read and use",
        (false, RoleGrant::File(_)) => "tasks read it as it is. It holds no credential today, and a login may add one",
        (false, _) => "tasks read it as it is. It holds no credential",
    };
    let if_no = format!("{tool} goes without it, and may not find private packages");
    GrantOffer {
        question: format!("Pass {what} in, for {tool}?"),
        if_yes: if_yes.into(),
        if_no,
        is_safe: !is_secret,
        grant,
    }
}

/// Builds the offer to let tasks connect to a registry.
fn registry_offer(origin: RegistryOrigin, source: &RegistrySource) -> GrantOffer {
    let offer = |what: &str, if_no: &str, is_safe, grant| GrantOffer {
        question: format!("Allow {what}, which {} gets packages from?", source.description),
        if_yes: "tasks and checks reach it without asking, and can send it anything".into(),
        if_no: if_no.into(),
        is_safe,
        grant,
    };
    match origin {
        RegistryOrigin::Port(port) => offer(
            &format!("port {port} of this machine"),
            "installs from it fail",
            source.is_users_own,
            RoleGrant::Port(port),
        ),
        RegistryOrigin::Host { rule, is_public } => {
            let if_no = "a run asks you for it, and its checks cannot reach it otherwise";
            offer(&rule, if_no, source.is_users_own || is_public, RoleGrant::Host(rule.clone()))
        }
    }
}

/// Reads a regular file as text. A file that cannot be read only means that nothing is offered for it.
fn read(path: &Path) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Runs a manager's script and returns its output, or nothing if it cannot run. The script runs in an empty directory,
/// because in the project a package manager would run programs that the project's files name.
fn run_script(tool: &str, line: &str) -> String {
    let run = || {
        let directory = tempfile::tempdir()?;
        let output = tempfile::NamedTempFile::new()?;
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", line, tool])
            .current_dir(&directory)
            .process_group(0)
            .stdin(Stdio::null())
            .stderr(Stdio::null());
        command.env("COREPACK_ENABLE_NETWORK", "0").env("NPM_CONFIG_UPDATE_NOTIFIER", "false");
        let mut child = command.stdout(output.reopen()?).spawn()?;
        let pid = Pid::from_child(&child);
        if poll_fd(pidfd_open(pid, PidfdFlags::empty())?, PollFlags::IN, Some(TIMEOUT)).is_empty() {
            kill_process_group(pid, Signal::KILL)?;
        }
        child.wait().and_then(|_| std::fs::read_to_string(&output))
    };
    run().unwrap_or_default()
}
