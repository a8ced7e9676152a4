//! No decode takes more memory than it reserves, as counted by the allocator.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Barrier;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::thread;

use lookalike::picture::{Decoder, Limits, Picture, Resize};

use super::{SQUEEZE, samples};

/// The bytes that some threads hold between them, and the most that they have held.
#[derive(Default)]
struct Meter {
    held: AtomicIsize,
    peak: AtomicIsize,
}

thread_local! {
    static METER: Cell<Option<&'static Meter>> = const { Cell::new(None) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(bytes: isize) {
    if let Some(meter) = METER.get() {
        meter.peak.fetch_max(meter.held.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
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

/// The most that this many threads hold at once while each runs `work`.
fn peak(threads: usize, work: impl Fn() + Sync) -> u64 {
    let (meter, start): (&Meter, _) = (Box::leak(Box::default()), Barrier::new(threads));
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                start.wait();
                METER.set(Some(meter));
                work();
            });
        }
    });
    meter.peak.load(Relaxed) as u64
}

/// A decoder with one byte less than the decode was seen to take must refuse the file.
pub fn assert_reserves_its_peak(name: &str, file: &[u8], resize: &Resize) {
    let peak = peak(1, || drop(super::decode(file, resize).unwrap()));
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

#[test]
fn thirty_two_decodes_at_once_stay_within_the_budget() {
    let file = Picture::from_fn(2000, 1500, |x, y| [(x * y) as u8, y as u8, 0]).to_png();
    let memory_bytes = 48 << 20;
    let decoder = Decoder::new(Limits { memory_bytes, ..Limits::default() });
    let peak = peak(32, || drop(decoder.decode(&file, &SQUEEZE).unwrap()));
    assert!((2000 * 1500 * 3..=memory_bytes).contains(&peak), "{peak}");
}
