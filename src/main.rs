fn main() -> std::process::ExitCode {
    asg_provider::run()
}
