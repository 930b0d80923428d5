fn main() -> std::process::ExitCode {
    csi_projector::cli::main()
}
