//! Ends a command at once on Ctrl-C, SIGTERM or SIGHUP, and leaves no temporary files.
//!
//! The command's threads may be anywhere, loading a model or writing a store, and cannot be asked to
//! stop. So the process replaces itself with a new image of the same program, which ends them all in
//! one step. That image removes the temporary paths, which nothing can be filling any more, and dies
//! of the signal, as a shell expects.

// The standard library can neither read nor set what a signal does.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::task::Poll;

use tokio::signal::unix::{SignalKind, signal};

use crate::domain::Result;
use crate::files::Temporary;

pub const STOPS: [c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];

/// The name under which the program runs when it is only to clean up.
const CLEANER: &str = "lookalike (removing temporary files)";

/// Starts watching, from a thread of its own. Under `nohup`, a hangup stays ignored.
pub fn stop_on(signals: &[c_int]) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _context = runtime.enter();
    let listen = |number| Ok((number, signal(SignalKind::from_raw(number))?));
    let heeded =
        signals.iter().copied().filter(|&number| number != libc::SIGHUP || !is_ignored(number));
    let mut listeners = heeded.map(listen).collect::<Result<Vec<_>>>()?;
    let first = std::future::poll_fn(move |context| {
        let mut listeners = listeners.iter_mut();
        let ready = listeners.find_map(|(n, s)| s.poll_recv(context).is_ready().then_some(*n));
        ready.map_or(Poll::Pending, Poll::Ready)
    });
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(move || stop(runtime.block_on(first)))?;
    Ok(())
}

/// Does not return if this process was started by [`stop`].
pub fn finish_stopping() {
    let mut arguments = std::env::args_os();
    if arguments.next().is_some_and(|name| name == CLEANER)
        && let Some(number) = arguments.next().and_then(|text| text.to_str()?.parse().ok())
    {
        clean_and_die(number, arguments.map(PathBuf::from));
    }
}

fn stop(number: c_int) -> ! {
    // A second Ctrl-C must not cut the cleaning short. The new image inherits this.
    STOPS.into_iter().for_each(|stop| set_action(stop, libc::SIG_IGN));
    let paths = Temporary::take_all();
    if let Some(program) = std::env::current_exe().ok().filter(|_| !paths.is_empty()) {
        // This returns only if the program's file has gone, and then this image does what it can.
        _ = Command::new(program).arg0(CLEANER).arg(number.to_string()).args(&paths).exec();
    }
    clean_and_die(number, paths)
}

fn clean_and_die(number: c_int, paths: impl IntoIterator<Item = PathBuf>) -> ! {
    paths.into_iter().for_each(|path| Temporary::remove(&path));
    set_action(number, libc::SIG_DFL);
    // SAFETY: neither call takes a pointer. `_exit` is for a container's first process, which
    // signals do not kill; it runs no exit handlers under threads that may still be working.
    unsafe {
        libc::raise(number);
        libc::_exit(128 + number)
    }
}

fn is_ignored(number: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only writes to it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

fn set_action(number: c_int, action: libc::sighandler_t) {
    // SAFETY: the action is `SIG_IGN` or `SIG_DFL`, so no handler of ours can run.
    unsafe { libc::signal(number, action) };
}
