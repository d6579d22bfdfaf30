//! Tests `doctor`. Each faulty host is simulated in namespaces that the test makes, so the machine's settings never
//! change.

use crate::support::*;

/// A C program that holds a seccomp listener, as WSL2 and some sandboxes do, while it runs its arguments.
const LISTENER_HOLDER: &str = "#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct sock_fprog program = {1, &allow};
    int status;
    if (count < 2 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) return 99;
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program) < 0) return 99;
    if (fork() == 0) _exit(execvp(words[1], words + 1));
    wait(&status);
    return WEXITSTATUS(status);
}";

/// A script that imitates Ubuntu 24.04. AppArmor's setting is on, and a user namespace is refused because the user has
/// no mapping.
const LIKE_UBUNTU: &str = "mount -t tmpfs none /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns; exec unshare --user \"$@\"";

/// Returns one check from the report of `doctor`.
fn find_check<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
}

fn a_working_host_passes_every_check(world: &World) {
    let report = world.json(&["doctor"]);
    assert_eq!((&report["ok"], &report["scheduler_pid"]), (&json!(true), &Value::Null));
    for name in ["config", "store", "terminal", "namespaces", "mounts", "overlay", "filter", "network", "limits", "git"]
    {
        assert_eq!(
            (&find_check(&report, name)["ok"], &find_check(&report, name)["fix"]),
            (&json!(true), &Value::Null),
            "{report:#}"
        );
    }
    world.add("busy", &[], HOLD_AT_GATE);
    world.wait_for_gate("busy");
    assert_eq!(
        world.json(&["doctor"])["scheduler_pid"],
        processes_with(&format!("__scheduler\0{}", world.root.display()))[0].0
    );
    world.write_config("config.toml", "[queue]\nslot = 1");
    let output = world.try_checkrein(&["doctor"]);
    assert!(
        output.code == 3
            && output.stdout.contains("config.toml:2")
            && output.stdout.contains("did you mean \"slots\"?"),
        "{output:?}"
    );
}

fn with_no_listener_to_be_had_runs_are_refused_until_config_opts_out(world: &World) {
    world.write("../holder.c", LISTENER_HOLDER);
    world.shell("cc -o ../holder ../holder.c");
    let holder = world.project.join("../holder");
    let held = |arguments: &[&str]| World::output_of(world.command(&holder).arg(&world.program).args(arguments));
    let refused = held(&["run", "--", "touch", "ran.txt"]);
    assert_eq!((refused.code, world.json(&["list"])), (3, json!([])));
    for part in ["already has a seccomp listener", "filter = \"optional\" under [sandbox]"] {
        assert_contains(&refused.stderr, part);
    }
    let report = |code: i32| {
        let output = held(&["doctor", "--json"]);
        assert_eq!(output.code, code, "{output:?}");
        serde_json::from_str::<Value>(&output.stdout).unwrap()
    };
    assert_contains(text(&find_check(&report(3), "filter")["fix"]), "filter = \"optional\"");

    world.write_config("config.toml", "[sandbox]\nfilter = 'optional'");
    assert_eq!(find_check(&report(0), "filter")["ok"], false);
    let holder = holder.to_str().unwrap();
    let program = world.program.to_str().unwrap();
    let agent = "echo x > notes.txt; echo started; read -r go";
    let mut run = Terminal::start(
        world,
        &[holder, program, "run", "--id", "bare", "--role", "reviewer", "--", "sh", "-c", agent],
    );
    run.see("\nstarted");
    Terminal::checkrein(world, &[]).see("NO FILTER").see("started").press("i\r").see("rejected");
    assert_eq!(run.see("WITHOUT THE FILTER").exit_code(), 1);
    let run = world.latest_run("bare");
    assert_contains(text(&run["reason"]), "notes.txt, against files.write");
    assert_eq!(run["filtered"], false);
}

fn under_apparmor_the_profile_is_shown_and_installed_only_after_approval(world: &World) {
    world.write("../../bin/sudo", "#!/bin/sh\n{ echo \"sudo $*\"; cat; } >> ~/sudo.log\n");
    world.shell("chmod +x ~/bin/sudo; touch ~/sudo.log");
    let program = world.program.to_str().unwrap();
    let ubuntu_command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", LIKE_UBUNTU, "sh", program];
    let on_ubuntu = |arguments: &[&str]| Terminal::start(world, &[&ubuntu_command[..], arguments].concat());

    let output =
        World::output_of(world.command(ubuntu_command[0]).args(&ubuntu_command[1..]).args(["doctor", "--json"]));
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!((output.code, &report["ok"]), (3, &json!(false)));
    assert_contains(
        text(&find_check(&report, "namespaces")["fix"]),
        &format!("\"{program}\" flags=(unconfined) {{\n  userns,\n}}"),
    );

    for arguments in [&["doctor", "--fix"][..], &["run", "--", "true"], &["demo"]] {
        let mut terminal = on_ubuntu(arguments);
        assert_eq!(terminal.see("userns,").see("Install it, with sudo? [y/N]").press("\r").exit_code(), 3);
    }
    assert_eq!(world.read("../../sudo.log"), "");
    on_ubuntu(&["doctor", "--fix"]).see("[y/N]").press("y\r").exit_code();
    let log = world.read("../../sudo.log");
    assert!(log.starts_with("sudo tee /etc/apparmor.d/checkrein-"), "{log}");
    assert_contains(log, "  userns,\n}\nsudo apparmor_parser -r /etc/apparmor.d/checkrein-");
}

as_root_and_as_user!(
    a_working_host_passes_every_check,
    with_no_listener_to_be_had_runs_are_refused_until_config_opts_out,
    under_apparmor_the_profile_is_shown_and_installed_only_after_approval,
);
