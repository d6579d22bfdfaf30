//! What a project's package managers need in a sandbox: their settings, and their hosts.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use super::{Grant, Offer};
use crate::config::registries::{self, RegistryOrigin};
use crate::config::toolchains::DetectedToolchain;
use crate::domain::task::Submitter;
use crate::os::process::poll_fd;
use crate::policy::secrets::is_secret_name;

const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_FILE: u64 = 64 << 20;

/// pip's own default, unless it has been given another index.
const PIP: &str = "python3 -m pip config list | grep -E 'index-url|find-links'
python3 -m pip config list | grep -q '\\.index-url' ||
python3 -c 'from pip._internal.models.index import PyPI as it; print(it.simple_url, \"https://\" + it.file_storage_domain)'";

struct Manager {
    tools: &'static [&'static str],
    /// Below HOME. Cargo's config is in every sandbox already, less its tokens.
    settings: &'static [&'static str],
    /// How their names begin, in any case.
    variables: &'static [&'static str],
    in_project: &'static [&'static str],
    /// A shell line that prints its registries. `$0` is the tool.
    report: &'static str,
}

const MANAGERS: [Manager; 5] = [
    Manager {
        tools: &["npm", "pnpm", "yarn"],
        settings: &[".npmrc", ".yarnrc", ".yarnrc.yml"],
        variables: &["NPM_CONFIG_REGISTRY", "YARN_REGISTRY", "YARN_NPM_", "COREPACK_NPM_"],
        in_project: &[".npmrc", ".yarnrc", ".yarnrc.yml", "package-lock.json", "pnpm-lock.yaml", "yarn.lock"],
        report: "$0 config get registry || npm config get registry",
    },
    Manager {
        tools: &["pip"],
        settings: &[".config/pip/pip.conf", ".pip/pip.conf"],
        variables: &["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST"],
        in_project: &["requirements.txt", "requirements-dev.txt"],
        report: PIP,
    },
    Manager {
        tools: &["uv"],
        settings: &[".config/uv/uv.toml"],
        variables: &["UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_INSECURE_HOST"],
        in_project: &["uv.lock", "uv.toml"],
        report: "",
    },
    Manager {
        tools: &["cargo"],
        settings: &[".cargo/credentials.toml"],
        variables: &["CARGO_REGISTRIES_"],
        in_project: &[".cargo/config.toml"],
        // cargo prints no setting on a stable release. It names the directory of each index that it has used after its host.
        report: "cd \"${CARGO_HOME:-$HOME/.cargo}\" || exit; grep -hE '^[^#]*(index|registry) *=' config.toml config
            for index in registry/index/*/config.json; do
                grep -o '\"dl\": *\"[^\"]*' \"$index\" || continue
                host=${index#registry/index/}; host=${host%-*}; grep -qs \"//$host\" config.toml config || echo \"https://$host\"
            done",
    },
    Manager {
        tools: &["go"],
        settings: &[".config/go/env"],
        variables: &["GOPROXY", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOSUMDB"],
        in_project: &[],
        report: "go env GOPROXY; sums=$(go env GOSUMDB) && [ \"$sums\" != off ] && echo \"https://${sums%%+*}\"",
    },
];

pub fn offers(project: &Path, shell: &Submitter, habits: &[DetectedToolchain]) -> Vec<Offer> {
    // Each with who names it, and whether that is one of the developer's own tools and not a file of the project.
    let (mut offers, mut origins) = (Vec::<Offer>::new(), BTreeMap::<RegistryOrigin, (String, bool)>::new());
    for (tool, manager) in
        habits.iter().filter_map(|habit| Some((habit.tool, MANAGERS.iter().find(|it| it.tools.contains(&habit.tool))?)))
    {
        let own: Vec<_> = manager
            .settings
            .iter()
            .filter_map(|name| Some((format!("~/{name}"), read(&shell.home()?.join(name))?)))
            .collect();
        let theirs: Vec<_> =
            manager.in_project.iter().filter_map(|name| Some((*name, read(&project.join(name))?))).collect();
        let is_named = |name: &str| {
            let texts = own
                .iter()
                .map(|(_, text)| text)
                .chain(theirs.iter().filter(|(name, _)| name.contains("rc")).map(|(_, text)| text));
            texts.flat_map(|text| registries::variables_in(text)).any(|named| named == name)
        };
        let is_its = |name: &str| manager.variables.iter().any(|start| name.to_uppercase().starts_with(start));
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let variables: BTreeMap<_, _> =
            variables.filter(|(name, value)| !value.is_empty() && (is_its(name) || is_named(name))).collect();

        offers.extend(
            own.iter().map(|(path, text)| {
                passing(tool, path, registries::holds_credentials(text), Grant::File(path.clone()))
            }),
        );
        for (name, value) in &variables {
            // A project's files may name any variable at all.
            let is_secret = !is_its(name) || is_secret_name(name) || registries::holds_credentials(value);
            offers.push(passing(tool, &format!("${name}"), is_secret, Grant::Variable(name.clone())));
        }
        let in_variables =
            variables.iter().filter(|(name, _)| is_its(name)).flat_map(|(_, value)| registries::origins(value));
        let reported = registries::origins(&report(tool, manager.report)).into_iter().chain(in_variables);
        for origin in reported.chain(own.iter().flat_map(|(_, text)| registries::named_in(text))) {
            origins.insert(origin, (format!("your {tool}"), true));
        }
        for (name, origin) in
            theirs.iter().flat_map(|(name, text)| registries::named_in(text).into_iter().map(move |it| (name, it)))
        {
            origins.entry(origin).or_insert((format!("the project's {name}"), false));
        }
    }
    offers.extend(origins.into_iter().map(|(origin, (who, is_own))| reaching(origin, &who, is_own)));
    offers
}

fn passing(tool: &str, what: &str, is_secret: bool, grant: Grant) -> Offer {
    let if_yes = match (is_secret, &grant) {
        (true, _) => "it may hold a credential, which an agent can then read and use",
        (false, Grant::File(_)) => "tasks read it as it is. It holds no credential today, and a login may add one",
        (false, _) => "tasks read it as it is. It holds no credential",
    };
    let if_no = format!("{tool} goes without it, and may not find private packages");
    Offer { question: format!("Pass {what} in, for {tool}?"), if_yes: if_yes.into(), if_no, is_safe: !is_secret, grant }
}

fn reaching(origin: RegistryOrigin, who: &str, is_own: bool) -> Offer {
    let (what, if_no, is_safe, grant) = match origin {
        RegistryOrigin::Port(port) => {
            (format!("port {port} of this machine"), "installs from it fail", is_own, Grant::Port(port))
        }
        RegistryOrigin::Host { rule, is_public } => (
            rule.clone(),
            "a run asks you for it, and its checks cannot reach it otherwise",
            is_own || is_public,
            Grant::Host(rule),
        ),
    };
    Offer {
        question: format!("Allow {what}, which {who} gets packages from?"),
        if_yes: "tasks and checks reach it unasked, and can send it anything".into(),
        if_no: if_no.into(),
        is_safe,
        grant,
    }
}

fn read(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(Some(path).filter(|path| path.is_file())?)
        .ok()?
        .take(LARGEST_FILE)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// It runs in an empty directory, since in the project a package manager would run what the project's files name.
fn report(tool: &str, line: &str) -> String {
    let run = || {
        let (directory, output) = (tempfile::tempdir()?, tempfile::NamedTempFile::new()?);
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
