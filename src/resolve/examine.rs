//! Runs the checks of `validate` that need no container, in a child process with a template's permit and limits.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    Cause, ResolveError,
    template::{REPLY_OVERHEAD, Templates},
};
use crate::{
    budget::Tenant,
    metrics::{METRICS, ValidationOutcome},
    model::tame,
    projection::{Examination, Files, Format, Member, Spec, Unexamined, Verdict},
    sandbox::{self, ExamineReply, ExamineRequest, Failure, Flaw, Subject, Task},
};

/// The child gets a template's CPU time for each time this much, up to the second figure.
const BYTES_FOR_ONE_SHARE: usize = 16 << 20;
const MOST_SHARES: usize = 4;

/// Any flaw refuses the whole change.
pub(super) async fn files(
    children: &Templates,
    tenant: &Tenant,
    spec: &Arc<Spec>,
    files: &Arc<Files>,
) -> Result<(), ResolveError> {
    // Taken first, so that a namespace holds only one list of what to examine.
    let _permit = tenant.templates.acquire().await;
    let (spec, files) = (spec.clone(), files.clone());
    let examinations =
        tenant.blocking(move || spec.validate.examinations(&files)).await.map_err(ResolveError::Invalid)?;
    match first_flaws(children, &[&examinations]).await?.pop().flatten() {
        Some(flaw) => Err(ResolveError::Invalid(flaw)),
        None => Ok(()),
    }
}

/// A flaw is only its own object's, and so is an excess of the child's limits.
pub(super) async fn objects(
    children: &Templates,
    tenant: &Tenant,
    objects: &[Unexamined],
) -> Result<Vec<(Member, Verdict)>, ResolveError> {
    let _permit = tenant.templates.acquire().await;
    let mut verdicts = Vec::new();
    let mut batches = vec![objects];
    while let Some(batch) = batches.pop() {
        let groups: Vec<_> = batch.iter().map(|object| &object.examinations[..]).collect();
        let flaws = match first_flaws(children, &groups).await {
            Err(ResolveError::Invalid(_)) if batch.len() > 1 => {
                batches.extend(batch.chunks(batch.len().div_ceil(2)));
                continue;
            }
            Err(ResolveError::Invalid(excess)) => vec![Some(excess)],
            flaws => flaws?,
        };
        flaws.iter().flatten().for_each(|_| METRICS.count_validation(ValidationOutcome::Refused));
        verdicts.extend(batch.iter().zip(flaws).map(|(object, flaw)| object.verdict(flaw)));
    }
    Ok(verdicts)
}

/// Of each group. [`ResolveError::Invalid`] if they are too much for the child.
async fn first_flaws(children: &Templates, groups: &[&[Examination]]) -> Result<Vec<Option<String>>, ResolveError> {
    let mut flaws = vec![None; groups.len()];
    let all: Vec<_> = (0..).zip(groups).flat_map(|(group, all)| all.iter().map(move |one| (group, one))).collect();
    if all.is_empty() {
        return Ok(flaws);
    }
    let request = request(&all);
    let bytes: usize = request.iter().map(Bytes::len).sum();
    let time = children.time * bytes.div_ceil(BYTES_FOR_ONE_SHARE).min(MOST_SHARES) as u32;
    let not_run = |why: &dyn std::fmt::Display| ResolveError::Unanswered {
        cause: Cause::NotRun,
        message: format!("cannot validate the files: {why}. This is retried; check the node's load and memory"),
    };
    let reply: ExamineReply =
        match children.run(Task::Examine, time, REPLY_OVERHEAD * groups.len() as u64, request).await {
            Ok(reply) => reply,
            Err(Failure::Exceeded) => {
                let memory = children.memory;
                return Err(ResolveError::Invalid(format!(
                    "its files cannot be parsed within {memory} and {time:?} (--template-time)"
                )));
            }
            Err(failure @ (Failure::Late | Failure::Killed | Failure::Io(_))) => return Err(not_run(&failure)),
        };
    for flaw in &reply.flaws {
        let (group, examination) = all.get(flaw.index as usize).ok_or_else(|| not_run(&"the reply is garbled"))?;
        flaws[*group as usize] = Some(describe(flaw, examination));
    }
    Ok(flaws)
}

/// The files' bytes are shared, not copied.
fn request(examinations: &[(u64, &Examination)]) -> Vec<Bytes> {
    let subject = |(group, Examination { format, files, .. }): &(u64, &Examination)| Subject {
        format: (*format).into(),
        lengths: files.iter().map(|(_, data)| data.len() as u64).collect(),
        group: *group,
    };
    let head = sandbox::frame(&ExamineRequest { subjects: examinations.iter().map(subject).collect() });
    let files = examinations.iter().flat_map(|(_, examination)| &examination.files);
    std::iter::once(head).chain(files.map(|(_, data)| data.clone())).collect()
}

fn describe(Flaw { line, detail, .. }: &Flaw, Examination { format, files, is_secret }: &Examination) -> String {
    let paths = files.iter().map(|(path, _)| path.to_string()).collect::<Vec<_>>().join(" and ");
    let detail = tame(detail);
    let language = match format {
        Format::KeyPair => return format!("{paths} are not a key pair: {detail}"),
        Format::Json => "JSON",
        Format::Yaml => "YAML",
        Format::Toml => "TOML",
    };
    let place = line.map(|line| format!(" at line {line}")).unwrap_or_default();
    let detail = if *is_secret { String::new() } else { format!(": {detail}") };
    format!("{paths} is not valid {language}{place}{detail}")
}
