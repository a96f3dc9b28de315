fn main() -> std::process::ExitCode {
    snigate::cli::main()
}
