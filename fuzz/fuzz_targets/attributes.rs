//! What is checked is in `exercise.rs`, which the ordinary tests also run on the seeds.
#![no_main]

mod exercise;

// libFuzzer's own hook would also abort on a panic that the driver catches.
libfuzzer_sys::fuzz_target!(init: csi_projector::panics::install_hook(), |text: &str| exercise::exercise(text));
