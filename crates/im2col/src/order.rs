//! The two ways to lay windows out as columns.

use std::fmt::Debug;

/// `[N·positions, taps·C]`, with the channel fastest: the left operand of a convolution's GEMM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct GemmOrder;

/// `[N, C·taps, positions]`, with the tap fastest on axis 1: PyTorch's order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct UnfoldOrder;

/// [`GemmOrder`] or [`UnfoldOrder`]. Positions and taps are each in row-major order.
pub trait ColumnOrder: Copy + Debug + Default + Send + Sync + 'static + sealed::Sealed {}

impl ColumnOrder for GemmOrder {}
impl ColumnOrder for UnfoldOrder {}

pub(crate) use sealed::Order;

mod sealed {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub enum Order {
        Gemm,
        Unfold,
    }

    pub trait Sealed {
        const ORDER: Order;
    }

    impl Sealed for super::GemmOrder {
        const ORDER: Order = Order::Gemm;
    }

    impl Sealed for super::UnfoldOrder {
        const ORDER: Order = Order::Unfold;
    }
}

/// Names an operation in one order, and its 1D, 2D and 3D forms.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident = $base:ident<$order:ty>: $one:ident, $two:ident, $three:ident) => {
        $(#[$doc])*
        pub type $name<const D: usize> = $base<$order, D>;
        #[doc = concat!("[`", stringify!($name), "`] for images of `[N, C, W]`.")]
        pub type $one = $name<1>;
        #[doc = concat!("[`", stringify!($name), "`] for images of `[N, C, H, W]`.")]
        pub type $two = $name<2>;
        #[doc = concat!("[`", stringify!($name), "`] for images of `[N, C, D, H, W]`.")]
        pub type $three = $name<3>;
    };
}
pub(crate) use named;
