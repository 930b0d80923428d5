//! Where sources put their files while a volume is rendered.

mod offer;

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;

pub(super) use self::offer::Skip;
use super::{
    Answer, Ask, AskId, Effort, File, Files, Footprint, Inputs, Members, Mode, Overlap, RenderError, Spec, Unexamined,
    effort::Meter,
    ownership::{Ownership, RunAs},
    selection::Pass,
};
use crate::model::{FilePath, quote};

const MAX_WARNINGS: usize = 20;

#[derive(Default)]
pub struct Rendered {
    /// `None` while an ask has no answer, or an object no verdict.
    pub files: Option<Files>,
    /// In order, whether answered or not.
    pub asks: Vec<(AskId, Ask)>,
    pub unexamined: Vec<Unexamined>,
    /// What was skipped, and why.
    pub warnings: BTreeSet<String>,
    /// The selected objects that gave files.
    pub members: Members,
    /// The render's steps, and the most memory that it had in use.
    pub effort: Effort,
    /// `None` if it cannot be revised.
    pub overlap: Option<Overlap>,
}

/// What the volume and its templates' inputs add up to during one render.
pub(super) struct Progress {
    rendered: Rendered,
    meter: Meter,
    run_as: RunAs,
    unanswered: usize,
    /// How many sources have been given a number, those of templates' inputs included.
    sources_numbered: usize,
    passes: &'static [Pass],
    /// Set when the render has failed because a member found no room.
    lost_a_member: bool,
    /// All templates' inputs together, which may be as large as a volume.
    template_inputs: Footprint,
}

impl Progress {
    pub fn new(inputs: &Inputs, allowed: Effort) -> Result<Self, RenderError> {
        let mut meter = Meter::new(allowed);
        meter.spend(Effort::steps(inputs.pod.container_parts()))?;
        Ok(Self {
            rendered: Rendered { overlap: Some(Overlap::default()), ..Rendered::default() },
            meter,
            run_as: RunAs::new(inputs),
            unanswered: 0,
            sources_numbered: 0,
            passes: &[Pass::All],
            lost_a_member: false,
            template_inputs: Footprint::default(),
        })
    }

    /// If a member found no room, newcomers may have taken it. This then starts over, to serve the members first.
    pub fn with_members_first(mut self) -> Option<Self> {
        self.meter.used.bytes = 0;
        self.lost_a_member.then(|| Self {
            rendered: Rendered::default(),
            unanswered: 0,
            sources_numbered: 0,
            passes: &[Pass::Members, Pass::Newcomers],
            lost_a_member: false,
            template_inputs: Footprint::default(),
            ..self
        })
    }

    pub fn finish(self, files: Files) -> Rendered {
        let effort = Effort { steps: self.meter.used.steps, bytes: self.meter.peak_bytes };
        Rendered {
            files: (self.unanswered == 0 && self.rendered.unexamined.is_empty()).then_some(files),
            effort,
            ..self.rendered
        }
    }
}

/// For the files that say nothing else.
#[derive(Debug)]
pub(super) struct Defaults {
    pub mode: Mode,
    pub ownership: Ownership,
}

/// What an item says about who may use its file.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Access {
    pub mode: Option<Mode>,
    /// Tokens and trust bundles belong to the pod's user, and are private to it where it is known.
    pub is_credential: bool,
    pub is_executable: bool,
    pub is_link: bool,
    pub ownership: Ownership,
}

/// A file as a source gives it, before its prefix, the volume's defaults and the pod's `fsGroup` apply.
pub(super) struct Entry {
    pub path: FilePath,
    pub data: Bytes,
    pub access: Access,
    pub secret: bool,
}

/// Where a source stands among the others.
#[derive(Default)]
pub(super) struct Slot {
    /// Unique in the volume.
    pub number: usize,
    /// Its place in its own list.
    pub rank: usize,
    pub prefix: Option<FilePath>,
}

pub(super) struct Output<'a> {
    spec: &'a Spec,
    /// Not for a template's input, whose files are not the volume's.
    examines: bool,
    inputs: &'a Inputs,
    progress: &'a mut Progress,
    files: Files,
    /// Of the source that is rendering.
    slot: Slot,
    pass: Pass,
    /// Which source gave each file. Kept only where there is a selector, which needs to know.
    ranks: Option<HashMap<FilePath, usize>>,
}

impl<'a> Output<'a> {
    pub fn new(spec: &'a Spec, inputs: &'a Inputs, progress: &'a mut Progress) -> Self {
        let mut files = Files::default();
        files.group = inputs.pod.spec.security_context.fs_group;
        Self {
            spec,
            examines: spec.validate.checks_data(),
            inputs,
            progress,
            files,
            slot: Slot::default(),
            pass: Pass::All,
            ranks: None,
        }
    }

    /// Call it before any file is added, if [`Self::offer`] will be used.
    pub fn keep_ranks(&mut self) {
        self.ranks = Some(HashMap::new());
    }

    /// Sets aside numbers for a list of sources, and returns the first.
    pub fn number_sources(&mut self, count: usize) -> usize {
        let first = self.progress.sources_numbered;
        self.progress.sources_numbered += count;
        first
    }

    /// Each selector must be rendered once for each of these.
    pub fn passes(&self) -> &'static [Pass] {
        self.progress.passes
    }

    /// Of the source that is being rendered.
    pub fn prefix(&self) -> Option<&FilePath> {
        self.slot.prefix.as_ref()
    }

    pub fn start_source(&mut self, slot: Slot, pass: Pass) -> Result<(), RenderError> {
        self.slot = slot;
        self.pass = pass;
        self.spend(Effort::steps(40))
    }

    /// Call it before work that is more than adding files.
    pub fn spend(&mut self, effort: Effort) -> Result<(), RenderError> {
        self.progress.meter.spend(effort)
    }

    /// Makes a file's content, which is at most `max_bytes` long.
    pub fn generate(
        &mut self,
        max_bytes: usize,
        make: impl FnOnce() -> Result<String, RenderError>,
    ) -> Result<Bytes, RenderError> {
        // A growing string takes up to three times its length while it moves.
        let while_growing = Effort { bytes: 3 * max_bytes as u64, ..Effort::text(max_bytes) };
        self.spend(while_growing)?;
        let data = Bytes::from(make()?.into_bytes().into_boxed_slice());
        self.progress.meter.free(while_growing.bytes.saturating_sub(data.len() as u64));
        Ok(data)
    }

    pub fn into_files(self) -> Files {
        self.files
    }

    /// Where a path comes twice, the later file wins.
    pub fn add(&mut self, entry: Entry) -> Result<(), RenderError> {
        let path = self.place(&entry)?.map_err(RenderError::Invalid)?;
        for directory in self.files.new_directories(&path) {
            self.progress.meter.spend(Effort::directory(directory.len()))?;
        }
        self.insert(path, self.file(entry)?)
            .map_err(|clash| RenderError::Invalid(format!("{clash}; change one of the paths")))?;
        self.spec.limit.check(self.files.footprint()).map_err(too_large)
    }

    /// The entry's path in the volume. The inner error is a path that is too long.
    fn place(&mut self, entry: &Entry) -> Result<Result<FilePath, String>, RenderError> {
        let prefix_bytes = self.slot.prefix.as_ref().map_or(0, |prefix| prefix.as_str().len() + 1);
        self.spend(Effort::path(prefix_bytes + entry.path.as_str().len()))?;
        Ok(entry.path.clone().under(self.slot.prefix.as_ref()))
    }

    fn insert(&mut self, path: FilePath, file: File) -> Result<(), String> {
        if let Some(replaced) = self.files.get(path.as_str()) {
            self.leave_out(&path, replaced.data.len());
        }
        if let Err(clash) = self.files.insert(path.clone(), file) {
            self.progress.rendered.overlap = None;
            return Err(format!("{} would be both a file and a directory", quote(&clash)));
        }
        self.ranks.as_mut().map(|ranks| ranks.insert(path, self.slot.rank));
        Ok(())
    }

    /// For the one of two files at a path that does not get it.
    fn leave_out(&mut self, path: &FilePath, bytes: usize) {
        let Progress { meter, rendered, .. } = self.progress;
        meter.free(Effort::path(path.as_str().len()).bytes);
        rendered.overlap = rendered.overlap.take().and_then(|overlap| overlap.with(path, Footprint::of_file(bytes)));
    }

    fn file(&self, Entry { data, access, secret, .. }: Entry) -> Result<File, RenderError> {
        let group = self.files.group;
        let run_as = &self.progress.run_as;
        let defaults = self.spec.defaults.ownership;
        let owner =
            if access.ownership.uid.is_some() || access.ownership.user.is_some() { access.ownership } else { defaults };
        let stated_uid = owner.uid.map(|id| id.resolve(run_as)).transpose()?;
        let gid = access.ownership.gid.or(defaults.gid).map(|id| id.resolve(run_as)).transpose()?.or(group);
        let uid = stated_uid.or(owner.user).or(run_as.user_of_all.filter(|_| access.is_credential));
        let private = (access.is_credential && uid.or(group).is_some()).then_some(Mode(0o600));
        let mut mode = access.mode.or(private).unwrap_or(self.spec.defaults.mode).0;
        if group.is_some() && stated_uid.is_none() {
            mode |= 0o440;
        }
        if access.is_executable {
            mode |= (mode & 0o444) >> 2;
        }
        Ok(File {
            data,
            mode,
            uid: uid.unwrap_or(0),
            gid: gid.unwrap_or(0),
            is_link: access.is_link,
            secret,
            is_selected: false,
        })
    }

    /// The files that `fill` adds, kept out of the volume. `None` while one of its asks has no answer.
    pub fn template_input(
        &mut self,
        fill: impl FnOnce(&mut Output) -> Result<(), RenderError>,
    ) -> Result<Option<Files>, RenderError> {
        let unanswered = self.progress.unanswered;
        let mut inner = Output { examines: false, ..Output::new(self.spec, self.inputs, self.progress) };
        fill(&mut inner)?;
        let files = inner.into_files();
        self.progress.template_inputs += files.footprint();
        self.spec
            .limit
            .check(self.progress.template_inputs)
            .map_err(|excess| RenderError::TooLarge(format!("the templates' inputs hold {excess}")))?;
        Ok((self.progress.unanswered == unanswered).then_some(files))
    }

    /// The answer, if the inputs have it yet.
    pub fn ask(&mut self, ask: Ask) -> Result<Option<&'a Answer>, RenderError> {
        let answer = self.keep_asking(ask)?;
        self.progress.unanswered += usize::from(answer.is_none());
        Ok(answer)
    }

    /// The same, but the files do not wait for it.
    pub fn keep_asking(&mut self, ask: Ask) -> Result<Option<&'a Answer>, RenderError> {
        self.spend(Effort { steps: 100 + ask.bytes() as u64 / 16, bytes: 1024 })?;
        let id = ask.id();
        self.progress.rendered.asks.push((id, ask));
        Ok(self.inputs.answers.get(&id))
    }

    pub fn warn(&mut self, warning: impl FnOnce() -> String) {
        let warnings = &mut self.progress.rendered.warnings;
        if warnings.len() < MAX_WARNINGS {
            warnings.insert(warning());
        }
    }
}

fn too_large(excess: String) -> RenderError {
    RenderError::TooLarge(format!("the volume would hold {excess}; project less, or raise the limit"))
}
