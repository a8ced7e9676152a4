//! No decode takes more memory than it reserves, as counted by the allocator.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use lookalike::picture::{Decoder, Limits, Picture, Resize};

use super::{SQUEEZE, samples};

thread_local! {
    /// The bytes that this thread holds, and the most that it has held.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(bytes: isize) {
    let (held, peak) = HELD.get();
    HELD.set((held + bytes, peak.max(held + bytes)));
}

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// A decoder with one byte less than the decode was seen to take must refuse the file.
pub fn assert_reserves_its_peak(name: &str, file: &[u8], resize: &Resize) {
    HELD.set((0, 0));
    super::decode(file, resize).unwrap();
    let peak = HELD.get().1 as u64;
    let tight = Decoder::new(Limits { memory_bytes: peak - 1, ..Limits::default() });
    assert!(tight.decode(file, resize).is_err(), "{name} took {peak} bytes, more than it reserved");
}

#[test]
fn every_format_reserves_at_least_what_it_takes() {
    for (width, height) in [(1200, 900), (16_000, 9), (9, 16_000)] {
        let picture = Picture::from_fn(width, height, |x, y| [x as u8 & 0xF0, y as u8 & 0xF0, 0]);
        for (name, file) in samples::in_every_format(&picture) {
            for rule in [SQUEEZE, Resize::Fit { side: 32 }] {
                assert_reserves_its_peak(&format!("{name} of {width}x{height}"), &file, &rule);
            }
        }
    }
}
