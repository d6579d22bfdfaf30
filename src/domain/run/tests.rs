//! Tests of a run's transitions, and functions that build runs for other tests.

use jiff::{Timestamp, ToSpan};

use super::*;
use crate::domain::agent::attention::{AgentState, WaitReason};
use crate::domain::operation::{OperationRequest, OperationStatus};
use crate::domain::review::{Branch, ChangeSelection};

const ONE_FILE: ChangeSize = ChangeSize { files: 1, lines_added: 1, lines_removed: 0 };

fn minute(number: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + number.minutes()
}

pub fn working() -> Run {
    let mut run = Run::default();
    run.start_working();
    run
}

/// Returns a finished run that has no change and no verdict.
pub fn ended(end: RunEnd) -> Run {
    let mut run = working();
    run.end_work(end, ChangeSummary::default(), minute(1));
    run.finish(minute(1));
    run
}

/// Returns a finished run with the given verdict. With `has_change`, its change is in review.
pub fn judged(verdict: Verdict, has_change: bool) -> Run {
    let size = if has_change { ONE_FILE } else { ChangeSize::default() };
    let judgement = match verdict {
        Verdict::Verified => Judgement::Verified,
        Verdict::Rejected => Judgement::Rejected { reason: "a check failed".into() },
        Verdict::Unchecked => Judgement::Unchecked { why: None },
    };
    let mut run = working();
    run.end_work(RunEnd::new(Ending::Done, None), ChangeSummary { size, ..Default::default() }, minute(1));
    run.record_verdict(judgement, Inspection::default());
    run.finish(minute(1));
    run
}

fn begin(run: &mut Run, request: OperationRequest) {
    run.begin_operation(Operation {
        id: Default::default(),
        request,
        requested_at: minute(2),
        is_on_live_run: run.is_live(),
        log_level: None,
        status: OperationStatus::Pending,
        recheck: None,
    });
}

fn apply(force: bool) -> OperationRequest {
    OperationRequest::Apply { selection: ChangeSelection::default(), force }
}

fn branch(name: &str, commit: &str) -> Branch {
    Branch {
        name: name.into(),
        commit: commit.into(),
        made_at: minute(2),
        onto: "base".into(),
        change: Digest::of(b""),
        commits: 0,
        pushed_to: None,
        pull_request: None,
        signed_copies: Default::default(),
    }
}

#[test]
fn the_data_of_a_phase_ends_with_that_phase() {
    let mut run = Run::default();
    run.count_runner_start();
    run.set_runner_pid(7);
    run.set_agent_state(AgentState::Waiting);
    assert_eq!(run.agent_state(), None);

    run.start_working();
    run.set_agent_state(AgentState::Waiting);
    run.set_silent_since(Some(minute(0)));
    run.set_published(vec![PublishedPort { port: 80, host_port: 8080 }]);
    assert_eq!(run.waits_for().unwrap().description, "your input");
    run.set_wait(Some(WaitReason { description: "a key".into(), needs_user: true }));
    assert_eq!(run.waits_for().unwrap().description, "a key");

    run.end_work(RunEnd::new(Ending::Done, None), ChangeSummary::default(), minute(1));
    assert_eq!((run.phase(), run.runner_pid(), run.runner_starts()), (Phase::Checking, Some(7), 1));
    assert!(run.waits_for().is_none() && run.silent_since().is_none() && run.published_ports().is_empty());

    run.finish(minute(2));
    run.start_working();
    run.set_activity(Some("merging".into()));
    assert_eq!((run.phase(), run.runner_pid(), run.activity()), (Phase::Finished, None, None));
}

#[test]
fn an_operation_gives_a_finished_run_a_new_job_and_keeps_its_end_time() {
    let mut run = judged(Verdict::Verified, true);
    begin(&mut run, apply(false));
    assert_eq!((run.phase(), run.runner_starts()), (Phase::Operating, 0));
    run.mark_written();
    assert_eq!(run.stage(), Some(Stage::Applied));
    run.mark_applied(false, minute(3));
    run.complete_operation(minute(3));
    run.complete_operation(minute(4));
    run.finish(minute(5));
    assert!(run.is_all_in_working_tree());
    assert_eq!(run.completed_operations(), 1);
    assert_eq!((run.ended_at(), run.decided_at()), (Some(minute(1)), Some(minute(3))));
    assert_eq!(run.last_operation().unwrap().status, OperationStatus::Done { at: minute(3) });
}

#[test]
fn a_refused_write_puts_the_change_back_as_it_was() {
    for (verdict, stage) in [(Verdict::Verified, Stage::Verified), (Verdict::Unchecked, Stage::Candidate)] {
        let mut run = judged(verdict, true);
        run.set_auto_apply_hold(Some(AutoApplyHold {
            reason: "flagged".into(),
            git_marker: Some("MERGE_HEAD".into()),
        }));
        begin(&mut run, apply(true));
        run.mark_written();
        run.refuse_operation("a file was saved".into(), minute(3));
        assert_eq!((run.stage(), run.apply_refusal()), (Some(stage), Some("a file was saved")));
        assert_eq!((run.auto_apply_hold_reason(), run.git_marker()), (Some("flagged"), None));
        assert!(!run.is_forced());
        assert_eq!(run.completed_operations(), 0);

        run.discard(minute(4));
        assert_eq!(
            (run.stage(), run.apply_refusal(), run.auto_apply_hold_reason()),
            (Some(Stage::Discarded), None, None)
        );
    }
}

#[test]
fn a_postponed_apply_is_no_refusal() {
    let mut run = judged(Verdict::Verified, true);
    begin(&mut run, OperationRequest::AutomaticApply);
    run.mark_written();
    run.postpone_operation(minute(3));
    assert_eq!(
        (run.stage(), run.apply_refusal(), run.pending_operation_request()),
        (Some(Stage::Verified), None, None)
    );
}

#[test]
fn force_covers_only_the_operation_that_it_was_given_for() {
    let mut run = working();
    begin(&mut run, apply(true));
    assert_eq!(run.phase(), Phase::Working);
    run.add_step(Digest::of(b"step"));
    run.complete_operation(minute(3));
    assert!(run.is_forced() && run.has_forced_step() && run.is_in_working_tree());

    begin(&mut run, OperationRequest::AutomaticApply);
    assert!(!run.is_forced());
    run.end_work(RunEnd::new(Ending::Done, None), ChangeSummary { size: ONE_FILE, ..Default::default() }, minute(4));
    assert!(!run.is_forced() && run.has_forced_step());
}

#[test]
fn an_operation_on_a_live_run_stops_counting_when_the_agent_ends() {
    let mut run = working();
    begin(&mut run, apply(false));
    run.record_recheck(Findings::default());
    assert!(run.findings_before_write().is_some());
    run.end_work(RunEnd::new(Ending::Done, None), ChangeSummary::default(), minute(3));
    assert_eq!(run.last_operation().unwrap().refusal(), Some(RUN_ENDED_FIRST));
    assert_eq!((run.apply_refusal(), run.findings_before_write()), (None, None));
}

#[test]
fn work_that_was_all_applied_or_branched_while_live_needs_no_review() {
    for (destination, is_only_branched) in [(ChangeDestination::WorkingTree, false), (ChangeDestination::Branch, true)]
    {
        let mut run = working();
        let change = ChangeSummary { size: ONE_FILE, taken_to: Some(destination), ..Default::default() };
        run.end_work(RunEnd::new(Ending::Done, None), change, minute(1));
        run.record_verdict(Judgement::Verified, Inspection::default());
        assert_eq!((run.stage(), run.is_only_branched()), (Some(Stage::Confirmed), is_only_branched));
    }
}

#[test]
fn undo_leaves_earlier_applies_and_branches_in_place() {
    let mut run = judged(Verdict::Verified, true);
    run.mark_undone(false, minute(2));
    assert_eq!(run.stage(), Some(Stage::Verified));

    run.mark_applied(false, minute(2));
    run.mark_undone(true, minute(3));
    assert!(run.is_partial() && run.is_in_working_tree());
    run.mark_undone(false, minute(4));
    assert_eq!(run.stage(), Some(Stage::Undone));

    run.mark_applied(false, minute(5));
    run.mark_branched(branch("fix", "a"), minute(6));
    assert!(run.is_all_in_working_tree());
    run.mark_undone(false, minute(7));
    assert!(run.is_only_branched() && !run.is_in_working_tree() && !run.is_partial());
}

#[test]
fn a_run_keeps_one_record_for_each_branch() {
    let mut run = judged(Verdict::Verified, true);
    for (name, commit) in [("one", "a"), ("two", "b"), ("one", "c")] {
        run.mark_branched(branch(name, commit), minute(2));
    }
    run.update_branch(&Branch { pushed_to: Some("origin".into()), ..branch("one", "a") });
    assert_eq!(run.branches(), [branch("two", "b"), branch("one", "c")]);
    run.update_branch(&Branch { pushed_to: Some("origin".into()), ..branch("one", "c") });
    assert!(run.is_only_branched() && run.branch().unwrap().pushed_to.is_some());
}

#[test]
fn an_edit_makes_a_verified_change_unchecked_and_remembers_the_first_verdict() {
    let mut run = judged(Verdict::Verified, true);
    run.record_edit(ONE_FILE, Vec::new(), Some("edited".into()));
    assert_eq!(run.judgement(), Some(&Judgement::Unchecked { why: Some("edited".into()) }));
    assert_eq!((run.stage(), run.verdict_before_edits()), (Some(Stage::Candidate), Some(Verdict::Verified)));

    let mut run = judged(Verdict::Rejected, true);
    run.record_edit(ONE_FILE, Vec::new(), Some("edited".into()));
    assert_eq!((run.verdict(), run.reason()), (Some(Verdict::Rejected), Some("a check failed")));
    run.record_verdict(Judgement::Verified, Inspection::default());
    run.record_edit(ONE_FILE, Vec::new(), None);
    assert_eq!((run.verdict_before_edits(), run.reason()), (Some(Verdict::Rejected), None));
}

#[test]
fn a_round_approval_verifies_or_rejects() {
    let mut run = judged(Verdict::Unchecked, true);
    run.record_round_approval(None);
    assert_eq!((run.verdict(), run.stage()), (Some(Verdict::Verified), Some(Stage::Verified)));

    let mut run = judged(Verdict::Unchecked, true);
    run.record_round_approval(Some("too few features".into()));
    assert_eq!((run.verdict(), run.stage()), (Some(Verdict::Rejected), Some(Stage::Candidate)));
    assert_eq!(run.objections(), ["too few features"]);
}

#[test]
fn a_run_cannot_be_judged_before_it_has_ended() {
    let mut run = working();
    run.record_verdict(Judgement::Verified, Inspection::default());
    assert_eq!((run.verdict(), run.stage()), (None, None));
}

#[test]
fn aborting_replaces_the_ending_and_keeps_the_exit_status() {
    let mut run = ended(RunEnd { exit: Some(ExitStatus::Code(0)), ..RunEnd::new(Ending::Done, None) });
    run.abort(Ending::Lost, "the disk failed".into());
    assert_eq!((run.ending(), run.reason()), (Some(Ending::Lost), Some("the disk failed")));
    assert_eq!(run.exit(), Some(ExitStatus::Code(0)));
}
