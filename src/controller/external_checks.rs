//! What a review must ask of the API server, or of a child process.

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use crate::{
    model::{Query, names},
    projection::template::{Flaw, Job},
    sandbox::{self, Bounds, Child, Failure, FileReply, Task},
};

const QUESTIONS_AT_ONCE: usize = 8;
const SYNTAX: Bounds = Bounds { task: Task::Syntax, memory_bytes: 16 << 20, cpu_seconds: 1 };
const SYNTAX_REPLY: u64 = 64 << 10;

static CHILDREN: Semaphore = Semaphore::const_new(4);

/// The first of the queries that the service account may not list and watch.
pub async fn first_forbidden(
    client: &kube::Client,
    namespace: &str,
    account: &str,
    queries: &[&Query],
    deadline: Instant,
) -> Result<Option<Query>, String> {
    // The API server validates a pod only after the webhook, and the name goes into a command.
    names::object(account).map_err(|error| format!("serviceAccountName: {error}"))?;
    let questions = queries.iter().flat_map(|&query| ["list", "watch"].map(|verb| (query, verb)));
    let ask = |(query, verb)| async move {
        anyhow::Ok((!may(client, namespace, account, verb, query).await?).then_some(query))
    };
    let answers = stream::iter(questions).map(ask).buffered(QUESTIONS_AT_ONCE);
    let mut forbidden = std::pin::pin!(answers.try_filter_map(async |query| Ok(query)));
    match timeout_at(deadline, forbidden.try_next()).await.map_err(anyhow::Error::from).flatten() {
        Ok(query) => Ok(query.cloned()),
        Err(error) => {
            tracing::warn!(%error, "cannot ask what a service account may read");
            Err("the API server did not say what the pod may read; try again, and see the controller's log".into())
        }
    }
}

async fn may(client: &kube::Client, namespace: &str, account: &str, verb: &str, query: &Query) -> anyhow::Result<bool> {
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": query.access_of(namespace, account, verb),
    });
    let request = http::Request::post("/apis/authorization.k8s.io/v1/subjectaccessreviews");
    let request = request.header(http::header::CONTENT_TYPE, "application/json").body(serde_json::to_vec(&review)?)?;
    Ok(client.request::<Value>(request).await?["status"]["allowed"] == true)
}

/// Compiling a template can take any amount of memory, so a child does it. If that fails, the mount will tell.
pub async fn check_syntax(job: &Job, deadline: Instant) -> Result<(), Flaw> {
    let Ok(_permit) = timeout_at(deadline, CHILDREN.acquire()).await else { return Ok(()) };
    let time = deadline.saturating_duration_since(Instant::now());
    let request = sandbox::frame(job);
    let reply = async { Child::start(None, SYNTAX, SYNTAX_REPLY)?.ask(vec![request], time).await };
    match reply.await {
        Ok(FileReply { error: Some(error), .. }) => Err(Flaw::Syntax(error)),
        Ok(FileReply { output, .. }) if output.is_empty() => Ok(()),
        Ok(FileReply { output, .. }) => Err(Flaw::UnknownName(String::from_utf8_lossy(&output).into())),
        Err(Failure::Exceeded | Failure::Late) => Ok(()),
        Err(error @ (Failure::Killed | Failure::Io(_))) => {
            tracing::warn!(%error, "cannot check a template");
            Ok(())
        }
    }
}
