//! Our way to run one of Burn's functions with an op crate's kernel.

use burn_ir::{OperationIr, TensorIr};
use conv_core::Result;

use super::{epilogue::Epilogue, stage::Stage};

type Launcher = Box<dyn Fn(&mut Stage, &Epilogue) -> Result<()> + Send>;

pub struct Claim {
    pub launch: Launcher,
    /// The operations that it stands for.
    pub length: usize,
    /// Present if its kernel has an epilogue.
    pub sums: Option<Sums>,
}

/// The result of a convolution or a matmul, before any epilogue.
#[derive(Clone)]
pub struct Sums {
    pub tensor: TensorIr,
    pub has_bias: bool,
    /// Whether its channels are its last axis.
    pub is_matrix: bool,
}

impl Claim {
    /// Of one operation, with no epilogue.
    pub fn new(launch: impl Fn(&mut Stage) -> Result<()> + Send + 'static) -> Self {
        Self { launch: Box::new(move |stage, _| launch(stage)), length: 1, sums: None }
    }

    pub fn with_epilogue(
        sums: Sums,
        launch: impl Fn(&mut Stage, &Epilogue) -> Result<()> + Send + 'static,
    ) -> Self {
        Self { launch: Box::new(launch), length: 1, sums: Some(sums) }
    }

    /// Of the first of these operations, or of the first few, on any device.
    pub fn of(operations: &[OperationIr]) -> Option<Self> {
        type Family = fn(&[OperationIr]) -> Option<Claim>;
        let families: &[Family] = &[
            super::conv::claim,
            #[cfg(feature = "conv")]
            super::deform::claim,
            #[cfg(feature = "pool")]
            super::pool::claim,
            #[cfg(feature = "grid-sample")]
            super::sample::claim,
            #[cfg(feature = "im2col")]
            super::columns::claim,
        ];
        families.iter().find_map(|claim| claim(operations))
    }

    /// Whether more operations could complete a claim of these.
    pub fn may_begin_with(_operations: &[OperationIr]) -> bool {
        #[cfg(feature = "im2col")]
        return super::columns::begins(_operations);
        #[cfg(not(feature = "im2col"))]
        false
    }
}
