//! The header against the code that it is made from.

use expect_test::expect_file;

#[test]
fn the_header_is_what_cbindgen_makes() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src("src/lib.rs")
        .generate()
        .unwrap()
        .write(&mut header);
    expect_file!["../../include/kernelpack.h"].assert_eq(&String::from_utf8(header).unwrap());
}
