//! Tenants' programs and data, such as templates and git's answers, are handled in a confined child process.
//!
//! This file is the child's side, and `parent` the driver's. Each message is a frame: its length, then its bytes.

#[cfg_attr(not(target_os = "linux"), path = "unconfined.rs")]
mod confine;
mod examine;
mod git;
mod idle;
mod key_pair;
mod keystore;
mod parent;
mod pem;
#[cfg(test)]
mod pem_tests;

use std::io::{self, Read, Write};

use bytes::Bytes;
pub use examine::{ExamineReply, ExamineRequest, Flaw, Subject};
pub use git::{DownloadReply, DownloadRequest, GitFault, GitObject, HeldBlob, UnpackReply, UnpackRequest};
pub use idle::IdleChild;
pub use parent::{Child, Failure, Process, decode};
use prost::Message;

use crate::projection::template;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Task {
    Template,
    /// Only compiles a template. Its output tells of a name that stands for nothing.
    Syntax,
    Keystore,
    /// Parses files for `validate`.
    Examine,
    /// Talks to a git server, and passes its pack on. It is the only one with a network.
    Download,
    /// Takes a tree out of a pack.
    Unpack,
}

/// What a child is to do, and what it may use.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Bounds {
    #[arg(value_enum)]
    pub task: Task,
    pub memory_bytes: u64,
    pub cpu_seconds: u64,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct FileReply {
    #[prost(bytes = "bytes", tag = "1")]
    pub output: Bytes,
    #[prost(string, optional, tag = "2")]
    pub error: Option<String>,
}

pub fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(8 + length);
    frame.extend((length as u64).to_be_bytes());
    // A vector has room for any message.
    let _ = message.encode(&mut frame);
    frame.into()
}

/// It reads nothing until it is confined.
pub fn serve(bounds: Bounds) -> anyhow::Result<()> {
    confine::confine(bounds)?;
    match bounds.task {
        Task::Template => send(&file_reply(template::evaluate(&receive()?)))?,
        Task::Keystore => send(&file_reply(keystore::make(&receive()?)))?,
        Task::Syntax => {
            send(&match template::check(&receive()?) {
                Ok(()) => FileReply::default(),
                Err(template::Flaw::Syntax(error)) => FileReply { output: Bytes::new(), error: Some(error) },
                Err(template::Flaw::UnknownName(warning)) => FileReply { output: warning.into(), error: None },
            })?;
        }
        Task::Examine => send(&examine::examine(&receive()?, read)?)?,
        Task::Download => git::download(&receive()?, send)?,
        Task::Unpack => {
            let request: UnpackRequest = receive()?;
            let packs = request.pack_bytes.iter().map(|length| read(*length)).collect::<anyhow::Result<_>>()?;
            send(&git::unpack(packs, &request, &get_blobs))?;
        }
    }
    Ok(())
}

/// From the driver, which sends their data in the order of their ids.
fn get_blobs(blobs: &[HeldBlob]) -> anyhow::Result<Vec<Vec<u8>>> {
    send(&UnpackReply { bases: blobs.iter().map(|blob| blob.id.clone()).collect(), ..UnpackReply::default() })?;
    blobs.iter().map(|blob| read(blob.bytes)).collect()
}

fn file_reply(outcome: Result<impl Into<Bytes>, String>) -> FileReply {
    match outcome {
        Ok(output) => FileReply { output: output.into(), error: None },
        Err(error) => FileReply { output: Bytes::new(), error: Some(error) },
    }
}

fn receive<M: Message + Default>() -> anyhow::Result<M> {
    let mut length = [0; 8];
    io::stdin().read_exact(&mut length)?;
    Ok(M::decode(Bytes::from(read(u64::from_be_bytes(length))?))?)
}

/// If there is no memory for it the process aborts, which the driver takes for an excess.
fn read(length: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = vec![0; length.try_into()?];
    io::stdin().read_exact(&mut bytes)?;
    Ok(bytes)
}

fn send(message: &impl Message) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(&frame(message))?;
    out.flush()
}
