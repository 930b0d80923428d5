//! A watch that goes on where it was when the API server ends it.

use std::{io, time::Duration};

use futures_util::{AsyncBufReadExt, StreamExt, stream::BoxStream};
use serde_json::Value;

pub struct Watch {
    client: kube::Client,
    /// Of a list, with a `?`.
    path: String,
    /// Empty to start with all that there is.
    version: String,
    lines: Option<BoxStream<'static, io::Result<String>>>,
    /// It is parsed only if the watch ends, so that the floor does no such work.
    last: String,
}

impl Watch {
    pub fn new(client: &kube::Client, path: String, version: String) -> Self {
        Self { client: client.clone(), path, version, lines: None, last: String::new() }
    }

    /// The next event's JSON.
    pub async fn next(&mut self) -> String {
        loop {
            let Some(lines) = &mut self.lines else {
                let url = format!("{}&watch=true&resourceVersion={}", self.path, self.version);
                match self.client.request_stream(http::Request::get(url).body(Vec::new()).unwrap()).await {
                    Ok(body) => self.lines = Some(body.lines().boxed()),
                    Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
                }
                continue;
            };
            match lines.next().await {
                Some(Ok(line)) if line.starts_with(r#"{"type":"ERROR""#) => self.version.clear(),
                Some(Ok(line)) if line.ends_with('}') => {
                    self.last.clone_from(&line);
                    return line;
                }
                _ => {
                    let last: Value = serde_json::from_str(&self.last).unwrap_or_default();
                    if let Some(version) = last["object"]["metadata"]["resourceVersion"].as_str() {
                        self.version = version.into();
                    }
                }
            }
            self.last.clear();
            self.lines = None;
        }
    }
}
