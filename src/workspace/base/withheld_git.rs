//! Leaves git out of a base that goes to a worker, if git's objects would carry a hidden file there.

use super::scan::ProjectScan;
use crate::domain::path::RelPath;
use crate::domain::text;
use crate::workspace::git::GitRepository;
use crate::workspace::project::Project;

/// `hidden` lists the untracked files that the scan has left out.
pub fn withhold_if_needed(project: &Project, scan: &mut ProjectScan, hidden: &[RelPath]) {
    let repositories = scan.directories.keys().filter(|path| path.name() == ".git").map(RelPath::parent);
    let found: Result<Vec<_>, _> = repositories.map(|root| hidden_files_in_objects(project, &root, hidden)).collect();
    let why = match found.map(|found| found.concat()) {
        Ok(found) if found.is_empty() => return,
        Ok(mut found) => {
            found.sort();
            found.dedup();
            format!(
                "git has a copy of the hidden {}. Dropping the stash that has it, if any, and `git gc --prune=now` remove \
                 a copy that was never committed",
                text::short_list(&found)
            )
        }
        Err(reason) => format!("it could not be searched for hidden files: {reason}"),
    };
    scan.files.retain(|(_, file)| file.git_source.is_none());
    scan.directories.retain(|path, _| !path.components().any(|name| name == b".git"));
    scan.object_stores.clear();
    scan.notes.push(format!("the worker gets no .git, since {why}"));
}

fn hidden_files_in_objects(project: &Project, root: &RelPath, hidden: &[RelPath]) -> Result<Vec<RelPath>, String> {
    let work_tree = project.root.join(root.as_path());
    let repository = GitRepository::open(&work_tree, &project.submitter).ok_or("the repository is gone")?;
    let inside = hidden.iter().filter_map(|path| path.as_path().strip_prefix(root.as_path()).ok());
    // git cannot have stored a file that its user may not read.
    let readable = inside.filter(|path| std::fs::File::open(work_tree.join(path)).is_ok());
    let files: Vec<_> = readable.map(|path| RelPath::new(path.as_os_str().as_encoded_bytes())).collect();
    let found = [repository.stored_files(&work_tree, &files)?, repository.stashed_untracked_files()?].concat();
    let from_project = found.iter().map(|path| root.join(path.as_path()));
    Ok(from_project.filter(|path| project.policy.hides(path, false, false)).collect())
}
