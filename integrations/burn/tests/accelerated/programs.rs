//! Drawn programs, whose operations reach Burn's fusion in every order and with any lifetimes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use burn::nn::LayerNormConfig;
use burn::tensor::{
    Device, Tensor, activation, module,
    ops::{
        AvgPoolOptions, ConvOptions, ConvTransposeOptions, GridSampleOptions, InterpolateMode,
        InterpolateOptions, MaxPoolOptions, UnfoldOptions,
    },
};
use burn_fusion::observer::{BlockOperations, FusionObservation, FusionObserver};
use burn_ir::{FloatOperationIr, OperationIr};
use proptest::{prelude::*, sample::select};
use testkit::{Failure, Values, check_all, check_random, uniform};

use self::Function::*;
use crate::{
    Counted, burn_s_kernels_crash, constant, is_on_processor, turn, values, with_burn_s_kernels,
};

/// Every value has this shape, so that any step can follow any other.
const IMAGE: [usize; 4] = [1, 4, 6, 6];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Conv,
    ConvWithBias,
    ConvTranspose,
    MaxPool,
    AvgPool,
    ResizeAndShrink,
    GridSample,
    Unfold,
    Transpose,
    Centre,
    Matmul,
    Linear,
    /// With the statistics of its input.
    LayerNorm,
    Pattern(usize),
}

type Chain = fn(Tensor<4>, Tensor<1>) -> Tensor<4>;

/// What an epilogue can hold, of a value and a parameter with an entry for each channel. After
/// each come its near misses, which have other constants, operands or axes.
const PATTERNS: &[Chain] = &[
    |x, _| activation::relu(x),
    |x, _| x.clone().mask_fill(x.lower_equal_elem(0.25), 0.0),
    |x, _| activation::sigmoid(x),
    |x, _| activation::hard_swish(x),
    |x, _| x.clone() * (x + 3.0).clamp(0.0, 6.0) / 6.0,
    |x, _| x.clone() * (x + 2.0).clamp(0.0, 6.0) / 6.0,
    |x, _| x.clone().sin() * activation::hard_sigmoid(x, 1.0 / 6.0, 0.5),
    |x, _| activation::hard_sigmoid(x, 0.2, 0.5),
    |x, _| activation::elu(x, 0.7),
    |x, _| x.clone().mask_where(x.clone().lower_equal_elem(0.0), (x.exp() - 2.0) * 0.7),
    |x, p| module::batch_norm(x, p.clone(), p.clone(), p.clone(), p.abs(), 0.1),
    |x, p| module::batch_norm(x, p.clone(), p.clone(), p.clone(), p.abs(), 0.5),
    |x, p| x * p.reshape([1, 4, 1, 1]) - 0.5,
    |x, p| p.reshape([1, 4, 1, 1]) - x,
    |x, p| p.reshape([1, 4, 1, 1]) / (x.abs() + 1.0),
    |x, p| x * Tensor::cat(vec![p.clone(), p.narrow(0, 0, 2)], 0).reshape([1, 1, 1, 6]),
    |x, _| x.clone() * x.narrow(2, 1, 1).narrow(3, 2, 1),
];

/// One of the live values, by any number, and whether it lives on.
type Operand = (usize, bool);

#[derive(Clone, Debug)]
enum Step {
    Apply(Function, Operand),
    Add(Operand, Operand),
    Multiply(Operand, Operand),
    Input,
    Drop(usize),
    Read(Operand),
    Sync,
    /// Work on another shape that is never read.
    Unrelated,
    /// Adds a value's sum to a running total, and differentiates it if there is autodiff.
    Loss(Operand),
}

#[derive(Clone, Debug)]
struct Program {
    has_autodiff: bool,
    /// The first runs on the thread that made the weights.
    threads: Vec<Vec<Step>>,
}

fn programs(burn_s_own: &'static [Function]) -> impl Strategy<Value = Program> {
    let operand = || (0..4usize, any::<bool>());
    let apply = |functions: &'static [Function]| {
        (select(functions), operand()).prop_map(|(function, x)| Step::Apply(function, x))
    };
    let step = prop_oneof![
        6 => apply(&[Conv, ConvWithBias, ConvTranspose]),
        4 => apply(&[MaxPool, AvgPool, ResizeAndShrink, GridSample, Unfold]),
        3 => apply(burn_s_own),
        6 => (0..PATTERNS.len(), operand()).prop_map(|(index, x)| Step::Apply(Pattern(index), x)),
        4 => (operand(), operand()).prop_map(|(x, y)| Step::Add(x, y)),
        1 => (operand(), operand()).prop_map(|(x, y)| Step::Multiply(x, y)),
        1 => Just(Step::Input),
        1 => (0..4usize).prop_map(Step::Drop),
        1 => operand().prop_map(Step::Read),
        1 => Just(Step::Sync),
        1 => Just(Step::Unrelated),
        2 => operand().prop_map(Step::Loss),
    ];
    let threads = prop::collection::vec(prop::collection::vec(step, 0..16), 1..=2);
    (any::<bool>(), threads).prop_map(|(has_autodiff, threads)| Program { has_autodiff, threads })
}

/// One thread's variables.
struct Run {
    device: Device,
    weight: Tensor<4>,
    parameter: Tensor<1>,
    live: Vec<Tensor<4>>,
    unread: Vec<Tensor<1>>,
    total: Tensor<1>,
    inputs: u64,
    results: Vec<Values>,
}

impl Run {
    fn of(steps: &[Step], weight: &Tensor<4>, has_autodiff: bool) -> Vec<Values> {
        let (mut device, mut weight) = (weight.device(), weight.clone());
        let total = Tensor::zeros([1], &device);
        if has_autodiff {
            (device, weight) = (device.autodiff(), Tensor::from_inner(weight).require_grad());
        }
        let (live, unread, inputs, results) = Default::default();
        let parameter = constant(&uniform(&[4], 1), &device);
        let mut run = Self { device, weight, parameter, live, unread, total, inputs, results };
        [Step::Input, Step::Input].iter().chain(steps).for_each(|step| run.step(step));
        run.results.extend(run.live.last().map(values));
        run.results.push(values(&run.total));
        run.device.sync().unwrap();
        run.results
    }

    fn input(&mut self) -> Tensor<4> {
        self.inputs += 1;
        constant(&uniform(&IMAGE, self.inputs), &self.device)
    }

    /// Counts from the newest, so that chains are long.
    fn take(&mut self, (number, lives_on): Operand) -> Tensor<4> {
        let Some(last) = self.live.len().checked_sub(1) else { return self.input() };
        let index = last - number % self.live.len();
        if lives_on { self.live[index].clone() } else { self.live.remove(index) }
    }

    fn step(&mut self, step: &Step) {
        let value = match *step {
            Step::Apply(function, x) => {
                let x = self.take(x);
                self.apply(function, x)
            }
            Step::Add(x, y) => self.take(x) + self.take(y),
            Step::Multiply(x, y) => self.take(x) * self.take(y),
            Step::Input => self.input(),
            Step::Drop(number) => return drop(self.take((number, false))),
            Step::Read(x) => {
                let x = self.take(x);
                return self.results.push(values(&x));
            }
            Step::Sync => return self.device.sync().unwrap(),
            Step::Unrelated => return self.unread.push(Tensor::ones([5], &self.device) * 2.0),
            Step::Loss(x) => return self.loss(x),
        };
        self.live.push(value);
    }

    fn apply(&self, function: Function, x: Tensor<4>) -> Tensor<4> {
        let (weight, one) = (self.weight.clone(), [1; 2]);
        let same = ConvOptions::new(one, one, one, 1);
        match function {
            Conv => module::conv2d(x, weight, None, same),
            ConvWithBias => {
                module::conv2d(x, weight, Some(constant(&uniform(&[4], 0), &self.device)), same)
            }
            ConvTranspose => {
                let same = ConvTransposeOptions::new(one, one, [0; 2], one, 1);
                module::conv_transpose2d(x, weight, None, same)
            }
            MaxPool => module::max_pool2d(
                x,
                MaxPoolOptions::new([3; 2]).with_stride(one).with_padding(one),
            ),
            AvgPool => module::avg_pool2d(
                x,
                AvgPoolOptions::new([3; 2]).with_stride(one).with_padding(one),
            ),
            ResizeAndShrink => {
                let larger = InterpolateOptions::new(InterpolateMode::Bilinear);
                let larger = module::interpolate(x, larger.with_output_size([12; 2]));
                module::adaptive_avg_pool2d(larger, [6; 2])
            }
            // Under autodiff Burn builds it from other operations.
            GridSample => {
                let grid = constant(&uniform(&[1, 6, 6, 2], 0), &self.device);
                x.grid_sample_2d(grid, GridSampleOptions::default())
            }
            Unfold => {
                module::unfold4d(x, [2; 2], UnfoldOptions::new([2; 2], [0; 2], one)).reshape(IMAGE)
            }
            Pattern(index) => PATTERNS[index](x, self.parameter.clone()),
            Linear => {
                let bias = constant(&uniform(&[6], 0), &self.device);
                module::linear(x, weight.reshape([24, 6]).narrow(0, 3, 6), Some(bias))
            }
            LayerNorm => LayerNormConfig::new(6).with_epsilon(0.1).init(&self.device).forward(x),
            Transpose => x.swap_dims(2, 3),
            Centre => x.clone() - x.mean_dim(3),
            Matmul => x.clone().matmul(x) / 2.0,
        }
    }

    fn loss(&mut self, x: Operand) {
        let value = self.take(x);
        let loss =
            if burn_s_kernels_crash() { value.flatten(0, 3).narrow(0, 50, 1) } else { value.sum() };
        if loss.is_tracked() {
            let gradient = self.weight.grad(&loss.backward());
            self.results.extend(gradient.as_ref().map(values));
            // A graph is spent once it is differentiated.
            self.live = Vec::from_iter(self.live.drain(..).map(Tensor::detach));
        }
        self.total = self.total.clone() + loss.clone().without_autodiff();
        self.unread.push(loss);
    }
}

impl Program {
    fn run(&self, device: &Device) -> Vec<Values> {
        let weight = constant(&(uniform(&[4, 4, 3, 3], 0) / 4.0), device);
        let run = |steps| Run::of(steps, &weight, self.has_autodiff);
        thread::scope(|scope| {
            let other = self.threads.get(1).map(|steps| scope.spawn(|| run(steps)));
            let own = run(&self.threads[0]);
            [own, other.map_or(Vec::new(), |other| other.join().unwrap())].concat()
        })
    }

    fn unfoldings(&self) -> usize {
        let steps = self.threads.iter().flatten();
        steps.filter(|step| matches!(step, Step::Apply(Unfold, _))).count()
    }
}

/// Counts the convolutions, pools and samplers that a program asks for, without the report's help.
struct Asked {
    count: AtomicUsize,
    takes_matmuls: bool,
}

impl FusionObserver for Asked {
    fn registered(&self, operation: &OperationIr) {
        let is_ours = matches!(
            operation,
            OperationIr::Module(_) | OperationIr::Float(_, FloatOperationIr::GridSample2d(_))
        );
        let is_matmul = matches!(operation, OperationIr::Float(_, FloatOperationIr::Matmul(_)));
        self.count
            .fetch_add((is_ours || is_matmul && self.takes_matmuls).into(), Ordering::Relaxed);
    }

    fn block_starts(&self, _: BlockOperations<'_>) {}

    fn block_ran(&self) {}
}

fn check(program: &Program) -> Result<(), Failure> {
    let asked = Arc::new(Asked { count: 0.into(), takes_matmuls: is_on_processor() });
    let _observation = FusionObservation::new(asked.clone());
    // The second run meets the plans that Burn kept from the first.
    let counted = Counted::compared_to_flex(1e-4, |device| {
        [program.run(device), program.run(device)].concat()
    })?;
    let (taken, asked) = (
        counted.took(&[]).all_taken(),
        asked.count.load(Ordering::Relaxed) + 2 * program.unfoldings(),
    );
    if taken == asked { Ok(()) } else { Err(format!("{taken} of {asked} were taken over").into()) }
}

#[test]
fn every_operation_of_a_drawn_program_is_taken_over_and_matches_flex() {
    let _turn = turn();
    check_random("elementwise programs", 24, programs(&[Transpose]), check);
    with_burn_s_kernels("programs with reductions and matmuls", || {
        check_random(
            "programs",
            48,
            programs(&[Transpose, Centre, Matmul, Linear, LayerNorm]),
            check,
        );
    });
}

#[test]
fn every_pattern_and_near_miss_matches_flex_right_after_a_convolution() {
    let _turn = turn();
    let newest = (0, false);
    let program = |index| {
        let chain = [Step::Apply(ConvWithBias, newest), Step::Apply(Pattern(index), newest)];
        let steps = [&chain[..], &[Step::Add(newest, newest)], &chain[1..]].concat();
        Program { has_autodiff: false, threads: vec![steps] }
    };
    check_all("patterns", (0..PATTERNS.len()).map(program), check);
}
