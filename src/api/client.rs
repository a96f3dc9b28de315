//! Asks a running gateway.

use std::{
    io::{BufRead, BufReader, ErrorKind, Write},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use anyhow::{Context, anyhow};
use serde::de::DeserializeOwned;

use super::request::Request;
use crate::model::text::printable;

pub fn ask<T: DeserializeOwned>(path: &Path, request: &Request) -> anyhow::Result<T> {
    let patience = match request {
        Request::Ready { .. } => 5,
        Request::Upgrade => 90,
        _ => 60,
    };
    let stream = connect(path, request, Duration::from_secs(patience))?;
    read_answer(BufReader::new(stream))
}

/// Whether a gateway listens at `path`. One that we may not talk to is an error.
pub fn answers(path: &Path) -> anyhow::Result<bool> {
    match UnixStream::connect(path) {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => Ok(false),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            Err(error).with_context(|| format!("{} belongs to another user; run as that user", path.display()))
        }
        Err(error) => Err(error).with_context(|| format!("cannot use {} as a control socket", path.display())),
    }
}

/// Sends the request, and leaves the answer to be read.
pub fn connect(path: &Path, request: &Request, patience: Duration) -> anyhow::Result<UnixStream> {
    let mut stream = UnixStream::connect(path).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => anyhow!("{} belongs to another user; run as that user", path.display()),
        _ => anyhow!(
            "no gateway answers on {} ({error}); give the path that `snigate run` has in --control",
            path.display()
        ),
    })?;
    stream.set_read_timeout(Some(patience))?;
    stream.set_write_timeout(Some(patience))?;
    stream.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes()).context("the gateway hung up")?;
    Ok(stream)
}

pub fn read_answer<T: DeserializeOwned>(mut reader: impl BufRead) -> anyhow::Result<T> {
    let mut line = String::new();
    let length = reader.read_line(&mut line).context("the gateway does not answer")?;
    anyhow::ensure!(length > 0, "the gateway hung up without an answer");
    let answer: Result<T, String> = serde_json::from_str(&line)
        .context("the gateway's answer is in an unknown format; use the snigate that it runs")?;
    answer.map_err(|refusal| anyhow!(printable(&refusal)))
}
