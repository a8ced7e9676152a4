//! The two classical methods, which show how much a backbone gives before any network is trained.

use crate::model::convnet::Parameters;
use crate::model::projection;
use crate::train::Settings;
use crate::train::bridge::{Matrix, array, matrix};
use crate::train::linear::{principal_components, quantising_rotation};
use crate::train::network::{BASIS, HASH, dense};

/// Locality-sensitive hashing: a seeded random projection.
pub fn lsh(settings: &Settings, sample: &Matrix) -> Parameters {
    dense(HASH, projection(sample.dims()[1], settings.bits.bits(), settings.seed)).into()
}

/// Iterative quantisation: as many principal components as bits, rotated.
pub fn itq(settings: &Settings, sample: &Matrix) -> Parameters {
    itq_within(settings, sample, settings.bits.bits(), 1.0)
}

/// ITQ's solution as a layer on `components` principal components, of which it uses no more than
/// it has bits. The components have a mean square of one, and the outputs a mean magnitude of `size`.
pub fn itq_within(
    settings: &Settings,
    sample: &Matrix,
    components: usize,
    size: f32,
) -> Parameters {
    let basis = principal_components(sample, components, settings.seed);
    let projected = sample.clone().matmul(basis.clone().transpose());
    let spread = projected.clone().square().mean().sqrt().into_scalar::<f32>().max(1e-6);
    let (basis, projected) = (basis / spread, projected / spread);

    let (bits, found) = (settings.bits.bits(), basis.dims()[0]);
    let leading = projected.narrow(1, 0, found.min(bits));
    let rotation = quantising_rotation(&leading, bits, settings.seed);
    let magnitude = leading.matmul(rotation.clone().transpose()).abs().mean().into_scalar::<f32>();
    let widen = matrix(found.min(bits), found, |a, b| f32::from(a == b));
    let weight = rotation.matmul(widen) * (size / magnitude.max(1e-6));
    dense(HASH, array(weight)).into_iter().chain([(BASIS.into(), array(basis))]).collect()
}
