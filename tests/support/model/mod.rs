//! A scripted model on the loopback. It speaks the four APIs, plainly or through TLS, and refreshes made-up logins.

mod login;
mod tools;
mod wire;

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned, crypto};

pub use login::jwt;

use super::{Value, World, eventually, json};

/// Made up, and the only one that the server takes unless it is told of others.
pub const KEY: &str = "made-up-key-7c1f0b52e9d84a36";

#[derive(Clone, Debug)]
pub enum Step {
    Shell(String),
    /// With the agent's own file tool, if it has one.
    Write(String, String),
    /// With checkrein's MCP tool, if the agent has that.
    Report,
    Say(String),
    /// Of any name. Under the Chat API a string stands for the text of the arguments, however malformed.
    Call(String, Value),
    Refuse(u16, Value),
    /// The reply stops half way until [`Model::release`].
    Stalled(Box<Step>),
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
    /// It was no side call, and took a step of the script.
    pub is_turn: bool,
}

#[derive(Clone)]
pub struct Model {
    pub port: u16,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
pub struct State {
    /// Each is for the requests that hold its marker.
    scripts: Vec<(String, VecDeque<Step>)>,
    pub keys: Vec<String>,
    pub seen: Vec<Seen>,
    /// Calls, and tokens read, read from the cache, and written.
    pub totals: [u64; 4],
    pub refreshes: usize,
    pub connections: usize,
    /// For agents that offer no tools.
    pub every_call_is_a_turn: bool,
    releases: usize,
    tls: Option<Arc<ServerConfig>>,
}

impl Step {
    pub fn shell(line: &str) -> Self {
        Self::Shell(line.into())
    }

    pub fn say(text: &str) -> Self {
        Self::Say(text.into())
    }

    pub fn refuse(status: u16, message: &str) -> Self {
        Self::Refuse(status, json!({ "type": "error", "error": { "type": "scripted", "message": message } }))
    }
}

impl Model {
    /// `config.toml` then has all three providers lead here.
    pub fn start(world: &World, steps: impl IntoIterator<Item = Step>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        model.state().keys.push(KEY.into());
        model.script("", steps);
        model.configure(world, "");
        let served = model.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let model = served.clone();
                model.state().connections += 1;
                std::thread::spawn(move || model.accept(client));
            }
        });
        model
    }

    /// `each` goes into the table of each provider.
    pub fn configure(&self, world: &World, each: &str) {
        let table = |name| format!("[providers.{name}]\nurl = \"http://127.0.0.1:{}\"\n{each}\n", self.port);
        world.configure("config.toml", &["anthropic", "openai", "gemini"].map(table).concat());
    }

    pub fn script(&self, marker: &str, steps: impl IntoIterator<Item = Step>) {
        self.state().scripts.insert(0, (marker.into(), steps.into_iter().collect()));
    }

    /// Has the server pass for `names`. Gives the file of the made-up authority that vouches for that.
    pub fn certify(&self, world: &World, names: &[&str]) -> String {
        let (mut own, file) = (CertificateParams::default(), world.root.join("authority.crt"));
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        own.distinguished_name.push(DnType::CommonName, "A made-up authority");
        let (authority, key) =
            (CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate().unwrap());
        world.write(&file, authority.pem());
        let served = CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        let (chain, key) = (
            vec![served.signed_by(&key, &authority).unwrap().into()],
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        );
        let builder = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
        self.state().tls = Some(Arc::new(
            builder
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap(),
        ));
        file.display().to_string()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    pub fn release(&self) {
        self.state().releases += 1;
        self.shared.1.notify_all();
    }

    pub fn turns(&self) -> Vec<Seen> {
        self.state().seen.iter().filter(|seen| seen.is_turn).cloned().collect()
    }

    /// Waits for the turn of this number, counted from 1, and gives its body as text.
    #[track_caller]
    pub fn turn(&self, number: usize) -> String {
        eventually(|| self.turns().get(number - 1).map(|turn| turn.body.to_string()).ok_or(format!("turn {number}")))
    }

    #[track_caller]
    pub fn assert_metered(&self, run: &Value) {
        let metered =
            ["model_calls", "input_tokens", "cached_tokens", "output_tokens"].map(|name| run["usage"][name].as_u64());
        assert_eq!(metered, self.state().totals.map(Some));
    }

    /// As a proxy it leads only to itself.
    fn accept(&self, mut client: TcpStream) -> io::Result<()> {
        let mut first = [0];
        client.set_nodelay(true)?;
        client.peek(&mut first)?;
        let tls = self.state().tls.clone();
        match (first, tls) {
            ([b'C'], _) => {
                read_head(&mut BufReader::with_capacity(1, &client))?;
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").and_then(|()| self.accept(client))
            }
            ([0x16], Some(tls)) => self.serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), client)),
            _ => self.serve(client),
        }
    }

    fn serve(&self, client: impl Read + Write) -> io::Result<()> {
        let mut client = BufReader::new(client);
        loop {
            let (path, headers) = read_head(&mut client)?;
            let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
            client.read_exact(&mut body)?;
            let body = serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
            let (status, kind, parts, is_stalled) = self.answer(Seen { path, headers, body, is_turn: false });
            let out = client.get_mut();
            write!(
                out,
                "HTTP/1.1 {status} -\r\nContent-Type: {kind}\r\nRetry-After: 1\r\nTransfer-Encoding: chunked\r\n\r\n"
            )?;
            // Cut where no event ends, as a network may.
            let whole = parts.concat().into_bytes();
            for (place, piece) in whole.chunks(97).enumerate() {
                if is_stalled && place == (parts[0].len() / 97 + 1).min(whole.len() / 97 - 1) {
                    out.flush()?;
                    self.shared.1.wait_while(self.state(), |state| state.releases == 0).unwrap().releases -= 1;
                }
                out.write_all(&[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat())?;
            }
            out.write_all(b"0\r\n\r\n").and_then(|()| out.flush())?;
        }
    }

    fn answer(&self, mut seen: Seen) -> (u16, &'static str, Vec<String>, bool) {
        let (mut state, plain) =
            (self.state(), |status, body: Value| (status, "application/json", vec![body.to_string()], false));
        let key = ["x-api-key", "x-goog-api-key", "authorization"].iter().find_map(|name| seen.headers.get(*name));
        let key = key.map_or("", |key| key.trim_start_matches("Bearer ")).to_owned();
        let (api, offered) = (wire::Api::at(&seen.path), tools::offered(&seen.body));
        let schema = tools::wanted_schema(&seen.body).cloned();
        let is_valid = state.keys.contains(&key);
        seen.is_turn =
            api.is_some() && is_valid && schema.is_none() && (!offered.is_empty() || state.every_call_is_a_turn);
        state.seen.push(seen.clone());
        let api = match api {
            _ if seen.path.ends_with("/oauth/token") => {
                let (status, body) = login::refresh(&mut state, &seen.body.to_string());
                return plain(status, body);
            }
            _ if !is_valid => {
                return plain(401, json!({ "error": { "message": format!("the key {key} is not valid") } }));
            }
            None if seen.path.contains("ount") => return plain(200, json!({ "input_tokens": 7, "totalTokens": 7 })),
            None => return plain(404, json!({ "error": { "message": "no such route" } })),
            Some(api) => api,
        };
        let text = seen.body.to_string();
        let script = state.scripts.iter_mut().find(|(marker, _)| seen.is_turn && text.contains(marker));
        let (step, is_stalled) = match script.map(|(_, steps)| steps.pop_front().unwrap_or(Step::say("That is all."))) {
            Some(Step::Refuse(status, body)) => return plain(status, body),
            Some(Step::Stalled(step)) => (*step, true),
            Some(step) => (step, false),
            None => (Step::Say(schema.map_or("A title".into(), |schema| tools::fitting(&schema).to_string())), false),
        };
        let number = state.totals[0] + 1;
        let used = wire::Used { fresh: 100 + number, cached: 1000 + 7 * number, written: 30, output: 20 + 3 * number };
        for (total, more) in state.totals.iter_mut().zip([1, used.input(), used.cached, used.output]) {
            *total += more;
        }
        let reply = wire::Reply {
            act: tools::act(step, &offered),
            id: format!("{}x{number}", self.port),
            used,
            request: &seen.body,
        };
        match seen.body["stream"] == true || seen.path.contains(":stream") {
            true => (200, "text/event-stream", reply.streamed(api), is_stalled),
            false => (200, "application/json", vec![reply.whole(api).to_string()], is_stalled),
        }
    }
}

fn read_head(client: &mut impl BufRead) -> io::Result<(String, HashMap<String, String>)> {
    let lines = client
        .lines()
        .take_while(|line| !line.as_ref().is_ok_and(String::is_empty))
        .take(200)
        .collect::<io::Result<Vec<_>>>()?;
    let path = lines.first().and_then(|line| line.split(' ').nth(1)).ok_or(io::ErrorKind::UnexpectedEof)?;
    let headers =
        lines.iter().filter_map(|line| line.split_once(": ")).map(|(name, value)| (name.to_lowercase(), value.into()));
    Ok((path.into(), headers.collect()))
}
