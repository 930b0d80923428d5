//! The fuzz target builds, and holds for its seeds.

#[path = "../../fuzz/fuzz_targets/exercise.rs"]
mod target;

#[test]
fn the_fuzz_target_passes_its_seeds() {
    let seeds = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds")).unwrap();
    let seeds: Vec<_> = seeds.map(|seed| std::fs::read_to_string(seed.unwrap().path()).unwrap()).collect();
    assert!(!seeds.is_empty());
    seeds.iter().for_each(|seed| target::exercise(seed));
}
