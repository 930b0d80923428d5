//! Finds the API server as kubectl does.

use std::path::Path;

use anyhow::anyhow;
use kube::{
    Config,
    config::{
        KubeConfigOptions, Kubeconfig,
        KubeconfigError::{self, CurrentContextNotSet, FindPath, ReadConfig},
    },
};

/// From `path`, or else from KUBECONFIG or `~/.kube/config`, or else from the pod's ServiceAccount.
pub async fn find_config(path: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    let options = KubeConfigOptions { context: context.map(String::from), ..KubeConfigOptions::default() };
    let from_file = async {
        Config::from_custom_kubeconfig(path.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?, &options).await
    };
    from_file.await.or_else(|error| {
        let is_absent = matches!(error, ReadConfig(..) | FindPath | CurrentContextNotSet);
        let in_pod = (is_absent && path.is_none() && context.is_none()).then(Config::incluster);
        in_pod.and_then(Result::ok).ok_or_else(|| explain(error))
    })
}

/// A parser's own message could quote a token.
fn explain(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::Parse(_) => anyhow!("the kubeconfig is not valid; kubectl config view says where"),
        error => anyhow!("{error}"),
    }
}
