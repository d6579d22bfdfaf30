//! Tests the Jobs that checkrein creates, from a pending pod to the clean-up.

use rustix::process::Signal;

use crate::installed::Agent;
use crate::support::cluster::ClusterWorker;
use crate::support::worker::assert_whole_task_works;
use crate::support::*;

as_root_and_as_user!(
    a_task_is_gated_verified_applied_and_audited,
    a_real_agent_works_without_its_key,
    twenty_tasks_finish_although_a_pod_is_deleted,
    a_pending_pod_says_why,
    no_job_outlasts_a_kill_or_a_crash,
);

const ON: [&str; 2] = ["--on", "box"];

fn a_task_is_gated_verified_applied_and_audited(world: &World) {
    let mut cluster = ClusterWorker::start(world, "");
    assert_whole_task_works(world, "/home/agent");

    // Without checkrein in the image, it is copied into the pod.
    cluster.pod["spec"]["containers"][0]["volumeMounts"].as_array_mut().unwrap().pop();
    cluster.save_template(&cluster.pod);
    assert_contains(world.checkrein(&["doctor", "--on", "box"]), "Tasks can run on box.");
    cluster.wait_until_no_job_is_left();
}

fn a_real_agent_works_without_its_key(world: &World) {
    let agent = Agent::install(world, "claude");
    let mut cluster = ClusterWorker::start(world, "");
    cluster.mount(&std::env::var("CHECKREIN_TEST_AGENTS").unwrap(), "/agents");
    let path = "/agents/bin:/agents/claude/node_modules/.bin:/opt/bin:/usr/bin";
    cluster.pod["spec"]["containers"][0]["env"] = json!([{ "name": "PATH", "value": path }]);
    cluster.save_template(&cluster.pod);
    agent.work_on_worker(world, || {
        let pod = cluster.pod_of("work");
        // The second text shows that the search reaches the agent's files.
        let search = "grep -rlsaF -D skip -- \"$0\" /checkrein /home /tmp /proc/[0-9]*/environ; true";
        let find = |wanted: &str| cluster.kubectl(&["exec", &pod, "--", "sh", "-c", search, wanted]);
        assert_eq!(find(KEY), "");
        assert_contains(find("ANTHROPIC_BASE_URL"), "/seen");
        assert!(!cluster.kubectl(&["get", "jobs,pods", "--output", "json"]).contains(KEY));
    });
    cluster.wait_until_no_job_is_left();
}

fn twenty_tasks_finish_although_a_pod_is_deleted(world: &World) {
    let cluster = ClusterWorker::start(world, "slots = 20\n[queue]\nbackoff = '1ms'");
    let ids: Vec<_> = (1..=20).map(|number| format!("task-{number}")).collect();
    for id in &ids {
        let check = format!("test -s {id}.txt");
        let script = format!("echo $CHECKREIN_RUN >> {id}.txt; {HOLD_AT_GATE}");
        world.add(id, &["--on", "box", "--check", &check], &script);
    }
    ids.iter().for_each(|id| drop(world.wait_for_gate(id)));
    let jobs = cluster.list("jobs");
    let job = &jobs[0]["spec"];
    assert_eq!((jobs.len(), &job["backoffLimit"], &job["activeDeadlineSeconds"]), (20, &json!(0), &json!(86_400)));
    assert!(job["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"].is_string(), "{job:#}");

    assert_contains(world.checkrein(&["diff", "task-7"]), "+task-7.1");
    cluster.kubectl(&["delete", "pod", &cluster.pod_of("task-7")]);
    eventually(|| ensure(world.latest_run("task-7")["id"] == "task-7.2", world.checkrein(&["show", "task-7"])));
    ids.iter().for_each(|id| world.approve_next_gate(id));
    for id in &ids {
        let run = world.wait(id);
        assert_eq!(run["verdict"], "verified", "{run:#}");
    }
    let lost = &world.json(&["show", "task-7"])["runs"][0];
    assert_eq!(lost["ending"], "lost");
    assert_contains(text(&lost["reason"]), "pod");
    assert_contains(world.checkrein(&["diff", "task-7"]), "+task-7.1\n+task-7.2\n");
    cluster.wait_until_no_job_is_left();
    world.checkrein(&["audit"]);
}

fn a_pending_pod_says_why(world: &World) {
    let cluster = ClusterWorker::start(world, "");
    let mut choosy = cluster.pod.clone();
    choosy["spec"]["nodeSelector"] = json!({ "disk": "none" });
    cluster.save_template(&choosy);
    world.add("choosy", &ON, "true");
    world.wait_until_waiting_for("choosy", "didn't match Pod's node affinity/selector");
    Terminal::checkrein(world, &[]).see("Unschedulable");
    world.checkrein(&["kill", "choosy"]);
    assert_eq!(world.wait("choosy")["ending"], "killed");
    cluster.wait_until_no_job_is_left();

    cluster.save_template(&cluster.pod);
    cluster.kubectl(&["create", "quota", "none", "--hard", "pods=0"]);
    eventually(|| ensure(cluster.list("quota")[0]["status"]["used"].is_object(), "the quota to take effect"));
    world.add("patient", &ON, "true");
    world.wait_until_waiting_for("patient", "exceeded quota");
    cluster.kubectl(&["delete", "quota", "none"]);
    assert_eq!(world.wait("patient")["ending"], "done");

    // A pod without the security settings cannot hold a sandbox.
    let mut plain = cluster.pod.clone();
    plain["spec"]["containers"][0]["securityContext"]["privileged"] = json!(false);
    cluster.save_template(&plain);
    assert_contains(text(&world.run("plain", &ON, "true")["reason"]), "docs/workers.md");

    // The API server must accept the built-in template, although this node cannot run it.
    world.write_config("pod.yaml", include_str!("../../deploy/kubernetes/pod.yaml"));
    assert_contains(text(&world.run("built-in", &ON, "true")["reason"]), "does not support user namespaces");
    cluster.wait_until_no_job_is_left();
}

fn no_job_outlasts_a_kill_or_a_crash(world: &World) {
    let cluster = ClusterWorker::start(world, "[queue]\nbackoff = '1ms'");
    let marker = format!("sleep\0{}", world.marker());
    world.add("sleeper", &ON, &format!("exec sleep {}", world.marker()));
    let first = eventually(|| processes_with(&marker).pop().ok_or("the sleep".into())).0;
    world.signal_runner("sleeper", Signal::KILL);
    eventually(|| {
        let sleepers = processes_with(&marker);
        assert!(sleepers.iter().filter(|(_, state)| *state == 'S').count() <= 1, "it runs twice");
        ensure(sleepers.len() == 1 && sleepers[0].0 != first, "the second run")
    });

    // This Job is from a run that has no runner any more.
    let mut orphan = cluster.list("jobs").pop().unwrap();
    let owner = orphan["metadata"]["labels"]["checkrein/owner"].clone();
    orphan["metadata"] = json!({ "name": "orphan", "labels": { "checkrein/owner": owner, "checkrein/run": "999" } });
    orphan["spec"] = json!({ "template": { "spec": orphan["spec"]["template"]["spec"] } });
    orphan["status"].take();
    world.write(world.root.join("orphan.json"), orphan.to_string());
    cluster.kubectl(&["create", "--filename", world.root.join("orphan.json").to_str().unwrap()]);

    assert_contains(world.checkrein(&["kill", "--all"]), "killed 1 run");
    assert_eq!(processes_with(&marker), []);
    cluster.wait_until_no_job_is_left();
}
