//! Renders templates and makes keystores, each in a child process. Equal jobs of one service account share a run.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Semaphore;

use super::{Asker, Cause, Resolution, ResolveError};
use crate::{
    budget::Charge,
    cluster::Identity,
    config::ChildOptions,
    memory::{Cgroup, Share, Workers},
    projection::{Answer, AskId},
    sandbox::{self, Bounds, Failure, FileReply, IdleChild, Process, Task},
    weak_map::WeakMap,
};

/// The chart's memory limit allows for this many times `--template-memory`.
const AT_ONCE: u64 = 4;
/// For what a reply holds besides the output.
pub(super) const REPLY_OVERHEAD: u64 = 1024;
/// Larger jobs are encoded off the async thread.
const ENCODE_INLINE: usize = 128 << 10;

/// What the flags allow.
pub fn workers(options: &ChildOptions) -> Workers {
    Workers { at_once: AT_ONCE, each: Share::new(options.template_memory, "--template-memory") }
}

pub(super) struct Templates {
    pub memory: Share,
    pub time: Duration,
    permits: Semaphore,
    cgroup: Option<Arc<Cgroup>>,
    /// The answers that some volume still has.
    evaluated: Mutex<WeakMap<Key, Evaluated>>,
    /// For the next template.
    idle: Mutex<Weak<IdleChild>>,
}

/// Who asks, what, and how long the answer may be.
type Key = (Identity, AskId, u64);

struct Evaluated {
    answer: Answer,
    /// Not set if the child passed a limit, which another run may stay within.
    may_share: bool,
    _charge: Charge,
    /// So a node has one only while some volume has a template.
    _idle: Option<Arc<IdleChild>>,
}

impl Resolution for Arc<Evaluated> {
    fn answer(&self) -> Option<Answer> {
        Some(self.answer.clone())
    }
}

impl Templates {
    pub fn new(options: &ChildOptions, workers: Workers, cgroup: Option<Arc<Cgroup>>) -> Self {
        Self {
            memory: workers.each,
            time: options.template_time,
            permits: Semaphore::new(workers.at_once as usize),
            cgroup,
            evaluated: Mutex::default(),
            idle: Mutex::default(),
        }
    }

    fn bounds(&self, task: Task, time: Duration) -> Bounds {
        Bounds { task, memory_bytes: self.memory.bytes, cpu_seconds: time.as_secs().max(1) }
    }

    fn idle_child(&self) -> Arc<IdleChild> {
        let mut idle = self.idle.lock();
        let child = idle.upgrade().unwrap_or_else(|| IdleChild::new(self.bounds(Task::Template, self.time)).into());
        *idle = Arc::downgrade(&child);
        child
    }

    /// Waits for the node's permit. Call it with the namespace's.
    pub async fn run<M: Message + Default>(
        &self,
        task: Task,
        time: Duration,
        reply_bytes: u64,
        request: Vec<Bytes>,
    ) -> Result<M, Failure> {
        let _nodes_permit = self.permits.acquire().await;
        let process =
            if task == Task::Template { self.idle_child().take() } else { Process::start(self.bounds(task, time)) };
        // On a busy node, a little CPU time can take much longer than that.
        let timeout = Duration::from_secs(10) + time * 5;
        process?.put_to_work(self.cgroup.as_deref(), reply_bytes)?.ask(request, timeout).await
    }

    pub async fn evaluate(
        &self,
        id: AskId,
        task: Task,
        job: impl Message + 'static,
        asker: &Asker,
        room: u64,
    ) -> Result<Box<dyn Resolution>, ResolveError> {
        let key = (asker.identity.clone(), id, room);
        let known = || self.evaluated.lock().get(&key);
        if let Some(evaluated) = known() {
            return Ok(Box::new(evaluated));
        }
        // A namespace runs one at a time, so an equal job that was under way has ended by now.
        let _tenants_permit = asker.tenant.templates.acquire().await;
        if let Some(evaluated) = known() {
            return Ok(Box::new(evaluated));
        }
        let evaluated = self.run_job(task, job, asker, room).await?;
        tracing::debug!(?task, "ran a child");
        let evaluated =
            if evaluated.may_share { self.evaluated.lock().insert(key, evaluated) } else { Arc::new(evaluated) };
        Ok(Box::new(evaluated))
    }

    async fn run_job(
        &self,
        task: Task,
        job: impl Message + 'static,
        asker: &Asker,
        room: u64,
    ) -> Result<Evaluated, ResolveError> {
        let Self { memory, time, .. } = *self;
        let run = async {
            let bytes = job.encoded_len();
            let request = match bytes {
                _ if bytes as u64 > memory.bytes => return Err(Failure::Exceeded),
                ..=ENCODE_INLINE => sandbox::frame(&job),
                _ => asker.tenant.blocking(move || sandbox::frame(&job)).await,
            };
            self.run(task, time, room + REPLY_OVERHEAD, vec![request]).await
        };
        let idle = (task == Task::Template).then(|| self.idle_child());
        let outcome = run.await;
        idle.iter().for_each(IdleChild::replace_soon);
        let may_share = outcome.is_ok();
        let answer = match outcome {
            Ok(FileReply { output, error: None }) => Answer::File(output),
            Ok(FileReply { error: Some(error), .. }) => Answer::Refused(error),
            Err(failure @ Failure::Exceeded) => Answer::Refused(format!(
                "{failure}: {memory}, {time:?} (--template-time), or what fits the volume (--max-volume-bytes)"
            )),
            Err(failure @ (Failure::Late | Failure::Killed | Failure::Io(_))) => {
                let work = if task == Task::Keystore { "make a keystore" } else { "render a template" };
                let message = format!("cannot {work}: {failure}. This is retried; check the node's load and memory");
                return Err(ResolveError::Unanswered { cause: Cause::NotRun, message });
            }
        };
        let mut charge = asker.tenant.charge();
        if let Answer::File(output) = &answer {
            charge.resize(output.len() as u64)?;
        }
        Ok(Evaluated { answer, may_share, _charge: charge, _idle: idle })
    }
}
