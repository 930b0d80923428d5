//! Keeps the certificates in their Secret, and their bundle in the webhook configurations.
//!
//! Every replica does this. Each write names the version that it read, so they need no leader.
//!
//! The right to make a Secret would be the right to get any account's token, so a deleted one is not made again.
//! Until the chart restores it, each replica has a certificate in memory, and adds that to the bundle.

use std::time::Duration;

use anyhow::Context;
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{StreamExt, stream::select_all};
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};
use tokio_rustls::TlsAcceptor;

use super::certificate::{Certificates, NOTICE};
use crate::retry::Backoff;

const KEY: &str = "certificates.json";
const REQUESTS_TIMEOUT: Duration = Duration::from_secs(20);
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(600);
/// While there is no Secret, the bundle keeps this many certificates that may be other replicas'.
const OTHERS_KEPT: usize = 16;

pub struct CertificateRotator {
    name: String,
    host: String,
    secrets: Api<DynamicObject>,
    configurations: [Api<DynamicObject>; 2],
    tls: watch::Sender<Option<TlsAcceptor>>,
    certificates: Certificates,
    lacks_secret: bool,
}

impl CertificateRotator {
    pub fn new(client: &kube::Client, name: String, namespace: &str, tls: watch::Sender<Option<TlsAcceptor>>) -> Self {
        let resource = |group, kind| ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let configurations = |kind| Api::all_with(client.clone(), &resource("admissionregistration.k8s.io", kind));
        Self {
            host: format!("{name}.{namespace}.svc"),
            name,
            secrets: Api::namespaced_with(client.clone(), namespace, &resource("", "Secret")),
            configurations: ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"].map(configurations),
            tls,
            certificates: Certificates::default(),
            lacks_secret: false,
        }
    }

    pub async fn run(mut self) {
        let only_ours = watcher::Config::default().fields(&format!("metadata.name={}", self.name));
        let watch = |api: &Api<DynamicObject>| watcher(api.clone(), only_ours.clone()).default_backoff().boxed();
        let mut changes = select_all(self.configurations.iter().chain([&self.secrets]).map(watch)).ready_chunks(16);
        let mut backoff = Backoff::default();
        loop {
            let outcome = timeout(REQUESTS_TIMEOUT, self.reconcile()).await.context("the API server did not answer");
            let pause = match outcome.flatten() {
                Ok(pause) => {
                    backoff = Backoff::default();
                    pause
                }
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "cannot keep the certificate; trying again");
                    backoff.next(Duration::from_secs(10))
                }
            };
            let _ = timeout(pause, changes.next()).await;
        }
    }

    /// Returns when to do it again, if nothing changes before.
    async fn reconcile(&mut self) -> anyhow::Result<Duration> {
        let now = Timestamp::now();
        let secret = self.get(&self.secrets).await?;
        self.certificates = if let Some(secret) = &secret {
            self.keep_secret(secret, now).await?
        } else {
            if !self.lacks_secret {
                tracing::warn!("its Secret is gone, so the certificate is in memory; upgrade the chart to restore it");
            }
            self.certificates.renewed(&self.host, now).context("cannot make a certificate")?
        };
        self.lacks_secret = secret.is_none();
        let certificates = &self.certificates;
        let own = certificates.bundle();
        for api in &self.configurations {
            self.publish(api, |old| if secret.is_some() { own.clone() } else { joined(old, &own) }).await?;
        }
        let served = certificates.to_serve(now);
        self.tls.send_replace(served.and_then(|certificate| certificate.acceptor()));
        let is_about_to_change = served != certificates.to_serve(now + LOOK_AGAIN_AFTER);
        Ok(if is_about_to_change { NOTICE / 3 } else { LOOK_AGAIN_AFTER })
    }

    async fn keep_secret(&self, secret: &DynamicObject, now: Timestamp) -> anyhow::Result<Certificates> {
        let read = |text: &str| {
            let stored = STANDARD.decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
            if stored.is_none() {
                tracing::warn!("cannot understand the certificates in its Secret; making a new one");
            }
            stored
        };
        let stored: Certificates = secret.data["data"][KEY].as_str().and_then(read).unwrap_or_default();
        let renewed = stored.renewed(&self.host, now).context("cannot make a certificate")?;
        if renewed != stored {
            let data = json!({KEY: STANDARD.encode(serde_json::to_vec(&renewed)?)});
            self.patch(&self.secrets, secret, "data", data).await?;
            tracing::info!("stored the certificates");
        }
        Ok(renewed)
    }

    /// `wanted` gives the bundle for a webhook that has this one.
    async fn publish(&self, api: &Api<DynamicObject>, wanted: impl Fn(&str) -> String) -> anyhow::Result<()> {
        // One that was deleted in an emergency must not keep the other from working.
        let Some(configuration) = self.get(api).await? else {
            tracing::warn!(
                kind = api.resource_url(),
                "the webhook configuration is gone; upgrade the chart to restore it"
            );
            return Ok(());
        };
        let webhooks = configuration.data["webhooks"].as_array().into_iter().flatten();
        let change = |webhook: &Value| {
            let old = STANDARD.decode(webhook["clientConfig"]["caBundle"].as_str().unwrap_or_default());
            let old = String::from_utf8(old.unwrap_or_default()).unwrap_or_default();
            let new = Some(wanted(&old)).filter(|new| *new != old)?;
            Some(json!({"name": webhook["name"], "clientConfig": {"caBundle": STANDARD.encode(new)}}))
        };
        let changes: Vec<_> = webhooks.filter_map(change).collect();
        if changes.is_empty() { Ok(()) } else { self.patch(api, &configuration, "webhooks", changes.into()).await }
    }

    async fn get(&self, api: &Api<DynamicObject>) -> anyhow::Result<Option<DynamicObject>> {
        let object = api.get_opt(&self.name).await;
        object.with_context(|| format!("cannot read {}/{}", api.resource_url(), self.name))
    }

    async fn patch(
        &self,
        api: &Api<DynamicObject>,
        read: &DynamicObject,
        field: &str,
        value: Value,
    ) -> anyhow::Result<()> {
        let patch = json!({"metadata": {"resourceVersion": read.resource_version()}, field: value});
        let parameters = PatchParams { field_manager: Some("csi-projector".into()), ..PatchParams::default() };
        // The server's message is left out, since it can quote the patch, and so the key.
        match api.patch(&self.name, &parameters, &Patch::Strategic(patch)).await {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) if status.code == 409 => anyhow::bail!("the other replica wrote first"),
            Err(kube::Error::Api(status)) => {
                anyhow::bail!(
                    "cannot write {}/{}: the API server answered {}",
                    api.resource_url(),
                    self.name,
                    status.code
                )
            }
            Err(_) => anyhow::bail!("cannot write {}/{}: the request failed", api.resource_url(), self.name),
        }
    }
}

fn joined(old: &str, own: &str) -> String {
    if old.contains(own) {
        return old.into();
    }
    let others: Vec<_> = old.split_inclusive("-----END CERTIFICATE-----\n").collect();
    others[others.len().saturating_sub(OTHERS_KEPT)..].concat() + own
}
