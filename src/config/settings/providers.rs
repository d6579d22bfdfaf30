//! Parses the `[providers]` and `[prices]` tables of `config.toml`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use schemars::JsonSchema;
use serde::Deserialize;

use super::request_values::{self, ValueTemplate};
use crate::config::file::source::TomlSource;
use crate::config::file::spanned::Spanned;
use crate::config::file::values;
use crate::config::paths::Paths;
use crate::domain::model::{self, Api, Price};
use crate::error::{Error, ErrorContext, Result};

const BUILT_IN_PRICES: &str = include_str!("../../../agents/prices/prices.toml");

/// A service that serves models, such as Anthropic or a local server.
#[derive(Debug, Clone, PartialEq)]
pub struct Provider {
    pub api: Api,
    /// The provider's base URL, if `config.toml` sets one.
    pub url: Option<String>,
    /// Where the API key comes from, if `config.toml` says so.
    pub key: Option<ConfiguredKey>,
    /// The header that carries the key, if that is not the API's usual one.
    pub key_header: Option<String>,
    pub headers: BTreeMap<String, ValueTemplate>,
    pub query: BTreeMap<String, ValueTemplate>,
}

/// The place where `config.toml` says that a provider's API key is.
#[derive(Debug, Clone, PartialEq)]
pub enum ConfiguredKey {
    /// The key is the value of this environment variable.
    Variable(String),
    /// The key is the first line that this shell command prints.
    Command(String),
    /// The key is the first line of this file.
    File(String),
    /// There is no key. The agent's own login on the host is used.
    Login,
    /// There is no key and no gateway. The agent has its own credential in its sandbox.
    Direct,
}

/// A provider's API and URL, and where its key comes from.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct ProviderTable {
    api: Option<Api>,
    url: Option<Spanned<String>>,
    key_env: Option<Spanned<String>>,
    key_command: Option<Spanned<String>>,
    key_file: Option<Spanned<String>>,
    /// "agent" for direct mode, or "host" to have the gateway carry the agent's login on the host.
    login: Option<Spanned<String>>,
    /// The header that carries the key, such as "api-key".
    key_header: Option<Spanned<String>>,
    /// Headers to add to each call. `${NAME}` in a value stands for a variable.
    headers: BTreeMap<String, String>,
    /// Query parameters to add to each call.
    query: BTreeMap<String, String>,
}

/// Prices by model name. A price that the user configured takes precedence over a built-in price.
#[derive(Debug, Clone, Default)]
pub struct Prices(BTreeMap<String, Price>);

/// Returns the providers that need no configuration. There is one for each API, with the API's name.
pub(super) fn built_in() -> BTreeMap<String, Provider> {
    let provider = |api| Provider {
        api,
        url: None,
        key: None,
        key_header: None,
        headers: BTreeMap::new(),
        query: BTreeMap::new(),
    };
    Api::ALL.map(|api| (api.to_string(), provider(api))).into()
}

impl Provider {
    /// Returns the names of the variables that the headers and the query refer to.
    pub fn request_variables(&self) -> impl Iterator<Item = &str> {
        self.headers.values().chain(self.query.values()).flat_map(ValueTemplate::variables)
    }

    /// Returns whether the gateway must add anything to a call, or send the key in an unusual header.
    pub fn changes_requests(&self) -> bool {
        self.key_header.is_some() || !self.headers.is_empty() || !self.query.is_empty()
    }
}

impl ProviderTable {
    pub(super) fn read(&self, name: &str, source: &TomlSource) -> Result<Provider> {
        values::name("a provider's name", name)?;
        let built_in_api = Api::ALL.into_iter().find(|api| api.name() == name);
        let url = source.convert_optional(&self.url, |url| self::parse_url(url))?;
        // A provider that is not built in needs both an API and a URL. In direct mode the agent knows the URL.
        let is_direct = self.login.as_ref().is_some_and(|login| login.get_ref() == "agent");
        let has_url = url.is_some() || built_in_api.is_some() || is_direct;
        let Some(api) = self.api.or(built_in_api).filter(|_| has_url) else {
            return Err(Error::usage(format!("checkrein does not know the provider \"{name}\""))
                .hint("give its url, and api = \"openai\", \"anthropic\" or \"gemini\""));
        };
        let keys = [
            source.convert_optional(&self.key_env, |name| validate_key_variable(name).map(ConfiguredKey::Variable))?,
            source.convert_optional(&self.key_command, |line| {
                values::non_blank("the command", line).map(ConfiguredKey::Command)
            })?,
            source.convert_optional(&self.key_file, |path| {
                if !path.starts_with('/') && !path.starts_with("~/") {
                    return Err(Error::usage("the path of a key must start with / or ~/").hint("write the full path"));
                }
                Ok(ConfiguredKey::File(path.clone()))
            })?,
            source.convert_optional(&self.login, |login| match login.as_str() {
                "host" => Ok(ConfiguredKey::Login),
                "agent" => Ok(ConfiguredKey::Direct),
                _ => {
                    Err(Error::usage(format!("there is no login \"{login}\""))
                        .hint("write login = \"agent\", or \"host\""))
                }
            })?,
        ];
        let mut keys = keys.into_iter().flatten();
        let key = keys.next();
        if keys.next().is_some() {
            return Err(Error::usage(format!("the provider \"{name}\" has more than one source for its key"))
                .hint("keep one of key_env, key_command, key_file and login"));
        }
        let provider = Provider {
            api,
            url,
            key,
            key_header: source.convert_optional(&self.key_header, |name| request_values::header_name(name))?,
            headers: request_values::headers(&self.headers)?,
            query: request_values::templates("query parameter", &self.query)?,
        };
        if is_direct && provider.changes_requests() {
            return Err(Error::usage("in direct mode no gateway adds headers or a query")
                .hint("remove login = \"agent\", or else headers, query and key_header"));
        }
        Ok(provider)
    }
}

/// Validates `key_env`. The error does not repeat the value, because the user may have pasted the key itself there.
/// Such a key must not appear in a message or be stored with a task.
fn validate_key_variable(name: &str) -> Result<String> {
    values::variable_name(name).map_err(|_| {
        Error::usage("key_env takes the name of a variable, not the key").hint("export the key, and name that variable")
    })
}

/// Validates a provider's base URL, and returns it without a trailing slash.
pub fn parse_url(text: &str) -> Result<String> {
    let is_usable = |url: &url::Url| {
        matches!(url.scheme(), "http" | "https")
            && url.has_host()
            && url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none()
    };
    let url = url::Url::parse(text).ok().filter(is_usable);
    url.map(|url| url.as_str().trim_end_matches('/').to_owned()).ok_or_else(|| {
        Error::usage("this cannot be a provider's address").hint(
            "write https://host or https://host/path, with no password or query in it; a query goes in the key `query`",
        )
    })
}

/// Sets `login` for `provider` in `config.toml`.
pub fn save_login(paths: &Paths, provider: &str, login: &str) -> Result<()> {
    save(paths, provider, &[("login", login.into())])
}

/// Sets keys of `provider` in `config.toml`, and leaves the rest of the file as it is. If the result is not valid, nothing
/// is written.
pub fn save(paths: &Paths, provider: &str, entries: &[(&str, toml_edit::Value)]) -> Result<()> {
    let path = paths.config_file();
    let text = TomlSource::read_if_present(&path)?.map(|source| source.text().to_owned()).unwrap_or_default();
    let mut file: toml_edit::DocumentMut = text.parse().cannot("read config.toml")?;
    // An implicit table gets no header line of its own unless it has keys.
    let implicit_table = || {
        let mut table = toml_edit::Table::new();
        table.set_implicit(true);
        toml_edit::Item::Table(table)
    };
    let tables = file.entry("providers").or_insert_with(implicit_table).as_table_like_mut();
    let table = tables.and_then(|tables| tables.entry(provider).or_insert_with(implicit_table).as_table_like_mut());
    let table = table.ok_or_else(|| Error::usage("providers in config.toml is not a table"))?;
    for (key, value) in entries {
        table.insert(key, toml_edit::value(value.clone()));
    }
    let text = file.to_string();
    super::Settings::read(&TomlSource::new("config.toml", &text))?;
    // A header's value may be a secret.
    let is_private = entries.iter().any(|(key, _)| *key == "headers");
    let write = || {
        fs::create_dir_all(&paths.config)?;
        if is_private {
            fs::File::options()
                .append(true)
                .create(true)
                .open(&path)?
                .set_permissions(fs::Permissions::from_mode(0o600))?;
        }
        crate::config::file::source::write_atomically(&path, &text)
    };
    write().cannot(format_args!("write {}", path.display()))
}

impl Prices {
    /// Validates the prices of `config.toml`. The result has no built-in prices.
    pub(super) fn read(tables: &BTreeMap<String, Spanned<Price>>, source: &TomlSource) -> Result<Self> {
        let mut prices = BTreeMap::new();
        for (model, table) in tables {
            let price = table.get_ref();
            let mut amounts =
                vec![price.input, price.output, price.cache_read.unwrap_or(0.0), price.cache_write.unwrap_or(0.0)];
            if let Some(long) = &price.long {
                amounts.extend([long.input, long.output]);
            }
            if !amounts.iter().all(|amount| (0.0..1e9).contains(amount)) {
                let error =
                    Error::usage("this is not a usable price").hint("give dollars for a million tokens, from 0 up");
                return Err(source.locate(error, table.span()));
            }
            prices.insert(model.clone(), price.clone());
        }
        Ok(Self(prices))
    }

    /// Adds the built-in price of each model that has no price yet. Call this only for the three built-in providers,
    /// because a reseller has its own prices.
    pub fn with_built_in(mut self) -> Self {
        // The text is compiled in, so it parses. Even if it did not, no model would count as free: a cost budget
        // refuses a model that has no price.
        for (model, price) in toml::from_str::<BTreeMap<String, Price>>(BUILT_IN_PRICES).unwrap_or_default() {
            self.0.entry(model).or_insert(price);
        }
        self
    }

    /// Returns the price of `model`, or else the price of the same name without its date suffix.
    pub fn for_model(&self, model: &str) -> Option<&Price> {
        self.0.get(model).or_else(|| self.0.get(model::undated(model)))
    }
}
