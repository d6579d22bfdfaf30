//! Tests that masking changes only the evidence, and never a value that checkrein acts on.

use crate::support::*;

as_root_and_as_user!(names_that_look_like_tokens_reach_git_and_the_agent_whole, an_answer_reaches_the_agent_whole);

fn names_that_look_like_tokens_reach_git_and_the_agent_whole(world: &World) {
    // The second name has the shape of a real token, so the evidence masks it.
    for (id, name) in [("word", "flask-admin-permissions-page"), ("token", "sk-admin-permissions-page-layout")] {
        let branch = format!("fix/{name}");
        let path = format!("docs/{name}.md");
        let message = format!("Fix {name}");
        world.run(id, &[], &format!("mkdir -p docs; checkrein agent brief > {path}; touch other"));
        world.checkrein(&["retry", id, "--message", &message]);
        world.wait(id);
        world.checkrein(&["apply", id, &path, "--branch", &branch, "--message", &message]);
        assert_eq!(
            world.shell(&format!("git log -1 --format=%s --name-only {branch}")),
            format!("{message}\n\n{path}\n")
        );
        assert_eq!(world.latest_run(id)["branch"]["name"], branch);

        world.checkrein(&["apply", id, &path]);
        assert_contains(world.read(&path), &message);
        world.checkrein(&["audit"]);
        world.checkrein(&["undo", id]);
        assert_eq!(world.checkrein(&["events", id, "--json"]).contains("[masked]"), id == "token");
    }
}

fn an_answer_reaches_the_agent_whole(world: &World) {
    let answer = "Use postgres://app:local-password@localhost/shop";
    world.add("work", &[], "checkrein agent ask 'Which database?' > answer");
    world.checkrein(&["answer", &world.wait_for_gate("work").0, answer]);
    world.wait("work");
    world.checkrein(&["apply", "work"]);
    assert_eq!(world.read("answer").trim(), answer);
    assert!(!world.checkrein(&["events", "work", "--json"]).contains("local-password"));
}
