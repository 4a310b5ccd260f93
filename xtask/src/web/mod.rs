//! The `web` command, and running a case file in a browser.

mod chromium;
mod server;
mod site;

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;
use tiny_http::Response;

use self::{chromium::Chromium, server::Server};

/// A page that has said nothing for this long has hung.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1, or 0 for any that is free
    #[arg(long, default_value_t = 8080)]
    port: u16,
}

pub fn serve(args: &Args) -> Result<()> {
    let server = Server::start(site::build()?, args.port)?;
    println!("Serving {} at {}/ until Ctrl-C", server.site.display(), server.url());
    loop {
        if let Some(request) = server.next_request()? {
            server.send_file(request);
        }
    }
}

/// The results file of a case file, and the line that ends the run. `page/cases.js` is the other side.
pub fn run_cases(
    cases: &[u8],
    settings: &str,
    progress: &ProgressBar,
) -> Result<(Vec<u8>, String)> {
    let program = chromium::find()?;
    let server = Server::start(site::build()?, 0)?;
    let mut browser = Chromium::open(program, &format!("{}/cases.html", server.url()))?;
    let (mut results, mut last_heard) = (Vec::new(), Instant::now());
    loop {
        let Some(mut request) = server.next_request()? else {
            browser.expect_running()?;
            ensure!(last_heard.elapsed() < PATIENCE, "the page has stopped answering");
            continue;
        };
        last_heard = Instant::now();
        let mut body = Vec::new();
        request.as_reader().read_to_end(&mut body)?;
        let answer = match request.url() {
            "/cases" => cases,
            "/settings" => settings.as_bytes(),
            "/progress" => {
                progress.inc(1);
                &[]
            }
            "/results" => {
                results = body;
                &[]
            }
            "/summary" => return Ok((results, String::from_utf8(body)?)),
            "/failure" => bail!("in the browser, {}", String::from_utf8_lossy(&body)),
            _ => {
                server.send_file(request);
                continue;
            }
        };
        request.respond(Response::from_data(answer))?;
    }
}
