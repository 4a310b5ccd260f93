//! The ways that a tensor can lie in its buffer.

use proptest::prelude::*;

/// An order of axes in memory, for a tensor of any rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The logical order.
    ChannelsFirst,
    /// Axis 1 is the fastest.
    ChannelsLast,
    /// Axis 0 is the fastest and the last axis the slowest.
    Reversed,
    /// The last axis comes second, as in a flow field stored as `[N, 2, H, W]`.
    LastSecond,
}

/// An order, and what makes it awkward.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The order of the axes.
    pub order: Order,
    /// Elements before the first.
    pub offset: usize,
    /// Unused elements after each run of the fastest axis.
    pub gap: usize,
    /// The stride of the fastest axis.
    pub step: usize,
    /// An axis, modulo the rank, whose stride is 0.
    pub broadcast: Option<usize>,
}

impl Placement {
    /// Packed in logical order.
    pub const CHANNELS_FIRST: Self = Self::packed(Order::ChannelsFirst);
    /// Packed with axis 1 fastest.
    pub const CHANNELS_LAST: Self = Self::packed(Order::ChannelsLast);
    /// Unaligned, with gaps between rows and between elements.
    pub const STRIDED: Self = Self { offset: 1, gap: 3, step: 2, ..Self::CHANNELS_FIRST };

    /// With no offset and no gaps.
    pub const fn packed(order: Order) -> Self {
        Self { order, offset: 0, gap: 0, step: 1, broadcast: None }
    }

    /// The strides of a tensor of this shape, and the elements that its buffer needs.
    pub fn strides(&self, shape: &[usize]) -> (Vec<usize>, usize) {
        let mut slowest_first: Vec<usize> = (0..shape.len()).collect();
        match self.order {
            Order::ChannelsFirst => {}
            Order::ChannelsLast => slowest_first[1..].rotate_left(usize::from(shape.len() > 1)),
            Order::Reversed => slowest_first.reverse(),
            Order::LastSecond => slowest_first[1..].rotate_right(usize::from(shape.len() > 1)),
        }
        let broadcast = self.broadcast.map(|axis| axis % shape.len());
        let mut strides = vec![0; shape.len()];
        let (mut stride, mut gap) = (self.step, self.gap);
        for axis in slowest_first.into_iter().rev().filter(|&axis| Some(axis) != broadcast) {
            strides[axis] = stride;
            stride = stride * shape[axis].max(1) + std::mem::take(&mut gap);
        }
        (strides, self.offset + stride)
    }

    /// Any placement that an output may have: permuted, pitched, offset or stepped.
    pub fn writable() -> impl Strategy<Value = Self> + Clone {
        let orders =
            vec![Order::ChannelsFirst, Order::ChannelsLast, Order::Reversed, Order::LastSecond];
        let amounts = || prop::sample::select(vec![0, 1, 2, 8]);
        let awkward = (
            prop::sample::select(orders),
            amounts(),
            amounts(),
            prop_oneof![3 => Just(1), 1 => Just(2)],
        )
            .prop_map(|(order, offset, gap, step)| Self {
                order,
                offset,
                gap,
                step,
                broadcast: None,
            });
        prop_oneof![1 => Just(Self::CHANNELS_FIRST), 2 => Just(Self::CHANNELS_LAST), 3 => awkward]
    }

    /// Those, and broadcast ones.
    pub fn readable() -> impl Strategy<Value = Self> + Clone {
        (Self::writable(), prop::option::weighted(0.15, 0..5usize))
            .prop_map(|(placement, broadcast)| Self { broadcast, ..placement })
    }

    /// Placements in one order that leave room for vectors of at least two elements.
    pub fn aligned(order: Order) -> impl Strategy<Value = Self> + Clone {
        let amounts = || prop::sample::select(vec![0, 0, 2, 8]);
        (amounts(), amounts()).prop_map(move |(offset, gap)| Self {
            offset,
            gap,
            ..Self::packed(order)
        })
    }
}
