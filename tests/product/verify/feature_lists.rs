//! Tests that feature lists in the shapes of other tools are read as they are meant, or refused with the cause.

use crate::support::*;

as_root_and_as_user!(
    each_shape_gives_the_same_features,
    a_list_that_could_be_misread_is_refused_with_the_cause,
    a_list_is_worked_in_its_own_words_and_order,
    a_retry_keeps_the_layout_and_comments_of_an_edited_list,
);

/// Runs one round that builds nothing. Returns each feature's description, whether it passes and whether it is next.
fn features_as_read(world: &World, id: &str, list: impl AsRef<[u8]>) -> Value {
    world.write("list.json", list);
    world.add_file(id, "features = 'list.json'\nbudget.rounds = 1", "true");
    world.wait(id);
    let features = world.json(&["show", id])["features"].as_array().unwrap().clone();
    features.iter().map(|feature| json!([feature["description"], feature["passes"], feature["active"]])).collect()
}

fn each_shape_gives_the_same_features(world: &World) {
    let commented =
        "// The plan\r\n[{\"description\": \"Café\", \"passes\": true,}, /* next */ {\"description\": \"Tea\"},]";
    let lists = [
        r#"{"project": "shop", "userStories": [{"id": "US-1", "title": "Café", "passes": true}, {"id": "US-2", "title": "Tea", "passes": false}]}"#,
        r#"{"master": {"tasks": [{"id": 1, "title": "Café", "status": "done"}, {"id": 2, "title": "Milk", "status": "cancelled"},
            {"id": 3, "title": "Tea", "status": "in-progress", "dependencies": [1, 2, "kettle"]}], "metadata": {}}}"#,
        r#"{"features": [{"name": "Café", "Status": "Passing"}, {"name": "Tea", "Status": "Not Started"}], "tasks": []}"#,
        r#"{"items": [{"task": "Café", "isDone": true}, {"task": "Milk", "skip": true}, {"task": "Tea", "isDone": false}]}"#,
        r#"[{"description": "Café", "passes": true, "status": "hecho"}, {"description": "Tea", "passes": false, "done": true}]"#,
        commented,
    ];
    let wide = format!("\u{feff}{commented}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (number, list) in lists.map(Vec::from).into_iter().chain([wide]).enumerate() {
        let features = features_as_read(world, &format!("shape-{number}"), list);
        assert_eq!(features, json!([["Café", true, false], ["Tea", false, true]]), "list {number}");
    }
}

fn a_list_that_could_be_misread_is_refused_with_the_cause(world: &World) {
    for (list, cause) in [
        (r#"[{"title": "A", "status": "hecho"}]"#, r#"number 1, whose status is "hecho", which is not a known word"#),
        (r#"[{"title": "A", "implemented": true, "verified": false}]"#, r#""implemented" and "verified" disagree"#),
        (r#"[{"title": "A", "completed": "2026-01-05"}]"#, "whose completed is neither true nor false"),
        (r#"[{"title": "A", "result": "passed"}]"#, r#"whose "result" is "passed""#),
        (r#"[{"name": "Cart", "features": [{"title": "A", "passes": true}]}]"#, "the list must be flat"),
        (r#"{"main": {"tasks": []}, "next": {"tasks": []}}"#, "several lists (main.tasks, next.tasks)"),
        (r#"{"phases": [{"tasks": []}]}"#, "no array of features under any of the keys features, userStories"),
        (r#"{"features": {"a": {"title": "A"}}}"#, "no array of features"),
        (r#"[{"title": "A", "dependsOn": ["B"]}, {"title": "B", "depends_on": [1]}]"#, "could never be built: 1, 2"),
        (r#"[{"title": "A", "status": "deferred"}]"#, "only features that are cancelled or deferred"),
        (r#"[{"title": "A", "priority": "must"}]"#, "or one of critical, high, medium, low"),
        (r#"[{"id": 1, "title": "A"}, {"id": "1", "title": "B"}]"#, "two features with the id 1"),
        ("{\"title\": \"A\"}\n{\"title\": \"B\"}", "line 2"),
        ("- [ ] A", "is a Markdown checklist"),
        ("", "is empty"),
    ] {
        world.write("list.json", list);
        assert_contains(world.expect_failure(2, &["add", "--features", "list.json", "--", "true"]), cause);
    }
    assert_eq!(world.json(&["list"]), json!([]));
}

/// A list with one feature to a line, in which the more urgent feature depends on the other.
const LIST: &str = r#"{"tasks": [
  // The till comes first.
  {"id": 1, "title": "Till", "priority": "high", "dependencies": [2], "check": "test -e 1.built", "status": "failing"},
  {"id": 2, "title": "Shelf", "priority": "low", "acceptance": ["Is level", "Holds tins"], "check": "test -e 2.built", "status": "failing"},
]}"#;

/// A shell function that gives the round's feature a status, and reports.
const SET_STATUS: &str = r#"set_status() {
    sed -i "/\"id\": $CHECKREIN_FEATURE,/s/failing/$1/" list.json; checkrein agent report done --summary Built --next More
}"#;

fn a_list_is_worked_in_its_own_words_and_order(world: &World) {
    world.append_config("[queue]\nbackoff = '1ms'");
    world.write("list.json", LIST);
    let work = "case $CHECKREIN_RUN in *.1) set_status cancelled;; *.2) set_status passing;;
        *) checkrein agent brief; touch $CHECKREIN_FEATURE.built; set_status passing;; esac";
    world.add_file("long", "features = 'list.json'", &format!("{SET_STATUS}\n{work}"));
    world.wait("long");

    let runs = world.json(&["show", "long"])["runs"].as_array().unwrap().clone();
    let rounds: Value = runs.iter().map(|run| json!([run["round"]["feature"], run["verdict"]])).collect();
    assert_eq!(rounds, json!([["2", "rejected"], ["2", "rejected"], ["2", "verified"], ["1", "verified"]]));
    assert_contains(text(&runs[0]["reason"]), "deleted the feature 2");
    assert_contains(text(&runs[1]["reason"]), "feature 2");
    for part in ["- Holds tins", "`status` to \"passing\""] {
        assert_contains(world.checkrein(&["log", "long.3"]), part);
    }
    world.checkrein(&["apply", "long"]);
    assert_eq!(world.read("list.json"), LIST.replace("failing", "passing"));
}

fn a_retry_keeps_the_layout_and_comments_of_an_edited_list(world: &World) {
    world.write("list.json", LIST);
    let work = format!("{SET_STATUS}\ntouch $CHECKREIN_FEATURE.built; set_status passing");
    world.add_file("long", "features = 'list.json'\nbudget.rounds = 1", &work);
    assert_eq!(world.wait("long")["round"]["feature"], "2");
    let edited = LIST.replace("\"Till\"", "\"Cash desk\"");
    world.write("list.json", &edited);
    world.checkrein(&["retry", "long"]);
    assert_eq!((&world.wait("long")["round"]["feature"], world.state_of("long")), (&json!("1"), json!("review")));
    world.checkrein(&["apply", "long"]);
    assert_eq!(world.read("list.json"), edited.replace("failing", "passing"));
}
