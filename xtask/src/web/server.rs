//! Serving the page's folder on loopback.

use std::{
    fs::File,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, anyhow};
use tiny_http::{Header, Request, Response};

pub struct Server {
    http: tiny_http::Server,
    pub site: PathBuf,
}

impl Server {
    pub fn start(site: PathBuf, port: u16) -> Result<Self> {
        let http = tiny_http::Server::http((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
            anyhow!("cannot listen on port {port}; try another `--port`: {error}")
        })?;
        Ok(Self { http, site })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.http.server_addr())
    }

    /// Waits for a second at most.
    pub fn next_request(&self) -> Result<Option<Request>> {
        Ok(self.http.recv_timeout(Duration::from_secs(1))?)
    }

    pub fn send_file(&self, request: Request) {
        let file = served(request.url())
            .and_then(|(name, kind)| Some((File::open(self.site.join(name)).ok()?, kind)));
        // A visitor who has left needs no answer.
        let _ = match file {
            Some((file, kind)) => {
                let header = Header::from_bytes("Content-Type", kind).expect("each type is ASCII");
                request.respond(Response::from_file(file).with_header(header))
            }
            None => request.respond(Response::empty(404)),
        };
    }
}

/// The name and the media type of the file at a URL. The site has no folders, so nothing outside it can be named.
fn served(url: &str) -> Option<(&str, &'static str)> {
    let path = url.split('?').next()?;
    let name = if path == "/" { "index.html" } else { Path::new(path).file_name()?.to_str()? };
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css",
        "js" => "text/javascript",
        "wasm" => "application/wasm",
        _ => return None,
    };
    Some((name, kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sites_own_files_can_be_named() {
        let names = ["/?from=readme", "/main.js", "/../../secret.js", "/..", "/Cargo.toml"]
            .map(|url| served(url).map(|(name, _)| name));
        assert_eq!(names, [Some("index.html"), Some("main.js"), Some("secret.js"), None, None]);
    }
}
