//! Runs an agent's own sign-in in a sandbox that has no project, and reaches only the agent's provider.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::Semaphore;

use super::{AgentResolver, direct, route};
use crate::config::settings::Settings;
use crate::config::settings::providers::{self, ConfiguredKey};
use crate::config::toolchains;
use crate::domain::agent::direct::{DirectAccess, LOGIN_DIRECTORY, SharedLogin};
use crate::domain::agent::template::TemplateValues;
use crate::domain::agent::{AgentDefinition, InstalledProgram, KeySource, ModelEndpoint, ResolvedAgent};
use crate::domain::path::RelPath;
use crate::domain::role::Role;
use crate::domain::run::ExitStatus;
use crate::domain::task::Submitter;
use crate::domain::text;
use crate::engine::runner::background::BackgroundRuntime;
use crate::engine::runner::network::connect_inside;
use crate::engine::setup::doctor;
use crate::engine::tasks::submitter;
use crate::error::{Error, ErrorContext, Result};
use crate::os::thread;
use crate::policy::hosts::rule::{Destination, HostRule};
use crate::proxy::dial::Dialer;
use crate::proxy::relay;
use crate::proxy::server::{Client, ConnectionAuthorizer, Proxy};
use crate::sandbox::network::{PROXY_PORT, SandboxNetwork};
use crate::sandbox::view::SandboxView;
use crate::sandbox::{CommandEnd, CommandStdio, InitEvent, Sandbox, SandboxCommand};
use crate::terminal::lines::LineTerminal;
use crate::workspace::base::BaseHolder;
use crate::workspace::home;
use crate::workspace::overlay::OverlayLayers;
use crate::workspace::remove::remove_tree;
use crate::workspace::tree::{EntryKind, FileTree};

/// The sandbox's empty working directory.
const DIRECTORY: &str = "/sign-in";
const MAX_CONNECTIONS: usize = 64;

/// An agent that can sign in for direct mode.
pub struct SignIn<'a> {
    resolver: &'a AgentResolver<'a>,
    agent: InstalledProgram,
    settings: Settings,
    submitter: Submitter,
    /// The name of the provider that the login is for.
    pub provider: String,
}

/// Allows only the hosts of the agent's provider.
struct ProviderHosts {
    rules: Vec<HostRule>,
    denied: Mutex<BTreeSet<String>>,
}

impl<'a> SignIn<'a> {
    pub fn prepare(resolver: &'a AgentResolver<'a>, name: &str) -> Result<Self> {
        let toolchains = toolchains::load_all(resolver.library)?;
        let submitter =
            submitter::with_environment(&submitter::for_project(Path::new("/"))?, &Role::default(), &toolchains);
        let agent = resolver.installed(name, &submitter)?;
        let Some(provider) =
            agent.definition.providers.first().filter(|_| agent.definition.direct.has_login()).cloned()
        else {
            return Err(Error::usage(format!("{} cannot sign in for direct mode", agent.definition.title))
                .hint("give it an API key; `checkrein agents` says which"));
        };
        Ok(Self { resolver, agent, settings: Settings::load(resolver.paths)?, submitter, provider })
    }

    pub fn title(&self) -> &str {
        &self.agent.definition.title
    }

    /// Runs the agent's sign-in, with `arguments` after its own. The lines of `input` are typed into it, and `show` gets
    /// its output as plain text.
    pub fn run(&self, arguments: &[String], input: BorrowedFd<'_>, show: impl FnMut(&str)) -> Result<()> {
        let paths = self.resolver.paths;
        doctor::require_sandbox(paths, &self.settings)?;
        // Retention removes this directory if the process is killed.
        let directory = BaseHolder::this_process().workspace(paths);
        let result = self.run_in(&directory, arguments, input, show);
        if let Err(error) = remove_tree(&directory) {
            tracing::info!("the files of the sign-in are left for retention: {error}");
        }
        result
    }

    /// Makes the provider use direct mode, unless the config gives it another key. Returns whether tasks now use the login.
    pub fn choose_direct_mode(&self) -> Result<bool> {
        match self.settings.providers.get(&self.provider).map(|provider| (&provider.key, provider.changes_requests())) {
            Some((Some(ConfiguredKey::Direct), _)) => Ok(true),
            Some((None | Some(ConfiguredKey::Login), false)) => {
                providers::save_login(self.resolver.paths, &self.provider, "agent").map(|()| true)
            }
            _ => Ok(false),
        }
    }

    fn run_in(
        &self,
        directory: &Path,
        arguments: &[String],
        input: BorrowedFd<'_>,
        show: impl FnMut(&str),
    ) -> Result<()> {
        let Self { resolver: AgentResolver { paths, library, .. }, agent, submitter, settings, .. } = self;
        let definition = &agent.definition;
        let provider = settings
            .providers
            .get(&self.provider)
            .ok_or_else(|| Error::usage(format!("no provider \"{}\"", self.provider)))?;
        let mut access = definition.direct.login_access(&agent.name);
        if let Some(url) = route::url(provider)? {
            direct::allow_url(&mut access, &url);
        }
        let endpoint = ModelEndpoint {
            provider: self.provider.clone(),
            api: provider.api,
            url: None,
            key: KeySource::Direct(Box::new(access.clone())),
            is_subscription: false,
        };
        let layers = OverlayLayers { lower: Vec::new(), upper: directory.join("upper"), work: directory.join("work") };
        fs::create_dir_all(&layers.upper).cannot("prepare the sandbox")?;
        let terminal = LineTerminal::open()?;
        let (sandbox, parts) = Sandbox::start(&SandboxView {
            paths,
            sandbox_dir: directory,
            project: Path::new(DIRECTORY),
            directory: Path::new(DIRECTORY),
            toolchains: &toolchains::load_all(library)?,
            layers: &layers,
            object_stores: &[],
            submitter,
            role: &Role::default(),
            agent: &ResolvedAgent { endpoint: Some(endpoint), ..super::without_endpoint(agent, submitter) },
            has_agents_credentials: true,
            filtering: settings.filter,
            variables: BTreeMap::new(),
            terminal: Some(&terminal.slave_path),
            agent_socket: None,
            may_reach_hosts: false,
            users_machine: None,
            pause_flags: Vec::new(),
        })?;
        if let Some(listener) = parts.listener {
            thread::spawn("allow-calls", move || listener.allow_all()).cannot("start the sandbox")?;
        }
        let runtime = BackgroundRuntime::start().cannot("start the proxy")?;
        let proxy = self.serve_network(&runtime, parts.network, &access)?;

        let mut events = sandbox.events().cannot("watch the sandbox")?;
        sandbox.run(self.command(arguments), CommandStdio::Terminal).cannot("start the sign-in")?;
        // Closing `running` tells the relay, through `ended`, that the command is over.
        let (ended, running) = io::pipe().cannot("start the sign-in")?;
        let waiter = thread::spawn("sign-in", move || {
            let _running = running;
            events.next()
        });
        let waiter = waiter.cannot("start the sign-in")?;
        terminal.relay(input, ended.as_fd(), show).cannot("show the sign-in")?;
        let problem = match waiter.join().ok().flatten() {
            Some(InitEvent::Ended(CommandEnd::Exited(ExitStatus::Code(0)))) => {
                let Some(login) = &access.login else { return Ok(()) };
                adopt_replaced_link(directory, &paths.login(&login.agent), login).cannot("save the login")?;
                return direct::require_login(paths, login, &definition.title).map(drop);
            }
            Some(InitEvent::Ended(CommandEnd::Exited(exit))) => format!("it ended with {exit}"),
            Some(InitEvent::Ended(CommandEnd::NotStarted(cause))) => cause,
            _ => "its sandbox was killed".into(),
        };
        let error = Error::refused(format!("{} did not sign in: {problem}", definition.title));
        let denied: Vec<_> =
            proxy.authorizer.denied.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect();
        if denied.is_empty() {
            return Err(error.hint(format!("`checkrein login {}` tries again", agent.name)));
        }
        Err(error.hint(format!(
            "if it needs {}, add that to direct.hosts in agents/{}.toml",
            text::short_list(&denied),
            agent.name
        )))
    }

    fn command(&self, arguments: &[String]) -> SandboxCommand {
        let InstalledProgram { program, definition, .. } = &self.agent;
        let values = TemplateValues([("login", LOGIN_DIRECTORY.into())].into());
        let variables = definition
            .env
            .iter()
            .chain(definition.with.get(AgentDefinition::DIRECT).into_iter().flat_map(|variant| &variant.env));
        SandboxCommand {
            argv: [&[program.to_string_lossy().into_owned()], &definition.direct.sign_in[..], arguments].concat(),
            env: variables.filter_map(|(name, value)| Some((name.clone(), values.fill_text(value)?))).collect(),
            ..SandboxCommand::default()
        }
    }

    /// Starts the sandbox's proxy, and passes on the connections that the user's browser makes to the agent.
    fn serve_network(
        &self,
        runtime: &BackgroundRuntime,
        network: SandboxNetwork,
        access: &DirectAccess,
    ) -> Result<Arc<Proxy<ProviderHosts>>> {
        let _entered = runtime.handle.enter();
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let rules = access.hosts.iter().flat_map(|host| HostRule::parse(host)).collect();
        let dialer = Dialer::new(self.settings.resolve.clone(), &self.submitter.proxies);
        let proxy = Arc::new(Proxy { authorizer: ProviderHosts { rules, denied: Mutex::default() }, dialer });
        let listener = network.listen(SocketAddr::from((Ipv4Addr::LOCALHOST, PROXY_PORT))).cannot("start the proxy")?;
        runtime.handle.spawn(proxy.clone().serve(listener, permits.clone()));
        let network = Arc::new(network);
        for &port in &self.agent.definition.direct.sign_in_ports {
            let listen = || {
                let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
                listener.set_nonblocking(true)?;
                tokio::net::TcpListener::from_std(listener)
            };
            let listener = listen().cannot(format_args!("wait for your browser on port {port}"));
            let listener = listener.map_err(|error| error.hint("end the other sign-in that uses it"))?;
            let network = network.clone();
            runtime.handle.spawn(relay::accept_loop(listener, permits.clone(), move |client| {
                let network = network.clone();
                async move { relay::relay_tcp(client, connect_inside(&network, port).await?).await }
            }));
        }
        Ok(proxy)
    }
}

/// Moves the login into the `shared` directory, if the agent has deleted the symlink to it and written a file instead.
fn adopt_replaced_link(sandbox_dir: &Path, shared: &Path, login: &SharedLogin) -> io::Result<()> {
    let Some(link) = login.link.as_ref().and_then(|link| link.strip_prefix("~/")).map(RelPath::new) else {
        return Ok(());
    };
    let home = FileTree::open(&sandbox_dir.join(home::DIRECTORY))?;
    if home.metadata(&link)?.is_some_and(|metadata| metadata.kind == EntryKind::File) {
        let mut copy = tempfile::NamedTempFile::new_in(shared)?;
        io::copy(&mut home.open_file(&link)?, &mut copy)?;
        copy.as_file().sync_all()?;
        copy.persist(shared.join(&login.file))?;
    }
    Ok(())
}

/// Deletes the login of the agent called `name`. Returns whether it had one.
pub fn remove_login(resolver: &AgentResolver<'_>, name: &str) -> Result<bool> {
    // This makes sure that the name is an agent's, and not a path.
    crate::config::agent::load(resolver.library, name)?;
    let directory = resolver.paths.login(name);
    let existed = directory.exists();
    remove_tree(&directory).cannot("remove the login")?;
    Ok(existed)
}

impl ConnectionAuthorizer for ProviderHosts {
    async fn authorize(&self, destination: &Destination, _: Client) -> std::result::Result<(), String> {
        if self.rules.iter().any(|rule| rule.matches(destination)) {
            return Ok(());
        }
        self.denied.lock().unwrap_or_else(PoisonError::into_inner).insert(destination.to_string());
        Err(format!("checkrein: a sign-in cannot reach {destination}"))
    }

    /// Only the agent's own program runs here, so every address of its provider is allowed.
    async fn filter_addresses(
        &self,
        _: &Destination,
        addresses: Vec<IpAddr>,
        _: Client,
    ) -> std::result::Result<Vec<IpAddr>, String> {
        Ok(addresses)
    }
}
