//! The HTTP side of the proxy: CONNECT tunnels, and plain requests whose target is an absolute `http://` URL.
//!
//! A connection carries one request and is then closed, so every request is checked against its own host.

use std::convert::Infallible;
use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST, HeaderValue, PROXY_AUTHORIZATION, UPGRADE};
use hyper::http::uri::Scheme;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::dial::{DialError, DialPurpose};
use super::relay;
use super::server::{ConnectionAuthorizer, Proxy};
use super::shared_socket::SharedSocket;
use super::upstream::UpstreamProxy;
use crate::domain::text;
use crate::policy::hosts::rule::Destination;

const MAX_HEAD_BYTES: usize = 128 * 1024;
const MAX_REQUEST_HEADERS: usize = 128;
const MAX_RESPONSE_HEADERS: usize = 1024;

/// How long the proxy keeps reading from a client after the response. Closing a socket that has unread bytes resets the
/// connection, and the client could then lose the response.
const LINGER: Duration = Duration::from_secs(2);

/// How long hyper gets to finish writing a request before the server is told that the client has stopped sending.
const HALF_CLOSE_DELAY: Duration = Duration::from_secs(2);

/// A response whose body is streamed from the server or written by the proxy itself.
type ProxyResponse = Response<Either<Incoming, Full<Bytes>>>;

/// Serves one request from `client`, and then the tunnel if that request opened one.
pub async fn serve(proxy: &Proxy<impl ConnectionAuthorizer>, client: TcpStream) -> io::Result<()> {
    let exchange =
        HttpExchange { client: SharedSocket::new(client)?, server: OnceLock::new(), tunnel: OnceLock::new() };
    let connection = hyper::server::conn::http1::Builder::new()
        .half_close(true)
        .auto_date_header(false)
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .max_headers(MAX_REQUEST_HEADERS)
        .serve_connection(
            TokioIo::new(exchange.client.clone()),
            service_fn(|request| Box::pin(exchange.respond(proxy, request))),
        );
    let served = tokio::select! {
        served = connection.without_shutdown() => served,
        never = exchange.forward_half_close() => match never {},
    };

    let mut client = exchange.client.clone();
    if let (Some(server), Some(early_from_server)) = (exchange.server.get(), exchange.tunnel.get()) {
        let early_from_client = served.map_err(io::Error::other)?.read_buf;
        let mut server = server.clone();
        client.write_all(early_from_server).await?;
        server.write_all(&early_from_client).await?;
        return relay::copy_both_ways(client, server).await;
    }
    // If hyper failed, it has already answered a malformed request, or one side has gone. Either way only closing is
    // left.
    client.shutdown_write()?;
    tokio::time::timeout(LINGER, tokio::io::copy(&mut client, &mut tokio::io::sink())).await??;
    Ok(())
}

/// The two connections that one proxied request uses.
struct HttpExchange {
    client: SharedSocket,
    /// The connection to the server or to the upstream proxy, once the request has been allowed.
    server: OnceLock<SharedSocket>,
    /// Set when the connections become a tunnel. Holds the tunnel's first bytes if hyper has read any from the server.
    tunnel: OnceLock<Bytes>,
}

impl HttpExchange {
    /// Checks the request's destination, connects to it, and returns the response for the client.
    async fn respond(
        &self,
        proxy: &Proxy<impl ConnectionAuthorizer>,
        request: Request<Incoming>,
    ) -> io::Result<ProxyResponse> {
        let (destination, purpose) = match destination_of(&request) {
            Ok(found) => found,
            Err(reason) => {
                let message = format!("checkrein: the proxy cannot handle this request: {reason}");
                return Ok(error_response(StatusCode::BAD_REQUEST, &message));
            }
        };
        let connection = match proxy.open(self.client.stream(), &destination, purpose).await? {
            Ok(connection) => connection,
            Err(DialError::Denied(message)) => return Ok(error_response(StatusCode::FORBIDDEN, &message)),
            Err(DialError::Unreachable(message)) => return Ok(error_response(StatusCode::BAD_GATEWAY, &message)),
        };
        let server = SharedSocket::new(connection.stream)?;
        let server = self.server.get_or_init(|| server);
        if purpose == DialPurpose::Tunnel {
            self.tunnel.get_or_init(Bytes::new);
            let mut response = Response::new(Either::Right(Full::default()));
            response.extensions_mut().insert(ReasonPhrase::from_static(b"Connection established"));
            return Ok(response);
        }
        let request = rewrite_request(request, connection.upstream.as_ref()).map_err(io::Error::other)?;
        Ok(self.forward(request, server).await.unwrap_or_else(|error| {
            let message = format!("checkrein: no valid response from {destination}: {error}");
            error_response(StatusCode::BAD_GATEWAY, &message)
        }))
    }

    /// Sends a plain request to `server`, and returns a response that streams the server's body.
    async fn forward(&self, request: Request<Incoming>, server: &SharedSocket) -> io::Result<ProxyResponse> {
        let wants_upgrade = request.headers().contains_key(UPGRADE);
        // Whether a sloppy response is acceptable is for the client to decide, so the parser is as lenient as it can
        // be.
        let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .max_headers(MAX_RESPONSE_HEADERS)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .handshake(TokioIo::new(server.ignoring_broken_pipe()))
            .await
            .map_err(io::Error::other)?;
        // This task ends when the response has been read or dropped.
        let connection = tokio::spawn(connection.without_shutdown());
        let mut response = sender.send_request(request).await.map_err(io::Error::other)?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            response.headers_mut().remove("keep-alive");
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        } else if wants_upgrade {
            let early_from_server = connection.await?.map_err(io::Error::other)?.read_buf;
            self.tunnel.get_or_init(|| early_from_server);
        } else {
            return Err(io::Error::other("the server switched protocols without being asked to"));
        }
        Ok(response.map(Either::Left))
    }

    /// Waits until the client stops sending, and passes that on to the server.
    ///
    /// A client that has exited looks the same as one that only shut down its sending side and still wants the
    /// response. The server decides what to do, as it would without a proxy. This future never completes.
    async fn forward_half_close(&self) -> Infallible {
        loop {
            let peeked = self.client.stream().peek(&mut [0]).await;
            let has_more_to_send = peeked.is_ok_and(|length| length > 0);
            tokio::time::sleep(HALF_CLOSE_DELAY).await;
            if !has_more_to_send && let Some(server) = self.server.get() {
                // This fails only if the server has closed the connection already.
                let _ = server.shutdown_write();
                return std::future::pending().await;
            }
        }
    }
}

/// Returns where `request` is going, and whether it asks for a tunnel. The `Host` header plays no part in this.
fn destination_of<B>(request: &Request<B>) -> Result<(Destination, DialPurpose), String> {
    if request.method() == Method::CONNECT {
        return Ok((Destination::parse(&request.uri().to_string(), 443)?, DialPurpose::Tunnel));
    }
    if request.uri().scheme() != Some(&Scheme::HTTP) {
        return Err("use CONNECT, or an absolute http:// URL".into());
    }
    Ok((Destination::parse(host_and_port(request), 80)?, DialPurpose::PlainHttp))
}

/// Returns the host and port of the request's URL as the client wrote them, without any user name and password.
fn host_and_port<B>(request: &Request<B>) -> &str {
    let authority = request.uri().authority().map_or("", |authority| authority.as_str());
    authority.rsplit_once('@').map_or(authority, |(_credentials, rest)| rest)
}

/// Turns a request to this proxy into the request for the server, or for `upstream` if the user has a proxy of their
/// own.
fn rewrite_request<B>(mut request: Request<B>, upstream: Option<&UpstreamProxy>) -> hyper::http::Result<Request<B>> {
    let host = host_and_port(&request).to_owned();
    let mut target = request.uri().path().to_owned();
    if let Some(query) = request.uri().query() {
        target = format!("{target}?{query}");
    }
    if upstream.is_some() {
        target = format!("http://{host}{target}");
    }
    *request.uri_mut() = target.parse()?;

    let headers = request.headers_mut();
    for name in ["keep-alive", "proxy-connection", "proxy-authorization"] {
        headers.remove(name);
    }
    let connection = if headers.contains_key(UPGRADE) { "upgrade, close" } else { "close" };
    headers.insert(HOST, host.parse()?);
    headers.insert(CONNECTION, HeaderValue::from_static(connection));
    if let Some(authorization) = upstream.and_then(|upstream| upstream.authorization.as_ref()) {
        headers.insert(PROXY_AUTHORIZATION, authorization.parse()?);
    }
    Ok(request)
}

/// Builds an error response. `message` is both the reason phrase and the body, because many clients show only one.
fn error_response(status: StatusCode, message: &str) -> ProxyResponse {
    let message = text::escape_invisible(message);
    let phrase: String = message.chars().map(|character| if character.is_ascii() { character } else { '?' }).collect();
    let mut response = Response::new(Either::Right(Full::from(format!("{message}\n"))));
    *response.status_mut() = status;
    if let Ok(phrase) = ReasonPhrase::try_from(phrase) {
        response.extensions_mut().insert(phrase);
    }
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

#[cfg(test)]
mod tests;
