//! The objects in a pack. They are found by the hash of their content, which verifies them.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use gix_hash::{Kind::Sha1, ObjectId, oid};
use gix_object::Kind;
use gix_pack::{
    cache::lru::MemoryCappedHashmap,
    data::{self, decode::entry::ResolvedBase, entry::Header},
};

use super::Error;

const HEADER_BYTES: u64 = 12;
const DELTA_CACHE_BYTES: usize = 16 << 20;

pub(super) type Objects = HashMap<ObjectId, (Kind, Bytes)>;

pub(super) struct Pack {
    file: data::File<Vec<u8>>,
    index: HashMap<ObjectId, data::Entry>,
    /// Of an earlier commit. The pack may have deltas on them.
    outside: Objects,
    inflate: gix_zlib::Inflate,
    cache: MemoryCappedHashmap,
}

fn named_base(entry: &data::Entry) -> Option<ObjectId> {
    if let Header::RefDelta { base_id } = entry.header { Some(base_id) } else { None }
}

impl Pack {
    /// `look_outside` gives those of the deltas' bases that it has.
    pub fn open(
        bytes: Vec<u8>,
        look_outside: impl FnOnce(BTreeSet<ObjectId>) -> Result<Objects, Error>,
    ) -> Result<Self, Error> {
        let file = data::File::from_data(bytes, "fetched".into(), Sha1).map_err(Error::garbled)?;
        let mut pack = Self {
            file,
            index: HashMap::new(),
            outside: Objects::new(),
            inflate: Default::default(),
            cache: MemoryCappedHashmap::new(DELTA_CACHE_BYTES),
        };
        let mut offset = HEADER_BYTES;
        let mut scratch = Vec::new();
        let mut waiting = Vec::new();
        for _ in 0..pack.file.num_objects() {
            let entry = pack.file.entry(offset).map_err(Error::garbled)?;
            scratch.resize(entry.decompressed_size.try_into().map_err(Error::garbled)?, 0);
            offset = entry.data_offset
                + pack.file.decompress_entry(&entry, &mut pack.inflate, &mut scratch).map_err(Error::garbled)? as u64;
            match entry.header.as_kind() {
                Some(kind) => pack.add(entry, kind, &scratch)?,
                None => waiting.push(entry),
            }
        }
        pack.outside = look_outside(waiting.iter().filter_map(named_base).filter(|id| !pack.has(id)).collect())?;
        // A delta may name a base that is itself a delta further on, so this can take several passes.
        while !waiting.is_empty() {
            let before = waiting.len();
            for entry in std::mem::take(&mut waiting) {
                let has_base = named_base(&entry).is_none_or(|id| pack.has(&id) || pack.outside.contains_key(&id));
                match has_base.then(|| pack.decode(entry.clone())) {
                    Some(Ok((kind, data))) => pack.add(entry, kind, &data)?,
                    _ => waiting.push(entry),
                }
            }
            // The rest may be of files outside the subdirectory. One that is needed will be missed.
            if waiting.len() == before {
                break;
            }
        }
        Ok(pack)
    }

    fn add(&mut self, entry: data::Entry, kind: Kind, data: &[u8]) -> Result<(), Error> {
        self.index.insert(gix_object::compute_hash(Sha1, kind, data).map_err(Error::garbled)?, entry);
        Ok(())
    }

    fn decode(&mut self, entry: data::Entry) -> Result<(Kind, Vec<u8>), Error> {
        let mut data = Vec::new();
        // Outside first, since a pack that has the object too may have it as a delta on this very entry.
        let base = |id: &oid, base: &mut Vec<u8>| match self.outside.get(id) {
            Some((kind, data)) => {
                base.clear();
                base.extend_from_slice(data);
                Ok(Some(ResolvedBase::OutOfPack { kind: *kind, end: data.len() }))
            }
            None => Ok(self.index.get(id).cloned().map(ResolvedBase::InPack)),
        };
        let outcome = self
            .file
            .decode_entry(entry, &mut data, &mut self.inflate, &base, &mut self.cache)
            .map_err(Error::garbled)?;
        data.shrink_to_fit();
        Ok((outcome.kind, data))
    }

    pub fn has(&self, id: &oid) -> bool {
        self.index.contains_key(id)
    }

    pub fn object(&mut self, id: &oid) -> Result<(Kind, Vec<u8>), Error> {
        self.decode(self.index.get(id).cloned().ok_or(()).map_err(Error::garbled)?)
    }
}
