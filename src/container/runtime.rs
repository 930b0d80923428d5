//! Runs a command in a container as an exec probe does: through the runtime's own API.

use std::{collections::HashMap, path::Path, time::Duration};

use tokio::time::timeout;
use tonic::{Code, Status, transport::Channel};

use self::proto::{
    ContainerFilter, ContainerState, ExecSyncRequest, ExecSyncResponse, ListContainersRequest,
    runtime_service_client::RuntimeServiceClient,
};
use super::output::Output;
use crate::{budget::Tenant, model::excerpt, projection::Exec};

#[allow(clippy::all, clippy::pedantic)]
mod proto {
    tonic::include_proto!("runtime.v1");
}

/// For what the runtime does itself.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT: usize = 1 << 20;

pub struct Runtime {
    address: String,
}

#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error("the container runtime does not answer ({0}); check the chart value runtime.socket")]
    Unreachable(String),
    #[error("the container runtime could not run it: {0}")]
    NotRun(String),
    #[error("it did not end within {0:?}; raise its timeout")]
    Late(Duration),
    #[error("it printed more than 1 MiB; make it quieter")]
    TooMuchOutput,
}

impl RuntimeError {
    pub fn has_run(&self) -> bool {
        matches!(self, Self::Late(_) | Self::TooMuchOutput)
    }
}

pub struct Exit {
    pub code: i32,
    pub output: Output,
}

impl Runtime {
    pub fn new(socket: &Path) -> Self {
        Self { address: format!("unix://{}", socket.display()) }
    }

    /// Each call connects afresh, so a restart of the runtime needs no care.
    async fn connect(&self) -> Result<RuntimeServiceClient<Channel>, RuntimeError> {
        let client = RuntimeServiceClient::connect(self.address.clone()).await;
        let client =
            client.map_err(|error| RuntimeError::Unreachable(anyhow::Error::from(error).root_cause().to_string()))?;
        Ok(client.max_decoding_message_size(MAX_OUTPUT))
    }

    /// The id of the pod's container, if it runs. The pod's status plays no part, since that lags and can be forged.
    pub async fn find(&self, pod_uid: &str, container: &str) -> Result<Option<String>, RuntimeError> {
        let labels = [("io.kubernetes.pod.uid", pod_uid), ("io.kubernetes.container.name", container)];
        let label_selector: HashMap<_, _> = labels.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let list = async {
            let request = ListContainersRequest { filter: Some(ContainerFilter { label_selector }) };
            let listed = self.connect().await?.list_containers(request).await;
            listed.map_err(|status| RuntimeError::Unreachable(excerpt(status.message().as_bytes())))
        };
        let listed = timeout(TIMEOUT, list).await.map_err(|_| RuntimeError::Unreachable("timed out".into()))??;
        let is_wanted = |found: &proto::Container| {
            found.state() == ContainerState::ContainerRunning
                && labels.iter().all(|(key, value)| found.labels.get(*key).is_some_and(|own| own == value))
        };
        Ok(listed.into_inner().containers.into_iter().find(is_wanted).map(|found| found.id))
    }

    /// `id` comes from [`Self::find`].
    pub async fn exec(&self, id: &str, exec: &Exec, tenant: &Tenant) -> Result<Exit, RuntimeError> {
        let _permit = tenant.commands.acquire().await;
        let request = ExecSyncRequest {
            container_id: id.into(),
            cmd: exec.command.clone(),
            timeout: exec.timeout.as_secs() as i64,
        };
        let failure = |status: Status| match status.code() {
            Code::DeadlineExceeded => RuntimeError::Late(exec.timeout),
            Code::OutOfRange | Code::ResourceExhausted => RuntimeError::TooMuchOutput,
            _ => RuntimeError::NotRun(excerpt(cause_in(status.message()).as_bytes())),
        };
        let run = async { self.connect().await?.exec_sync(request).await.map_err(failure) };
        let ended = timeout(exec.timeout + TIMEOUT, run).await.map_err(|_| RuntimeError::Late(exec.timeout))??;
        let ExecSyncResponse { stdout, stderr, exit_code } = ended.into_inner();
        // This is how CRI-O reports a timeout.
        if exit_code == -1 {
            return Err(RuntimeError::Late(exec.timeout));
        }
        Ok(Exit { code: exit_code, output: Output::new(&[&stderr[..], b"\n", &stdout].concat()) })
    }
}

/// Leaves out the command's output, which CRI-O appends, and the ids, which would make each try's failure look new.
fn cause_in(message: &str) -> String {
    let message = message.split("stdout:").next().unwrap_or_default();
    let is_id = |word: &&str| word.chars().filter(char::is_ascii_hexdigit).count() >= 60;
    message.split(' ').filter(|word| !is_id(word)).collect::<Vec<_>>().join(" ")
}
