//! Chance without state: every draw follows from the seed and the step, so a resumed run draws what
//! an unbroken one would.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::model::Tensor;

pub type Random = ChaCha8Rng;

#[derive(Clone, Copy)]
pub enum Purpose {
    Split,
    Start,
    Order,
    Step,
}

pub fn generator(seed: u64, purpose: Purpose, number: usize) -> Random {
    let mut random = Random::seed_from_u64(seed);
    random.set_stream((purpose as u64) << 56 | number as u64);
    random
}

/// Weights `[outputs, inputs, ..]` that keep the variance of what passes through, times `gain`².
pub fn weights(shape: &[usize], gain: f32, random: &mut Random) -> Tensor {
    let inputs: usize = shape[1..].iter().product();
    let bound = gain * (3.0 / inputs as f32).sqrt();
    Tensor::new(shape, (0..shape[0] * inputs).map(|_| random.random_range(-bound..bound)).collect())
}

/// Deals items in batches of one size, shuffled anew for each epoch.
pub struct Deck<T> {
    items: Vec<T>,
    batch: usize,
    seed: u64,
    /// The order of the epoch that was last dealt from.
    shuffled: Option<(usize, Vec<T>)>,
}

impl<T: Clone> Deck<T> {
    pub fn new(items: &[T], batch: usize, seed: u64) -> Self {
        Self { items: items.into(), batch: batch.min(items.len()), seed, shuffled: None }
    }

    /// The batches in an epoch. The few items left over sit that epoch out.
    pub fn batches(&self) -> usize {
        self.items.len().checked_div(self.batch).unwrap_or(1)
    }

    pub fn deal(&mut self, step: usize) -> Vec<T> {
        let (epoch, batch) = (step / self.batches(), step % self.batches());
        self.shuffled.take_if(|(dealt, _)| *dealt != epoch);
        let (_, order) = self.shuffled.get_or_insert_with(|| {
            let mut order = self.items.clone();
            order.shuffle(&mut generator(self.seed, Purpose::Order, epoch));
            (epoch, order)
        });
        order[batch * self.batch..][..self.batch].to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_deals_each_item_once_and_any_step_can_be_dealt_first() {
        let deck = || Deck::new(&Vec::from_iter(0..12), 4, 7);
        let mut unbroken = deck();
        let dealt: Vec<_> = (0..6).map(|step| unbroken.deal(step)).collect();
        assert_ne!(dealt[..3], dealt[3..]);
        assert_eq!(deck().deal(4), dealt[4]);
        let mut second = dealt[3..].concat();
        second.sort_unstable();
        assert_eq!(second, Vec::from_iter(0..12));
    }
}
