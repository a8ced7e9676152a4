//! Pairs the features of two pictures, and finds the map that most pairs agree on.
//!
//! A feature has a size and a direction, so two pairs both propose a similarity and can be checked
//! against it. That takes the place of RANSAC's random draws, and the result is the same on each run.

use std::f32::consts::TAU;

use super::features::{Feature, STEP};
use super::homography::{Homography, Point};
use crate::domain::{Code, Width};
use crate::hamming::{Collector, InstructionSet, Pattern, Planes, Probe, Scanner};

/// The most bits in which the descriptions of a pair differ.
const FURTHEST: u32 = 64;
/// Proposals come from this many of the closest pairs, and at most `PROPOSALS` are counted.
const PROPOSERS: usize = 96;
const PROPOSALS: usize = 48;
/// The two places of a proposal are at least this many pixels apart.
const SHORTEST: f32 = 8.0;

/// How far a pair's own turn, in radians, and its change of size, in levels, may be from a proposal's.
const TURN: f32 = 0.45;
const LEVELS: f32 = 1.6;

/// How far a pair may miss, in pixels of its level, as the map goes from a similarity to its fit.
const TOLERANCES: [f32; 5] = [6.0, 6.0, 4.0, 3.0, 2.0];
const LEAST_INLIERS: usize = 8;

/// Features that are ready to be sought among those of other pictures.
pub struct Sought {
    features: Vec<Feature>,
    patterns: Vec<Pattern>,
}

struct Pair {
    places: [Point; 2],
    turn: f32,
    levels: f32,
    /// A pixel of the sought feature's level.
    pixel: f32,
}

pub struct Consensus {
    /// From the other picture to the sought one.
    pub map: Homography,
    /// The middle of the inliers in the other picture.
    pub centre: Point,
}

struct Nearest {
    row: Option<u32>,
    distance: u32,
}

impl Collector for Nearest {
    fn bound(&self) -> u32 {
        self.distance
    }

    fn offer(&mut self, row: u32, distance: u32) {
        if distance < self.distance {
            *self = Self { row: Some(row), distance };
        }
    }
}

fn width() -> Width {
    Width::new(256).expect("it is within the limit")
}

impl Sought {
    pub fn new(features: Vec<Feature>) -> Self {
        let pattern = |feature: &Feature| {
            let code = Code::new(feature.description.to_vec(), width()).expect("it has 256 bits");
            Pattern::new(&code, width())
        };
        Self { patterns: features.iter().map(pattern).collect(), features }
    }

    pub fn consensus(&self, others: &[Feature]) -> Option<Consensus> {
        let pairs = self.pairs(others);
        let mut map = best_proposal(&pairs)?;
        let (turn, levels) = turn_and_levels(&map);
        let mut inliers = Vec::new();
        for tolerance in TOLERANCES {
            let agrees = |pair: &&Pair| {
                pair.misses_by_less(&map, tolerance) && pair.is_like(turn, levels, 1.5)
            };
            inliers = pairs.iter().filter(agrees).map(|pair| pair.places).collect();
            map = Homography::fit(&inliers).filter(|_| inliers.len() >= LEAST_INLIERS)?;
        }
        let sum = |axis: usize| inliers.iter().map(|places| places[0][axis]).sum::<f32>();
        let centre = [sum(0), sum(1)].map(|sum| sum / inliers.len() as f32);
        Some(Consensus { map, centre })
    }

    /// Closest first. No feature is in two.
    fn pairs(&self, others: &[Feature]) -> Vec<Pair> {
        if others.len() < LEAST_INLIERS {
            return Vec::new();
        }
        let descriptions: Vec<_> = others.iter().map(|feature| feature.description).collect();
        let lines = Planes::lines_of(width(), descriptions.as_flattened());
        let planes = Planes::new(&lines, width(), others.len()).expect("they were made for these");
        let mut nearest: Vec<_> =
            self.patterns.iter().map(|_| Nearest { row: None, distance: FURTHEST }).collect();
        let probes = self.patterns.iter().zip(&mut nearest);
        let mut probes: Vec<_> =
            probes.map(|(pattern, nearest)| Probe::new(pattern, None, nearest)).collect();
        Scanner::new(InstructionSet::best()).scan(planes, 0..planes.tiles(), &mut probes);

        let found = nearest.iter().enumerate();
        let mut found: Vec<_> =
            found.filter_map(|(ours, near)| Some((near.distance, ours, near.row?))).collect();
        found.sort_unstable();
        let mut taken = vec![false; others.len()];
        found.retain(|&(.., row)| !std::mem::replace(&mut taken[row as usize], true));
        let pair = |(_, ours, row): (u32, usize, u32)| {
            let (from, to) = (&others[row as usize], &self.features[ours]);
            Pair {
                places: [[from.x, from.y], [to.x, to.y]],
                turn: to.angle - from.angle,
                levels: f32::from(to.level) - f32::from(from.level),
                pixel: STEP.powi(to.level.into()),
            }
        };
        found.into_iter().map(pair).collect()
    }
}

fn best_proposal(pairs: &[Pair]) -> Option<Homography> {
    let proposers = &pairs[..pairs.len().min(PROPOSERS)];
    let couples = (proposers.iter().enumerate())
        .flat_map(|(at, later)| proposers[..at].iter().map(move |earlier| (earlier, later)));
    let proposals = couples.filter_map(|(a, b)| {
        let [[x, y], [u, v]] = [a.places[0], b.places[0]];
        let is_apart = (x - u).abs().max((y - v).abs()) >= SHORTEST;
        (is_apart && a.is_like(b.turn, b.levels, 1.3)).then_some(())?;
        let map = Homography::similarity(a.places, b.places);
        let (turn, levels) = turn_and_levels(&map);
        (a.is_like(turn, levels, 1.0) && b.is_like(turn, levels, 1.0)).then_some(())?;
        let agrees = |pair: &&Pair| {
            pair.is_like(turn, levels, 1.0) && pair.misses_by_less(&map, TOLERANCES[0])
        };
        Some((pairs.iter().filter(agrees).count(), map))
    });
    proposals.take(PROPOSALS).max_by_key(|&(count, _)| count).map(|(_, map)| map)
}

/// Of a similarity.
fn turn_and_levels(map: &Homography) -> (f32, f32) {
    let (a, b) = (map.0[0][0], map.0[1][0]);
    (b.atan2(a), (a * a + b * b).ln() / (2.0 * STEP.ln()))
}

impl Pair {
    fn is_like(&self, turn: f32, levels: f32, slack: f32) -> bool {
        let turns = (self.turn - turn).abs() / TAU;
        let off = (turns - (turns + 0.5) as u32 as f32).abs() * TAU;
        (self.levels - levels).abs() <= LEVELS * slack && off <= TURN * slack
    }

    fn misses_by_less(&self, map: &Homography, tolerance: f32) -> bool {
        let ([x, y], [u, v]) = (map.apply(self.places[0]), self.places[1]);
        (x - u).powi(2) + (y - v).powi(2) < (tolerance * self.pixel).powi(2)
    }
}
