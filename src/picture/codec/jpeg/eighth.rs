//! Decodes a camera's JPEG at an eighth of its size, without reading most of its coefficients.
//!
//! At that scale a block of 8x8 is one pixel: its mean, which is its first coefficient. The other 63
//! only have to be passed over, and a table does that for several at once. A block of subsampled
//! chroma covers up to 2x2 pixels, so its three lowest waves are read as well.
//!
//! Anything unusual or wrong gives `None`, and the general decoder then gives the verdict.

use super::huffman::{BLOCK_END, Bits, END_OF_BLOCK, Table};
use super::segments::{HUFFMAN_TABLES, Jpeg, QUANTISERS, RESTART_INTERVAL, SCAN};
use crate::picture::colour::ycbcr_to_rgb;

/// The first coefficients in zigzag order: the mean, across, down, an unused one, and diagonal.
const LOW: usize = 5;
/// What a unit of each adds to the mean of the top left quarter of a block, in 1/4096.
const WEIGHTS: [i64; LOW] = [512, 464, 464, 0, 420];

/// Grey or RGB samples, `ceil(width / 8)` by `ceil(height / 8)`.
pub fn decode(jpeg: &Jpeg) -> Option<Vec<u8>> {
    let channels = jpeg.components.len();
    if !jpeg.is_baseline() || !(channels == 1 || (channels == 3 && jpeg.is_ycbcr())) {
        return None;
    }
    let tables = huffman_tables(jpeg)?;
    // A lone component is coded block by block, whatever sampling it declares.
    let unit = if channels == 1 { (1, 1) } else { jpeg.blocks_per_unit() };
    let blocks = plan(jpeg, unit, &tables)?;
    let (width, height) = (jpeg.size.0.div_ceil(8) as usize, jpeg.size.1.div_ceil(8) as usize);
    let (across, down) = (width.div_ceil(unit.0), height.div_ceil(unit.1));
    let mut grid = Grid { samples: Vec::new(), row: across * unit.0 * channels, channels };
    grid.samples = vec![0; grid.row * down * unit.1];

    let interval = match jpeg.all(RESTART_INTERVAL).last().map(|segment| segment.body) {
        None | Some([0, 0]) => across * down,
        Some(body) => u16::from_be_bytes(body.try_into().ok()?).into(),
    };
    let mut data = jpeg.all(SCAN).next()?.data;
    let mut clean = Vec::with_capacity(data.len() + Bits::PADDING.len());
    for (run, first) in (0..across * down).step_by(interval).enumerate() {
        data = unstuff(data, run, &mut clean)?;
        let (mut bits, mut means) = (Bits::new(&clean), [0; 3]);
        for index in first..(first + interval).min(across * down) {
            let corner = index / across * unit.1 * grid.row + index % across * unit.0 * channels;
            for block in &blocks {
                let low = block.read(&mut bits, &mut means[block.channel])?;
                grid.put(corner, block, low);
            }
        }
        (0..8).contains(&bits.left()).then_some(())?;
    }

    let Grid { mut samples, row, .. } = grid;
    for y in 0..height {
        samples.copy_within(y * row..y * row + width * channels, y * width * channels);
    }
    samples.truncate(width * height * channels);
    if channels == 3 {
        ycbcr_to_rgb(samples.as_chunks_mut().0);
    }
    Some(samples)
}

/// One of the blocks that make up each coded unit.
struct Block<'a> {
    channel: usize,
    /// Its first pixel in the unit, and how many it covers each way.
    place: (usize, usize),
    cover: (usize, usize),
    mean_codes: &'a Table,
    wave_codes: &'a Table,
    /// [`WEIGHTS`] times the quantiser's steps; zero along an axis that is not subsampled.
    scales: [i64; LOW],
}

impl Block<'_> {
    #[inline(always)]
    fn read(&self, bits: &mut Bits, mean: &mut i32) -> Option<[i32; LOW]> {
        let (..12, change) = self.mean_codes.read(bits)? else { return None };
        *mean = mean.wrapping_add(change);
        let (mut low, mut position) = ([*mean, 0, 0, 0, 0], 1);
        while self.cover != (1, 1) && position < LOW as u32 {
            let (symbol, value) = self.wave_codes.read(bits)?;
            if symbol == END_OF_BLOCK {
                position = BLOCK_END;
                break;
            }
            position += u32::from(symbol >> 4) + 1;
            if let Some(coefficient) = low.get_mut(position as usize - 1) {
                *coefficient = value;
            }
        }
        self.wave_codes.skip_block(bits, position)?;
        Some(low)
    }
}

/// Interleaved samples, padded to whole units.
struct Grid {
    samples: Vec<u8>,
    row: usize,
    channels: usize,
}

impl Grid {
    #[inline(always)]
    fn put(&mut self, corner: usize, block: &Block, low: [i32; LOW]) {
        let term = |i: usize| i64::from(low[i]) * block.scales[i];
        let level = |sum: i64| (((sum + 2048) >> 12) + 128).clamp(0, 255) as u8;
        let at = corner + block.place.1 * self.row + block.place.0 * self.channels + block.channel;
        if block.cover == (1, 1) {
            self.samples[at] = level(term(0));
            return;
        }
        // Along an axis that is not subsampled the waves are zero, and a sample is written twice.
        let (right, below) = ((block.cover.0 - 1) * self.channels, (block.cover.1 - 1) * self.row);
        let (mean, across, down, diagonal) = (term(0), term(1), term(2), term(4));
        self.samples[at] = level(mean + across + down + diagonal);
        self.samples[at + right] = level(mean - across + down - diagonal);
        self.samples[at + below] = level(mean + across - down - diagonal);
        self.samples[at + right + below] = level(mean - across - down + diagonal);
    }
}

/// Four tables for means, then four for waves.
type Tables = [Option<Box<Table>>; 8];

fn plan<'a>(jpeg: &Jpeg, unit: (usize, usize), tables: &'a Tables) -> Option<Vec<Block<'a>>> {
    let scan = jpeg.all(SCAN).next()?.body;
    let mut blocks = Vec::new();
    for (channel, component) in jpeg.components.iter().enumerate() {
        let &[id, selectors] = scan.get(1 + 2 * channel..)?.first_chunk()?;
        let (across, down) = (component.across.min(unit.0), component.down.min(unit.1));
        let cover = (unit.0 / across, unit.1 / down);
        let is_whole = (cover.0 * across, cover.1 * down) == unit;
        if id != component.id || selectors & 0xCC != 0 || !is_whole || cover.0.max(cover.1) > 2 {
            return None;
        }
        let mean_codes = tables[usize::from(selectors >> 4)].as_deref()?;
        let wave_codes = tables[usize::from(4 + (selectors & 3))].as_deref()?;
        let steps = quantiser(jpeg, component.quantiser)?;
        let used = [true, cover.0 == 2, cover.1 == 2, false, cover == (2, 2)];
        let scales = std::array::from_fn(|i| WEIGHTS[i] * i64::from(steps[i]) * i64::from(used[i]));
        blocks.extend((0..across * down).map(|i| {
            let place = (i % across * cover.0, i / across * cover.1);
            Block { channel, place, cover, mean_codes, wave_codes, scales }
        }));
    }
    Some(blocks)
}

fn huffman_tables(jpeg: &Jpeg) -> Option<Tables> {
    let mut definitions = [None; 8];
    for mut body in jpeg.all(HUFFMAN_TABLES).map(|segment| segment.body) {
        while let [selector @ (0..4 | 16..20), ref rest @ ..] = *body {
            let (counts, rest) = rest.split_first_chunk::<16>()?;
            let symbols;
            (symbols, body) =
                rest.split_at_checked(counts.iter().map(|&n| usize::from(n)).sum())?;
            definitions[usize::from(selector / 4 + selector % 4)] = Some((counts, symbols));
        }
        body.is_empty().then_some(())?;
    }
    Some(definitions.map(|found| found.and_then(|(counts, symbols)| Table::new(counts, symbols))))
}

/// The steps of the last table with this id, if all tables have 8-bit steps.
fn quantiser<'a>(jpeg: &Jpeg<'a>, id: u8) -> Option<&'a [u8]> {
    let mut found = None;
    for table in jpeg.all(QUANTISERS).flat_map(|segment| segment.body.chunks(65)) {
        (table.len() == 65 && table[0] < 4).then_some(())?;
        found = if table[0] == id { Some(&table[1..]) } else { found };
    }
    found
}

/// Copies one run between restart markers without its stuffed bytes, and returns what follows it.
fn unstuff<'a>(mut data: &'a [u8], run: usize, clean: &mut Vec<u8>) -> Option<&'a [u8]> {
    clean.clear();
    loop {
        let (plain, marked) = data.split_at(memchr::memchr(0xFF, data).unwrap_or(data.len()));
        clean.extend_from_slice(plain);
        data = marked.get(2..).unwrap_or_default();
        match marked.get(1) {
            Some(0) => clean.push(0xFF),
            Some(&marker) if marker != 0xD0 + (run % 8) as u8 => return None,
            _ => break,
        }
    }
    clean.extend(Bits::PADDING);
    Some(data)
}

#[cfg(test)]
mod tests {
    use image::ExtendedColorType::{L8, Rgb8};
    use image::codecs::jpeg::JpegEncoder;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::picture::colour::Model;

    #[test]
    fn skipping_gives_what_the_general_decoder_gives() {
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        for round in 0..200 {
            let (model, colour) = [(Model::Grey, L8), (Model::Rgb, Rgb8)][round % 2];
            let (width, height) = (rng.random_range(1..70), rng.random_range(1..70));
            // From empty blocks to full ones with the longest codes.
            let (noise, quality) = (rng.random_range(0..=255), [100, 97, 80, 40, 5][round % 5]);
            let length = (width * height) as usize * model.channels();
            let samples: Vec<u8> = (0..length).map(|_| rng.random_range(0..=noise)).collect();
            let mut file = Vec::new();
            let mut encoder = JpegEncoder::new_with_quality(&mut file, quality);
            encoder.encode(&samples, width, height, colour).unwrap();

            let jpeg = Jpeg::parse(&file).unwrap();
            let general = super::super::decode_scaled(&jpeg, model, 8).unwrap();
            let quick = decode(&jpeg).unwrap();
            assert_eq!(quick.len(), general.len());
            assert!(quick.iter().zip(general).all(|(a, b)| a.abs_diff(b) <= 1), "round {round}");
        }
    }
}
