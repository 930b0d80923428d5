//! The files after an edit of some selected objects, at the cost of those objects alone.
//!
//! Where no two objects want one path and all have room, a volume is the sum of its objects' files. So the edited
//! objects are rendered by themselves, as they were and as they are. Anything else takes a whole render.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Effort, Files, Footprint, Inputs, Members, Needs, Rendered, Spec,
    output::{Output, Progress},
    source,
};
use crate::model::FilePath;

/// With more contested paths than this, a volume is always rendered whole.
const MAX_CONTESTED: usize = 64;

/// The files that a render made and left out, because another has their path.
#[derive(Clone, Default)]
pub struct Overlap {
    contested: BTreeSet<FilePath>,
    /// They count against the volume's limit until they are left out.
    surplus: Footprint,
}

impl Overlap {
    /// `None` once there are too many.
    pub(super) fn with(mut self, path: &FilePath, left_out: Footprint) -> Option<Self> {
        self.contested.insert(path.clone());
        self.surplus += left_out;
        (self.contested.len() <= MAX_CONTESTED).then_some(self)
    }
}

/// A render that found room for every object, or a revision of one.
#[derive(Clone)]
pub struct Revisable {
    pub files: Arc<Files>,
    pub members: Arc<Members>,
    pub overlap: Arc<Overlap>,
    /// About what a whole render takes.
    pub effort: Effort,
}

impl Spec {
    /// Whether [`revise`] can be of use.
    pub fn is_revisable(&self) -> bool {
        self.rollout.is_none() && (self.has_selectors() || self.has_repositories)
    }
}

/// What [`super::render`] would give, with the same warnings as before, or `None` if it takes that to tell.
///
/// `before` and `after` list only the objects that differ from those of `last`. Nothing else may have changed.
pub fn revise(spec: &Spec, last: &Revisable, before: &Inputs, after: &Inputs) -> Option<Revisable> {
    if concerns_other_sources(spec, before) || concerns_other_sources(spec, after) {
        return None;
    }
    let (old_files, old) = render_alone(spec, before)?;
    let (new_files, new) = render_alone(spec, after)?;
    let mut paths = old_files.iter().chain(new_files.iter()).map(|(path, _)| path);
    if paths.any(|path| last.overlap.contested.contains(path)) {
        return None;
    }
    let files = Files::exchange(&last.files, &old_files, &new_files)?;
    let mut footprint = files.footprint();
    footprint += last.overlap.surplus;
    spec.limit.check(footprint).ok()?;

    let effort = Effort {
        steps: (last.effort.steps + new.effort.steps).checked_sub(old.effort.steps)?,
        bytes: (last.effort.bytes + new.effort.bytes).checked_sub(old.effort.bytes)?,
    };
    let mut members = last.members.clone();
    if old.members != new.members {
        let members = Arc::make_mut(&mut members);
        for member in &old.members {
            members.remove(member);
        }
        members.extend(new.members);
    }
    effort.fits(Effort::allowed(&spec.limit)).then(|| Revisable {
        files,
        members,
        overlap: last.overlap.clone(),
        effort,
    })
}

fn concerns_other_sources(spec: &Spec, edited: &Inputs) -> bool {
    let mut needs = Needs::default();
    for listed in spec.sources.iter().filter(|listed| !listed.source.is_open_ended()) {
        listed.source.needs(&edited.pod, &mut needs);
    }
    needs.objects.iter().any(|query| edited.objects.get(query).is_none_or(|objects| !objects.is_empty()))
}

/// `None` unless it is quick, and leaves nothing out.
fn render_alone(spec: &Spec, inputs: &Inputs) -> Option<(Files, Rendered)> {
    let mut progress = Progress::new(inputs, Effort::QUICK).ok()?;
    let mut output = Output::new(spec, inputs, &mut progress);
    source::render_selectors(&spec.sources, inputs, &mut output).ok()?;
    let files = output.into_files();
    let mut rendered = progress.finish(files);
    let is_whole = rendered.warnings.is_empty() && rendered.overlap.as_ref()?.contested.is_empty();
    Some((rendered.files.take().filter(|_| is_whole)?, rendered))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;
    use crate::{
        config::Limits,
        model::{Kind, Object, Size},
        projection::{PAGE, render},
    };

    type Objects = BTreeMap<usize, Arc<Object>>;

    /// Few keys and directories, so that objects often clash. One directory is invalid.
    fn any_object(rng: &mut fastrand::Rng, number: usize) -> Arc<Object> {
        let mut data = BTreeMap::new();
        for _ in 0..rng.usize(..3) {
            let key = if rng.u8(..6) == 0 { "shared".into() } else { format!("k{number}{}", rng.u8(..2)) };
            data.insert(key, "x".repeat([0, 1, 2, 5000][rng.usize(..4)]));
        }
        let directory = ["", "", "", "", "d", "d/e", "shared", "/no"][rng.usize(..8)];
        let metadata = json!({"name": format!("o{number}"), "annotations": {"dir": directory}});
        Arc::new(Object::from_json(Kind::ConfigMap, &json!({"metadata": metadata, "data": data}).to_string()).unwrap())
    }

    fn inputs(spec: &Spec, objects: &Objects, members: &Arc<Members>) -> Inputs {
        let mut inputs = Inputs { members: members.clone(), ..Inputs::default() };
        for query in spec.needs(&inputs.pod).objects {
            let given = objects.values().filter(|object| query.name().is_none_or(|name| name == object.metadata.name));
            inputs.objects.insert(query.clone(), given.cloned().collect());
        }
        inputs
    }

    fn whole(spec: &Spec, inputs: &Inputs) -> Option<(Revisable, BTreeSet<String>)> {
        let Rendered { files, members, overlap, effort, warnings, .. } = render(spec, inputs).ok()?;
        Some((Revisable { files: files?.into(), members: members.into(), overlap: overlap?.into(), effort }, warnings))
    }

    #[test]
    fn a_revision_is_what_a_whole_render_gives_and_knows_what_changed() {
        let selector = "configMap: {selector: {}, directoryAnnotation: dir}";
        let by_name = "configMap: {name: o0, optional: true}";
        let sources = [
            format!("[{{{selector}}}]"),
            format!("[{{{by_name}}}, {{{selector}}}]"),
            format!("[{{{selector}}}, {{{by_name}}}]"),
            format!(
                "[{{{selector}}}, {{prefix: d, configMap: {{selector: {{matchLabels: {{a: c}}}}, path: '{{name}}/{{key}}'}}}}]"
            ),
        ];
        let mut revisions = 0;
        let mut revisions_beside_a_warning = 0;
        for seed in 0..400 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let limits =
                Limits { max_files: rng.u64(4..16), max_volume_bytes: Size(rng.u64(4..16) * PAGE), ..Limits::DEFAULT };
            let attributes = [("sources".into(), sources[rng.usize(..sources.len())].clone())].into();
            let spec = Spec::parse(&attributes, &limits).unwrap();
            let mut objects = Objects::new();
            let mut members = Arc::default();
            let mut last = None::<(Revisable, BTreeSet<String>)>;
            for _ in 0..30 {
                let mut before = Objects::new();
                let mut after = Objects::new();
                for number in BTreeSet::from([rng.usize(..6), rng.usize(..6)]).into_iter().take(rng.usize(..3)) {
                    before.extend(objects.remove_entry(&number));
                    after.extend((rng.u8(..4) > 0).then(|| (number, any_object(rng, number))));
                }
                objects.extend(after.clone());
                let mut expected = whole(&spec, &inputs(&spec, &objects, &members));
                let [before, after] = [before, after].map(|edited| inputs(&spec, &edited, &members));
                if let Some((last, warnings)) = &last
                    && let Some(revised) = revise(&spec, last, &before, &after)
                {
                    let (whole, whole_warnings) = expected.as_mut().unwrap_or_else(|| panic!("seed {seed}"));
                    assert!(revised.files.iter().eq(whole.files.iter()), "seed {seed}");
                    assert!(revised.files.directories().eq(whole.files.directories()), "seed {seed}");
                    assert_eq!(revised.files.footprint(), whole.files.footprint(), "seed {seed}");
                    assert_eq!(revised.files.path_bytes(), whole.files.path_bytes(), "seed {seed}");
                    assert_eq!(revised.files.changes(&last.files), whole.files.changes(&last.files), "seed {seed}");
                    assert!(revised.members == whole.members && warnings == whole_warnings, "seed {seed}");
                    revisions += usize::from(revised.files != last.files);
                    revisions_beside_a_warning += usize::from(revised.files != last.files && !warnings.is_empty());
                    *whole = revised;
                }
                members = expected.as_ref().map_or(members, |(whole, _)| whole.members.clone());
                last = expected;
            }
        }
        assert!(revisions > 1000 && revisions_beside_a_warning > 100, "{revisions}, {revisions_beside_a_warning}");
    }
}
