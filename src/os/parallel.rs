//! Spreads work on many files over the processor's cores.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread;

use super::progress;
use super::thread::lock;

/// How many items a thread takes at once. Neighbouring files stay together, so that two threads seldom wait for the same
/// directory. Work that fits in one batch starts no thread.
const BATCH_SIZE: usize = 250;
const MAX_THREADS: usize = 8;

/// Calls `work` for each of `items`, and returns the results in the same order. After a failure no further batch is
/// started, and the error of the earliest item is returned.
pub fn try_map<T: Sync, R: Send, E: Send>(items: &[T], work: impl Fn(&T) -> Result<R, E> + Sync) -> Result<Vec<R>, E> {
    try_map_with_progress(items, work, &mut drop)
}

/// Does the same as [`try_map`]. `on_progress` is called on the calling thread, with the number of items that have been
/// started.
pub fn try_map_with_progress<T: Sync, R: Send, E: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R, E> + Sync,
    on_progress: &mut dyn FnMut(usize),
) -> Result<Vec<R>, E> {
    let batches: Vec<_> = items.chunks(BATCH_SIZE).map(|batch| (batch, Mutex::new(Ok(Vec::new())))).collect();
    let run_batch = |index: usize| {
        let (batch, result) = &batches[index];
        let mut result = lock(result);
        *result = batch.iter().map(&work).collect();
        result.is_ok()
    };
    run_batches(batches.len(), &run_batch, on_progress);
    let mut results = Vec::with_capacity(items.len());
    for (_, result) in batches {
        results.extend(result.into_inner().unwrap_or_else(PoisonError::into_inner)?);
    }
    Ok(results)
}

/// Calls `run_batch` with each number below `count`, until it returns false.
fn run_batches(count: usize, run_batch: &(dyn Fn(usize) -> bool + Sync), on_progress: &mut dyn FnMut(usize)) {
    let next = AtomicUsize::new(0);
    let take_batches = |on_progress: &mut dyn FnMut(usize)| {
        while let index = next.fetch_add(1, Ordering::Relaxed)
            && index < count
        {
            on_progress(index * BATCH_SIZE);
            if !run_batch(index) {
                next.store(count, Ordering::Relaxed);
            }
        }
    };
    let threads = match count {
        0 | 1 => 1,
        _ => thread::available_parallelism().map_or(1, usize::from).min(count).min(MAX_THREADS),
    };
    thread::scope(|scope| {
        // If a thread cannot be spawned, the others do its share.
        let spawn =
            |_| thread::Builder::new().name("files".into()).spawn_scoped(scope, || take_batches(&mut drop)).ok();
        let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
        take_batches(on_progress);
        for helper in helpers {
            if let Err(panic) = progress::while_waiting(|| helper.join()) {
                std::panic::resume_unwind(panic);
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_order_and_the_earliest_error_wins() {
        let items: Vec<usize> = (0..10 * BATCH_SIZE + 1).collect();
        assert_eq!(try_map(&items, |item| Ok::<_, ()>(*item)), Ok(items.clone()));
        assert_eq!(try_map(&items, |item| if *item < 600 { Ok(()) } else { Err(*item) }), Err(600));
    }
}
