//! The `[providers]` and `[prices]` of `config.toml`.

use std::collections::BTreeMap;
use std::fs;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::file::source::Source;
use crate::config::file::spanned::Spanned;
use crate::config::file::values;
use crate::config::paths::Paths;
use crate::domain::model::{self, Api, Price};
use crate::error::{Error, ErrorContext, Result};

const BUILT_IN_PRICES: &str = include_str!("../../../agents/prices/prices.toml");

#[derive(Debug, Clone, PartialEq)]
pub struct Provider {
    pub api: Api,
    pub url: Option<String>,
    /// Absent where config says nothing of the key.
    pub key: Option<Key>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Key {
    Variable(String),
    Command(String),
    File(String),
    Login,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct ProviderTable {
    api: Option<Api>,
    url: Option<Spanned<String>>,
    key_env: Option<Spanned<String>>,
    key_command: Option<Spanned<String>>,
    key_file: Option<Spanned<String>>,
    login: Option<Spanned<String>>,
}

/// The developer's prices, before the built-in ones.
#[derive(Debug, Clone, Default)]
pub struct Prices(BTreeMap<String, Price>);

pub(super) fn built_in() -> BTreeMap<String, Provider> {
    Api::ALL.map(|api| (api.to_string(), Provider { api, url: None, key: None })).into()
}

impl ProviderTable {
    pub(super) fn read(&self, name: &str, source: &Source) -> Result<Provider> {
        values::name("a provider's name", name)?;
        let usual = Api::ALL.into_iter().find(|api| api.name() == name);
        let url = source.convert_optional(&self.url, |url| self::url(url))?;
        let (Some(api), true) = (self.api.or(usual), url.is_some() || usual.is_some()) else {
            return Err(Error::usage(format!("checkrein does not know the provider \"{name}\""))
                .hint("give its url, and api = \"openai\", \"anthropic\" or \"gemini\""));
        };
        let keys = [
            source.convert_optional(&self.key_env, |name| variable(name).map(Key::Variable))?,
            source.convert_optional(&self.key_command, |line| values::filled("the command", line).map(Key::Command))?,
            source.convert_optional(&self.key_file, |path| match path.starts_with('/') || path.starts_with("~/") {
                true => Ok(Key::File(path.clone())),
                false => Err(Error::usage("the path of a key must start with / or ~/").hint("write it out")),
            })?,
            source.convert_optional(&self.login, |whose| match whose.as_str() {
                "host" => Ok(Key::Login),
                _ => Err(Error::usage(format!("there is no login \"{whose}\"")).hint("write login = \"host\"")),
            })?,
        ];
        let mut keys = keys.into_iter().flatten();
        match (keys.next(), keys.next()) {
            (key, None) => Ok(Provider { api, url, key }),
            _ => Err(Error::usage(format!("the provider \"{name}\" has more than one source for its key"))
                .hint("keep one of key_env, key_command, key_file and login")),
        }
    }
}

/// A key pasted here by mistake must not be repeated in a message, or be stored with a task.
fn variable(name: &str) -> Result<String> {
    values::variable(name).map_err(|_| {
        Error::usage("key_env takes the name of a variable, not the key").hint("export the key, and name that variable")
    })
}

/// Without a slash at its end.
pub fn url(text: &str) -> Result<String> {
    let is_usable = |url: &url::Url| {
        matches!(url.scheme(), "http" | "https")
            && url.has_host()
            && (url.username(), url.password(), url.query(), url.fragment()) == ("", None, None, None)
    };
    let url = url::Url::parse(text).ok().filter(is_usable);
    url.map(|url| url.as_str().trim_end_matches('/').to_owned()).ok_or_else(|| {
        Error::usage("this cannot be a provider's address")
            .hint("write https://host or https://host/path, with no password or query in it")
    })
}

/// Writes `login = "host"` for `provider`, and leaves the rest of the file as it is.
pub fn save_login(paths: &Paths, provider: &str) -> Result<()> {
    let path = paths.config_file();
    let text = Source::read_if_present(&path)?.map(|source| source.text().to_owned()).unwrap_or_default();
    let mut file: toml_edit::DocumentMut = text.parse().cannot("read config.toml")?;
    let implicit = || {
        let mut table = toml_edit::Table::new();
        table.set_implicit(true);
        toml_edit::Item::Table(table)
    };
    let tables = file.entry("providers").or_insert_with(implicit).as_table_like_mut();
    let table = tables.and_then(|tables| tables.entry(provider).or_insert_with(implicit).as_table_like_mut());
    table
        .ok_or_else(|| Error::usage("providers in config.toml is not a table"))?
        .insert("login", toml_edit::value("host"));
    let write = || {
        fs::create_dir_all(&paths.config).and_then(|()| crate::config::file::source::replace(&path, &file.to_string()))
    };
    write().cannot(format_args!("write {}", path.display()))
}

impl Prices {
    pub(super) fn read(given: &BTreeMap<String, Spanned<Price>>, source: &Source) -> Result<Self> {
        let checked = |price: &Price| {
            let factors = price.long.iter().flat_map(|long| [long.input, long.output]);
            let mut all =
                [price.input, price.output].into_iter().chain(price.cache_read).chain(price.cache_write).chain(factors);
            match all.all(|amount| (0.0..1e9).contains(&amount)) {
                true => Ok(price.clone()),
                false => {
                    Err(Error::usage("this is not a usable price").hint("give dollars for a million tokens, from 0 up"))
                }
            }
        };
        given
            .iter()
            .map(|(model, price)| Ok((model.clone(), source.convert(price, checked)?)))
            .collect::<Result<_>>()
            .map(Self)
    }

    /// For the three usual providers only: a reseller has its own prices.
    pub fn with_built_in(mut self) -> Self {
        // The text is compiled in. A model without a price is refused under a cost budget, and never counted as free.
        for (model, price) in toml::from_str::<BTreeMap<String, Price>>(BUILT_IN_PRICES).unwrap_or_default() {
            self.0.entry(model).or_insert(price);
        }
        self
    }

    pub fn of(&self, model: &str) -> Option<&Price> {
        self.0.get(model).or_else(|| self.0.get(model::undated(model)))
    }
}
