//! Finds what a project's package managers need in a sandbox: their settings, their variables and their registries.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use super::registries::{self as registry_offers, LOOKUP_TIMEOUT, RegistrySource};
use super::{GrantOffer, RoleGrant, SurveyContext};
use crate::config::registries::{self, RegistryOrigin};
use crate::domain::text;
use crate::domain::toolchain::{SettingsSyntax, Toolchain};
use crate::os::cancel::CancelToken;
use crate::os::command;
use crate::policy::secrets::is_secret_name;
use crate::workspace::toolchains::detect::DetectedToolchain;
use crate::workspace::toolchains::{host_files, matching_paths, read_text, settings};

const MAX_SCRIPT_OUTPUT_BYTES: u64 = 1 << 20;

/// Collects the offers for all of a project's toolchains.
struct PackageSurvey<'a> {
    context: &'a SurveyContext<'a>,
    offers: Vec<GrantOffer>,
    origins: BTreeMap<RegistryOrigin, RegistrySource>,
    /// The toolchains whose scripts have run.
    asked: BTreeSet<&'a str>,
    warnings: &'a mut Vec<String>,
}

/// Returns an offer for each settings file, variable and registry that the project's package managers use. `directory` is
/// the one in which the `alternatives` were found.
pub fn offers(
    context: &SurveyContext<'_>,
    directory: &Path,
    alternatives: &[Vec<DetectedToolchain>],
    warnings: &mut Vec<String>,
) -> Vec<GrantOffer> {
    let named = |name: &str| context.toolchains.iter().find(|toolchain| toolchain.name == name);
    let mut survey =
        PackageSurvey { context, offers: Vec::new(), origins: BTreeMap::new(), asked: BTreeSet::new(), warnings };
    for list in alternatives {
        // The tools of an ecosystem read each other's settings, as pnpm reads npm's.
        for (rank, detected) in list.iter().enumerate() {
            let Some(own) = named(&detected.name) else { continue };
            let shared = own.registries.same_as.as_deref().and_then(named);
            for toolchain in [own].into_iter().chain(shared) {
                survey.add_toolchain(toolchain, &directory.join(&detected.subdirectory));
                if rank == 0 && detected.missing_program.is_none() {
                    survey.ask_for_registries(toolchain);
                }
            }
        }
    }
    let PackageSurvey { mut offers, origins, warnings, .. } = survey;
    offers.extend(registry_offers::offers(origins, &context.settings, warnings));
    offers
}

impl<'a> PackageSurvey<'a> {
    fn add_toolchain(&mut self, toolchain: &Toolchain, directory: &Path) {
        let tool = &toolchain.name;
        // These are the texts that may refer to a variable.
        let mut settings_texts = self.add_user_files(toolchain);
        for path in toolchain.registries.files.iter().flat_map(|glob| matching_paths(directory, glob)) {
            let Some(text) = self.read(&path) else { continue };
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            for origin in registries::named_in(&text) {
                let source = RegistrySource { description: format!("the project's {name}"), is_users_own: false };
                self.origins.entry(origin).or_insert(source);
            }
            if name.contains("rc") {
                settings_texts.push(text);
            }
        }

        let mentioned: BTreeSet<_> = settings_texts.iter().flat_map(|text| registries::variables_in(text)).collect();
        let variables: BTreeMap<_, _> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, value)| !value.is_empty() && !self.context.submitter.env.contains_key(name))
            .collect();
        for (name, value) in variables {
            let has_prefix = |prefixes: &[String]| {
                prefixes.iter().any(|prefix| name.to_uppercase().starts_with(&prefix.to_uppercase()))
            };
            let is_setting = has_prefix(&toolchain.offered_variables);
            if is_setting {
                self.add_own_registries(tool, registries::origins(&value));
            }
            // A project's files may name any variable at all.
            if is_setting || has_prefix(&toolchain.secret_variables) || mentioned.contains(name.as_str()) {
                let is_secret = !is_setting
                    || is_secret_name(&name)
                    || registries::holds_credentials(&value)
                    || settings::holds_secret(&value);
                let if_no = format!("{tool} goes without it");
                self.offer(format!("Pass ${name} in, for {tool}?"), is_secret, if_no, RoleGrant::Variable(name));
            }
        }
    }

    /// Offers the user's files of which a sandbox gets only a part, or nothing. Returns the text of each settings file.
    fn add_user_files(&mut self, toolchain: &Toolchain) -> Vec<String> {
        let tool = &toolchain.name;
        let SurveyContext { submitter, project, .. } = self.context;
        let mut texts = Vec::new();
        for file in &toolchain.settings {
            // A wildcard for a directory stands for each installed version of the tool, and only one of them is in use.
            let is_in_one_directory =
                |path: &&String| !path.rsplit_once('/').is_some_and(|(start, _)| start.contains('*'));
            for (path, inside) in
                file.paths.iter().filter(is_in_one_directory).flat_map(|path| host_files(submitter, path))
            {
                let Some(text) = self.read(&path) else { continue };
                let rule = submitter.rule_for_path(&path, project);
                match settings::clean(file, &text) {
                    Ok(clean) => {
                        // A script may keep a registry's URL in a variable of any name.
                        let origins = match file.format {
                            SettingsSyntax::Script => registries::origins(&clean.text).into_iter().collect(),
                            _ => registries::named_in(&clean.text),
                        };
                        self.add_own_registries(tool, origins);
                        // A role can show a file only at its own path.
                        if clean.is_partial && path == inside {
                            // What is left out may be a credential under any name.
                            let if_no = format!(
                                "{tool} gets only the settings in it that are known to be harmless, and cannot log in to a registry"
                            );
                            self.offer(
                                format!("Pass all of {rule} in, for {tool}?"),
                                true,
                                if_no,
                                RoleGrant::File(rule),
                            );
                        }
                    }
                    Err(why) => self.warn(format!("tasks go without {rule}: {why}")),
                }
                texts.push(text);
            }
        }
        for (path, _) in toolchain.credentials.iter().flat_map(|path| host_files(submitter, path)) {
            let rule = submitter.rule_for_path(&path, project);
            let if_no = format!("{tool} goes without it, and may not find private packages");
            self.offer(format!("Pass {rule} in, for {tool}?"), true, if_no, RoleGrant::File(rule));
        }
        texts
    }

    /// Runs the toolchain's script, which prints the user's registries.
    fn ask_for_registries(&mut self, toolchain: &'a Toolchain) {
        let tool = &toolchain.name;
        let Some(script) = toolchain.registries.script.as_ref().filter(|_| self.asked.insert(tool)) else { return };
        match run_script(script) {
            Ok(output) => self.add_own_registries(tool, registries::origins(&output)),
            Err(error) => {
                let cause = match error.kind() {
                    io::ErrorKind::TimedOut => format!("timed out after {}", text::duration(LOOKUP_TIMEOUT)),
                    _ => format!("failed: {error}"),
                };
                self.warn(format!(
                    "asking {tool} for its registries {cause}. A run will ask you for each host, or add them to network.allow"
                ));
            }
        }
    }

    fn add_own_registries(&mut self, tool: &str, origins: impl IntoIterator<Item = RegistryOrigin>) {
        for origin in origins {
            if self.origins.get(&origin).is_none_or(|source| !source.is_users_own) {
                self.origins.insert(origin, RegistrySource { description: format!("your {tool}"), is_users_own: true });
            }
        }
    }

    fn offer(&mut self, question: String, is_secret: bool, if_no: String, grant: RoleGrant) {
        if self.offers.iter().any(|offer| offer.grants.contains(&grant)) {
            return;
        }
        let if_yes = if is_secret {
            "it may hold a credential, which an agent can then read and use"
        } else {
            "tasks read it as it is. It holds no credential"
        };
        self.offers.push(GrantOffer {
            question,
            if_yes: if_yes.into(),
            if_no,
            is_safe: !is_secret,
            grants: vec![grant],
        });
    }

    fn read(&mut self, path: &Path) -> Option<String> {
        read_text(path).map_err(|error| self.warn(format!("{} cannot be read: {error}", path.display()))).ok()?
    }

    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

/// Runs a script and returns its output. It runs in an empty directory, because in the project a package manager would run
/// programs that the project's files name.
fn run_script(script: &str) -> io::Result<String> {
    let directory = tempfile::tempdir()?;
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]).current_dir(&directory).stdin(Stdio::null());
    shell.env("COREPACK_ENABLE_NETWORK", "0").env("NPM_CONFIG_UPDATE_NOTIFIER", "false");
    let mut output = Vec::new();
    let finished = command::run(&mut shell, Some(LOOKUP_TIMEOUT), &CancelToken::default())?;
    finished.stdout.take(MAX_SCRIPT_OUTPUT_BYTES).read_to_end(&mut output)?;
    Ok(String::from_utf8_lossy(&output).into_owned())
}
