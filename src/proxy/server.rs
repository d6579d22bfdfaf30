//! One port that speaks both HTTP and SOCKS 5.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::dial::{Dialer, Purpose, Route};
use super::{http, relay, socks};
use crate::policy::hosts::rule::Destination;

/// Whoever says where a sandbox may connect. A refusal is the line to tell the client, whose port is `client`.
pub trait Judge: Send + Sync + 'static {
    /// May wait for the developer. The name is not looked up before this, since a look-up carries data too.
    fn admit(&self, destination: &Destination, client: u16) -> impl Future<Output = Result<(), String>> + Send;

    /// Gives those of `addresses` that may be dialled, and refuses if that is none.
    fn sift(
        &self,
        destination: &Destination,
        addresses: Vec<IpAddr>,
        client: u16,
    ) -> impl Future<Output = Result<Vec<IpAddr>, String>> + Send;
}

pub struct Proxy<J> {
    pub judge: J,
    pub dialer: Dialer,
}

pub enum Failure {
    Refused(String),
    Unreachable(String),
}

impl<J: Judge> Proxy<J> {
    pub async fn serve(self, listener: TcpListener, paths: Arc<Semaphore>) {
        let proxy = Arc::new(self);
        relay::each_client(listener, paths, move |client| proxy.clone().serve_client(client)).await;
    }

    async fn serve_client(self: Arc<Self>, client: TcpStream) -> io::Result<()> {
        let mut first = [0];
        client.peek(&mut first).await?;
        if first == [socks::VERSION] { socks::serve(&self, client).await } else { http::serve(&self, client).await }
    }

    /// An error means that the client did not wait for the developer's answer.
    pub(super) async fn open(
        &self,
        client: &TcpStream,
        destination: &Destination,
        purpose: Purpose,
    ) -> io::Result<Result<Route, Failure>> {
        let port = client.peer_addr()?.port();
        let gave_up = async {
            if client.peek(&mut [0]).await.is_ok_and(|length| length > 0) {
                std::future::pending::<()>().await;
            }
        };
        let admitted = tokio::select! {
            biased;
            admitted = self.judge.admit(destination, port) => admitted,
            () = gave_up => return Err(io::ErrorKind::ConnectionAborted.into()),
        };
        Ok(match admitted {
            Ok(()) => {
                self.dialer.dial(destination, purpose, |addresses| self.judge.sift(destination, addresses, port)).await
            }
            Err(line) => Err(Failure::Refused(line)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    /// So nothing is ever looked up or dialled.
    struct Refusing;

    impl Judge for Refusing {
        async fn admit(&self, destination: &Destination, _: u16) -> Result<(), String> {
            assert!(
                Destination::parse(&destination.to_string(), 1)
                    .is_ok_and(|read| read.to_string() == destination.to_string()),
                "{destination}"
            );
            Err(format!("refused {destination}"))
        }

        async fn sift(&self, _: &Destination, _: Vec<IpAddr>, _: u16) -> Result<Vec<IpAddr>, String> {
            unreachable!("it was refused")
        }
    }

    #[test]
    fn fuzzed_requests_are_refused_in_one_well_formed_answer() {
        let seeds: [&[u8]; 6] = [
            b"CONNECT a.example:443 HTTP/1.1\r\nHost: a.example\r\n\r\n",
            b"CONNECT [2001:db8::1]:22 HTTP/1.0\r\n\r\nhello",
            b"POST http://me:word@192.0.2.1:8080/a?b#c HTTP/1.1\r\nContent-Length: 2\r\nUpgrade: x\r\n\r\nab",
            b"\x05\x01\x00\x05\x01\x00\x03\x09a.example\x01\xbb",
            b"\x05\x02\x02\x00\x05\x01\x00\x01\xc0\x00\x02\x01\x00\x50",
            b"\x05\x01\x00\x05\x01\x00\x04\x20\x01\x0d\xb8abcdefghijkl\x00\x50",
        ];
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let proxy = Arc::new(Proxy { judge: Refusing, dialer: Dialer::new(Default::default(), &Default::default()) });
        crate::fuzz::run(&seeds, |input, _| {
            let mut answer = Vec::new();
            runtime.block_on(async {
                let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
                client.write_all(input).await.unwrap();
                client.shutdown().await.unwrap();
                let _ = proxy.clone().serve_client(listener.accept().await.unwrap().0).await;
                let _ = client.read_to_end(&mut answer).await;
            });
            match answer[..] {
                [socks::VERSION, ..] => assert_ne!(answer.get(3), Some(&0)),
                _ => assert!(
                    answer.is_empty()
                        || (answer.starts_with(b"HTTP/1.1 4")
                            && answer.iter().filter(|byte| **byte == b'\n').count() == 6)
                ),
            }
        });
    }
}
