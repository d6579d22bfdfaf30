//! A scripted model on the loopback interface. It serves the Messages, Responses, Chat and Gemini APIs, with or without
//! TLS, and refreshes made-up logins. It refuses what the real APIs refuse.

pub mod errors;
mod login;
mod rules;
mod tools;
mod wire;

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned, crypto};

pub use login::jwt;

use super::{Value, World, eventually, json};

/// A made-up API key. The server accepts no other, unless a test adds one to [`State::keys`].
pub const KEY: &str = "made-up-key-7c1f0b52e9d84a36";

/// The size of the chunks of a response. It is an odd size, so that chunks end in the middle of events.
const CHUNK_BYTES: usize = 97;

/// One reply in the model's script.
#[derive(Clone, Debug)]
pub enum Step {
    /// Runs a shell command.
    Shell(String),
    /// Writes a file, given its path and content. This uses the agent's own file tool, if the agent has one.
    Write(String, String),
    /// Reports `done`. This uses checkrein's MCP tool, if the agent offers it.
    Report,
    /// Replies with text, and calls no tool.
    Say(String),
    /// Calls a tool by name. In the Chat API, a JSON string is sent as the raw arguments, even if they are malformed.
    Call(String, Value),
    /// Fails the request with this HTTP status and body.
    Refuse(u16, Value),
    /// Sends part of the inner step's reply, and holds the rest until [`Model::release`].
    Stalled(Box<Step>),
    /// Pauses for three seconds after the first event of the inner step's reply.
    Delayed(Box<Step>),
    /// Answers with 200, and then reports this error object in the stream.
    FailInStream(Value),
    /// Reads the request, and closes the connection without an answer.
    HangUp,
    /// Sends half of the inner step's reply, and closes the connection.
    Cut(Box<Step>),
    /// Replies as the inner step does, and lists these in Anthropic's `usage.iterations`.
    WithIterations(Box<Step>, Value),
}

/// A request that the server has received.
#[derive(Clone, Debug)]
pub struct ReceivedRequest {
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
    /// Whether the request took a step of the script. A side call, such as a request for a title, takes none.
    pub is_turn: bool,
}

/// A handle to the running server.
#[derive(Clone)]
pub struct Model {
    pub port: u16,
    shared: Arc<(Mutex<State>, Condvar)>,
}

/// An HTTP response that the server is about to send.
struct Response {
    status: u16,
    content_type: &'static str,
    /// The events of a stream, or else the whole body as one part.
    parts: Vec<Vec<u8>>,
    delivery: Delivery,
}

#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    Whole,
    Stalled,
    Delayed,
    Half,
    Nothing,
}

/// A limit on the tokens of all clients together, as a provider has for each minute.
pub struct TokenLimit {
    pub tokens: u64,
    pub window: Duration,
    /// How many requests have been refused.
    pub refused: usize,
    spent: Vec<(Instant, u64)>,
}

impl TokenLimit {
    pub fn new(tokens: u64, window: Duration) -> Self {
        Self { tokens, window, refused: 0, spent: Vec::new() }
    }

    /// Takes `tokens` from the allowance, or else returns the step that refuses the request. OpenAI refuses both in the
    /// stream and with a status, so the two take turns.
    fn refusal(&mut self, tokens: u64) -> Option<Step> {
        self.spent.retain(|(time, _)| time.elapsed() < self.window);
        if self.spent.iter().map(|(_, tokens)| tokens).sum::<u64>() + tokens <= self.tokens {
            self.spent.push((Instant::now(), tokens));
            return None;
        }
        self.refused += 1;
        let message = "Rate limit reached on tokens per min (TPM). Please try again in 300ms.";
        let error = json!({ "type": "tokens", "code": "rate_limit_exceeded", "message": message });
        Some(if self.refused.is_multiple_of(4) {
            Step::Refuse(429, json!({ "error": error }))
        } else {
            Step::FailInStream(error)
        })
    }
}

impl Response {
    fn json(status: u16, body: Value) -> Self {
        Self {
            status,
            content_type: "application/json",
            parts: vec![body.to_string().into()],
            delivery: Delivery::Whole,
        }
    }
}

/// The server's scripts and counters, which a test may read and change.
#[derive(Default)]
pub struct State {
    /// Each script with its marker, newest first. A request uses the first script whose marker is in its body.
    scripts: Vec<(String, VecDeque<Step>)>,
    /// The API keys and tokens that the server accepts.
    pub keys: Vec<String>,
    pub requests: Vec<ReceivedRequest>,
    /// The web pages that the server has, by path. They need no key.
    pub pages: HashMap<String, String>,
    /// The totals of calls, input tokens, cached input tokens and output tokens, in that order.
    pub totals: [u64; 4],
    /// The message for each request that broke a rule of its API.
    pub violations: Vec<String>,
    pub token_limit: Option<TokenLimit>,
    /// The header in which the key must come, instead of any of the usual ones.
    pub key_header: Option<&'static str>,
    pub refreshes: usize,
    pub connections: usize,
    /// Makes a request take a step even if it offers no tools. Some agents never offer any.
    pub every_call_is_a_turn: bool,
    /// How many stalled replies may continue.
    releases: usize,
    tls: Option<Arc<ServerConfig>>,
}

impl Step {
    /// Returns a step that runs a shell command.
    pub fn shell(line: &str) -> Self {
        Self::Shell(line.into())
    }

    /// Returns a step that replies with text.
    pub fn say(text: &str) -> Self {
        Self::Say(text.into())
    }

    /// Returns a step that fails the request with an error message.
    pub fn refuse(status: u16, message: &str) -> Self {
        Self::Refuse(status, json!({ "type": "error", "error": { "type": "scripted", "message": message } }))
    }
}

impl Model {
    /// Starts the server with a script, and points all three providers at it in `config.toml`.
    pub fn start(world: &World, steps: impl IntoIterator<Item = Step>) -> Self {
        Self::start_at(world, 0, steps)
    }

    /// Does the same as [`Self::start`] on a particular port.
    pub fn start_at(world: &World, port: u16, steps: impl IntoIterator<Item = Step>) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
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

    /// Replaces `config.toml` so that each provider uses this server. `settings` is added to each provider's table.
    pub fn configure(&self, world: &World, settings: &str) {
        let table = |name| format!("[providers.{name}]\nurl = \"http://127.0.0.1:{}\"\n{settings}\n", self.port);
        world.write_config("config.toml", &["anthropic", "openai", "gemini"].map(table).concat());
    }

    /// Adds a script for the requests whose body contains `marker`. An empty marker matches every request.
    pub fn script(&self, marker: &str, steps: impl IntoIterator<Item = Step>) {
        self.state().scripts.insert(0, (marker.into(), steps.into_iter().collect()));
    }

    /// Enables TLS with a certificate for `names`. Returns the path of the made-up authority's certificate.
    pub fn certify(&self, world: &World, names: &[&str]) -> String {
        let mut authority_params = CertificateParams::default();
        let file = world.root.join("authority.crt");
        authority_params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority_params.distinguished_name.push(DnType::CommonName, "A made-up authority");
        let authority = CertifiedIssuer::self_signed(authority_params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        world.write(&file, authority.pem());
        let server_params = CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        let chain = vec![server_params.signed_by(&key, &authority).unwrap().into()];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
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

    /// Locks and returns the server's state.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    /// Lets one stalled reply continue.
    pub fn release(&self) {
        self.state().releases += 1;
        self.shared.1.notify_all();
    }

    /// Returns the requests that took a step of a script.
    pub fn turns(&self) -> Vec<ReceivedRequest> {
        self.state().requests.iter().filter(|request| request.is_turn).cloned().collect()
    }

    /// Waits for the turn with this number, counted from 1, and returns its body as text.
    #[track_caller]
    pub fn turn(&self, number: usize) -> String {
        eventually(|| self.turns().get(number - 1).map(|turn| turn.body.to_string()).ok_or(format!("turn {number}")))
    }

    /// Asserts that the usage which checkrein recorded for `run` equals the server's totals.
    #[track_caller]
    pub fn assert_metered(&self, run: &Value) {
        let metered =
            ["model_calls", "input_tokens", "cached_tokens", "output_tokens"].map(|name| run["usage"][name].as_u64());
        assert_eq!(metered, self.state().totals.map(Some));
    }

    /// Serves one connection. Its first byte shows whether it is a proxy's CONNECT, a TLS handshake or plain HTTP. A
    /// tunnel always leads back to this server.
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

    /// Answers requests until the client closes the connection.
    fn serve(&self, client: impl Read + Write) -> io::Result<()> {
        let mut client = BufReader::new(client);
        loop {
            let (path, headers) = read_head(&mut client)?;
            let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
            client.read_exact(&mut body)?;
            if headers.get("content-encoding").is_some_and(|encoding| encoding == "zstd") {
                body = zstd::decode_all(&body[..])?;
            }
            let body = serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
            let Response { status, content_type, parts, delivery } =
                self.answer(ReceivedRequest { path, headers, body, is_turn: false });
            if delivery == Delivery::Nothing {
                return Ok(());
            }
            let out = client.get_mut();
            write!(
                out,
                "HTTP/1.1 {status} -\r\nContent-Type: {content_type}\r\nRetry-After: 1\r\nTransfer-Encoding: chunked\r\n\r\n"
            )?;
            let whole = parts.concat();
            for (index, piece) in whole.chunks(CHUNK_BYTES).enumerate() {
                if delivery == Delivery::Half && index * CHUNK_BYTES > whole.len() / 2 {
                    return out.flush();
                }
                if delivery == Delivery::Delayed && index == parts[0].len() / CHUNK_BYTES + 1 {
                    out.flush()?;
                    std::thread::sleep(Duration::from_secs(3));
                }
                // A stalled reply stops after its first event, and always before its end.
                if delivery == Delivery::Stalled
                    && index == (parts[0].len() / CHUNK_BYTES + 1).min(whole.len() / CHUNK_BYTES - 1)
                {
                    out.flush()?;
                    self.shared.1.wait_while(self.state(), |state| state.releases == 0).unwrap().releases -= 1;
                }
                out.write_all(&[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat())?;
            }
            out.write_all(b"0\r\n\r\n").and_then(|()| out.flush())?;
        }
    }

    /// Records a request, and chooses the response to it.
    fn answer(&self, mut request: ReceivedRequest) -> Response {
        let mut state = self.state();
        let key_headers =
            state.key_header.map_or(vec!["x-api-key", "x-goog-api-key", "authorization"], |name| vec![name]);
        let key = key_headers.iter().find_map(|name| request.headers.get(*name));
        let key = key.map_or("", |key| key.trim_start_matches("Bearer ")).to_owned();
        let api = wire::Api::at(&request.path);
        let offered = tools::offered(&request.body);
        let schema = tools::requested_schema(&request.body).cloned();
        let is_valid = state.keys.contains(&key);
        let model = request.model();
        let violation = api.filter(|_| is_valid).and_then(|api| rules::violation(api, &model, &request.body));
        request.is_turn = api.is_some()
            && is_valid
            && violation.is_none()
            && schema.is_none()
            && (!offered.is_empty() || state.every_call_is_a_turn);
        state.requests.push(request.clone());
        if let Some(page) = state.pages.get(&request.path) {
            return Response {
                status: 200,
                content_type: "text/plain",
                parts: vec![page.clone().into()],
                delivery: Delivery::Whole,
            };
        }
        let api = match api {
            _ if request.path.ends_with("/token") => {
                let (status, body) = login::grant(&mut state, &request.body.to_string());
                return Response::json(status, body);
            }
            // This makes Codex use HTTP instead of a WebSocket.
            _ if request.headers.contains_key("upgrade") => return Response::json(426, json!({})),
            _ if !is_valid => {
                return Response::json(401, json!({ "error": { "message": format!("the key {key} is not valid") } }));
            }
            // This matches both `count_tokens` and Gemini's `countTokens`.
            None if request.path.contains("ount_") || request.path.contains(":count") => {
                return Response::json(200, json!({ "input_tokens": 7, "totalTokens": 7 }));
            }
            None => return Response::json(404, json!({ "error": { "message": "no such route" } })),
            Some(api) => api,
        };
        if let Some(message) = violation {
            state.violations.push(message.clone());
            return Response::json(
                400,
                json!({ "type": "error", "error": { "type": "invalid_request_error", "code": 400, "message": message } }),
            );
        }
        let number = state.totals[0] + 1;
        let usage =
            wire::TokenUsage { fresh: 100 + number, cached: 1000 + 7 * number, written: 30, output: 20 + 3 * number };
        let text = request.body.to_string();
        let step = state.token_limit.as_mut().and_then(|limit| limit.refusal(usage.input())).unwrap_or_else(|| {
            match state.scripts.iter_mut().find(|(marker, _)| request.is_turn && text.contains(marker)) {
                Some((_, steps)) => steps.pop_front().unwrap_or(Step::say("That is all.")),
                None => Step::Say(schema.map_or("A title".into(), |schema| tools::value_matching(&schema).to_string())),
            }
        });
        let mut delivery = Delivery::Whole;
        let mut iterations = Value::Null;
        let mut failure = None;
        let step = match step {
            Step::Delayed(step) => {
                delivery = Delivery::Delayed;
                *step
            }
            step => step,
        };
        let step = match step {
            Step::Refuse(status, body) => return Response::json(status, body),
            Step::HangUp => return Response { delivery: Delivery::Nothing, ..Response::json(200, Value::Null) },
            Step::Stalled(step) => {
                delivery = Delivery::Stalled;
                *step
            }
            Step::Cut(step) => {
                delivery = Delivery::Half;
                *step
            }
            Step::WithIterations(step, listed) => {
                iterations = listed;
                *step
            }
            Step::FailInStream(error) => {
                failure = Some(error);
                Step::say("")
            }
            step => step,
        };
        if failure.is_none() {
            for (total, more) in state.totals.iter_mut().zip([1, usage.input(), usage.cached, usage.output]) {
                *total += more;
            }
        }
        let content = tools::content_for(step, &offered);
        let reply = wire::Reply {
            content,
            id: format!("{}x{number}", self.port),
            usage,
            model: &model,
            iterations,
            request: &request.body,
        };
        let is_bedrock_stream = request.path.ends_with("-response-stream");
        if request.body["stream"] != true && !request.path.contains(":stream") && !is_bedrock_stream {
            let body = failure.map_or_else(|| reply.whole(api), |error| json!({ "error": error }));
            return Response { delivery, ..Response::json(200, body) };
        }
        let events = failure.map_or_else(|| reply.streamed(api), |error| reply.failed_stream(api, error)).into_iter();
        let (content_type, parts) = if is_bedrock_stream {
            ("application/vnd.amazon.eventstream", events.map(|event| wire::bedrock_message(&event)).collect())
        } else {
            ("text/event-stream", events.map(String::into_bytes).collect())
        };
        Response { status: 200, content_type, parts, delivery }
    }
}

impl ReceivedRequest {
    /// Returns the name of the model, which some APIs have in the path.
    fn model(&self) -> String {
        let after = |mark: &str| self.path.split_once(mark)?.1.split([':', '/']).next();
        self.body["model"].as_str().or(after("/models/")).or(after("/model/")).unwrap_or_default().to_owned()
    }
}

/// Reads the head of a request, and returns its path and its headers. Header names are in lower case.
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
