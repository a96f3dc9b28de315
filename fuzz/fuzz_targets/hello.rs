//! However the bytes are cut, the scanner reaches the verdict that it reaches on the whole.
#![no_main]

use snigate::wire::hello::{Hello, HelloScanner};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&step, wire)) = input.split_first() else { return };
    let whole = HelloScanner::default().scan(wire);

    let mut scanner = HelloScanner::default();
    let ends = (0..wire.len()).step_by(usize::from(step) + 1).chain([wire.len()]);
    let cut = ends.map(|end| scanner.scan(&wire[..end])).find(|verdict| *verdict != Hello::NeedMore);

    match (cut.unwrap_or(Hello::NeedMore), whole) {
        // More bytes may give a better hint.
        (Hello::Rejected(cut), Hello::Rejected(whole)) => {
            assert_eq!(cut.reason, whole.reason);
            assert!(!whole.problem.to_string().contains(char::is_control));
        }
        (cut, whole) => assert_eq!(cut, whole),
    }
});
