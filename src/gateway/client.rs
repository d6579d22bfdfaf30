//! The HTTP client with which the gateway calls a provider. hyper-util pools the connections, and this file opens them.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::HeaderMap;
use hyper::{Request, Response, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};
use url::{Position, Url};

use crate::policy::environment::CERTIFICATES;
use crate::policy::hosts::rule::Destination;
use crate::proxy::dial::{DialError, DialPurpose, Dialer};

/// How long a provider may send nothing before the call fails. The gateway needs a timeout of its own because the
/// agents' timeouts are turned off, so that a call can wait for a gate.
pub const READ_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// How long an idle connection stays in the pool. A router may drop an older one without telling either end.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(90);

const TLS_TIMEOUT: Duration = Duration::from_secs(30);

/// How long the provider's machine may acknowledge nothing, not even a keepalive probe, before its connection is dead.
const DEAD_CONNECTION_MILLIS: u32 = 45_000;

/// Why a request got no response. Each variant holds the reason.
#[derive(Debug, PartialEq)]
pub enum SendError {
    /// No connection could be opened, so nothing was sent.
    Offline(String),
    /// The address or the server's certificate cannot be used, so nothing was sent.
    Untrusted(String),
    /// The provider may have received the request, and may bill it.
    Lost(String),
}

/// A connection that TLS has refused.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct TlsRefusal(String);

type BoxError = Box<dyn Error + Send + Sync>;

/// An HTTP client for one run's calls to its provider.
pub struct ProviderClient {
    pool: Client<ProviderConnector, Full<Bytes>>,
}

impl ProviderClient {
    /// Creates a client that trusts the system's certificates and those that the variables in `env` point to.
    pub fn new(dialer: Dialer, env: &BTreeMap<String, String>) -> Self {
        let certificate_paths = CERTIFICATES.iter().filter_map(|name| env.get(*name).cloned()).collect();
        let connector = ProviderConnector { dialer: Arc::new(dialer), certificate_paths, tls: Arc::default() };
        let pool = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .build(connector);
        Self { pool }
    }

    /// Posts `body` to `path` on the server that `base` names, and returns once the response's headers have arrived.
    ///
    /// The request is retried only if a pooled connection closed before any of the request was written. A request that
    /// may have reached the provider is never sent again, because the provider would charge for both.
    pub async fn post(
        &self,
        base: &Url,
        path: &str,
        headers: &HeaderMap,
        body: &Bytes,
    ) -> Result<Response<Incoming>, SendError> {
        let uri = format!("{}://{}{path}", base.scheme(), &base[Position::BeforeHost..Position::AfterPort]);
        let mut request = Request::post(uri)
            .body(Full::new(body.clone()))
            .map_err(|error| SendError::Untrusted(error.to_string()))?;
        *request.headers_mut() = headers.clone();
        match tokio::time::timeout(READ_TIMEOUT, self.pool.request(request)).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) => {
                // The pool's own error names only the step that failed, and its source has the reason.
                let source = error.source().unwrap_or(&error);
                let reason =
                    std::iter::successors(Some(source), |cause| (*cause).source()).last().unwrap_or(source).to_string();
                Err(if !error.is_connect() {
                    SendError::Lost(reason)
                } else if source.is::<TlsRefusal>() {
                    SendError::Untrusted(reason)
                } else {
                    SendError::Offline(reason)
                })
            }
            Err(_) => Err(SendError::Lost("the request timed out".into())),
        }
    }
}

/// Opens connections for the pool: TCP through the [`Dialer`], and then TLS unless the URL is `http://`.
#[derive(Clone)]
struct ProviderConnector {
    dialer: Arc<Dialer>,
    /// The files and directories with the user's own root certificates, which are trusted beside the system's.
    certificate_paths: Arc<[String]>,
    /// The TLS configuration. Loading the certificates is slow, so it is built on first use.
    tls: Arc<OnceLock<Result<TlsConnector, String>>>,
}

impl ProviderConnector {
    async fn connect(self, uri: Uri) -> Result<TokioIo<Box<dyn ProviderStream>>, BoxError> {
        let host = uri.host().unwrap_or_default();
        let uses_tls = uri.scheme_str() != Some("http");
        let default_port = if uses_tls { 443 } else { 80 };
        let destination = Destination::parse(host, uri.port_u16().unwrap_or(default_port))?;
        // The user configured this host, so every address that it resolves to is allowed, even a local one.
        let dialed = self.dialer.dial(&destination, DialPurpose::Tunnel, async |addresses| Ok(addresses)).await;
        let stream = match dialed {
            Ok(connection) => connection.stream,
            Err(DialError::Denied(message) | DialError::Unreachable(message)) => {
                return Err(message.replace("checkrein: ", "").into());
            }
        };
        stream.set_nodelay(true)?;
        rustix::net::sockopt::set_tcp_user_timeout(&stream, DEAD_CONNECTION_MILLIS)?;
        if !uses_tls {
            return Ok(TokioIo::new(Box::new(stream)));
        }
        let server_name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
        let tls = self.tls.get_or_init(|| self.build_tls_connector()).clone().map_err(TlsRefusal)?;
        let handshake = tokio::time::timeout(TLS_TIMEOUT, tls.connect(server_name, stream)).await;
        match handshake.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(stream) => Ok(TokioIo::new(Box::new(stream))),
            Err(error) => {
                let reason = format!("TLS with {destination} failed: {error}");
                Err(if error.kind() == std::io::ErrorKind::InvalidData {
                    TlsRefusal(reason).into()
                } else {
                    reason.into()
                })
            }
        }
    }

    fn build_tls_connector(&self) -> Result<TlsConnector, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        for path in self.certificate_paths.iter().map(Path::new) {
            let file = path.is_file().then_some(path);
            let directory = path.is_dir().then_some(path);
            roots.add_parsable_certificates(rustls_native_certs::load_certs_from_paths(file, directory).certs);
        }
        let builder = ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
        Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
    }
}

impl tower_service::Service<Uri> for ProviderConnector {
    type Response = TokioIo<Box<dyn ProviderStream>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}

/// A connection to a provider, with or without TLS.
trait ProviderStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> ProviderStream for T {}

impl Connection for Box<dyn ProviderStream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use http_body_util::BodyExt;
    use tokio::io::AsyncWriteExt;
    use tokio::net::{TcpListener, TcpStream};

    use crate::proxy::testing::{read_head, with_timeout};

    async fn client_and_provider() -> (ProviderClient, TcpListener) {
        let dialer = Dialer::new(Default::default(), &Default::default());
        (ProviderClient::new(dialer, &Default::default()), TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    async fn post(client: &ProviderClient, provider: &TcpListener, path: &str) -> Result<Bytes, SendError> {
        let base = Url::parse(&format!("http://{}", provider.local_addr().unwrap())).unwrap();
        let response = client.post(&base, path, &HeaderMap::new(), &Bytes::new()).await?;
        Ok(response.collect().await.unwrap().to_bytes())
    }

    /// Answers one request, which must be for `path`.
    async fn answer(connection: &mut TcpStream, path: &str) {
        let head = read_head(connection).await;
        assert!(head.starts_with(&format!("POST {path} HTTP/1.1\r\n")), "{head}");
        assert!(head.contains(&format!("host: {}\r\n", connection.local_addr().unwrap())), "{head}");
        connection.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").await.unwrap();
    }

    /// Makes one successful call on a new connection, and returns the provider's end of that connection.
    async fn call_on_new_connection(client: &ProviderClient, provider: &TcpListener, path: &str) -> TcpStream {
        let serve = async {
            let mut connection = provider.accept().await.unwrap().0;
            answer(&mut connection, path).await;
            connection
        };
        let (body, connection) = tokio::join!(post(client, provider, path), serve);
        assert_eq!(body.unwrap(), "ok");
        // The connection's own task puts it back in the pool.
        tokio::task::yield_now().await;
        connection
    }

    #[test]
    fn a_connection_is_reused_until_the_provider_closes_it() {
        with_timeout(async {
            let (client, provider) = client_and_provider().await;
            let mut connection = call_on_new_connection(&client, &provider, "/first").await;
            let (body, ()) = tokio::join!(post(&client, &provider, "/second"), answer(&mut connection, "/second"));
            assert_eq!(body.unwrap(), "ok");

            connection.shutdown().await.unwrap();
            assert_eq!(read_head(&mut connection).await, "");
            call_on_new_connection(&client, &provider, "/third").await;
        });
    }

    #[test]
    fn a_request_that_reached_the_provider_is_not_sent_again() {
        with_timeout(async {
            let (client, provider) = client_and_provider().await;
            let mut connection = call_on_new_connection(&client, &provider, "/first").await;
            let read_and_close = async move { read_head(&mut connection).await };
            let (result, head) = tokio::join!(post(&client, &provider, "/second"), read_and_close);
            assert!(head.starts_with("POST /second "), "{head}");
            assert_eq!(result.unwrap_err(), SendError::Lost("connection closed before message completed".into()));
            // If the second request had been sent again, the provider would accept that connection first.
            call_on_new_connection(&client, &provider, "/third").await;
        });
    }
}
