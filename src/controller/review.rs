//! Reads an AdmissionReview and writes its answer. Each namespace has its own turns; only large requests share a queue.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    sync::Arc,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::{
    runtime::Handle,
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use super::outside;
use crate::{
    budget::Budget,
    config::AdmissionOptions,
    manifest::{Admission, Hook, Outside, Verdict},
    memory::Share,
    model::{Size, names},
    projection::template::Flaw,
};

/// Twice the largest object that an API server takes, for an update's old and new.
const MAX_BODY: usize = 7 << 20;
/// A parsed object can take fifty times its size, so longer requests are read and answered one at a time.
const LARGE_BODY: u64 = 256 << 10;
const MAX_OBJECT: usize = 1 << 20;
/// Less than the `timeoutSeconds` of the webhooks that can refuse a pod when they fail.
const TIME: Duration = Duration::from_secs(8);
/// Further templates of one object are left for the mount to check.
const MAX_TEMPLATES: u32 = 16;
const MAX_MESSAGES: usize = 10;

pub struct Reviewer {
    options: AdmissionOptions,
    client: kube::Client,
    /// It shares the threads out between namespaces. No memory is charged to it.
    budget: Arc<Budget>,
    large_turns: Arc<Semaphore>,
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    namespace: String,
    object: Box<RawValue>,
    old_object: Option<Box<RawValue>>,
}

impl Reviewer {
    pub fn new(options: AdmissionOptions, client: kube::Client) -> Arc<Self> {
        let nothing = Share::new(Size(0), "unused");
        Arc::new(Self {
            options,
            client,
            budget: Budget::new(nothing, nothing),
            large_turns: Arc::new(Semaphore::new(1)),
        })
    }

    /// An error is for a caller that is no API server.
    pub async fn answer(self: &Arc<Self>, hook: Hook, body: Incoming) -> Result<String, &'static str> {
        let deadline = Instant::now() + TIME;
        let read = async {
            let is_large = body.size_hint().upper().is_none_or(|length| length > LARGE_BODY);
            let turn = if is_large { self.large_turns.clone().acquire_owned().await.ok() } else { None };
            (Limited::new(body, MAX_BODY).collect().await, turn)
        };
        let (body, turn) = timeout_at(deadline, read).await.map_err(|_| "the request was not read in time")?;
        let body = body.map_err(|_| "the request is cut short, or longer than 7 MiB")?.to_bytes();
        let Review { request } = serde_json::from_slice(&body).map_err(|_| "the request is not an AdmissionReview")?;
        names::namespace(&request.namespace).map_err(|_| "the request names no namespace")?;
        let uid = request.uid.clone();
        if request.old_object.iter().chain([&request.object]).any(|object| object.get().len() > MAX_OBJECT) {
            return Ok(response(&uid, Verdict::undecided(hook, "it is larger than 1 MiB; make it smaller")));
        }
        let tenant = self.budget.tenant(&request.namespace);
        let reviewer = self.clone();
        let runtime = Handle::current();
        let review = move || {
            let _turn = turn;
            reviewer.review(hook, &request, &runtime, deadline)
        };
        let verdict = timeout_at(deadline, tenant.blocking(review)).await;
        Ok(response(&uid, verdict.unwrap_or_else(|_| Verdict::undecided(hook, "it took too long; try again"))))
    }

    /// Blocks.
    fn review(&self, hook: Hook, request: &Request, runtime: &Handle, deadline: Instant) -> Verdict {
        let namespace = &request.namespace;
        let templates = Cell::new(0);
        let warnings = RefCell::new(Vec::new());
        let outside = Outside {
            first_forbidden: &|account, queries| {
                runtime.block_on(outside::first_forbidden(&self.client, namespace, account, queries, deadline))
            },
            check_syntax: &|job| {
                templates.set(templates.get() + 1);
                if templates.get() > MAX_TEMPLATES {
                    return Ok(());
                }
                match runtime.block_on(outside::check_syntax(job, deadline)) {
                    Ok(()) => {}
                    Err(Flaw::Syntax(error)) => return Err(error),
                    // The pod may mount all the same, so it is not refused.
                    Err(Flaw::UnknownName(name)) => warnings.borrow_mut().push(format!("in a template's text, {name}")),
                }
                Ok(())
            },
        };
        let admission = Admission { options: &self.options, outside, namespace, hook };
        let mut verdict = admission.review(request.object.get(), request.old_object.as_deref().map(RawValue::get));
        // The check comes after adoption, which would say the same.
        if matches!(hook, Hook::Check { .. }) {
            verdict.warnings.extend(BTreeSet::from_iter(warnings.take()));
        }
        tracing::debug!(?hook, namespace, changes = verdict.patch.len(), errors = verdict.errors.len(), "reviewed");
        verdict
    }
}

fn response(uid: &str, Verdict { errors, warnings, patch }: Verdict) -> String {
    let warnings: Vec<_> =
        warnings.iter().take(MAX_MESSAGES).map(|text| format!("csi-projector: {}", on_one_line(text))).collect();
    let mut response = json!({"uid": uid, "allowed": errors.is_empty(), "warnings": warnings});
    if !errors.is_empty() {
        let errors: Vec<_> = errors.iter().take(MAX_MESSAGES).map(|text| on_one_line(text)).collect();
        response["status"] = json!({"code": 400, "reason": "BadRequest", "message": errors.join("\n")});
    } else if !patch.is_empty() {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = STANDARD.encode(Value::from(patch).to_string()).into();
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string()
}

/// An API server drops a warning that holds a control character.
fn on_one_line(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(2000).collect()
}
