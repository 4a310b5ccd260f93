//! How an operation may be computed, apart from what it computes.

use cubecl::{ir::FloatKind, prelude::ElemType};

use crate::{Operand, Variant, tensor::Element};

/// The freedom that an operation has in choosing its kernel.
///
/// ```
/// use conv_core::{Policy, Precision, Strategy, Variant};
///
/// let fast = Policy::new().precision(Precision::Tf32).workspace_limit(1 << 20);
/// let baseline = Policy::new().strategy(Strategy::Force(Variant::Scalar));
/// assert_ne!(fast, baseline);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Policy {
    pub(crate) precision: Precision,
    pub(crate) deterministic: bool,
    pub(crate) workspace_limit: Option<usize>,
    pub(crate) strategy: Strategy,
    /// In the order of [`Direction`].
    directed: [Option<Strategy>; 3],
}

impl Policy {
    /// Full precision, the default workspace limit, and the heuristic's choice of kernel.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how f32 operands may be multiplied.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.precision = precision;
        self
    }

    /// Rules out results that differ between runs on one device, or with a processor's number of cores.
    ///
    /// The input gradient of a sampler or a deformable convolution then sums in fixed point and needs
    /// workspace, and the processor cuts each long sum by its length alone.
    pub fn deterministic(mut self, deterministic: bool) -> Self {
        self.deterministic = deterministic;
        self
    }

    /// Limits the temporary device memory of a call, in bytes.
    ///
    /// A call never takes more than its operands' size plus 64 MiB, whatever is set here. The
    /// padded copy that a [`PadMode`](crate::PadMode) other than zeros needs counts as an operand.
    pub fn workspace_limit(mut self, bytes: usize) -> Self {
        self.workspace_limit = Some(bytes);
        self
    }

    /// Sets how the kernel is chosen.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.strategy = strategy;
        self
    }

    /// Sets how one direction's kernel is chosen, whatever [`Self::strategy`] says.
    ///
    /// Some variants exist for one direction alone, and in training they can only be forced so.
    ///
    /// ```
    /// use conv_core::{Direction, Policy, Strategy, Variant};
    ///
    /// let team = Strategy::Force(Variant::Cooperative);
    /// let policy = Policy::new().strategy_for(Direction::Forward, team);
    /// assert_eq!(policy.get_strategy(Direction::Forward), team);
    /// assert_eq!(policy.get_strategy(Direction::BackwardInput), Strategy::Heuristic);
    /// ```
    pub fn strategy_for(mut self, direction: Direction, strategy: Strategy) -> Self {
        self.directed[direction as usize] = Some(strategy);
        self
    }

    /// How a direction's kernel is chosen.
    pub fn get_strategy(&self, direction: Direction) -> Strategy {
        self.directed[direction as usize].unwrap_or(self.strategy)
    }

    /// The policy of a call in one direction.
    pub(crate) fn towards(self, direction: Direction) -> Self {
        Self { strategy: self.get_strategy(direction), directed: [None; 3], ..self }
    }

    /// The type that operands of `dtype` may be rounded to.
    #[doc(hidden)]
    pub fn multiplied_type(&self, dtype: ElemType) -> ElemType {
        let rounds = dtype == f32::TYPE && self.precision == Precision::Tf32;
        if rounds { ElemType::Float(FloatKind::TF32) } else { dtype }
    }
}

/// How f32 operands may be multiplied. Sums are kept in f32 either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// With all their bits.
    #[default]
    Full,
    /// Rounded to TF32's 10-bit mantissa, on devices that have matrix instructions for it.
    Tf32,
}

/// What a call computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Direction {
    /// The output.
    Forward,
    /// The input's gradient, alone or in one call with that of a sampler's points.
    BackwardInput,
    /// The gradient of any other operand: a weight, a bias, a grid, a flow or an affine matrix.
    BackwardWeight,
}

impl Direction {
    /// That of a call whose first result has this role.
    pub(crate) fn of(result: Operand) -> Self {
        use Operand::*;
        match result {
            GradInput => Self::BackwardInput,
            GradWeight | GradBias | GradGrid | GradFlow | GradTheta | GradOffset | GradMask => {
                Self::BackwardWeight
            }
            _ => Self::Forward,
        }
    }
}

/// How the kernel is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strategy {
    /// From the problem and the device's properties, with no tuning pause.
    #[default]
    Heuristic,
    /// The fastest that CubeCL's tuner finds, the first time that it meets a problem on a device.
    ///
    /// That call waits for the device. Only the convolutions are tuned, and not under a
    /// deterministic policy, since the winner and its rounding could change between runs.
    Autotune,
    /// This kernel, or an error that says why it cannot run. It never falls back.
    Force(Variant),
}
