//! Interleaves the agent's edits, the user's edits, syncs, applies, undos and commits at random, and compares the project,
//! the sandbox and the change with a model after each step.

use std::collections::BTreeSet;

use crate::sandbox::sessions::{leave_session, open_session, run_in_session};
use crate::support::*;

as_root_and_as_user!(no_edit_is_lost_or_given_to_the_wrong_side);

/// A *slot* is a line that can be edited. The first slots share two files, and each of the others is a whole file, which
/// may not exist.
const SHARED_SLOTS: usize = 8;
const SLOTS: usize = 12;
const READ_SLOTS: &str = "cat slots/*/* | grep =";

type Slots = [Option<String>; SLOTS];

struct Simulation<'a> {
    world: &'a World,
    random: blake3::OutputReader,
    project: Slots,
    sandbox: Slots,
    /// The sandbox without the agent's unapplied edits.
    reference: Slots,
    /// For each apply, the slots that it wrote.
    applies: Vec<Vec<SlotWrite>>,
    log: Vec<String>,
}

/// The number of a slot, with its old and its new value.
type SlotWrite = (usize, Option<String>, Option<String>);

fn no_edit_is_lost_or_given_to_the_wrong_side(world: &World) {
    let steps: u32 = std::env::var("CHECKREIN_TEST_CASES").map_or(60, |cases| cases.parse().unwrap());
    let seed = std::env::var("CHECKREIN_TEST_SEED").unwrap_or(rustix::process::geteuid().is_root().to_string());
    let start: Slots = std::array::from_fn(|slot| (slot < SHARED_SLOTS).then(|| format!("slot{slot}=start")));
    for (file, lines) in start[..SHARED_SLOTS].chunks(SHARED_SLOTS / 2).enumerate() {
        let text: String = lines.iter().flatten().map(|line| format!("{line}\nafter {}\n", &line[..5])).collect();
        world.write(format!("slots/shared/{file}"), text);
    }
    world.shell("git add -A; git commit -qm Slots");
    open_session(world, "[[check]]\nrun = 'true'");
    let mut simulation = Simulation {
        world,
        random: blake3::Hasher::new().update(seed.as_bytes()).finalize_xof(),
        project: start.clone(),
        sandbox: start.clone(),
        reference: start,
        applies: Vec::new(),
        log: vec![format!("seed {seed}")],
    };
    for step in 0..steps {
        match simulation.below(13) {
            0..4 => simulation.edit("agent", step),
            4..7 => simulation.edit("user", step),
            7..9 => simulation.sync(),
            9..11 => simulation.apply(),
            11 => simulation.undo(),
            _ => simulation.commit(),
        }
        simulation.compare();
    }

    assert_eq!(leave_session(world)["verdict"], "verified");
    simulation.compare_change();
    simulation.apply();
    assert_eq!(lines(&world.shell(READ_SLOTS)), values(&simulation.project), "{:#?}", simulation.log);
    let whole = world.checkrein(&["diff", "talker"]);
    assert!(!whole.lines().any(|line| line.starts_with('+') && line.contains("=user")), "{whole}{:#?}", simulation.log);
    world.checkrein(&["audit"]);
}

impl Simulation<'_> {
    fn below(&mut self, limit: usize) -> usize {
        let mut byte = [0];
        self.random.fill(&mut byte);
        usize::from(byte[0]) % limit
    }

    /// Edits a slot in which the other side has no edit that this side lacks.
    fn edit(&mut self, side: &str, step: u32) {
        let slot = self.below(SLOTS);
        let deletes = slot >= SHARED_SLOTS && self.below(3) == 0;
        let (own, other) = match side {
            "agent" => (&mut self.sandbox, &self.project),
            _ => (&mut self.project, &self.sandbox),
        };
        if other[slot] != self.reference[slot] {
            return;
        }
        let value = format!("slot{slot}={side}{step}");
        let script = match slot {
            ..SHARED_SLOTS => format!("sed -i 's/^slot{slot}=.*/{value}/' slots/shared/*"),
            _ if deletes => format!("rm -rf slots/{slot}"),
            _ => format!("mkdir -p slots/{slot}; echo {value} > slots/{slot}/file"),
        };
        own[slot] = (!deletes).then_some(value);
        self.log.push(format!("{side}: {script}"));
        if side == "agent" {
            run_in_session(self.world, &script)
        } else {
            self.world.shell(&script)
        };
    }

    fn unapplied(&self) -> Vec<usize> {
        (0..SLOTS).filter(|slot| self.sandbox[*slot] != self.reference[*slot]).collect()
    }

    fn sync(&mut self) {
        self.run("sync", 0);
        let unapplied = self.unapplied();
        for slot in (0..SLOTS).filter(|slot| !unapplied.contains(slot)) {
            self.sandbox[slot] = self.project[slot].clone();
        }
        self.reference = self.project.clone();
    }

    fn apply(&mut self) {
        let unapplied = self.unapplied();
        if unapplied.is_empty() {
            return;
        }
        self.run("apply", 0);
        self.applies.push(
            unapplied.iter().map(|&slot| (slot, self.project[slot].clone(), self.sandbox[slot].clone())).collect(),
        );
        for slot in unapplied {
            self.project[slot] = self.sandbox[slot].clone();
            self.reference[slot] = self.sandbox[slot].clone();
        }
    }

    /// Undoes the last apply, which is refused if the user has edited one of its slots since.
    fn undo(&mut self) {
        let Some(last) = self.applies.last().cloned() else { return };
        let edited: Vec<_> = last.iter().filter(|(slot, _, new)| self.project[*slot] != *new).collect();
        if edited.iter().any(|(slot, old, _)| self.project[*slot] != *old) {
            return self.run("undo", 1);
        }
        // The user has taken a part of it back by hand, which other tests cover.
        if !edited.is_empty() {
            return;
        }
        self.run("undo", 0);
        self.applies.pop();
        for (slot, old, _) in last {
            self.project[slot] = old.clone();
            self.reference[slot] = old;
        }
    }

    fn commit(&mut self) {
        self.log.push("commit".into());
        self.world.shell("git add -A slots; git commit -q --allow-empty -m More");
    }

    fn run(&mut self, command: &str, expected_code: i32) {
        let output = self.world.try_checkrein(&[command, "talker"]);
        self.log.push(format!("{command}: {}{}", output.stdout, output.stderr));
        assert_eq!(output.code, expected_code, "{:#?}", self.log);
    }

    fn compare(&self) {
        assert_eq!(lines(&self.world.shell(READ_SLOTS)), values(&self.project), "the project: {:#?}", self.log);
        assert_eq!(
            lines(&run_in_session(self.world, READ_SLOTS)),
            values(&self.sandbox),
            "the sandbox: {:#?}",
            self.log
        );
        self.compare_change();
    }

    fn compare_change(&self) {
        let unapplied = self.unapplied();
        // A finished run that is wholly applied shows all of its steps.
        if unapplied.is_empty() && self.world.state_of("talker") != "running" {
            return;
        }
        let signed = |sign, slots: &Slots| -> Vec<_> {
            unapplied.iter().filter_map(|slot| Some(format!("{sign}{}", slots[*slot].as_ref()?))).collect()
        };
        let expected = BTreeSet::from_iter([signed('-', &self.reference), signed('+', &self.sandbox)].concat());
        let mut found = lines(&self.world.checkrein(&["diff", "talker"]));
        found.retain(|line| line.starts_with("+slot") || line.starts_with("-slot"));
        assert_eq!(found, expected, "the change: {:#?}", self.log);
    }
}

fn lines(text: &str) -> BTreeSet<String> {
    text.lines().map(String::from).collect()
}

fn values(slots: &Slots) -> BTreeSet<String> {
    slots.iter().flatten().cloned().collect()
}
