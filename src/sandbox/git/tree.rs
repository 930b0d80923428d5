//! Takes one commit's files out of its packs, and out of what the driver has of an earlier commit.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use gix_hash::{Kind::Sha1, ObjectId, oid};
use gix_object::{CommitRefIter, Kind, TagRefIter, TreeRefIter};

use super::{
    Error, GetBlobs, GitFault, GitObject, HeldBlob, UnpackRequest,
    pack::{Objects, Pack},
};
use crate::{
    config::Limits,
    model::Size,
    projection::{Footprint, Tree, TreeEntry},
};

pub(super) enum Unpacked {
    Whole(Tree, Vec<GitObject>),
    Lacking(BTreeSet<ObjectId>),
}

/// What the driver has.
struct Held<'a> {
    structure: Objects,
    blobs: HashMap<ObjectId, &'a HeldBlob>,
}

struct Store<'a> {
    packs: Vec<Pack>,
    held: Held<'a>,
    /// The commit and the trees that have been read.
    structure: HashMap<ObjectId, GitObject>,
}

fn id_bytes(id: &oid) -> Bytes {
    Bytes::copy_from_slice(id.as_bytes())
}

impl<'a> Held<'a> {
    fn new(request: &'a UnpackRequest) -> Self {
        let id = |bytes: &Bytes| ObjectId::try_from(&bytes[..]).ok();
        let object = |object: &GitObject| {
            let kind = if object.is_commit { Kind::Commit } else { Kind::Tree };
            Some((id(&object.id)?, (kind, object.data.clone())))
        };
        Self {
            structure: request.structure.iter().filter_map(object).collect(),
            blobs: request.held_blobs.iter().filter_map(|blob| Some((id(&blob.id)?, blob))).collect(),
        }
    }

    fn look_up(&self, ids: &BTreeSet<ObjectId>, get_blobs: GetBlobs) -> Result<Objects, Error> {
        let mut found: Objects = ids.iter().filter_map(|id| Some((*id, self.structure.get(id)?.clone()))).collect();
        let (ids, blobs): (Vec<_>, Vec<_>) =
            ids.iter().filter_map(|id| Some((*id, HeldBlob::clone(self.blobs.get(id)?)))).unzip();
        if !blobs.is_empty() {
            let blobs = get_blobs(&blobs).map_err(Error::garbled)?;
            found.extend(ids.into_iter().zip(blobs.into_iter().map(|data| (Kind::Blob, data.into()))));
        }
        Ok(found)
    }
}

impl Store<'_> {
    fn packed(&mut self, id: &oid) -> Result<Option<(Kind, Bytes)>, Error> {
        let object = self.packs.iter_mut().find(|pack| pack.has(id)).map(|pack| pack.object(id)).transpose()?;
        Ok(object.map(|(kind, data)| (kind, data.into())))
    }

    /// Any object but a blob.
    fn object(&mut self, id: &oid) -> Result<(Kind, Bytes), Error> {
        let object = self.packed(id)?.or_else(|| self.held.structure.get(id).cloned());
        let (kind, data) = object.ok_or(()).map_err(Error::garbled)?;
        if matches!(kind, Kind::Commit | Kind::Tree) {
            let object = GitObject { id: id_bytes(id), data: data.clone(), is_commit: kind == Kind::Commit };
            self.structure.insert(id.into(), object);
        }
        Ok((kind, data))
    }

    /// Its size, and its data unless the driver has that.
    fn blob(&mut self, id: &oid) -> Result<Option<(usize, Bytes)>, Error> {
        match self.held.blobs.get(id) {
            Some(held) => Ok(Some((held.bytes as usize, Bytes::new()))),
            None => Ok(self.packed(id)?.map(|(_, data)| (data.len(), data))),
        }
    }

    /// The commit that `id` is or tags, and its tree.
    fn peel(&mut self, mut id: ObjectId) -> Result<(ObjectId, ObjectId), Error> {
        loop {
            match self.object(&id)? {
                (Kind::Tag, data) => id = TagRefIter::from_bytes(&data, Sha1).target_id().map_err(Error::garbled)?,
                (Kind::Commit, data) => {
                    return Ok((id, CommitRefIter::from_bytes(&data, Sha1).tree_id().map_err(Error::garbled)?));
                }
                _ => return Err(Error::new(GitFault::NotFound, "the revision is not a commit; correct it")),
            }
        }
    }

    fn descend(&mut self, tree: ObjectId, name: &str) -> Result<ObjectId, Error> {
        let (_, data) = self.object(&tree)?;
        let found =
            TreeRefIter::from_bytes(&data, Sha1).flatten().find(|entry| entry.filename == name && entry.mode.is_tree());
        found.map(|entry| entry.oid.to_owned()).ok_or_else(|| {
            Error::new(GitFault::NotFound, format!("the commit has no directory {name:?}; correct subdirectory"))
        })
    }
}

/// The first pack has the commit and its trees. A second may have blobs that the first lacks.
pub(super) fn read(packs: Vec<Vec<u8>>, request: &UnpackRequest, get_blobs: GetBlobs) -> Result<Unpacked, Error> {
    let held = Held::new(request);
    let open = |pack| Pack::open(pack, |bases| held.look_up(&bases, get_blobs));
    let packs = packs.into_iter().map(open).collect::<Result<_, _>>()?;
    let mut store = Store { packs, held, structure: HashMap::new() };
    let (commit, root) = store.peel(request.target.parse().map_err(Error::garbled)?)?;
    let top = request.subdirectory.split_terminator('/').try_fold(root, |tree, name| store.descend(tree, name))?;

    // A few objects can name each other into a vast tree, so the limits are checked at every entry.
    let limit = Limits { max_git_files: request.max_files, max_git_bytes: Size(request.max_bytes), ..Limits::DEFAULT }
        .git_volume();
    let mut entries = Vec::new();
    let mut lacking = BTreeSet::new();
    let mut footprint = Footprint::default();
    let mut directories = vec![(Vec::new(), top)];
    while let Some((parent, id)) = directories.pop() {
        for entry in TreeRefIter::from_bytes(&store.object(&id)?.1, Sha1) {
            let entry = entry.map_err(Error::garbled)?;
            let path = [&parent[..], entry.filename.as_ref()].concat();
            if entry.mode.is_tree() {
                footprint.directories += 1;
                directories.push(([&path[..], b"/"].concat(), entry.oid.to_owned()));
            } else if entry.mode.is_blob_or_symlink() {
                let blob = store.blob(entry.oid)?;
                lacking.extend(blob.is_none().then(|| entry.oid.to_owned()));
                let (bytes, data) = blob.unwrap_or_default();
                footprint += Footprint::of_file(bytes);
                entries.push(TreeEntry {
                    path: path.into(),
                    data,
                    is_executable: entry.mode.is_executable(),
                    is_link: entry.mode.is_link(),
                    id: id_bytes(entry.oid),
                });
            }
            limit
                .check(footprint)
                .map_err(|excess| Error::new(GitFault::TooLarge, format!("the commit holds {excess}")))?;
        }
    }
    Ok(if lacking.is_empty() {
        Unpacked::Whole(Tree { commit: commit.to_string(), entries }, store.structure.into_values().collect())
    } else {
        Unpacked::Lacking(lacking)
    })
}
