//! Antialiased shapes on a small canvas, with a seeded source of chance.

use std::f32::consts::TAU;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::picture::Picture;

const WIDTH: u32 = 384;
const HEIGHT: u32 = 288;
pub const W: f32 = WIDTH as f32;
pub const H: f32 = HEIGHT as f32;

pub type Colour = [f32; 3];

pub struct Canvas {
    pixels: Vec<Colour>,
    rng: ChaCha8Rng,
    /// The hue, in turns, that this picture's colours are relative to.
    hue: f32,
}

impl Canvas {
    pub fn new(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let hue = rng.random();
        Self { pixels: vec![[0.0; 3]; (WIDTH * HEIGHT) as usize], rng, hue }
    }

    pub fn finish(self) -> Picture {
        let levels = self.pixels.as_flattened().iter().map(|v| (v * 255.0).round() as u8);
        Picture::from_rgb(WIDTH, HEIGHT, levels.collect())
    }

    pub fn between(&mut self, low: f32, high: f32) -> f32 {
        self.rng.random_range(low..high)
    }

    pub fn colour(&self, hue: f32, saturation: f32, value: f32) -> Colour {
        let [r, g, b] = [5.0, 3.0, 1.0].map(|channel: f32| {
            let k = (channel + (self.hue + hue) * 6.0).rem_euclid(6.0);
            value * (1.0 - saturation * k.min(4.0 - k).clamp(0.0, 1.0))
        });
        // Pure green and pure magenta glare, so each is drawn towards the other.
        [r, g - 0.4 * (g - r.max(b)).max(0.0) + 0.3 * (r.min(b) - g).max(0.0), b]
    }

    /// Paints, within `[left, top, right, bottom]`, where `distance` in pixels is negative.
    pub fn paint(&mut self, bounds: [f32; 4], colour: Colour, distance: impl Fn(f32, f32) -> f32) {
        let [left, top, right, bottom] = bounds;
        for y in (top - 1.0) as u32..((bottom + 2.0) as u32).min(HEIGHT) {
            for x in (left - 1.0) as u32..((right + 2.0) as u32).min(WIDTH) {
                let cover = (0.5 - distance(x as f32, y as f32)).clamp(0.0, 1.0);
                let pixel = &mut self.pixels[(y * WIDTH + x) as usize];
                *pixel = mix(*pixel, colour, cover);
            }
        }
    }

    pub fn fill(&mut self, colour: Colour, distance: impl Fn(f32, f32) -> f32) {
        self.paint([0.0, 0.0, W, H], colour, distance);
    }

    pub fn sky(&mut self, top: Colour, bottom: Colour) {
        for (y, row) in self.pixels.chunks_mut(WIDTH as usize).enumerate() {
            row.fill(mix(top, bottom, y as f32 / H));
        }
    }

    pub fn oval(&mut self, (x, y): (f32, f32), (rx, ry): (f32, f32), colour: Colour) {
        let distance = |u: f32, v: f32| (((u - x) / rx).hypot((v - y) / ry) - 1.0) * rx.min(ry);
        self.paint([x - rx, y - ry, x + rx, y + ry], colour, distance);
    }

    pub fn disc(&mut self, centre: (f32, f32), radius: f32, colour: Colour) {
        self.oval(centre, (radius, radius), colour);
    }

    pub fn block(&mut self, bounds: [f32; 4], colour: Colour) {
        let [left, top, right, bottom] = bounds;
        self.paint(bounds, colour, |x, y| (left - x).max(x - right).max(top - y).max(y - bottom));
    }

    /// The corners go clockwise.
    pub fn triangle(&mut self, corners: [(f32, f32); 3], colour: Colour) {
        let grow =
            |[l, t, r, b]: [f32; 4], &(x, y): &(f32, f32)| [l.min(x), t.min(y), r.max(x), b.max(y)];
        self.paint(corners.iter().fold([W, H, 0.0, 0.0], grow), colour, |x, y| {
            let outside = |i: usize| {
                let ((ax, ay), (bx, by)) = (corners[i], corners[(i + 1) % 3]);
                ((x - ax) * (by - ay) - (y - ay) * (bx - ax)) / (bx - ax).hypot(by - ay)
            };
            outside(0).max(outside(1)).max(outside(2))
        });
    }

    /// Fills everything below a wavy line.
    pub fn ground(&mut self, level: f32, swell: f32, wavelength: f32, colour: Colour) {
        let phase = self.between(0.0, TAU);
        self.paint([0.0, level - 1.4 * swell, W, H], colour, |x, y| {
            let angle = x / wavelength * TAU + phase;
            level + swell * (angle.sin() + 0.35 * (2.3 * angle).sin()) - y
        });
    }

    pub fn specks(&mut self, count: u32, radius: f32, colour: Colour) {
        for _ in 0..count {
            let (x, y, size) = (self.between(0.0, W), self.between(0.0, H), self.between(0.4, 1.0));
            self.disc((x, y), radius * size, colour);
        }
    }
}

pub fn mix(from: Colour, to: Colour, share: f32) -> Colour {
    [0, 1, 2].map(|c| from[c] + (to[c] - from[c]) * share)
}
