//! The connections to a provider.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};
use url::{Position, Url};

use super::lock;
use crate::policy::environment::CERTIFICATES;
use crate::policy::hosts::rule::Destination;
use crate::proxy::dial::{Dialer, Purpose};
use crate::proxy::server::Failure;

/// A provider that sends nothing for this long is given up. The agents' own limits are lifted, for the gates' sake.
pub const SILENCE: Duration = Duration::from_secs(15 * 60);

/// A router may drop an idle connection without a word.
const REUSED_WITHIN: Duration = Duration::from_secs(90);

type Sender = SendRequest<Full<Bytes>>;

pub struct Client {
    dialer: Dialer,
    /// The developer's own roots, beside the system's.
    certificates: Vec<String>,
    tls: OnceLock<Result<TlsConnector, String>>,
    kept: Mutex<Vec<(url::Origin, Instant, Sender)>>,
}

impl Client {
    pub fn new(dialer: Dialer, env: &BTreeMap<String, String>) -> Self {
        let certificates = CERTIFICATES.iter().filter_map(|name| env.get(*name).cloned()).collect();
        Self { dialer, certificates, tls: OnceLock::new(), kept: Mutex::default() }
    }

    pub async fn post(
        &self,
        base: &Url,
        path: &str,
        headers: &HeaderMap,
        body: &Bytes,
    ) -> Result<Response<Incoming>, String> {
        let mut reused = self.idle(base);
        loop {
            let mut request =
                Request::builder().method(Method::POST).uri(path).body(Full::new(body.clone())).map_err(words)?;
            *request.headers_mut() = headers.clone();
            let host = HeaderValue::from_str(&base[Position::BeforeHost..Position::AfterPort]).map_err(words)?;
            request.headers_mut().insert(HOST, host);
            let was_reused = reused.is_some();
            let exchange = async {
                let mut sender = match reused.take() {
                    Some(sender) => sender,
                    None => self.connect(base).await?,
                };
                let response = sender.send_request(request).await.map_err(words)?;
                lock(&self.kept).push((base.origin(), Instant::now(), sender));
                Ok(response)
            };
            match tokio::time::timeout(SILENCE, exchange).await.map_err(|_| "it does not answer")? {
                // The provider may have closed it just then.
                Err(_) if was_reused => {}
                result => return result,
            }
        }
    }

    fn idle(&self, base: &Url) -> Option<Sender> {
        let mut kept = lock(&self.kept);
        kept.retain(|(_, since, sender)| !sender.is_closed() && since.elapsed() < REUSED_WITHIN);
        let place = kept.iter().position(|(origin, _, sender)| *origin == base.origin() && sender.is_ready())?;
        Some(kept.swap_remove(place).2)
    }

    async fn connect(&self, base: &Url) -> Result<Sender, String> {
        let host = base.host_str().unwrap_or_default();
        let destination = Destination::parse(host, base.port_or_known_default().unwrap_or(443))?;
        // The developer has named this address, so it may be a local one.
        let route = self.dialer.dial(&destination, Purpose::Tunnel, async |addresses| Ok(addresses)).await;
        let stream =
            route.map_err(|(Failure::Refused(why) | Failure::Unreachable(why))| why.replace("checkrein: ", ""))?.stream;
        stream.set_nodelay(true).map_err(words)?;
        if base.scheme() == "http" {
            return speak_http(stream).await;
        }
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(words)?;
        let tls = self.tls.get_or_init(|| self.connector()).clone()?;
        speak_http(tls.connect(name, stream).await.map_err(|error| format!("TLS with {destination} failed: {error}"))?)
            .await
    }

    fn connector(&self) -> Result<TlsConnector, String> {
        let own = self.certificates.iter().map(Path::new).flat_map(|path| {
            rustls_native_certs::load_certs_from_paths(path.is_file().then_some(path), path.is_dir().then_some(path))
                .certs
        });
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs.into_iter().chain(own));
        let builder = ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().map_err(words)?;
        Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
    }
}

async fn speak_http(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Sender, String> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(words)?;
    tokio::spawn(connection);
    sender.ready().await.map_err(words)?;
    Ok(sender)
}

fn words(error: impl std::fmt::Display) -> String {
    error.to_string()
}
