//! Tests what the store keeps about operations, model calls and blobs.

use rusqlite::Connection;

use crate::support::*;

as_root_and_as_user!(
    each_operation_has_a_row_with_its_own_options_and_result,
    a_model_call_does_not_rewrite_the_run,
    no_query_depends_on_the_order_of_an_events_fields,
);

fn open_store(world: &World) -> Connection {
    let store = Connection::open(world.state.join("checkrein.db")).unwrap();
    store.busy_timeout(std::time::Duration::from_secs(30)).unwrap();
    store
}

/// Runs a query that selects one JSON text, and parses it.
fn query(store: &Connection, sql: &str) -> Value {
    serde_json::from_str(&store.query_row(sql, [], |row| row.get::<_, String>(0)).unwrap()).unwrap()
}

fn each_operation_has_a_row_with_its_own_options_and_result(world: &World) {
    world.shell("git init -q; git add -A; git -c user.name=a -c user.email=a@b commit -qm first --allow-empty");
    world.shell("git config user.name a; git config user.email a@b");
    world.run("work", &["--check", "test ! -e obstacle"], "echo one > made");
    world.write("obstacle", "");
    world.expect_failure(1, &["apply", "work"]);
    world.checkrein(&["apply", "work", "--force"]);
    world.checkrein(&["undo", "work"]);
    world.shell("rm obstacle");
    world.checkrein(&["apply", "work", "--branch", "topic"]);
    world.shell("EDITOR='sed -i s/one/two/' $CHECKREIN edit work made");

    let rows = query(
        &open_store(world),
        "SELECT json_group_array(json_array(request ->> 'kind', request -> 'force', request ->> 'name', status,
                refusal IS NOT NULL, recheck ->> '$.checks[0].exit_code')) FROM (SELECT * FROM operations ORDER BY id)",
    );
    assert_eq!(
        rows,
        json!([
            ["apply", false, null, "refused", 1, 1],
            ["apply", true, null, "done", 0, null],
            ["undo", null, null, "done", 0, null],
            ["branch", false, "topic", "done", 0, null],
            ["recheck", null, null, "done", 0, null],
        ])
    );
}

fn a_model_call_does_not_rewrite_the_run(world: &World) {
    let _model = crate::agents::gateway::with_keys(world);
    world.checkrein(&["list"]);
    let store = open_store(world);
    store
        .execute_batch(
            "CREATE TABLE rewrites (run);
             CREATE TRIGGER count_rewrites AFTER UPDATE ON runs BEGIN INSERT INTO rewrites VALUES (new.key); END",
        )
        .unwrap();
    let call = |number: usize| {
        let mut body = crate::agents::fake_agent::message("gpt-4o", false);
        body["messages"][0]["content"] = format!("Question {number}").into();
        crate::agents::fake_agent::post("/v1/chat/completions", &body)
    };
    let calls: Vec<String> = (0..40).map(call).collect();
    let run = world.run("work", &["--provider", "openai"], &calls.join("\n"));
    assert_eq!(run["usage"]["model_calls"], 40);
    let rewrites = query(&store, "SELECT count(*) || '' FROM rewrites");
    assert!(rewrites.as_u64().unwrap() < 25, "{rewrites} rewrites");
}

fn no_query_depends_on_the_order_of_an_events_fields(world: &World) {
    world.shell("git init -q; git config user.name a; git config user.email a@b; git add -A; git commit -qm first --allow-empty");
    world.run("work", &["--check", "echo precious"], "touch made; git add made; git commit -qm 'Add the file'");
    let move_kind_to_the_end =
        "UPDATE events SET body = json_set(json_remove(body, '$.kind'), '$.kind', body ->> 'kind')";
    open_store(world).execute_batch(move_kind_to_the_end).unwrap();

    world.shell(&format!("find {}/blobs -type f -exec touch -d '1 day ago' {{}} +", world.state.display()));
    world.checkrein(&["gc"]);
    assert_eq!(world.latest_run("work")["checks"][0]["output"], "precious\n");
    world.checkrein(&["apply", "work", "--branch", "topic"]);
    assert_eq!(world.shell("git log -1 --format=%s topic"), "Add the file\n");
}
