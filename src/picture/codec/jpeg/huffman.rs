//! Reads JPEG's Huffman codes, and skips several of them at a time.

/// How many bits index a table. A table of skips then takes 8 KiB and stays in the fastest cache.
const WINDOW: u32 = 12;
const ENTRIES: usize = 1 << WINDOW;

pub const END_OF_BLOCK: u8 = 0x00;
/// The zigzag position past a block's last coefficient.
pub const BLOCK_END: u32 = 64;
/// Added to the advance of a skip that ends its block.
const ENDS: u8 = 128;

/// A reader of bits from which stuffed bytes have been removed. Past the end it reads zeros.
#[derive(Clone, Copy)]
pub struct Bits<'a> {
    data: &'a [u8],
    /// The bytes that `buffer` has taken in whole.
    taken: usize,
    /// The next bits, highest first, of which `count` are accounted for.
    buffer: u64,
    count: u32,
}

impl<'a> Bits<'a> {
    /// Zeros that `data` must end with, so that no load has to be split.
    pub const PADDING: [u8; 16] = [0; 16];

    pub fn new(data: &'a [u8]) -> Self {
        Self { data, taken: 0, buffer: 0, count: 0 }
    }

    /// Negative once more was read than there is.
    pub fn left(&self) -> isize {
        (self.data.len() as isize - Self::PADDING.len() as isize - self.taken as isize) * 8
            + self.count as isize
    }

    /// Makes at least 56 bits ready: a code with its value takes at most 31, and a skip 27.
    #[inline(always)]
    fn refill(&mut self) {
        let next = self.data.get(self.taken..).and_then(<[u8]>::first_chunk);
        self.buffer |= next.map_or(0, |bytes| u64::from_be_bytes(*bytes)).wrapping_shr(self.count);
        self.taken += (self.count as usize ^ 63) / 8;
        self.count |= 56;
    }

    #[inline(always)]
    fn window(&self) -> usize {
        (self.buffer >> (64 - WINDOW)) as usize
    }

    #[inline(always)]
    fn consume(&mut self, bits: u8) {
        self.buffer = self.buffer.wrapping_shl(bits.into());
        self.count = self.count.wrapping_sub(bits.into());
    }

    /// The signed number in the next `size` bits.
    #[inline(always)]
    fn value(&mut self, size: u8) -> i32 {
        let raw = (self.buffer >> 1 >> (63 - size)) as i32;
        let negative = (!self.buffer as i64 >> 63) as i32;
        self.consume(size);
        raw - (negative & ((1 << size) - 1))
    }
}

#[derive(Clone, Copy, Default)]
struct Code {
    /// Zero if the code is longer than the window.
    length: u8,
    symbol: u8,
}

/// The effect of every code that starts and ends within one window.
#[derive(Clone, Copy)]
struct Skip {
    bits: u8,
    /// The coefficients passed, plus [`ENDS`] if an end of block follows them; 255 if none fits.
    advance: u8,
}

pub struct Table {
    codes: [Code; ENTRIES],
    skips: [Skip; ENTRIES],
    /// The codes that are longer than the window, each with the last 16 bits that start with it.
    long: Vec<(u16, Code)>,
}

impl Table {
    /// From the number of codes of each length, and their symbols. `None` if they cannot all exist.
    pub fn new(counts: &[u8; 16], symbols: &[u8]) -> Option<Box<Self>> {
        let mut table = Box::new(Self {
            codes: [Code::default(); ENTRIES],
            skips: [Skip { bits: 0, advance: u8::MAX }; ENTRIES],
            long: Vec::new(),
        });
        let lengths =
            (1..=16).zip(counts).flat_map(|(n, &count)| std::iter::repeat_n(n, count.into()));
        let mut start = 0usize;
        for (length, &symbol) in lengths.zip(symbols) {
            let (code, end) = (Code { length, symbol }, start + (1 << (16 - length)));
            let last = u16::try_from(end - 1).ok()?;
            if u32::from(length) <= WINDOW {
                table.codes[start >> (16 - WINDOW)..end >> (16 - WINDOW)].fill(code);
            } else {
                table.long.push((last, code));
            }
            start = end;
        }
        for window in 0..ENTRIES {
            table.skips[window] = table.skip_for(window);
        }
        Some(table)
    }

    fn skip_for(&self, window: usize) -> Skip {
        let (mut bits, mut advance) = (0, 0);
        while u32::from(bits) < WINDOW && advance < 32 {
            let Code { length, symbol } = self.codes[(window << bits) % ENTRIES];
            if length == 0 || u32::from(bits + length) > WINDOW {
                break;
            }
            if symbol == END_OF_BLOCK {
                return Skip { bits: bits + length, advance: advance + ENDS };
            }
            bits += length + (symbol & 15);
            advance += (symbol >> 4) + 1;
        }
        Skip { bits, advance: if bits == 0 { u8::MAX } else { advance } }
    }

    /// The next symbol, and the value whose size is in its low four bits.
    #[inline(always)]
    pub fn read(&self, bits: &mut Bits) -> Option<(u8, i32)> {
        bits.refill();
        let mut code = self.codes[bits.window()];
        if code.length == 0 {
            let next = (bits.buffer >> 48) as u16;
            code = self.long.get(self.long.partition_point(|&(last, _)| last < next))?.1;
        }
        bits.consume(code.length);
        Some((code.symbol, bits.value(code.symbol & 15)))
    }

    /// Passes over the rest of a block, from the coefficient at `position`.
    #[inline(always)]
    pub fn skip_block(&self, bits: &mut Bits, mut position: u32) -> Option<()> {
        while position < BLOCK_END {
            bits.refill();
            let mut skip = self.skips[bits.window()];
            while position + u32::from(skip.advance) < BLOCK_END {
                position += u32::from(skip.advance);
                bits.consume(skip.bits);
                // At least 29 bits are left, so the look-up need not wait for the refill.
                skip = self.skips[bits.window()];
                bits.refill();
            }
            // A full block has no end code, so a skip holds only if it stays inside the block.
            if position + u32::from(skip.advance ^ ENDS) < BLOCK_END {
                bits.consume(skip.bits);
                return Some(());
            }
            match self.read(bits)? {
                (END_OF_BLOCK, _) => return Some(()),
                (symbol, _) => position += u32::from(symbol >> 4) + 1,
            }
        }
        (position == BLOCK_END).then_some(())
    }
}
