//! A mock of GitHub on the loopback interface, for the real `gh` and the real `git`. It has one repository, `acme/shop`.
//!
//! `gh` speaks plain HTTP to the host `github.localhost`. Both programs reach the mock as their proxy, so neither can
//! reach anything else.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Value, World, json, text, tools};

/// The made-up token that the mock accepts.
pub const TOKEN: &str = "made-up-token-for-the-github-mock";
pub const HOME_PAGE: &str = "http://github.localhost/acme/shop";

const MAX_PAGE_SIZE: usize = 100;

#[derive(Clone)]
pub struct GitHub(Arc<Mutex<GitHubState>>);

#[derive(Default)]
pub struct GitHubState {
    /// The issues and the pull requests, which share their numbers. Number 1 is the first.
    pub issues: Vec<Value>,
    /// Each paged list, by its path below the repository, such as `issues/1/comments`.
    pub lists: BTreeMap<String, Vec<Value>>,
    pub logs: BTreeMap<u64, String>,
    /// The id of the first comment of each resolved thread.
    pub resolved: Vec<u64>,
    /// The method and the path of each API request, or for GraphQL its first word.
    pub requests: Vec<String>,
    last_id: u64,
    /// The directory that holds `acme/shop.git`.
    root: PathBuf,
}

struct Request {
    method: String,
    path: String,
    query: String,
    headers: BTreeMap<String, String>,
    body: Vec<u8>,
}

struct Response {
    status: u16,
    /// Header lines, each with its line end.
    headers: String,
    body: Vec<u8>,
}

impl GitHub {
    /// Starts the mock, makes it the project's `origin`, and installs `gh`. A reviewer's clone is in `../reviewer`.
    pub fn start(world: &World) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = format!("http://{}", listener.local_addr().unwrap());
        let github = Self(Arc::new(Mutex::new(GitHubState { root: world.root.join("github"), ..Default::default() })));
        let server = github.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = server.clone();
                std::thread::spawn(move || server.serve(&client));
            }
        });
        world.export("http_proxy", &proxy);
        world.export("https_proxy", &proxy);
        world.export("no_proxy", "127.0.0.1");
        world.export("GH_HOST", "github.localhost");
        world.export("GH_TOKEN", TOKEN);
        world.export("GH_TELEMETRY", "false");
        let bare = world.root.join("github/acme/shop.git").display().to_string();
        world.shell(&format!(
            "mkdir -p ~/bin; ln -s {} ~/bin/gh
            git init -q --bare -b main {bare}; git -C {bare} config http.receivepack true
            git remote add origin {HOME_PAGE}.git; git push -qu origin main; git remote set-head origin main
            git clone -q -c user.name=Reviewer {HOME_PAGE}.git ../reviewer",
            tools::gathered("gh/bin/gh")
        ));
        github
    }

    pub fn state(&self) -> MutexGuard<'_, GitHubState> {
        self.0.lock().unwrap()
    }

    /// Opens an issue, and returns its number.
    pub fn open_issue(&self, title: &str, body: Option<&str>, labels: &[&str]) -> usize {
        let mut state = self.state();
        let number = state.issues.len() + 1;
        let labels: Vec<_> = labels.iter().map(|name| json!({ "name": name })).collect();
        state.issues.push(json!({
            "number": number, "title": title, "body": body, "state": "open", "labels": labels,
            "html_url": format!("{HOME_PAGE}/issues/{number}"), "user": { "login": "reporter" },
        }));
        number
    }

    /// Adds `fields` to the list at `path`, with an id and an author. Returns the id.
    pub fn append(&self, path: &str, mut fields: Value) -> u64 {
        let mut state = self.state();
        state.last_id += 1;
        // Real ids do not fit in 32 bits.
        let id = 5_000_000_000 + state.last_id;
        fields["id"] = id.into();
        fields["user"] = json!({ "login": "reviewer" });
        state.lists.entry(path.into()).or_default().push(fields);
        id
    }

    /// Comments on a line of a pull request's diff, and returns the comment's id.
    pub fn comment_on_line(&self, number: usize, path: &str, line: u64, body: &str) -> u64 {
        let hunk = format!("@@ -0,0 +{line} @@\n+the line of {path}");
        let fields = json!({ "path": path, "line": line, "original_line": line, "diff_hunk": hunk, "body": body });
        self.append(&format!("pulls/{number}/comments"), fields)
    }

    /// Records a finished job of GitHub Actions for the tip of `branch`, and returns its id.
    pub fn finish_job(&self, branch: &str, name: &str, conclusion: &str, log: &str) -> u64 {
        let path = format!("commits/{}/check-runs", self.state().tip(branch));
        let fields = json!({
            "name": name, "status": "completed", "conclusion": conclusion,
            "app": { "slug": "github-actions" }, "output": { "summary": null },
        });
        let id = self.append(&path, fields);
        let lines = log.lines().chain(["Post job cleanup.", "Cleaning up orphan processes"]);
        let stamped: String = lines.map(|line| format!("2026-01-02T03:04:05.6789012Z {line}\n")).collect();
        self.state().logs.insert(id, format!("\u{feff}{stamped}"));
        id
    }

    fn serve(&self, mut client: &TcpStream) -> io::Result<()> {
        let request = Request::read(client)?;
        let response = if request.path.starts_with("/acme/shop.git/") {
            let root = self.state().root.clone();
            serve_git(&request, root)?
        } else {
            self.state().answer(&request)
        };
        let Response { status, headers, body } = response;
        write!(
            client,
            "HTTP/1.1 {status} Status\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n",
            body.len()
        )?;
        client.write_all(&body)
    }
}

impl GitHubState {
    fn tip(&self, branch: &str) -> String {
        let mut git = Command::new("git");
        git.env_clear().arg("--git-dir").arg(self.root.join("acme/shop.git"));
        let printed = git.args(["rev-parse", "--verify", "-q", &format!("refs/heads/{branch}")]).output().unwrap();
        String::from_utf8(printed.stdout).unwrap().trim().into()
    }

    fn answer(&mut self, request: &Request) -> Response {
        // A log is on another host, which gets no token.
        if let Some(log) = request.path.strip_prefix("/logs/").and_then(|id| self.logs.get(&id.parse().ok()?)) {
            return Response { status: 200, headers: "Content-Type: text/plain\r\n".into(), body: log.clone().into() };
        }
        if request.headers.get("authorization").is_none_or(|value| !value.ends_with(TOKEN)) {
            return Response::json(401, &json!({ "message": "Bad credentials" }));
        }
        if request.path == "/graphql" {
            let body: Value = serde_json::from_slice(&request.body).unwrap();
            let query = text(&body["query"]);
            self.requests.push(query.trim_start().chars().take_while(char::is_ascii_alphabetic).collect());
            return Response::json(200, &self.answer_graphql(query, &body["variables"]));
        }
        self.requests.push(format!("{} {}", request.method, request.path));
        let path = request.path.strip_prefix("/repos/acme/shop/").filter(|_| request.method == "GET");
        let found = path.and_then(|path| self.answer_rest(path, request));
        found.unwrap_or_else(|| Response::json(404, &json!({ "message": "Not Found" })))
    }

    fn answer_rest(&self, path: &str, request: &Request) -> Option<Response> {
        let issue = |number: &str| self.issues.get(number.parse::<usize>().ok()?.checked_sub(1)?);
        let list = self.lists.get(path).cloned().unwrap_or_default();
        Some(match path.split('/').collect::<Vec<_>>()[..] {
            ["issues"] => {
                let label = json!({ "name": request.parameter("labels")? });
                let is_listed =
                    |it: &&Value| it["state"] == "open" && it["labels"].as_array().unwrap().contains(&label);
                request.page(self.issues.iter().filter(is_listed).cloned().collect(), None)
            }
            ["pulls"] => {
                let head = request.parameter("head")?;
                request.page(self.issues.iter().filter(|it| it["head"]["label"] == head).cloned().collect(), None)
            }
            ["issues", number] => Response::json(200, issue(number)?),
            ["pulls", number] => {
                let mut pull_request = issue(number).filter(|it| it["pull_request"].is_object())?.clone();
                pull_request["head"]["sha"] = self.tip(text(&pull_request["head"]["ref"])).into();
                Response::json(200, &pull_request)
            }
            ["issues" | "pulls", _, "comments" | "reviews"] => request.page(list, None),
            ["commits", _, "check-runs"] => request.page(list, Some("check_runs")),
            ["commits", _, "status"] => request.page(list, Some("statuses")),
            ["actions", "jobs", id, "logs"] if self.logs.contains_key(&id.parse().ok()?) => {
                let headers = format!("Location: http://storage.localhost/logs/{id}\r\n");
                Response { status: 302, headers, body: Vec::new() }
            }
            _ => return None,
        })
    }

    fn answer_graphql(&mut self, query: &str, variables: &Value) -> Value {
        let data = if query.contains("createPullRequest") {
            json!({ "createPullRequest": { "pullRequest": self.create_pull_request(&variables["input"]) } })
        } else if query.contains("reviewThreads") {
            json!({ "repository": { "pullRequest": { "reviewThreads": self.threads(variables) } } })
        } else if query.contains("pullRequests(") {
            json!({ "repository": { "pullRequests": { "nodes": [] } } })
        } else if query.contains("repository(") {
            json!({ "repository": {
                "id": "R_1", "name": "shop", "owner": { "login": "acme" }, "url": HOME_PAGE,
                "viewerPermission": "WRITE", "defaultBranchRef": { "name": "main" },
            } })
        } else {
            return json!({ "errors": [{ "message": format!("the mock does not know the query {query}") }] });
        };
        json!({ "data": data })
    }

    fn create_pull_request(&mut self, input: &Value) -> Value {
        let branch = text(&input["headRefName"]).trim_start_matches("acme:");
        assert_ne!(self.tip(branch), "", "the branch of a pull request must have been pushed");
        let number = self.issues.len() + 1;
        let url = format!("{HOME_PAGE}/pull/{number}");
        self.issues.push(json!({
            "number": number, "title": input["title"], "body": input["body"], "state": "open", "labels": [],
            "html_url": url, "user": { "login": "developer" }, "pull_request": {}, "merged_at": null, "draft": false,
            "head": { "ref": branch, "label": format!("acme:{branch}") }, "base": { "ref": input["baseRefName"] },
        }));
        json!({ "id": format!("PR_{number}"), "url": url })
    }

    fn threads(&self, variables: &Value) -> Value {
        let comments = self.lists.get(&format!("pulls/{}/comments", variables["number"])).into_iter().flatten();
        let thread = |first: &Value| {
            let is_resolved = self.resolved.iter().any(|id| first["id"] == *id);
            json!({ "isResolved": is_resolved, "comments": { "nodes": [{ "databaseId": first["id"] }] } })
        };
        let threads: Vec<_> = comments.filter(|comment| comment["in_reply_to_id"].is_null()).map(thread).collect();
        let start = text(&variables["endCursor"]).parse().unwrap_or(0);
        let end = threads.len().min(start + MAX_PAGE_SIZE);
        json!({
            "pageInfo": { "hasNextPage": end < threads.len(), "endCursor": end.to_string() },
            "nodes": threads[start..end],
        })
    }
}

impl Request {
    fn read(client: &TcpStream) -> io::Result<Self> {
        let mut reader = BufReader::new(client);
        let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next().unwrap_or_default();
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers: BTreeMap<_, _> = lines.filter_map(header).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body)?;
        let (method, rest) = first.split_once(' ').unwrap_or_default();
        let url = url::Url::parse(rest.trim_end_matches(" HTTP/1.1")).map_err(io::Error::other)?;
        Ok(Self {
            method: method.into(),
            path: url.path().into(),
            query: url.query().unwrap_or("").into(),
            headers,
            body,
        })
    }

    fn parameter(&self, name: &str) -> Option<String> {
        let pairs = url::form_urlencoded::parse(self.query.as_bytes());
        pairs.filter(|(key, _)| key == name).last().map(|(_, value)| value.into())
    }

    /// Returns the requested page of `items`, which some lists put under a `key`.
    fn page(&self, items: Vec<Value>, key: Option<&str>) -> Response {
        let number = |name, default| self.parameter(name).map_or(default, |value| value.parse().unwrap());
        let size = number("per_page", 30).min(MAX_PAGE_SIZE);
        let page = number("page", 1);
        let shown = items.chunks(size).nth(page - 1).unwrap_or_default();
        let mut response = Response::json(200, &key.map_or(json!(shown), |key| json!({ key: shown })));
        if page * size < items.len() {
            let next = format!("http://api.github.localhost{}?{}&page={}", self.path, self.query, page + 1);
            response.headers += &format!("Link: <{next}>; rel=\"next\"\r\n");
        }
        response
    }
}

impl Response {
    fn json(status: u16, body: &Value) -> Self {
        Self {
            status,
            headers: "Content-Type: application/json; charset=utf-8\r\n".into(),
            body: body.to_string().into(),
        }
    }
}

/// Has git's own CGI program answer a fetch or a push.
fn serve_git(request: &Request, root: PathBuf) -> io::Result<Response> {
    let header = |name: &str| request.headers.get(name).cloned().unwrap_or_default();
    let mut git = Command::new("git");
    git.arg("http-backend").env_clear().env("GIT_PROJECT_ROOT", root).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", &request.method),
        ("PATH_INFO", &request.path),
        ("QUERY_STRING", &request.query),
        ("CONTENT_TYPE", &header("content-type")),
        ("HTTP_CONTENT_ENCODING", &header("content-encoding")),
    ]);
    let mut child = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    child.stdin.take().unwrap().write_all(&request.body)?;
    let mut headers = child.wait_with_output()?.stdout;
    let end = headers.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
    let body = headers.split_off(end + 4);
    Ok(Response { status: 200, headers: String::from_utf8_lossy(&headers[..end + 2]).into(), body })
}
