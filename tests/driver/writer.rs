//! Any sequence of trees, written one over the other, leaves exactly the last.

use std::{collections::BTreeMap, fs, os::unix::fs::MetadataExt, path::Path};

use csi_projector::{
    fs::{Dir, Layout, prepare_root},
    model::{FilePath, Mounts},
    projection::{File, Files, Updates},
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::node::children;

type Listing = BTreeMap<String, (Vec<u8>, u32, u32, u32)>;

/// Few names, so that a file often turns into a directory and back.
fn any_files() -> impl Strategy<Value = Files> {
    vec(("(a|b|\\.c| é)(/(a|b|\\.\\.d)){0,2}", vec(any::<u8>(), 0..4), 0..=0o777_u32, 0..2_u32, 0..2_u32), 0..6)
        .prop_map(|entries| {
            let mut files = Files::default();
            for (path, data, mode, uid, gid) in entries {
                let _ = files.insert(
                    path.parse().unwrap(),
                    File { data: data.into(), mode, uid, gid, is_link: false, secret: false, is_selected: false },
                );
            }
            files
        })
}

/// Each keeps some of the last one's files.
fn any_versions() -> impl Strategy<Value = Vec<(Files, bool)>> {
    vec((any_files(), any::<bool>(), any::<u8>()), 1..6).prop_map(|drafts| {
        let mut versions = Vec::<(Files, bool)>::new();
        for (mut files, remembers, kept) in drafts {
            let earlier = versions.last().into_iter().flat_map(|(files, _)| files.iter()).take(8);
            for (_, (path, file)) in earlier.enumerate().filter(|(i, _)| kept >> i & 1 == 1) {
                let _ = files.insert(path.clone(), file.clone());
            }
            versions.push((files, remembers));
        }
        versions
    })
}

fn list(dir: &Path, prefix: &str, listing: &mut Listing) {
    for path in children(dir) {
        let name = format!("{prefix}{}", path.file_name().unwrap().display());
        let metadata = fs::metadata(&path).unwrap();
        if name.starts_with("..") || name == "nested" {
        } else if metadata.is_dir() {
            assert!(!children(&path).is_empty() && metadata.mode() & 0o7777 == 0o755, "{name}");
            list(&path, &format!("{name}/"), listing);
        } else {
            listing.insert(name, (fs::read(path).unwrap(), metadata.mode() & 0o7777, metadata.uid(), metadata.gid()));
        }
    }
}

fn assert_holds(dir: &Path, files: &Files) {
    let mut listing = Listing::new();
    list(dir, "", &mut listing);
    let entry =
        |(path, file): (&FilePath, &File)| (path.as_str().into(), (file.data.to_vec(), file.mode, file.uid, file.gid));
    assert_eq!(listing, files.iter().map(entry).collect());
    assert!(dir.join("nested/point").is_dir());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    #[ignore = "needs root"]
    fn the_volume_holds_the_last_tree_and_nothing_else(versions in any_versions(), layout in 0..4_usize) {
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        let root = Dir::open(dir.path()).unwrap();
        let mounts = Mounts { points: ["nested/point".parse().unwrap()].into(), ..Mounts::default() };
        prepare_root(&root, None, &mounts.points).unwrap();
        let updates = [Updates::Atomic, Updates::Atomic, Updates::PerFile, Updates::InPlace][layout];
        let layout = Layout { root: &root, updates, mounts: &mounts, may_hard_link: layout > 0 };
        let empty = Files::default();
        let own_entries = if updates == Updates::Atomic { 2 } else { 0 };
        let mut before = (own_entries == 0).then_some(&empty);
        for (files, remembers) in &versions {
            prop_assert_eq!(layout.holds(files).unwrap(), before == Some(files));
            layout.write(files, before.filter(|_| *remembers)).unwrap();
            assert_holds(dir.path(), files);
            prop_assert!(layout.holds(files).unwrap());
            prop_assert_eq!(children(dir.path()).iter().filter(|path| path.file_name().unwrap().as_encoded_bytes().starts_with(b"..")).count(), own_entries);
            before = Some(files);
        }
    }
}
