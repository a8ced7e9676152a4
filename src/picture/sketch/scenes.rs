//! The subjects that a sketch can have.

use std::f32::consts::TAU;

use super::canvas::{Canvas, Colour, H, W, mix};

pub type Scene = (&'static str, fn(&mut Canvas));

pub const SCENES: [Scene; 12] = [
    ("mountains", mountains),
    ("flower", flower),
    ("skyline", skyline),
    ("planet", planet),
    ("sailboat", sailboat),
    ("tiles", tiles),
    ("forest", forest),
    ("balloons", balloons),
    ("spiral", spiral),
    ("fish", fish),
    ("house", house),
    ("ribbons", ribbons),
];

const WHITE: Colour = [0.98, 0.97, 0.93];

fn mountains(c: &mut Canvas) {
    c.sky(c.colour(0.0, 0.6, 0.75), c.colour(0.2, 0.3, 1.0));
    let sun = (c.between(50.0, 330.0), c.between(35.0, 70.0));
    c.disc(sun, 24.0, WHITE);
    for layer in [0.0, 1.0, 2.0] {
        for _ in 0..3 {
            let (x, top) = (c.between(0.0, W), c.between(50.0, 100.0) + 45.0 * layer);
            let peak = |size: f32| [(x, top), (x + size, top + size), (x - size, top + size)];
            c.triangle(peak(H), c.colour(0.0, 0.4 + 0.1 * layer, 0.6 - 0.17 * layer));
            c.triangle(peak(26.0 - 6.0 * layer), WHITE);
        }
    }
}

fn flower(c: &mut Canvas) {
    c.sky(c.colour(0.45, 0.6, 0.45), c.colour(0.55, 0.7, 0.2));
    c.specks(25, 16.0, c.colour(0.45, 0.5, 0.5));
    let (x, y) = (c.between(130.0, 250.0), c.between(115.0, 160.0));
    let petals = c.between(5.0, 12.0).floor();
    c.block([x - 4.0, y, x + 4.0, H], [0.3, 0.6, 0.3]);
    for (radius, saturation) in [(112.0, 0.7), (84.0, 0.45), (56.0, 0.2)] {
        let turn = c.between(0.0, TAU);
        c.fill(c.colour(0.0, saturation, 1.0), |u, v| {
            let lobe = ((v - y).atan2(u - x) * petals / 2.0 + turn).cos().abs();
            (u - x).hypot(v - y) - radius * (0.5 + 0.5 * lobe.sqrt())
        });
    }
    c.disc((x, y), 20.0, [0.95, 0.7, 0.1]);
}

fn skyline(c: &mut Canvas) {
    c.sky(c.colour(0.0, 0.8, 0.3), c.colour(0.2, 0.6, 1.0));
    let mut left = 0.0;
    while left < W {
        let (columns, top) = (c.between(3.0, 6.0).floor(), c.between(50.0, 200.0));
        let (right, shade) = (left + columns * 11.0 + 5.0, c.between(0.08, 0.25));
        c.block([left, top, right, H], c.colour(0.0, 0.5, shade));
        for window in 0..columns as u32 * 16 {
            let x = left + 5.0 + (window as f32 % columns) * 11.0;
            let y = top + 8.0 + (window as f32 / columns).floor() * 15.0;
            if c.between(0.0, 1.0) < 0.55 {
                c.block([x, y, x + 6.0, y + 8.0], [1.0, 0.85, 0.45]);
            }
        }
        left = right + 3.0;
    }
}

fn planet(c: &mut Canvas) {
    c.sky(c.colour(0.5, 0.8, 0.08), c.colour(0.6, 0.8, 0.28));
    c.specks(120, 1.6, WHITE);
    let (x, y, radius) = (c.between(140.0, 240.0), c.between(115.0, 170.0), c.between(55.0, 80.0));
    let (sin, cos) = c.between(-0.6, 0.6).sin_cos();
    let tilt = move |u: f32, v: f32| ((u - x) * cos + (v - y) * sin, (v - y) * cos - (u - x) * sin);
    let ball = move |u: f32, v: f32| (u - x).hypot(v - y) - radius;
    c.fill(c.colour(0.0, 0.65, 0.95), ball);
    c.fill(c.colour(0.06, 0.8, 0.7), |u, v| ball(u, v).max((tilt(u, v).1 / 4.5).sin() * 4.0));
    c.fill(c.colour(0.1, 0.25, 1.0), |u, v| {
        let (along, across) = tilt(u, v);
        let ring = ((along.hypot(across * 3.6) - 1.7 * radius).abs() - 16.0) / 2.5;
        if across < 0.0 { ring.max(-ball(u, v)) } else { ring }
    });
}

fn sailboat(c: &mut Canvas) {
    c.sky(c.colour(0.0, 0.45, 1.0), WHITE);
    let (x, top) = (c.between(110.0, 270.0), c.between(20.0, 70.0));
    c.ground(190.0, 2.0, 70.0, [0.3, 0.62, 0.8]);
    c.triangle([(x + 3.0, top), (x + 85.0, 188.0), (x + 3.0, 188.0)], c.colour(0.5, 0.8, 0.9));
    c.triangle(
        [(x - 3.0, top + 25.0), (x - 3.0, 188.0), (x - 65.0, 188.0)],
        c.colour(0.4, 0.6, 0.7),
    );
    c.block([x - 2.0, top - 5.0, x + 2.0, 200.0], [0.25, 0.15, 0.1]);
    c.fill([0.4, 0.2, 0.12], |u, v| {
        (196.0 - v).max((u - x).abs() - 95.0 + (v - 196.0)).max(v - 232.0)
    });
    for wave in [0.0, 1.0, 2.0] {
        c.ground(
            224.0 + 22.0 * wave,
            4.0,
            60.0,
            mix([0.2, 0.5, 0.75], [0.05, 0.2, 0.45], wave / 2.0),
        );
    }
}

fn tiles(c: &mut Canvas) {
    let side = [48.0, 72.0, 96.0][c.between(0.0, 3.0) as usize];
    let inks = [WHITE, c.colour(0.0, 0.8, 0.9), c.colour(0.12, 0.7, 1.0), c.colour(0.5, 0.7, 0.35)];
    for tile in 0..48 {
        let (x, y) = ((tile % 8) as f32 * side, (tile / 8) as f32 * side);
        let (bounds, ink) = ([x, y, x + side, y + side], c.between(0.0, 4.0) as usize);
        let [cx, cy] = [x, y].map(|edge| edge + side * c.between(0.0, 2.0).floor());
        let other = inks[(ink + c.between(1.0, 4.0) as usize) % 4];
        c.block(bounds, inks[ink]);
        c.paint(bounds, other, |u, v| ((u - cx).hypot(v - cy) - side).max(x - u).max(y - v));
    }
}

fn forest(c: &mut Canvas) {
    c.sky(c.colour(0.0, 0.35, 1.0), WHITE);
    for layer in [0.0, 1.0, 2.0] {
        let green = mix([0.55, 0.75, 0.65], [0.03, 0.25, 0.18], layer / 2.0);
        let (level, size) = (170.0 + 48.0 * layer, 16.0 + 11.0 * layer);
        c.ground(level, 7.0, 300.0, green);
        for _ in 0..9 - 2 * layer as u32 {
            let (x, size) = (c.between(0.0, W), size * c.between(0.8, 1.2));
            c.block([x - size / 8.0, level - size, x + size / 8.0, level + 12.0], green);
            for tier in [0.0, 1.0, 2.0, 3.0] {
                let (y, half) = (level - size * (0.5 + 0.8 * tier), size * (1.0 - 0.18 * tier));
                c.triangle([(x, y - 1.5 * size), (x + half, y), (x - half, y)], green);
            }
        }
    }
}

fn balloons(c: &mut Canvas) {
    c.sky(c.colour(0.0, 0.3, 0.95), c.colour(0.1, 0.1, 1.0));
    for _ in 0..9 {
        let (x, y, size) = (c.between(35.0, 350.0), c.between(45.0, 190.0), c.between(24.0, 40.0));
        let hue = c.between(0.2, 0.8);
        c.paint([x - 6.0, y, x + 6.0, H], [0.4; 3], |u, v| {
            (u - x - 4.0 * (v / 18.0).sin()).abs() - 0.4
        });
        c.oval((x, y), (size, size * 1.2), c.colour(hue, 0.8, 0.92));
        c.oval((x - size / 2.6, y - size / 2.0), (size / 6.0, size / 4.0), c.colour(hue, 0.2, 1.0));
    }
}

fn spiral(c: &mut Canvas) {
    c.sky(c.colour(0.0, 0.8, 0.35), c.colour(0.15, 0.8, 0.2));
    let (x, y, pitch) = (c.between(130.0, 250.0), c.between(100.0, 190.0), c.between(36.0, 64.0));
    for (offset, colour) in [(0.0, c.colour(0.4, 0.7, 1.0)), (0.33, c.colour(0.55, 0.2, 1.0))] {
        c.fill(colour, |u, v| {
            let turns = (u - x).hypot(v - y) / pitch + (v - y).atan2(u - x) / TAU + offset;
            ((turns.rem_euclid(1.0) - 0.5).abs() - 0.13) * pitch
        });
    }
}

fn fish(c: &mut Canvas) {
    c.sky([0.2, 0.7, 0.8], c.colour(0.5, 0.6, 0.3));
    c.specks(30, 5.0, [0.7, 0.9, 0.95]);
    c.ground(265.0, 6.0, 200.0, [0.85, 0.75, 0.5]);
    for size in [24.0, 30.0, 70.0] {
        let (x, y, hue) = (c.between(80.0, 280.0), c.between(55.0, 210.0), c.between(0.0, 0.2));
        let (tail, fin) = (x + 1.5 * size, c.colour(hue, 0.9, 0.8));
        c.triangle([(x + 0.6 * size, y), (tail, y - size / 2.0), (tail, y + size / 2.0)], fin);
        c.triangle(
            [
                (x - size / 2.0, y - size / 3.0),
                (x + size / 3.0, y - 0.9 * size),
                (x + size / 2.0, y),
            ],
            fin,
        );
        c.oval((x, y), (size, 0.55 * size), c.colour(hue, 0.7, 1.0));
        c.oval((x, y), (size / 7.0, 0.54 * size), WHITE);
        c.disc((x - 0.6 * size, y - size / 8.0), size / 8.0, WHITE);
        c.disc((x - 0.62 * size, y - size / 8.0), size / 14.0, [0.05; 3]);
    }
}

fn house(c: &mut Canvas) {
    c.sky([0.45, 0.7, 0.95], c.colour(0.1, 0.2, 1.0));
    c.ground(205.0, 12.0, 420.0, [0.45, 0.7, 0.3]);
    let (x, half, eaves) =
        (c.between(130.0, 250.0), c.between(65.0, 95.0), c.between(110.0, 145.0));
    let tree = if x < W / 2.0 { W - 45.0 } else { 45.0 };
    c.block([tree - 5.0, 150.0, tree + 5.0, 240.0], [0.35, 0.22, 0.12]);
    c.oval((tree, 140.0), (36.0, 50.0), [0.15, 0.45, 0.2]);
    let roof = c.colour(0.5, 0.7, 0.45);
    c.block([x + half / 2.0, eaves - 68.0, x + half / 2.0 + 16.0, eaves], roof);
    c.block([x - half, eaves, x + half, 245.0], c.colour(0.0, 0.45, 0.98));
    c.triangle([(x, eaves - 75.0), (x + half + 16.0, eaves), (x - half - 16.0, eaves)], roof);
    c.block([x - 14.0, 185.0, x + 14.0, 245.0], roof);
    for middle in [x - 0.6 * half, x + 0.6 * half] {
        for (left, top) in [(-15.0, 20.0), (1.0, 20.0), (-15.0, 40.0), (1.0, 40.0)] {
            let (left, top) = (middle + left, eaves + top);
            c.block([left, top, left + 14.0, top + 18.0], [0.15, 0.25, 0.4]);
        }
    }
}

fn ribbons(c: &mut Canvas) {
    c.sky(WHITE, WHITE);
    let (swell, wavelength) = (c.between(10.0, 26.0), c.between(160.0, 380.0));
    for band in 0..9 {
        let colour = c.colour(band as f32 * 0.05, 0.7, if band % 2 == 0 { 0.98 } else { 0.6 });
        c.ground(band as f32 * 34.0, swell, wavelength, colour);
    }
}
