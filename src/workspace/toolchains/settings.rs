//! Makes the copy of a toolchain's settings file that a sandbox gets. A credential can have any name, so the copy has only
//! the keys that the toolchain's definition lists, and no comments.

use std::sync::LazyLock;

use glob::{MatchOptions, Pattern};
use quick_xml::Reader;
use quick_xml::events::Event;
use regex::Regex;
use serde_json::Value;

use crate::domain::toolchain::{SettingsFile, SettingsSyntax};
use crate::policy::environment::without_credentials;
use crate::policy::secrets;
use crate::workspace::home::settings::SettingsFormat;

const MIN_TOKEN_BYTES: usize = 16;
const MAX_XML_DEPTH: usize = 64;
const MAX_NESTED_ASSIGNMENTS: usize = 100;

/// A settings file without its credentials.
#[derive(Debug, Default)]
pub struct CleanSettings {
    pub text: String,
    /// Whether any setting is left.
    pub has_settings: bool,
    /// Whether any setting, or a part of one, was left out.
    pub is_partial: bool,
}

/// Returns the settings in `text` that `file` keeps, or why `text` cannot be parsed.
pub fn clean(file: &SettingsFile, text: &str) -> Result<CleanSettings, String> {
    let mut cleaner = Cleaner { file, result: CleanSettings::default() };
    let text = match file.format {
        SettingsSyntax::Lines | SettingsSyntax::Ini | SettingsSyntax::Properties => cleaner.clean_lines(text),
        SettingsSyntax::Xml => cleaner.clean_xml(text)?,
        SettingsSyntax::Script => cleaner.clean_script(text),
        SettingsSyntax::Toml => cleaner.clean_document(SettingsFormat::Toml, text)?,
        SettingsSyntax::Json => cleaner.clean_document(SettingsFormat::Json, text)?,
        SettingsSyntax::Yaml => cleaner.clean_document(SettingsFormat::Yaml, text)?,
    };
    Ok(CleanSettings { text, ..cleaner.result })
}

struct Cleaner<'a> {
    file: &'a SettingsFile,
    result: CleanSettings,
}

/// An XML element whose end has not been read yet.
#[derive(Default)]
struct OpenElement {
    key: String,
    start_tag: String,
    text: String,
    has_children: bool,
    kept_children: String,
}

impl Cleaner<'_> {
    /// Returns `value` without the credentials in its URLs, or `None` if the setting `key` is left out.
    fn clean_value(&mut self, key: &str, value: &str) -> Option<String> {
        let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        let matches = |globs: &[String]| {
            let mut keys = key.match_indices('.').map(|(end, _)| &key[..end]).chain([key]);
            keys.any(|key| {
                globs.iter().any(|glob| Pattern::new(glob).is_ok_and(|glob| glob.matches_with(key, options)))
            })
        };
        let is_kept = matches(&self.file.keep) && !matches(&self.file.drop);
        let cleaned = is_kept.then(|| clean_urls(value)).filter(|value| !holds_secret(value));
        self.result.has_settings |= cleaned.is_some();
        self.result.is_partial |= cleaned.as_deref() != Some(value);
        cleaned
    }

    fn clean_lines(&mut self, text: &str) -> String {
        let mut kept = String::new();
        let syntax = self.file.format;
        let mut key = "";
        let mut indent_of_key = 0;
        let mut is_continued = false;
        for line in text.lines() {
            let trimmed = line.trim();
            let indent = line.len() - line.trim_start().len();
            let continues_value =
                is_continued || (syntax == SettingsSyntax::Ini && indent > indent_of_key && !key.is_empty());
            is_continued =
                syntax == SettingsSyntax::Properties && trimmed.ends_with('\\') && !trimmed.ends_with("\\\\");
            if trimmed.is_empty() || trimmed.starts_with(['#', ';', '!']) {
                is_continued = false;
                continue;
            }
            let is_heading = trimmed == "---" || (trimmed.starts_with('[') && trimmed.ends_with(']'));
            if is_heading && !continues_value {
                kept += &format!("{trimmed}\n");
                key = "";
                continue;
            }
            if !continues_value {
                // A colon is part of a key such as npm's `@scope:registry`.
                let separators =
                    if syntax == SettingsSyntax::Lines { &['=', ' ', '\t'][..] } else { &['=', ':', ' ', '\t'] };
                let end = trimmed.find(separators).unwrap_or(trimmed.len());
                key = trimmed[..end].trim_end_matches(':').trim_matches('"');
                indent_of_key = indent;
            }
            let comment = [" ;", " #"].iter().filter_map(|mark| line.find(mark)).min();
            let line = &line[..comment.filter(|_| syntax == SettingsSyntax::Lines).unwrap_or(line.len())];
            if let Some(line) = self.clean_value(key, line) {
                kept += &format!("{line}\n");
            }
        }
        kept
    }

    fn clean_script(&mut self, text: &str) -> String {
        self.script_without_comments(text).unwrap_or_else(|| {
            self.result = CleanSettings { is_partial: true, ..CleanSettings::default() };
            String::new()
        })
    }

    /// Returns `None` if the script has no URL, or has anything in which a credential could be written.
    fn script_without_comments(&mut self, text: &str) -> Option<String> {
        static TOKEN: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r#"//.*|/\*(?s:.*?)\*/|"[^"\\\n]*"|'[^'\\\n]*'|[A-Za-z_]\w*|(?s:.)"#).ok());
        let mut kept = String::new();
        let mut name = "";
        let mut has_url = false;
        for token in TOKEN.as_ref()?.find_iter(text).map(|token| token.as_str()) {
            match token.as_bytes() {
                [b'/', b'/' | b'*', ..] => kept.push(' '),
                [b'"' | b'\'', _, ..] => {
                    let is_url = ["http://", "https://"].iter().any(|scheme| token[1..].starts_with(scheme))
                        && !token.contains(char::is_whitespace);
                    has_url |= is_url;
                    kept += &self.clean_value(if is_url { "url" } else { name }, token)?;
                }
                [b'A'..=b'Z' | b'a'..=b'z' | b'_', ..] if !secrets::is_secret_name(token) => {
                    name = token;
                    kept += token;
                }
                // A number could be a credential. So could what follows a slash, which starts a string in Groovy.
                [byte] if byte.is_ascii_whitespace() || b"{}()[]<>.,;:=!?&|+-*@".contains(byte) => kept += token,
                _ => return None,
            }
        }
        has_url.then_some(kept)
    }

    fn clean_document(&mut self, format: SettingsFormat, text: &str) -> Result<String, String> {
        let mut document = format.parse(text.as_bytes())?;
        if !self.retain("", &mut document) {
            document = Value::Object(Default::default());
        }
        format.serialize(&document).map_err(|error| error.to_string())
    }

    /// Removes what is not kept from `value`, whose dotted key is `key`. Returns whether anything is left.
    fn retain(&mut self, key: &str, value: &mut Value) -> bool {
        match value {
            Value::Null => false,
            Value::Object(table) => {
                table.retain(|name, value| self.retain(&child_key(key, name), value));
                !table.is_empty()
            }
            Value::Array(items) => {
                // The word after such a flag is its value.
                let has_secret_flag = items.iter().filter_map(Value::as_str).any(is_secret_flag);
                self.result.is_partial |= has_secret_flag;
                items.retain(|_| !has_secret_flag);
                items.retain_mut(|item| self.retain(key, item));
                !items.is_empty()
            }
            Value::String(text) => self.clean_value(key, text).map(|cleaned| *text = cleaned).is_some(),
            _ => self.clean_value(key, "").is_some(),
        }
    }

    fn clean_xml(&mut self, text: &str) -> Result<String, String> {
        let mut reader = Reader::from_str(text);
        // The first entry stands for the document, and the second is the root element.
        let mut open = vec![OpenElement::default()];
        loop {
            let start = reader.buffer_position() as usize;
            let line = || 1 + text.bytes().take(start).filter(|byte| *byte == b'\n').count();
            let invalid = || format!("line {} is not valid XML", line());
            let event = reader.read_event().map_err(|_| invalid())?;
            let source = text.get(start..reader.buffer_position() as usize).ok_or_else(invalid)?;
            let depth = open.len();
            let current = open.last_mut().filter(|_| depth < MAX_XML_DEPTH).ok_or_else(invalid)?;
            match event {
                Event::Start(_) | Event::Empty(_) => {
                    let ends_name = |character: char| character.is_whitespace() || "/>".contains(character);
                    let name = source.trim_start_matches('<').split(ends_name).next().unwrap_or_default();
                    let key = child_key(&current.key, name);
                    open.push(OpenElement { key, start_tag: source.into(), ..OpenElement::default() });
                    if matches!(event, Event::Empty(_)) {
                        self.close_element(&mut open, "");
                    }
                }
                Event::End(_) => self.close_element(&mut open, source),
                Event::Text(_) | Event::CData(_) | Event::GeneralRef(_) => current.text += source,
                Event::Eof if depth == 1 => return Ok(std::mem::take(&mut current.kept_children)),
                Event::Eof => return Err(invalid()),
                _ => {}
            }
        }
    }

    /// Adds what is kept of the innermost open element to its parent. The root element is kept in any case.
    fn close_element(&mut self, open: &mut Vec<OpenElement>, end_tag: &str) {
        let Some(element) = open.pop() else { return };
        let is_root = open.len() == 1;
        let kept = if is_root || !element.kept_children.is_empty() {
            Some(format!("{}\n{}{end_tag}", clean_urls(&element.start_tag), element.kept_children))
        } else if element.has_children {
            None
        } else {
            self.clean_value(&element.key, &format!("{}{}{end_tag}", element.start_tag, element.text))
        };
        if let Some(parent) = open.last_mut() {
            parent.has_children = true;
            parent.kept_children.extend(kept.map(|text| text + "\n"));
        }
    }
}

/// Returns whether any part of a setting looks like a credential. A value may have assignments of its own, as a list of
/// options for the JVM does. Quotes separate the parts, so that the XML attribute `key="own"` is not taken for one.
pub fn holds_secret(setting: &str) -> bool {
    // This is a login that is not in a well-formed URL, or a part of a URL's path that looks like a token.
    static LOGIN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r#"\w:[^\s/@=\d"'<][^\s@="'<]*@"#).ok());
    let is_token = |part: &str| {
        part.len() >= MIN_TOKEN_BYTES
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && part.bytes().any(|byte| byte.is_ascii_digit())
    };
    let mut urls = setting.split(|character: char| character.is_whitespace() || "\"'<>".contains(character));
    LOGIN.as_ref().is_none_or(|login| setting.contains('@') && login.is_match(setting))
        || urls.any(|url| url.contains("://") && url.split('/').skip(3).any(is_token))
        || setting.split_whitespace().any(is_secret_flag)
        || setting.split(['"', '\'', '<', '>']).any(|part| {
            let values = part.match_indices('=').take(MAX_NESTED_ASSIGNMENTS).map(|(end, _)| &part[end + 1..]);
            values.chain([part]).any(secrets::holds_secret)
        })
}

fn is_secret_flag(word: &str) -> bool {
    word.starts_with("--") && secrets::is_secret_name(word)
}

/// Returns whether a URL in `text` has a login or conda's token.
pub fn has_login(text: &str) -> bool {
    static LOGIN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"https?://[^\s/]*@|https?://[^\s/]+/(?:\S*/)?t/[\w-]+").ok());
    LOGIN.as_ref().is_none_or(|login| login.is_match(text))
}

fn child_key(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.into() } else { format!("{parent}.{name}") }
}

/// Removes the login, the query and conda's token from each URL in `text`.
fn clean_urls(text: &str) -> String {
    static URL: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r#"\w+://(?:[^\s"<>/]*@)?[^\s"'<>,|]*"#).ok());
    static CONDA_TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("/t/[^/]+").ok());
    if !text.contains("://") {
        return text.into();
    }
    // A unit test builds both patterns.
    let (Some(url), Some(conda_token)) = (&*URL, &*CONDA_TOKEN) else { return String::new() };
    let clean = |found: &regex::Captures<'_>| {
        let url = without_credentials(&found[0]);
        conda_token.replace(url.split('?').next().unwrap_or_default(), "").into_owned()
    };
    url.replace_all(text, clean).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::toolchains::built_in;

    fn cleaned(path: &str, text: &str) -> Result<CleanSettings, String> {
        let mut files = built_in().into_iter().flat_map(|toolchain| toolchain.settings);
        clean(&files.find(|file| file.paths.iter().any(|known| known == path)).unwrap(), text)
    }

    #[test]
    fn each_syntax_keeps_its_registries_and_loses_its_credentials() {
        for (path, text, kept) in [
            (
                "~/.cargo/config.toml",
                "# canary\n[registries]\nown = { index = 'sparse+https://me:canary@own.example/', token = 'canary' }\n\
                 [env]\nA = 'canary'\n[build]\njobs = 2",
                &["sparse+https://own.example/", "jobs = 2"][..],
            ),
            (
                "~/.npmrc",
                "@own:registry=https://own.example/?key=canary\r\n//own.example/:_authToken=canary\r\nemail=canary",
                &["@own:registry=https://own.example/\n"],
            ),
            (
                "~/.config/pip/pip.conf",
                "[global]\nextra-index-url =\n  https://canary@a.example/\n  https://b.example/\nproxy =\n  canary",
                &["[global]\nextra-index-url =\n  https://a.example/\n  https://b.example/\n"],
            ),
            (
                "~/.gradle/gradle.properties",
                "org.gradle.caching=true\nmine=a\\\norg.gradle.x=canary\norg.gradle.jvmargs=-Dproxy.password=canary",
                &["org.gradle.caching=true\n"],
            ),
            (
                "~/.config/go/env",
                "GOPROXY=https://a.example,https://me:canary@b.example|https://canary@c.example",
                &["b.example"],
            ),
            (
                "~/.condarc",
                "channels:\n  - https://own.example/t/canary/main\nproxy_servers: {http: canary}",
                &["example/main"],
            ),
            (
                "~/.m2/settings.xml",
                "<?xml version='1.0'?><settings xmlns='a'><!-- canary --><servers><server><id>canary</id></server></servers>\
                 <mirrors><mirror><url>https://me:a&amp;canary@own.example/</url></mirror></mirrors>\
                 <profiles><profile><id>p</id><properties><pw>canary</pw></properties></profile></profiles></settings>",
                &["<settings xmlns='a'>", "<url>https://own.example/</url>", "<id>p</id>\n</profile>"],
            ),
            (
                "~/.nuget/NuGet/NuGet.Config",
                "<configuration><packageSources><clear/><add key='own' value='https://own.example/'/></packageSources>\
                 <apikeys><add key='own' value='canary'/></apikeys></configuration>",
                &["<clear/>", "value='https://own.example/'"],
            ),
        ] {
            let clean = cleaned(path, text).unwrap();
            assert!(!clean.text.contains("canary") && clean.is_partial, "{clean:?}");
            assert!(kept.iter().all(|part| clean.text.contains(part)), "{clean:?}");
        }
    }

    #[test]
    fn a_credential_is_left_out_however_it_is_written() {
        for (path, text) in [
            ("~/.gradle/gradle.properties", "org.gradle.caching=true\n own=canary\n\tother: canary"),
            ("~/.npmrc", "registry=https://own.example/ ; canary\n\temail=canary\nfund=a\\\nemail=canary"),
            ("~/.npmrc", "registry=https://own.example/canary0123456789abc/me/"),
            ("~/.npmrc", "registry=https://me:a/canary@own.example/"),
            ("~/.config/go/env", "GOPROXY=me:canary@own.example"),
            ("~/.condarc", "channel_alias: https://own.example/t/canary"),
            ("~/.cargo/config.toml", "[alias]\na = 'publish --token canary'\nb = ['publish', '--token', 'canary']"),
            ("~/.bundle/config", "BUNDLE_WITHINGS__EXAMPLE: \"canary\""),
        ] {
            let clean = cleaned(path, text).unwrap();
            assert!(!clean.text.contains("canary"), "{clean:?}");
        }
        for (path, text) in [
            ("~/.config/pip/pip.conf", "[global]\nindex-url:http://own.example:81/simple\n"),
            ("~/.npmrc", "@own:registry=https://own.example:4873/@own/\n"),
        ] {
            assert_eq!(cleaned(path, text).unwrap().text, text);
        }
    }

    #[test]
    fn a_script_is_kept_only_if_it_cannot_hold_a_credential() {
        let path = "~/.gradle/init.gradle";
        let mirror =
            "allprojects { repositories { maven { name = \"own\"; url = uri('https://own.example/a') } } }\r\n";
        let clean = cleaned(path, &format!("// canary\n/* it's\ncanary */{mirror}")).unwrap();
        assert_eq!((clean.text.trim_start(), clean.has_settings, clean.is_partial), (mirror, true, false));
        let clean = cleaned(path, &mirror.replace("//own", "//me:canary@own")).unwrap();
        assert_eq!((clean.text.as_str(), clean.is_partial), (mirror, true));

        for addition in [
            "ext.own = 'canary'",
            "ext.own = \"\"\"\ncanary\n\"\"\"",
            "ext.own = /canary/",
            "ext.own = $/canary/$",
            "ext.own = 123456",
            "ext.own = 'a\\'canary'",
            "ext.own = 'https://own.example/ canary'",
            "ext.own = 'https://own.example/canary0123456789abc/'",
            "ext.own = 'jdbc://own.example;pw=canary'",
            "ext.password = [name: 'canary'].name",
            "credentials(HttpHeaderCredentials) { name = 'Own'; value = 'canary' }",
            "/* canary",
        ] {
            let clean = cleaned(path, &format!("{mirror}{addition}")).unwrap();
            assert_eq!((clean.text.as_str(), clean.has_settings, clean.is_partial), ("", false, true), "{addition}");
        }
    }

    #[test]
    fn a_file_that_cannot_be_parsed_is_refused_without_being_quoted() {
        assert_eq!(cleaned("~/.m2/settings.xml", "<a>\n<canary></a>").unwrap_err(), "line 2 is not valid XML");
        assert!(
            !cleaned("~/.m2/settings.xml", "<settings><servers><a>b</a></servers></settings>").unwrap().has_settings
        );
    }
}
