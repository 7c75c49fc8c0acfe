//! The `polaris-agent` binary.

fn main() -> std::process::ExitCode {
    polaris_agent::main()
}
