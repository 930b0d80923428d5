//! How a selected object gets into the volume: whole or not at all, and never in the way of the others.

use std::{collections::HashSet, sync::Arc};

use super::{Entry, Output};
use crate::{
    model::{Kind, Object},
    projection::{Effort, Examination, File, Files, Footprint, Member, RenderError, Unexamined},
};

/// Why a selected object is skipped.
pub(in crate::projection) enum Skip {
    Invalid(String),
    NoRoom(String),
}

impl Output<'_> {
    /// Adds one selected object's files if they all fit, and warns of what is left out.
    ///
    /// Each of `entries` is made only when it is needed, for `steps_each`.
    pub fn offer(
        &mut self,
        kind: Kind,
        object: &Arc<Object>,
        entries: Result<impl Iterator<Item = Result<Entry, String>>, Skip>,
        steps_each: usize,
    ) -> Result<(), RenderError> {
        let title = || format!("{kind} {:?} in namespace {:?}", object.metadata.name, object.metadata.namespace);
        self.spend(Effort { steps: 40, bytes: 32 })?;
        let member = Member::new(self.slot.number, object);
        let is_member = self.inputs.members.contains(&member);
        if !self.pass.takes(is_member) {
            return Ok(());
        }
        let bytes_before = self.progress.meter.used.bytes;
        let is_skipped_whatever_the_others_hold = matches!(entries, Err(Skip::Invalid(_)));
        let verdict = self.inputs.verdicts.get(&member).filter(|verdict| verdict.is_about(object));
        let flaw = verdict.and_then(|verdict| verdict.flaw.as_ref());
        let placed = match (entries, flaw) {
            (Err(skip), _) => Err(skip),
            (Ok(_), Some(flaw)) if !is_member => Err(Skip::Invalid(flaw.clone())),
            (Ok(entries), _) => self.place_all(entries, steps_each, flaw.map(|_| &*self.inputs.held))?,
        };
        if placed.is_err() {
            self.progress.meter.used.bytes = bytes_before;
            self.progress.rendered.overlap.take_if(|_| !is_skipped_whatever_the_others_hold);
        }
        match placed {
            Ok(placed) => {
                if verdict.is_none() && self.examines {
                    self.have_examined(member, object, &placed)?;
                }
                let is_in = self.insert_all(placed, title)? > 0;
                self.progress.rendered.members.extend(is_in.then_some(member));
                match flaw {
                    Some(flaw) if is_in => self.warn(|| format!("kept the last good files of {}: {flaw}", title())),
                    Some(flaw) => self.warn(|| format!("skipped {}: {flaw}", title())),
                    None => {}
                }
            }
            Err(Skip::NoRoom(why)) if is_member => {
                self.progress.lost_a_member = true;
                return Err(RenderError::TooLarge(format!("{} no longer fits: {why}", title())));
            }
            Err(Skip::Invalid(why) | Skip::NoRoom(why)) => self.warn(|| format!("skipped {}: {why}", title())),
        }
        Ok(())
    }

    fn have_examined(&mut self, member: Member, object: &Arc<Object>, placed: &[Entry]) -> Result<(), RenderError> {
        let validate = &self.spec.validate;
        let mut examinations = Vec::new();
        for Entry { path, data, secret, .. } in placed {
            self.spend(Effort::steps(validate.matching(path.as_str().len()) / 32))?;
            for format in validate.formats(path) {
                self.spend(Effort::path(0))?;
                examinations.push(Examination {
                    format,
                    files: vec![(path.clone(), data.clone())],
                    is_secret: *secret,
                });
            }
        }
        if !examinations.is_empty() {
            self.progress.rendered.unexamined.push(Unexamined { member, object: Arc::downgrade(object), examinations });
        }
        Ok(())
    }

    /// Stops at the first entry that is invalid or does not fit. With `held`, each has the data that is there, or is left out.
    fn place_all(
        &mut self,
        entries: impl Iterator<Item = Result<Entry, String>>,
        steps_each: usize,
        held: Option<&Files>,
    ) -> Result<Result<Vec<Entry>, Skip>, RenderError> {
        let mut placed = Vec::new();
        let mut footprint = self.files.footprint();
        let mut directories = HashSet::<Box<str>>::new();
        for entry in entries {
            self.spend(Effort::steps(steps_each))?;
            let mut entry = match entry {
                Ok(entry) => entry,
                Err(why) => return Ok(Err(Skip::Invalid(why))),
            };
            entry.path = match self.place(&entry)? {
                Ok(path) => path,
                Err(why) => return Ok(Err(Skip::Invalid(why))),
            };
            if let Some(held) = held {
                let Some(file) = held.get(entry.path.as_str()).filter(|file| !file.is_link) else { continue };
                entry.data = file.data.clone();
            }
            footprint += Footprint::of_file(entry.data.len());
            for directory in self.files.new_directories(&entry.path) {
                if directories.contains(directory) || footprint.directories > self.spec.limit.files {
                    break;
                }
                self.progress.meter.spend(Effort::directory(directory.len()))?;
                directories.insert(directory.into());
                footprint.directories += 1;
            }
            if let Err(excess) = self.spec.limit.check(footprint) {
                return Ok(Err(Skip::NoRoom(format!("the volume would hold {excess}"))));
            }
            placed.push(entry);
        }
        Ok(Ok(placed))
    }

    /// Returns how many were inserted.
    fn insert_all(&mut self, placed: Vec<Entry>, title: impl Fn() -> String) -> Result<usize, RenderError> {
        let mut inserted = 0;
        for entry in placed {
            let path = entry.path.clone();
            let outcome = match self.ranks.as_ref().and_then(|ranks| ranks.get(&path)) {
                Some(&rank) if rank >= self.slot.rank => {
                    self.leave_out(&path, entry.data.len());
                    Err(format!("the path {path} is taken"))
                }
                _ => self.insert(path, File { is_selected: true, ..self.file(entry)? }),
            };
            match outcome {
                Ok(()) => inserted += 1,
                Err(why) => self.warn(|| {
                    format!(
                        "skipped a file of {}: {why}; rename its key, or put {{name}} in the source's path",
                        title()
                    )
                }),
            }
        }
        Ok(inserted)
    }
}
