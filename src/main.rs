fn main() -> std::process::ExitCode {
    checkrein::main()
}
