//! A web server on the loopback interface that serves the files in a directory.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// A running server. It also acts as an HTTP proxy that answers every request itself.
pub struct Server {
    pub port: u16,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Starts the server on a free port. A POST request is answered with its own body.
    pub fn start(directory: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), heads: Arc::default() };
        let heads = server.heads.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let directory = directory.clone();
                let heads = heads.clone();
                std::thread::spawn(move || answer(&client, &directory, &heads));
            }
        });
        server
    }

    /// Returns the request line and the headers of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}

/// Reads one request, records its head in `heads`, and writes the response.
fn answer(mut client: &TcpStream, directory: &Path, heads: &Mutex<Vec<String>>) -> std::io::Result<()> {
    let mut reader = BufReader::new(client);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head)? > 0 {}
    heads.lock().unwrap().push(head.clone());
    // The server accepts the tunnel as a proxy would, and then answers the request inside it.
    if head.starts_with("CONNECT") {
        return client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").and_then(|()| answer(client, directory, heads));
    }
    let target = head.split(' ').nth(1).unwrap_or_default();
    let path = target.strip_prefix("http://").map_or(target, |url| url.split_once('/').map_or("", |(_, path)| path));
    let path = directory.join(path.split('?').next().unwrap_or_default().trim_start_matches('/'));
    let (content_type, body) =
        match head.to_lowercase().split_once("content-length: ").filter(|_| head.starts_with("POST")) {
            Some((_, rest)) => {
                let mut body = vec![0; rest.lines().next().unwrap().parse().unwrap()];
                ("text/plain", reader.read_exact(&mut body).map(|()| body))
            }
            None if path.is_dir() => ("text/html", std::fs::read(path.join("index.html"))),
            None => ("text/plain", std::fs::read(path)),
        };
    let (status, body) = body.map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
    write!(
        client,
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    )?;
    client.write_all(if head.starts_with("HEAD") { &[] } else { &body })
}
