//! Compiles `proto/` without protoc, and lays out the release binary.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
};

use prost::Message;

/// The files that declare services. They import the rest.
const ROOTS: [&str; 5] =
    ["naming.proto", "heartbeat.proto", "config.proto", "limiter.proto", "hints.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    compile_protos(&out)?;
    // mold and gold cannot read the script, so a linker of the user's choice gets none.
    let is_usual_linker = env::var_os("RUSTC_LINKER").is_none()
        && !env::var("CARGO_ENCODED_RUSTFLAGS")?.contains("-ld");
    if is_usual_linker
        && env::var("PROFILE")? == "release"
        && env::var("CARGO_CFG_TARGET_OS")? == "linux"
    {
        gather_hot_functions(&out)?;
    }
    Ok(())
}

/// Puts the functions that usually run side by side, so that the rest need not be in memory.
/// `benches/hot_functions.py` writes the list. An outdated one costs memory, and nothing else.
fn gather_hot_functions(out: &Path) -> Result<(), Box<dyn Error>> {
    // `_R` begins the names of the standard library.
    let stems = include_str!("link/hot-functions.txt").lines().chain(["_R", "main"]);
    // With a wildcard before the name, GNU ld takes many minutes.
    let sections: String =
        stems.map(|stem| format!("*(.text.{stem}*) *(.text.unlikely.{stem}*)\n")).collect();
    let script = out.join("hot.ld");
    fs::write(
        &script,
        format!("SECTIONS {{ .text.hot : {{\n{sections}}} }} INSERT BEFORE .text;"),
    )?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    Ok(())
}

fn compile_protos(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::Compiler::new(["proto"])?
        .include_imports(true)
        .include_source_info(false)
        .open_files(ROOTS)?
        .file_descriptor_set();
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;

    let mut config = tonic_prost_build::Config::new();
    // Sorted maps give equal messages equal bytes.
    config.btree_map(["."]).enable_type_names().type_name_domain(["."], "type.googleapis.com");
    tonic_prost_build::configure()
        .build_transport(false)
        .compile_fds_with_config(descriptors, config)?;
    Ok(())
}
