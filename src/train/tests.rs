//! Whole runs on small drawn pictures, with no weights to download.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rand::RngExt;
use tempfile::TempDir;

use super::bridge::{array, tensor};
use super::pass::{Pass, pool};
use super::random::{Purpose, generator, weights};
use super::*;
use crate::dataset::{Photo, Set};
use crate::domain::{Code, Silent, Unit, Width};
use crate::encoder::{Device, Options, Session};
use crate::eval::{Benchmark, Coder};
use crate::model::convnet::{Convnet, Layer, Window};
use crate::model::{Graph, Pooling, Precision, Tensor as Array};
use crate::picture::{Limits, Picture, Preprocess, Resize};

const SMALL: Backbone = Backbone::Convnet(Convnet::Small);
const CLASSES: u32 = 4;

/// A folder with `train/` and `test/` sets, and a backbone whose features are 4 x 4 mean colours.
struct Workshop(TempDir);

impl Workshop {
    fn new() -> Self {
        let workshop = Self(tempfile::tempdir().unwrap());
        let mut random = generator(1, Purpose::Start, 0);
        for (set, class, index) in ["train", "test"]
            .into_iter()
            .flat_map(|set| (0..12 * CLASSES).map(move |n| (set, n % CLASSES, n)))
        {
            // The class is the quarter that is a little brighter; the tint is louder, and means nothing.
            let tint: [u8; 3] = [(); 3].map(|()| random.random_range(0..150));
            let picture = Picture::from_fn(32, 24, |x, y| {
                let lift = if x / 16 + 2 * (y / 12) == class { 50 } else { 0 };
                tint.map(|level| level + lift + random.random_range(0..40))
            });
            let folder = workshop.path(&format!("{set}/{class}"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(format!("{index}.png")), picture.to_png()).unwrap();
        }
        let mut graph = Graph::new(Some([16, 16]));
        let (pixels, tiles) = (graph.pixels(), Window { side: 4, stride: 4, padding: 0 });
        let means =
            Layer::write(&[Layer::AveragePool(tiles)], &Parameters::new(), &mut graph, pixels);
        let means = graph.reshape(&means, &[0, -1]);
        let resize = Resize::Squeeze { width: 16, height: 16 };
        let recipe = Recipe {
            name: "tiles".into(),
            bits: Width::new(48).unwrap(),
            preprocess: Preprocess { resize, mean: [0.0; 3], deviation: [1.0; 3] },
            precision: Precision::Fp32,
            method: "imported".into(),
        };
        Model::new(graph, &means, recipe).save(workshop.path("tiles.onnx")).unwrap();
        workshop
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn plan(&self, method: Method) -> Plan {
        let backbone = Backbone::Model(self.path("tiles.onnx").display().to_string());
        Plan {
            settings: Settings::new(method, backbone, Width::new(12).unwrap()),
            images: Some(self.path("train")),
            pairs: None,
            unlabelled: None,
            out: self.path("model.onnx"),
            cache: self.path("cache"),
            checkpoint_interval: Duration::MAX,
            device: Device::Cpu,
            limits: Limits::default(),
        }
    }

    fn brief(&self, method: Method) -> Plan {
        let plan = self.plan(method);
        Plan { settings: Settings { epochs: Some(3), ..plan.settings }, ..plan }
    }

    fn test_map(&self, plan: &Plan) -> f64 {
        train(plan, &Silent).unwrap();
        let [queries, database] = [(); 2].map(|()| Set::open(&self.path("test")).unwrap());
        let coder = coder(Model::open(&plan.out).unwrap(), None);
        let measured = Benchmark::new(queries, database).unwrap().run(&coder, &[], &Silent);
        measured.unwrap().retrieval.hamming.map
    }
}

fn coder(model: Model, cache: Option<&Path>) -> Coder {
    Coder::new(model, cache, Options::default(), Limits::default(), &Silent).unwrap()
}

fn outputs(coder: &Coder, photos: &[Photo]) -> Vec<f32> {
    let mut all = Vec::new();
    coder.encode(photos, &Silent, |_, outputs| all.extend(outputs)).unwrap();
    all
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32]) {
    assert_eq!(found.len(), expected.len());
    let largest = expected.iter().fold(0f32, |most, value| most.max(value.abs()));
    let error = found.iter().zip(expected).fold(0f32, |most, (a, b)| most.max((a - b).abs()));
    assert!(error < 1e-4 * largest, "off by {error} in values up to {largest}");
}

#[test]
fn the_trainer_the_served_model_and_its_cached_halves_give_the_same_codes() {
    let workshop = Workshop::new();
    let small = |method, features| {
        let plan = workshop.brief(method);
        Plan { settings: Settings { backbone: SMALL, features, ..plan.settings }, ..plan }
    };
    for plan in [
        workshop.brief(Method::Msfp),
        workshop.brief(Method::Pts3h),
        workshop.brief(Method::Deepbit),
        workshop.plan(Method::Itq),
        workshop.plan(Method::Lsh),
        small(Method::Msfp, None),
        small(Method::Msfp, Some(Features::Pyramid)),
        small(Method::Deepbit, None),
    ] {
        let corpus = Corpus::gather(&plan, &Silent).unwrap();
        let body = Body::open(&plan.settings, &Silent).unwrap();
        let network = assemble(&plan, &body, &corpus, &Silent).unwrap();
        let state = learn(&plan, &network, &corpus, &Silent).unwrap().state;
        let trained = network.encode(state.result(), &corpus.training).unwrap().concat();

        let model = export(&plan, &network, state.result());
        for cache in [None, Some(plan.cache.as_path())] {
            let exported = outputs(&coder(model.clone(), cache), &corpus.photos);
            assert_close(&exported, &trained);
            assert_eq!(Code::from_outputs(&exported), Code::from_outputs(&trained), "{plan:?}");
        }
    }
}

#[test]
fn burn_and_onnx_agree_on_a_residual_network_and_on_pooling_every_shape() {
    let layers = Convnet::Resnet18.stages()[..3].concat();
    let mut random = generator(0, Purpose::Start, 0);
    let invent = |(name, shape): (String, Vec<usize>)| match shape[..] {
        [length] => {
            (name, Array::new(shape, (0..length).map(|_| random.random_range(0.2..0.8)).collect()))
        }
        _ => (name, weights(&shape, 1.0, &mut random)),
    };
    let parameters: Parameters = layers.iter().flat_map(Layer::tensors).map(invent).collect();
    let grids = [[5, 5], [3, 9], [6, 4], [1, 2]];
    for pooling in [Pooling::Fusion, Pooling::Pyramid] {
        let mut graph = Graph::new(None);
        let pixels = graph.pixels();
        let grid = Layer::write(&layers, &parameters, &mut graph, pixels);
        let pooled = pooling.write(&mut graph, &grid, &grids);
        let mut session =
            Session::new(&graph.finish(&[&pooled]), Options::default(), &Silent).unwrap();
        for [rows, columns] in grids {
            let pixels = weights(&[2, 3, 8 * rows, 8 * columns], 50.0, &mut random);
            let grid = Pass::inferring(&parameters).layers(&layers, tensor(pixels.clone()));
            assert_close(
                &session.run(&pixels).unwrap()[0].values,
                &array(pool(grid, Some(pooling))).values,
            );
        }
        assert!(session.run(&weights(&[1, 3, 16, 16], 1.0, &mut random)).is_err());
    }
}

#[test]
fn models_on_one_backbone_share_their_cached_features_with_each_other_and_with_evaluation() {
    let workshop = Workshop::new();
    let cached = || {
        let files = fs::read_dir(workshop.path("cache")).unwrap();
        Vec::from_iter(files.map(|file| file.unwrap().metadata().unwrap().len()))
    };
    train(&workshop.plan(Method::Itq), &Silent).unwrap();
    let first = cached();
    let mut plan = workshop.brief(Method::Msfp);
    plan.settings.views = Some(0);
    train(&plan, &Silent).unwrap();
    let coder = coder(Model::open(&plan.out).unwrap(), Some(&plan.cache));
    outputs(&coder, &Corpus::gather(&plan, &Silent).unwrap().photos);
    assert_eq!(cached(), first);
}

#[test]
fn labels_and_pairs_teach_what_the_features_alone_do_not_show() {
    let workshop = Workshop::new();
    let mut table = String::from("first,second,similar\n");
    for (a, gap) in (0..36).flat_map(|a| [1, 2, 4, 8].map(|gap| (a, gap))) {
        let [first, second] = [a, a + gap].map(|n| format!("train/{}/{n}.png", n % CLASSES));
        table += &format!("{first},{second},{}\n", gap % CLASSES == 0);
    }
    fs::write(workshop.path("pairs.csv"), table).unwrap();
    let pairs = Plan {
        images: None,
        pairs: Some(workshop.path("pairs.csv")),
        unlabelled: Some(workshop.path("train")),
        ..workshop.plan(Method::Pts3h)
    };
    let control = workshop.test_map(&workshop.plan(Method::Itq));
    for plan in [workshop.plan(Method::Msfp), workshop.plan(Method::Pts3h), pairs] {
        let map = workshop.test_map(&plan);
        assert!(map > control + 0.1, "{map} against {control} for {plan:?}");
    }
}

/// Ends the run, as a kill would, after some steps of training.
struct Interrupt(AtomicUsize);

impl Progress for Interrupt {
    fn start(&self, _: &str, _: Option<u64>, _: Unit) {}
    fn advance(&self, _: u64) {}
    fn finish(&self) {}

    fn detail(&self, _: &str) {
        if self.0.fetch_sub(1, Ordering::Relaxed) == 1 {
            std::panic::resume_unwind(Box::new(()));
        }
    }
}

#[test]
fn a_seed_decides_the_model_even_if_the_run_is_interrupted() {
    let workshop = Workshop::new();
    let mut from_scratch = workshop.brief(Method::Msfp);
    from_scratch.settings.backbone = SMALL;
    for plan in [from_scratch, workshop.brief(Method::Pts3h)] {
        let mut plan = Plan { checkpoint_interval: Duration::ZERO, ..plan };
        let unbroken = train(&plan, &Silent).unwrap();
        assert!(catch_unwind(AssertUnwindSafe(|| train(&plan, &Interrupt(2.into())))).is_err());
        let resumed = train(&plan, &Silent).unwrap();
        assert_eq!((resumed.resumed_steps, &resumed.model), (2, &unbroken.model));
        assert!(!workshop.path("model.onnx.checkpoint").exists());
        plan.settings.seed = 1;
        assert_ne!(train(&plan, &Silent).unwrap().model, unbroken.model);
    }
}

#[test]
fn a_collapsed_run_writes_no_model() {
    let workshop = Workshop::new();
    let mut diverging = workshop.brief(Method::Msfp);
    diverging.settings.learning_rate = Some(1e20);
    fs::create_dir(workshop.path("blank")).unwrap();
    for side in 1..5 {
        let blank = Picture::from_fn(side, side, |_, _| [9; 3]);
        fs::write(workshop.path(&format!("blank/{side}.png")), blank.to_png()).unwrap();
    }
    let blank = |plan| Plan { images: Some(workshop.path("blank")), ..plan };
    for (plan, sign) in [
        (diverging, "the loss became"),
        (blank(workshop.plan(Method::Itq)), "the same for every picture"),
        (blank(workshop.brief(Method::Deepbit)), "the same for every picture"),
    ] {
        let error = train(&plan, &Silent).unwrap_err();
        assert!(error.message().contains("collapsed") && error.message().contains(sign), "{error}");
        assert!(!plan.out.exists());
    }
}

#[test]
fn a_hopeless_plan_is_refused_before_any_features_are_computed() {
    let workshop = Workshop::new();
    fs::write(workshop.path("one.csv"), "path,labels\ntrain/0/0.png,a\ntrain/0/4.png,a|b").unwrap();
    let plan = || workshop.plan(Method::Msfp);
    let on = |name| Plan { images: Some(workshop.path(name)), ..plan() };
    let with = |settings| Plan { settings, ..plan() };
    for (plan, cause) in [
        (on("one.csv"), "needs at least two classes"),
        (on("train/0"), "12 of its 12 pictures have no label"),
        (Plan { out: workshop.path("missing/model.onnx"), ..plan() }, "cannot write the model"),
        (Plan { unlabelled: Some(workshop.path("test")), ..plan() }, "pts3h can"),
        (with(Settings { finetune: 1, ..plan().settings }), "can only be frozen"),
        (with(Settings { backbone: "resnet".parse().unwrap(), ..plan().settings }), "resnet50, "),
    ] {
        let error = train(&plan, &Silent).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
    assert!(!workshop.path("cache").exists());
}

#[test]
fn one_run_names_every_undecodable_picture() {
    let workshop = Workshop::new();
    for name in ["train/0/a.jpg", "train/1/b.jpg"] {
        fs::write(workshop.path(name), name).unwrap();
    }
    let error = train(&workshop.plan(Method::Lsh), &Silent).unwrap_err();
    assert!(error.message().contains("a.jpg") && error.message().contains("b.jpg"), "{error}");
}
