//! Pods and rollouts as their namespace's user sees them, with that user's own rights.

mod arrival;
mod changes;
mod choice;
pub mod doctor;
mod health;
mod judge;
mod owners;
mod readings;
mod restarts;
mod rollouts;
mod session;
mod tally;
#[cfg(test)]
mod tests;
mod waiter;

pub use arrival::Arrival;
pub use changes::{Changes, KeyChange, SourceChange};
pub use choice::{Place, PodChoice, WorkloadName};
use judge::{Judge, Observed};
use readings::Readings;
use restarts::Restarts;
pub use rollouts::{ConfigRollout, Rollouts};
use serde::Serialize;
pub use session::Session;
pub use tally::{Ending, Tally};
pub use waiter::Waiter;

use crate::model::SourceVersion;

#[derive(Serialize)]
pub struct PodReport {
    pub pod: String,
    /// The condition's reason, unless the pod has none, it is about earlier versions, or the pod is unwell.
    pub state: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    pub sources: Vec<SourceVersion>,
    pub message: String,
}

/// Sources that the user may not read are taken at the pods' word.
pub async fn status(choice: &PodChoice, driver: &str) -> anyhow::Result<Vec<PodReport>> {
    let session = Session::open(choice).await?;
    let scope = choice.resolve(&session, driver).await?;
    let listed = session.pods().list(&scope.list_params()).await;
    let listed = listed.map_err(|error| session.explain(error, "list", "pods"))?;
    let pods = listed.into_iter().map(|pod| Observed::new(pod, driver, scope.is_labelled));
    let pods = pods.collect::<anyhow::Result<Vec<_>>>()?;
    let restarts = Restarts::read(&session, driver, &scope, pods.iter()).await?;
    if pods.is_empty() {
        let why: String = restarts.troubles().map(|trouble| format!("\n{trouble}")).collect();
        anyhow::bail!("there is no pod of {} in namespace {:?}{why}", scope.title, session.namespace);
    }
    let mut readings = Readings::default();
    let sources = pods.iter().flat_map(|pod| pod.sources.clone()).chain(restarts.sources());
    let names = sources.map(|source| source.name).collect();
    for problem in readings.read(&session, names).await {
        eprintln!("note: {:#}", problem.error);
        readings.take_pods_word(problem.name);
    }
    let judge = Judge { driver, readings: &readings, restarts: &restarts, commits: &[] };
    let report = |observed: &Observed| {
        let judgement = judge.judge(observed, false);
        let pod = observed.pod.metadata.name.clone();
        let (revision, sources) = (observed.revision(), observed.served());
        PodReport { pod, state: judgement.state, revision, sources, message: judgement.message }
    };
    Ok(pods.iter().map(report).collect())
}
