//! Tests how signals affect a system call that the filter holds.

use crate::support::*;

as_root_and_as_user!(ctrl_c_interrupts_a_call_at_a_gate, a_check_deletes_files_under_a_fast_timer);

fn ctrl_c_interrupts_a_call_at_a_gate(world: &World) {
    world.write_config("roles/asks.toml", "files.ask_delete = ['notes.txt']");
    let python = "import os\nopen('/tmp/pid', 'w').write(str(os.getpid()))\ntry:\n    os.unlink('notes.txt')\nexcept KeyboardInterrupt:\n    print('stopped')";
    world.write("delete.py", python);
    world.add("work", &["--role", "asks"], "python3 delete.py");
    world.wait_for_gate("work");
    world.try_checkrein(&["shell", "work", "--", "sh", "-c", "kill -INT $(cat /tmp/pid)"]);
    assert_eq!(changed_paths(&world.wait("work")), [""; 0]);
    assert_contains(world.checkrein(&["log", "work"]), "stopped");
}

fn a_check_deletes_files_under_a_fast_timer(world: &World) {
    world.write(
        "delete.py",
        "import os, signal\nnames = [f'/tmp/{number}' for number in range(1000)]\nfor name in names: open(name, 'w').close()\n\
         signal.signal(signal.SIGALRM, lambda *_: None)\nsignal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)\n\
         for name in names: os.unlink(name)\nsignal.setitimer(signal.ITIMER_REAL, 0)",
    );
    assert_eq!(world.run("work", &["--check", "python3 delete.py"], "touch made")["verdict"], "verified");
}
