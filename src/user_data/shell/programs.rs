//! The programs that start other programs, down to the kubelet.

use super::{run::Worlds, world::World};
use crate::user_data::{
    Reader,
    budget::Within,
    disks,
    formats::{self, bootstrap_sh, calculator, kubeadm, nodeadm, rancher},
    host::Host,
    kernel, kubelet, systemd,
    text::UNKNOWN,
};

const KUBELET_SERVICES: [&str; 6] = ["kubelet", "kubelet-eks", "k3s", "k3s-agent", "rke2-agent", "rke2-server"];

impl Reader {
    pub(super) fn start_program(&mut self, path: &str, arguments: &[String], world: World) -> Worlds {
        self.budget.descend()?;
        self.budget.spend_steps(arguments.len() / 4)?;
        let worlds = self.by_name(path, arguments, world);
        self.budget.ascend();
        worlds
    }

    fn by_name(&mut self, path: &str, arguments: &[String], mut world: World) -> Worlds {
        let name = path.rsplit('/').next().unwrap_or(path);
        match name {
            "sudo" | "env" | "exec" | "nohup" | "time" | "nice" | "timeout" | "stdbuf" => {
                return self.wrapped(arguments, world);
            }
            "sh" | "bash" => return self.shell(arguments, world),
            "systemctl" | "service" | "snap" => return self.start_services(arguments, world),
            bootstrap_sh::FINISH => bootstrap_sh::finish(&mut world.host, arguments, self)?,
            "nodeadm" if arguments.iter().any(|word| word == "init") => {
                self.budget.spend_on_words(arguments)?;
                let in_full = |word: &String| {
                    word.split_once("file://")
                        .map_or(word.clone(), |(flag, path)| format!("{flag}file://{}", world.path(path)))
                };
                let arguments: Vec<String> = arguments.iter().map(in_full).collect();
                nodeadm::init(&mut world.host, &arguments, self)?;
            }
            "kubeadm" => {
                let place = World { shell: world.shell.clone(), ..World::default() };
                kubeadm::run(&mut world.host, arguments, |path| place.path(path), self)?;
            }
            "reboot" => self.reboot(&mut world.host)?,
            "shutdown" if arguments.iter().any(|word| word == "-r") => self.reboot(&mut world.host)?,
            "sysctl" => kernel::sysctl(&mut world.host, arguments, self)?,
            "hugeadm" => kernel::hugeadm(&mut world.host, arguments, &mut self.budget)?,
            "grubby" => world.host.append(kernel::GRUB, &format!("\n{}", arguments.join(" ")), &mut self.budget)?,
            "mount" | "ln" | "mdadm" if !arguments.is_empty() => disks::run(&mut world.host, name, arguments, self)?,
            disks::SETUP_SCRIPT => disks::set_up_the_store(&mut world.host, arguments, &mut self.budget)?,
            calculator::NAME => {
                self.budget.spend_on_words(arguments)?;
                self.print(&calculator::answer(arguments), &mut world)?;
            }
            "k3s" | "rke2" => rancher::run(&mut world.host, name, arguments, self)?,
            "kubelet" if !arguments.iter().any(|word| word == "--version") => {
                kubelet::start(&mut world.host, arguments, self)?;
            }
            _ => return self.script_or_tool(path, arguments, world),
        }
        Ok(world.ending(Some(true)))
    }

    fn reboot(&mut self, host: &mut Host) -> Within<()> {
        kernel::boot(host, self)?;
        disks::mount_all(host, &mut self.budget)?;
        if host.kubelet.is_some() { formats::start_kubelet(host, self) } else { Ok(()) }
    }

    fn script_or_tool(&mut self, path: &str, arguments: &[String], world: World) -> Worlds {
        let on_path = || {
            ["/usr/local/bin", "/usr/bin"]
                .iter()
                .map(|directory| format!("{directory}/{path}"))
                .find(|path| world.read(path).is_some())
        };
        let file = if path.contains('/') { Some(world.path(path)) } else { on_path() };
        let script = file.as_ref().and_then(|file| world.read(file));
        // Other images keep bootstrap.sh elsewhere, or wrap it.
        let takes_eks_options = script.is_none() && arguments.iter().any(|word| word == "--kubelet-extra-args");
        let is_a_tool = ["echo", "printf", "logger"].contains(&path);
        if file.as_deref() == Some(bootstrap_sh::PATH) || (takes_eks_options && !is_a_tool) {
            self.mentions.follow(bootstrap_sh::PATH);
            let script = world.read(bootstrap_sh::PATH).unwrap_or_default();
            return self.run_process(&script, &bootstrap_sh::arguments_for_stand_in(arguments), world);
        }
        let installs_k3s =
            path.contains("install") && world.shell.exported.iter().any(|name| name.starts_with("INSTALL_K3S_"));
        match file.zip(script) {
            Some((file, script)) => {
                self.mentions.follow(&file);
                self.run_process(&script, arguments, world)
            }
            None if installs_k3s => self.run_process(rancher::K3S_INSTALLER, arguments, world),
            None => self.use_tool(path.rsplit('/').next().unwrap_or(path), arguments, world),
        }
    }

    fn run_process(&mut self, script: &str, arguments: &[String], world: World) -> Worlds {
        if script == UNKNOWN {
            return self.unknown_program("", arguments, world);
        }
        self.apart(world, |reader, world| {
            let shell = world.shell.for_child(arguments);
            reader.run_text(script, vec![World { shell, ..world }])
        })
    }

    /// `sudo -E A=1 command`, and its like.
    fn wrapped(&mut self, arguments: &[String], world: World) -> Worlds {
        world.pay(&mut self.budget)?;
        self.budget.spend_on_words(arguments)?;
        let is_own = |word: &&String| {
            word.starts_with(|c: char| c == '-' || c.is_ascii_digit()) || word.contains('=') || *word == "root"
        };
        let (own, command) = arguments.split_at(arguments.iter().take_while(is_own).count());
        self.apart(world, |reader, mut world| {
            for (name, value) in own.iter().filter_map(|word| word.split_once('=')) {
                world.shell.set(name, value);
                world.shell.exported.insert(name.into());
            }
            reader.call(command, world)
        })
    }

    fn shell(&mut self, arguments: &[String], mut world: World) -> Worlds {
        let is_last_option = |word: &String| word == "-" || word == "--";
        let count = arguments
            .iter()
            .take_while(|word| (word.starts_with('-') && !is_last_option(word)) || *word == "pipefail")
            .count();
        let (options, rest) = arguments.split_at(count);
        let rest = rest.split_first().filter(|(first, _)| is_last_option(first)).map_or(rest, |(_, rest)| rest);
        let has = |letter: char| options.iter().any(|option| !option.starts_with("--") && option.contains(letter));
        match rest {
            [script, after @ ..] if has('c') => self.run_process(script, after.get(1..).unwrap_or_default(), world),
            [file, after @ ..] if !has('s') => self.start_program(&world.path(file), after, world),
            _ => {
                let script = world.take_input();
                self.run_process(&script, rest, world)
            }
        }
    }

    fn start_services(&mut self, arguments: &[String], mut world: World) -> Worlds {
        let has = |verbs: &[&str]| arguments.iter().any(|word| verbs.contains(&word.as_str()));
        let restarts = has(&["restart", "try-restart", "reload-or-restart"]);
        let names_the_kubelet =
            arguments.iter().any(|word| KUBELET_SERVICES.contains(&word.trim_end_matches(".service")));
        if names_the_kubelet && (restarts || has(&["stop"])) {
            world.host.kubelet = None;
        }
        if !restarts && !has(&["start", "--now"]) {
            self.mentions.doubt(&arguments.join(" "));
            let is_a_question = arguments.iter().any(|word| word.starts_with("is-") || word == "status");
            return Ok(world.ending((!is_a_question).then_some(true)));
        }
        let mut worlds = world.ending(Some(true));
        for name in arguments.iter().map(|word| word.trim_end_matches(".service")) {
            worlds = self.go_on(worlds, |reader, world| reader.start_service(name, world))?;
        }
        Ok(worlds)
    }

    fn start_service(&mut self, name: &str, mut world: World) -> Worlds {
        world.pay(&mut self.budget)?;
        if KUBELET_SERVICES.contains(&name) && world.host.kubelet.is_some() {
            return Ok(vec![world]);
        }
        if name.rsplit_once('.').is_some_and(|(_, kind)| kind == "mount") {
            disks::start_unit(&mut world.host, name, &mut self.budget)?;
        }
        if ["systemd-sysctl", "procps"].contains(&name) {
            kernel::load_all(&mut world.host, self)?;
        }
        let service = systemd::service(&world.host, name, "", self)?;
        let is_the_kubelet = name == "kubelet" || (KUBELET_SERVICES.contains(&name) && service.commands.is_empty());
        let environment = service.environment.iter().map(|(name, value)| format!("{name}={value}"));
        let environment: Vec<String> = environment.collect();
        let mut commands = service.preparations.iter().chain(service.commands.iter().filter(|_| !is_the_kubelet));
        let mut worlds = commands.try_fold(vec![world], |worlds, command| {
            self.go_on(worlds, |reader, world| reader.wrapped(&[environment.as_slice(), command].concat(), world))
        })?;
        for world in worlds.iter_mut().filter(|_| is_the_kubelet) {
            formats::start_kubelet(&mut world.host, self)?;
        }
        Ok(worlds)
    }
}
