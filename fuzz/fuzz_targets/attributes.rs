//! What is checked is in `exercise.rs`, which the ordinary tests also run on the seeds.
#![no_main]

mod exercise;

libfuzzer_sys::fuzz_target!(|text: &str| exercise::exercise(text));
