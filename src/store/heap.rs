//! Gives freed memory back to the system, which glibc does not do by itself after a burst of writes.

#![allow(unsafe_code)]

pub(super) fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and locks each arena while it works on it.
    unsafe {
        libc::malloc_trim(0);
    }
}
