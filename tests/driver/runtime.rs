//! A container runtime, for the faults that a real one cannot be made to show. Only the container `app` ever runs.

use std::{path::Path, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Request, Response, Status, transport::Server};

use self::proto::{
    Container, ContainerState, ExecSyncRequest, ExecSyncResponse, ListContainersRequest, ListContainersResponse,
    runtime_service_server::{RuntimeService, RuntimeServiceServer},
};

#[allow(clippy::all, clippy::pedantic)]
mod proto {
    tonic::include_proto!("runtime.v1");
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Look {
    #[default]
    Running,
    Ended,
    Fails,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Command {
    #[default]
    Passes,
    IsKilled,
    Fails,
    Hangs,
}

#[derive(Default)]
pub struct State {
    /// What becomes of the next command. Later ones pass.
    pub command: Command,
    /// What the looks after a command find. From then on the container has ended.
    pub looks_after: Vec<Look>,
    pub commands_run: usize,
}

#[derive(Clone, Default)]
pub struct Runtime(Arc<Mutex<State>>);

impl Runtime {
    pub fn serve(socket: &Path) -> Self {
        let runtime = Self::default();
        let incoming = UnixListenerStream::new(UnixListener::bind(socket).unwrap());
        tokio::spawn(Server::builder().serve_with_incoming(RuntimeServiceServer::new(runtime.clone()), incoming));
        runtime
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

#[tonic::async_trait]
impl RuntimeService for Runtime {
    async fn list_containers(
        &self,
        request: Request<ListContainersRequest>,
    ) -> Result<Response<ListContainersResponse>, Status> {
        let labels = request.into_inner().filter.unwrap().label_selector;
        let mut state = self.state();
        let look = match state.commands_run {
            _ if labels["io.kubernetes.container.name"] != "app" => Look::Ended,
            0 => Look::Running,
            _ if state.looks_after.is_empty() => Look::Ended,
            _ => state.looks_after.remove(0),
        };
        let state = match look {
            Look::Running => ContainerState::ContainerRunning,
            Look::Ended => ContainerState::ContainerExited,
            Look::Fails => return Err(Status::unavailable("as arranged")),
        };
        let containers = vec![Container { id: "1".into(), state: state.into(), labels }];
        Ok(Response::new(ListContainersResponse { containers }))
    }

    async fn exec_sync(&self, _: Request<ExecSyncRequest>) -> Result<Response<ExecSyncResponse>, Status> {
        let command = std::mem::take(&mut self.state().command);
        self.state().commands_run += 1;
        let exit_code = match command {
            Command::Passes => 0,
            Command::IsKilled => 137,
            Command::Fails => return Err(Status::unknown("as arranged")),
            Command::Hangs => std::future::pending().await,
        };
        Ok(Response::new(ExecSyncResponse { exit_code, ..ExecSyncResponse::default() }))
    }
}
