//! Starts a child process, and reads its replies.

use std::{io, process::Stdio, time::Duration};

use bytes::Bytes;
use prost::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStdin, ChildStdout},
};

use super::{Bounds, confine};
use crate::memory::Cgroup;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// It passed a limit. Another run may stay within it, but is not tried.
    #[error("it needed more memory, time or output than it may have")]
    Exceeded,
    #[error("it did not finish in time")]
    Late,
    #[error("its process was killed, probably because memory ran out")]
    Killed,
    #[error("cannot run a child process: {0}")]
    Io(#[from] io::Error),
}

impl Failure {
    pub fn garbled() -> Self {
        io::Error::other("its reply is garbled").into()
    }
}

/// One that has been told nothing yet. It confines itself, and waits. It is killed when this is dropped.
pub struct Process(tokio::process::Child);

impl Process {
    pub fn start(Bounds { task, memory_bytes, cpu_seconds }: Bounds) -> io::Result<Self> {
        let mut command = confine::own_program()?;
        command.arg("child").arg(format!("{task:?}").to_lowercase());
        command.args([memory_bytes, cpu_seconds].map(|number| number.to_string()));
        // A panic's message could quote an input, so the child has nowhere to print.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        command.kill_on_drop(true).spawn().map(Self)
    }

    pub(super) fn is_alive(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }

    /// `reply_bytes` bounds each of its replies. There is no `cgroup` for `render`, which leaves its caller's alone.
    pub fn put_to_work(self, cgroup: Option<&Cgroup>, reply_bytes: u64) -> io::Result<Child> {
        let Self(mut process) = self;
        // It takes no memory until it has its request.
        if let Some((cgroup, pid)) = cgroup.zip(process.id())
            && let Err(error) = cgroup.sacrifice_first(pid)
        {
            tracing::debug!(%error, "the child keeps the driver's OOM score");
        }
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (input, output) = pipes.ok_or_else(|| io::Error::other("it has no pipes"))?;
        Ok(Child { process, input, output, reply_bytes })
    }
}

/// The process is killed when this is dropped.
pub struct Child {
    process: tokio::process::Child,
    input: ChildStdin,
    output: ChildStdout,
    reply_bytes: u64,
}

impl Child {
    pub fn start(cgroup: Option<&Cgroup>, bounds: Bounds, reply_bytes: u64) -> Result<Self, Failure> {
        Ok(Process::start(bounds)?.put_to_work(cgroup, reply_bytes)?)
    }

    /// For one that gives a single reply. Its exit, which takes down its namespace, is not waited for.
    pub async fn ask<M: Message + Default>(mut self, request: Vec<Bytes>, timeout: Duration) -> Result<M, Failure> {
        let exchange = async {
            self.send(request).await;
            self.receive().await?.ok_or_else(Failure::garbled)
        };
        decode(tokio::time::timeout(timeout, exchange).await.map_err(|_| Failure::Late)??)
    }

    /// Each part is freed once the child has it.
    pub async fn send(&mut self, parts: impl IntoIterator<Item = Bytes>) {
        for part in parts {
            // If this fails the child has died, and its status says why.
            if self.input.write_all(&part).await.is_err() {
                break;
            }
        }
    }

    /// The next reply, or `None` once the child has ended in good order.
    pub async fn receive(&mut self) -> Result<Option<Bytes>, Failure> {
        let Ok(length) = self.output.read_u64().await else { return self.end().await.map(|()| None) };
        if length > self.reply_bytes {
            return Err(Failure::Exceeded);
        }
        let mut reply = vec![0; length as usize];
        if self.output.read_exact(&mut reply).await.is_err() {
            return Err(self.end().await.err().unwrap_or_else(Failure::garbled));
        }
        Ok(Some(reply.into()))
    }

    async fn end(&mut self) -> Result<(), Failure> {
        let status = self.process.wait().await?;
        match status.code() {
            Some(0) => Ok(()),
            Some(1) => Err(io::Error::other("it could not give up its privileges").into()),
            _ if confine::was_killed(status) => Err(Failure::Killed),
            _ => Err(Failure::Exceeded),
        }
    }
}

pub fn decode<M: Message + Default>(reply: Bytes) -> Result<M, Failure> {
    M::decode(reply).map_err(|_| Failure::garbled())
}
