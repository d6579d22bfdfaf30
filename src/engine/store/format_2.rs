//! The migration from format 1 to format 2.
//!
//! It works on plain JSON and not on checkrein's types, so that later changes to those types cannot alter what it does.

use rusqlite::{Connection, params};
use serde_json::{Map, Value, json};

use crate::error::Result;

const SCHEMA: &str = "
    -- The values that change with every event or model call. They are kept apart so that the run's row is not rewritten.
    CREATE TABLE run_counters (
        run    INTEGER PRIMARY KEY REFERENCES runs,
        events INTEGER NOT NULL DEFAULT 0,
        head   TEXT NOT NULL,
        usage  TEXT NOT NULL DEFAULT 'null'
    );
    INSERT INTO run_counters
        SELECT key, events, head, coalesce(iif(json_valid(record), record -> 'usage', NULL), 'null') FROM runs;
    ALTER TABLE runs DROP COLUMN events;
    ALTER TABLE runs DROP COLUMN head;

    ALTER TABLE events ADD COLUMN kind TEXT;
    UPDATE events SET kind = body ->> 'kind' WHERE json_valid(body);

    -- One row for each apply, undo, commit to a branch or re-check. `request` holds its kind and options.
    CREATE TABLE operations (
        id             INTEGER PRIMARY KEY,
        run            INTEGER NOT NULL REFERENCES runs,
        request        TEXT NOT NULL,
        requested_at   TEXT NOT NULL,
        is_on_live_run INTEGER NOT NULL,
        log_level      TEXT,
        status         TEXT NOT NULL,
        finished_at    TEXT,
        refusal        TEXT,
        recheck        TEXT NOT NULL DEFAULT 'null'
    );
    CREATE INDEX operations_by_run ON operations (run);

    -- The blobs that each run's records name. Retention keeps a blob for as long as it has a row here.
    CREATE TABLE blob_refs (
        run    INTEGER NOT NULL REFERENCES runs,
        digest TEXT NOT NULL,
        PRIMARY KEY (run, digest)
    ) WITHOUT ROWID;
";

pub(super) fn migrate(connection: &Connection) -> Result<()> {
    connection.execute_batch(SCHEMA)?;
    // A record that is not a JSON object is left as it is, and reading that run reports the damage.
    let mut select = connection
        .prepare("SELECT key, record FROM runs WHERE iif(json_valid(record), json_type(record), '') = 'object'")?;
    let records: Vec<(i64, Value)> =
        select.query_map([], |row| Ok((row.get(0)?, super::from_json(row, 1)?)))?.collect::<rusqlite::Result<_>>()?;
    for (key, old) in records {
        connection.execute("UPDATE runs SET record = ? WHERE key = ?", params![split_record(&old).to_string(), key])?;
        insert_last_operation(connection, key, &old)?;
    }
    Ok(())
}

/// Turns format 1's flat record of a run into one with a lifecycle, an outcome and a change.
fn split_record(old: &Value) -> Value {
    let mut new = pick(old, &["task", "number", "started_at", "retry", "round", "is_pruned", "statement>report"]);
    new["start"] = pick(old, &["source", "commit", "built_on", "began_with", "carried", "recorded_from"]);
    new["observed"] = pick(
        old,
        &[
            "denials",
            "notes",
            "overlaps",
            "accepted>approved_paths",
            "services",
            "left_behind",
            "limited_by",
            "unfiltered>is_unfiltered",
            "proposals",
            "repeats_prevented",
            "act_ids>action_ids",
            "conversation",
            "unclean>pending_cleanups",
        ],
    );
    new["lifecycle"] = lifecycle(old);
    new["outcome"] = outcome(old);
    new["change"] = change(old);
    new
}

fn lifecycle(old: &Value) -> Value {
    let runner = pick(old, &["starts", "runner_pid>pid", "activity", "wait"]);
    match old["phase"].as_str() {
        Some("working") => {
            let agent = pick(old, &["agent_state>state", "silent_since", "published"]);
            json!({ "phase": "working", "runner": runner, "agent": agent })
        }
        Some("applying") => json!({ "phase": "operating", "runner": runner, "ended_at": old["ended_at"] }),
        Some("finished") => json!({ "phase": "finished", "ended_at": old["ended_at"] }),
        _ => json!({ "phase": old["phase"], "runner": runner }),
    }
}

fn outcome(old: &Value) -> Value {
    if old["ending"].is_null() {
        return json!({ "kind": "pending" });
    }
    // Format 1 had one reason. A rejection replaced the agent's reason with its own.
    let is_rejected = old["verdict"] == "rejected";
    let end = json!({
        "ending": old["ending"],
        "reason": if is_rejected { &old["statement"]["reason"] } else { &old["reason"] },
        "exit": old["exit"],
        "was_disturbed": old["disturbed"] == true,
        "must_be_redone": old["must_be_redone"] == true,
    });
    let inspection = pick(old, &["objections", "findings"]);
    let judgement = match old["verdict"].as_str() {
        None => return json!({ "kind": "ended", "end": end, "inspection": inspection }),
        Some("rejected") => json!({ "verdict": "rejected", "reason": old["reason"].as_str().unwrap_or("") }),
        Some("unchecked") => json!({ "verdict": "unchecked", "why": old["why_unchecked"] }),
        Some(verdict) => json!({ "verdict": verdict }),
    };
    json!({
        "kind": "judged",
        "end": end,
        "judgement": judgement,
        "inspection": inspection,
        "first_verdict": old["first_verdict"],
    })
}

fn change(old: &Value) -> Value {
    let mut change = pick(
        old,
        &[
            "size",
            "flags",
            "reviews",
            "edited",
            "steps",
            "unstorable",
            "has_kept_files",
            "decided_at",
            "forced>was_forced",
            "has_forced_step",
            "writes>completed_operations",
        ],
    );
    let mut branches = old["other_branches"].as_array().cloned().unwrap_or_else(Vec::new);
    if !old["branch"].is_null() {
        branches.push(old["branch"].clone());
    }
    change["branches"] = branches.into();
    if !old["order"].is_null() && old["stage"] != "confirmed" {
        // The flag belonged to the pending operation, which now has a row of its own.
        change["was_forced"] = false.into();
    }

    let hold = old["held_back"].as_str().map(|reason| json!({ "reason": reason, "git_marker": old["waits_for_git"] }));
    let is_partial = old["is_partial"] == true;
    change["state"] = match old["stage"].as_str() {
        None => json!({ "kind": "empty" }),
        Some(stage @ ("candidate" | "verified")) => json!({ "kind": stage, "hold": hold }),
        Some("applied") => json!({ "kind": "writing", "hold": hold }),
        Some("confirmed") if old["is_only_branched"] == true => json!({ "kind": "branched", "is_partial": is_partial }),
        Some("confirmed") => json!({ "kind": "applied", "is_partial": is_partial }),
        Some(stage) => json!({ "kind": stage }),
    };
    change
}

/// Format 1 kept only the pending operation of a run, or the refusal and check results of its last one.
fn insert_last_operation(connection: &Connection, run: i64, old: &Value) -> Result<()> {
    let refusal = old["apply_refusal"].as_str();
    let status = if !old["order"].is_null() {
        "pending"
    } else if refusal.is_some() {
        "refused"
    } else if !old["recheck"].is_null() {
        "done"
    } else {
        return Ok(());
    };
    // The operation's own times were not kept, so the run's latest time stands in for them.
    let time = ["decided_at", "ended_at", "started_at"].iter().find_map(|name| old[name].as_str());
    // Discarding a change cleared its refusal. A refusal that is still there came later, and must sort after it.
    let requested_at = time.and_then(|time| time.parse::<jiff::Timestamp>().ok()).unwrap_or_else(jiff::Timestamp::now);
    let requested_at =
        requested_at.saturating_add(jiff::SignedDuration::from_millis(1)).unwrap_or(requested_at).to_string();
    let finished_at = (status != "pending").then_some(&requested_at);
    connection.execute(
        "INSERT INTO operations (run, request, requested_at, is_on_live_run, status, finished_at, refusal, recheck)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            run,
            request(old).to_string(),
            requested_at,
            old["phase"] == "working",
            status,
            finished_at,
            refusal,
            old["recheck"].to_string()
        ],
    )?;
    Ok(())
}

fn request(old: &Value) -> Value {
    // Format 1 called the pending operation `order`.
    let order = &old["order"];
    let force = old["forced"] == true;
    if order == "undo" {
        json!({ "kind": "undo" })
    } else if order == "check" {
        json!({ "kind": "recheck" })
    } else if let Some(branch) = order.get("branch") {
        json!({ "kind": "branch", "selection": branch["part"], "name": branch["name"], "message": branch["message"], "force": force })
    } else if order["apply"]["is_automatic"] == true {
        json!({ "kind": "automatic-apply" })
    } else if order["apply"]["is_reapply"] == true {
        json!({ "kind": "reapply", "force": force })
    } else {
        let whole_change = json!({ "paths": [], "hunks": [] });
        json!({ "kind": "apply", "selection": order["apply"].get("part").unwrap_or(&whole_change), "force": force })
    }
}

/// Returns an object with those of the named fields that `old` has. `a>b` takes the field `a` and calls it `b`.
fn pick(old: &Value, fields: &[&str]) -> Value {
    let mut picked = Map::new();
    for field in fields {
        let (old_name, new_name) = field.split_once('>').unwrap_or((field, field));
        if let Some(value) = old.get(old_name) {
            picked.insert(new_name.into(), value.clone());
        }
    }
    picked.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::paths::Paths;
    use crate::domain::operation::OperationRequest;
    use crate::domain::run::{Ending, Phase, Run, RunKey, Stage, Verdict};
    use crate::engine::store::Store;
    use crate::workspace::blobs::BlobStore;

    const TIME: &str = "2026-01-01T00:00:00Z";

    /// Migrates a store with one run, whose record is that of a verified change in review with `fields` replaced.
    fn migrated(fields: Value) -> Run {
        let mut record = json!({
            "task": 1, "number": 1, "phase": "finished", "started_at": TIME, "ended_at": TIME, "ending": "done",
            "verdict": "verified", "stage": "verified", "order": null, "branch": null, "other_branches": [],
        });
        record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let directory = tempfile::tempdir().unwrap();
        let paths = Paths::under(directory.path()).unwrap();
        let old =
            Store { connection: Connection::open(paths.database()).unwrap(), blobs: BlobStore::new(paths.blobs()) };
        old.create_format(1).unwrap();
        old.execute("INSERT INTO tasks VALUES (1, '/p', 't', 'review', 0, '', '', '', '', '', '', '{}', '', 0)", [])
            .unwrap();
        old.execute("INSERT INTO runs VALUES (1, 1, 1, 0, 0, 't.1', ?)", [record.to_string()]).unwrap();
        drop(old);
        Store::open(&paths).unwrap().run(RunKey(1)).unwrap()
    }

    #[test]
    fn a_pending_request_of_format_1_becomes_a_pending_operation() {
        let part = json!({ "paths": [], "hunks": [] });
        let selection = Default::default;
        for (order, request) in [
            (json!("undo"), OperationRequest::Undo),
            (json!("check"), OperationRequest::Recheck),
            (json!({ "apply": { "part": part, "is_automatic": true } }), OperationRequest::AutomaticApply),
            (
                json!({ "apply": { "part": part, "is_automatic": false } }),
                OperationRequest::Apply { selection: selection(), force: true },
            ),
            (
                json!({ "apply": { "part": part, "is_automatic": false, "is_reapply": true } }),
                OperationRequest::Reapply { force: true },
            ),
            (
                json!({ "branch": { "part": part, "name": "fix", "message": null } }),
                OperationRequest::Branch {
                    selection: selection(),
                    name: "fix".into(),
                    message: None,
                    force: true,
                    keep_commits: None,
                },
            ),
        ] {
            let run = migrated(
                json!({ "phase": "applying", "stage": "applied", "order": order, "forced": true, "writes": 2 }),
            );
            assert_eq!(run.pending_operation_request(), Some(&request));
            assert_eq!(
                (run.phase(), run.stage(), run.completed_operations()),
                (Phase::Operating, Some(Stage::Applied), 2)
            );
        }
    }

    #[test]
    fn a_refusal_and_a_hold_survive() {
        let run = migrated(json!({
            "apply_refusal": "it conflicts", "recheck": { "checks": [] }, "held_back": "rebase", "waits_for_git": "/p/.git/x",
        }));
        assert_eq!((run.apply_refusal(), run.auto_apply_hold_reason()), (Some("it conflicts"), Some("rebase")));
        assert!(
            run.findings_before_write().is_some() && run.git_marker().is_some() && run.pending_operation().is_none()
        );

        let run = migrated(json!({ "stage": "discarded", "decided_at": TIME, "apply_refusal": "nothing to undo" }));
        assert_eq!(run.apply_refusal(), Some("nothing to undo"));
    }

    #[test]
    fn every_state_of_a_change_survives() {
        let run = migrated(json!({ "stage": "confirmed", "is_partial": true, "forced": true, "decided_at": TIME }));
        assert!(run.is_in_working_tree() && run.is_partial() && run.is_forced() && run.decided_at().is_some());
        assert!(migrated(json!({ "stage": "confirmed", "is_only_branched": true })).is_only_branched());
        for stage in [Stage::Candidate, Stage::Verified, Stage::Discarded, Stage::Undone] {
            assert_eq!(migrated(json!({ "stage": stage })).stage(), Some(stage));
        }
        assert_eq!(migrated(json!({ "stage": null })).stage(), None);
    }

    #[test]
    fn every_outcome_survives() {
        let run = migrated(json!({ "verdict": "rejected", "reason": "a check failed", "first_verdict": "verified" }));
        assert_eq!((run.reason(), run.verdict_before_edits()), (Some("a check failed"), Some(Verdict::Verified)));
        let run = migrated(json!({ "verdict": null, "ending": "lost", "reason": "it died", "must_be_redone": true }));
        assert_eq!((run.ending(), run.reason(), run.must_be_redone()), (Some(Ending::Lost), Some("it died"), true));
        let run = migrated(json!({
            "phase": "working", "verdict": null, "ending": null, "ended_at": null, "starts": 2, "agent_state": "waiting",
        }));
        assert_eq!((run.phase(), run.ending(), run.runner_starts()), (Phase::Working, None, 2));
        assert!(run.agent_state().is_some());
    }
}
