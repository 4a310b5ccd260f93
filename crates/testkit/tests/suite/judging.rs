//! The tools that judge a kernel can fail it.

use testkit::{Dtype, Placement, Poisoned, Values, client, compare, coverage, eighths};

#[test]
fn a_comparison_allows_one_rounding_and_no_more() {
    let agree = |expected: f64, found: f64, dtype| {
        compare(
            &Values::from_elem(vec![1], expected),
            &Values::from_elem(vec![1], found),
            dtype,
            0.0,
        )
        .is_ok()
    };
    assert!(agree(2049.0, 2048.0, Dtype::F16) && agree(f64::NAN, f64::NAN, Dtype::F32));
    assert!(!agree(2052.0, 2048.0, Dtype::F16) && !agree(2049.0, 2048.0, Dtype::F32));
    assert!(!agree(0.0, f64::NAN, Dtype::F32) && !agree(f64::INFINITY, 1e300, Dtype::F32));
}

#[test]
fn an_unwritten_output_fails() {
    let output = Poisoned::output(client(), &[2, 3], Dtype::F32, Placement::CHANNELS_FIRST);
    assert!(output.expect(&Values::zeros(vec![2, 3]), 1e9).is_err());
}

#[test]
fn a_write_into_a_gap_fails() {
    let values = eighths(&[2, 3], 0);
    let placed = Poisoned::input(
        client(),
        &values,
        Dtype::F32,
        Placement { gap: 1, ..Placement::CHANNELS_FIRST },
    );
    assert_eq!(placed.read().unwrap(), values);

    let length = placed.tensor.handle.size() as usize;
    client().write(&placed.tensor.handle, cubecl::bytes::Bytes::from_bytes_vec(vec![0; length]));
    assert_eq!(placed.read().unwrap_err().to_string(), "element 3 of the buffer was overwritten");
    assert!(placed.expect_untouched().is_err());
}

#[test]
fn the_summary_lists_what_did_not_run_apart() {
    let log = "conv\tcmma\tf32\tNOT exercised: no\nconv\tscalar\tf32\texercised\nconv\tscalar\tf32\texercised\n";
    let words: Vec<_> = coverage::summary(log).split_whitespace().map(String::from).collect();
    assert_eq!(words.join(" "), "exercised conv f32 scalar NOT exercised: no conv f32 cmma");
}
