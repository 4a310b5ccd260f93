//! An image and its columns: their shapes, and how the one maps to the other.

use std::ops::Range;

use conv_core::{
    Error, Operand, Policy, Result, WindowArgs,
    internal::{
        Axis, Layout, element_count, expect_filled, expect_image, expect_rank, expect_shape,
        saturating_product, window_index_bound,
    },
};

use crate::order::Order;

#[derive(Clone, Debug)]
pub struct Problem {
    pub order: Order,
    pub axes: [Axis; 3],
    pub image: Vec<usize>,
    /// The windows that the columns hold, numbered through the whole batch.
    pub rows: Range<usize>,
    pub policy: Policy,
}

impl Problem {
    pub fn of_image<const D: usize>(
        order: Order,
        args: &WindowArgs<D>,
        policy: Policy,
        (operand, image): (Operand, &[usize]),
    ) -> Result<Self> {
        expect_image(operand, image, D)?;
        let axes = args.geometry(image)?.axes;
        let mut problem = Self { order, axes, image: image.into(), rows: 0..0, policy };
        problem.rows.end = image[0] * problem.positions();
        if problem.taps().saturating_mul(image[1]) == usize::MAX {
            return Err(Error::Overflow { operand: Operand::Output, axis: 1 });
        }
        Ok(problem)
    }

    /// Finds the batch and the channels of an image with extents `size` from its columns' shape.
    pub fn of_columns<const D: usize>(
        order: Order,
        args: &WindowArgs<D>,
        policy: Policy,
        (operand, columns): (Operand, &[usize]),
        (image_role, size): (Operand, [usize; D]),
    ) -> Result<Self> {
        let of = |batch, channels| {
            let image = [&[batch, channels], &size[..]].concat();
            Self::of_image(order, args, policy, (image_role, &image))
        };
        let divided = |axis: usize, factor: usize| match columns[axis] {
            found if found.is_multiple_of(factor) => Ok(found / factor),
            found => Err(Error::NotAMultiple { operand, axis, factor, found }),
        };
        let single = of(1, 1)?;
        expect_rank(operand, if order == Order::Gemm { 2 } else { 3 }, columns)?;
        expect_filled(operand, columns, 1..2)?;
        let batch = if order == Order::Gemm { divided(0, single.positions())? } else { columns[0] };
        let problem = of(batch, divided(1, single.taps())?)?;
        expect_shape(operand, &problem.columns_shape()?, columns)?;
        Ok(problem)
    }

    pub fn with_rows(self, rows: Range<usize>) -> Result<Self> {
        if rows.start > rows.end || rows.end > self.rows.end {
            return Err(Error::AxisRange {
                axis: 0,
                start: rows.start,
                end: rows.end,
                extent: self.rows.end,
            });
        }
        Ok(Self { rows, ..self })
    }

    /// The windows of one image.
    pub fn positions(&self) -> usize {
        self.axes.iter().map(|axis| axis.output).product()
    }

    pub fn taps(&self) -> usize {
        saturating_product(self.axes.map(|axis| axis.kernel))
    }

    pub fn columns_shape(&self) -> Result<Vec<usize>> {
        let columns = self.taps() * self.image[1];
        let shape = match self.order {
            Order::Gemm => vec![self.rows.len(), columns],
            Order::Unfold => vec![self.image[0], columns, self.positions()],
        };
        element_count(Operand::Output, &shape).map(|_| shape)
    }

    /// Either order's columns as `[batch, columns, 1, 1, windows]`. A matrix is one long batch.
    pub fn by_column(&self, columns: &Layout) -> Layout {
        let ([rows, count, ..], [row_step, step, ..]) = (columns.shape, columns.strides);
        match self.order {
            Order::Gemm => Layout {
                shape: [1, count, 1, 1, rows],
                strides: [0, step, 0, 0, row_step],
                ..*columns
            },
            Order::Unfold => *columns,
        }
    }

    /// The same as `[batch, channels, taps, 1, windows]`.
    pub fn by_channel(&self, columns: &Layout) -> Layout {
        let Layout {
            shape: [batch, .., windows],
            strides: [batch_step, step, .., window_step],
            ..
        } = self.by_column(columns);
        let (channels, taps) = (self.image[1], self.taps());
        // A product can only overflow on an axis that is 1 long, where the stride goes unused.
        let (channel_step, tap_step) = match self.order {
            Order::Gemm => (step, step.saturating_mul(channels)),
            Order::Unfold => (step.saturating_mul(taps), step),
        };
        let strides = [batch_step, channel_step, tap_step, 0, window_step];
        columns.with_axes(&[batch, channels, taps, 1, windows], &strides)
    }

    /// Bounds on the image positions that `rows` touch, numbered through the whole batch.
    pub fn touched(&self) -> Range<usize> {
        if self.rows.is_empty() {
            return 0..0;
        }
        // Only the slowest axis narrows the range: a window spans much of the others.
        let axis = self.axes[5 - self.image.len()];
        let slab = self.image[3..].iter().product::<usize>();
        let bound = |row: usize, length: usize| {
            let (batch, window) = (row / self.positions(), row % self.positions());
            let start = window / (self.positions() / axis.output) * axis.stride;
            let coordinate = (start + length).saturating_sub(axis.before).min(axis.input);
            (batch * axis.input + coordinate) * slab
        };
        bound(self.rows.start, 0)..bound(self.rows.end - 1, axis.span())
    }

    /// A bound on every number that the kernels compute, other than addresses.
    pub fn index_bound(&self) -> usize {
        let places = self.image[0] * self.image[2..].iter().product::<usize>();
        let counts = [self.image[0] * self.positions(), places, self.taps() * self.image[1]];
        // The last block of places may overhang.
        counts
            .map(|count| count.saturating_add(64))
            .into_iter()
            .fold(window_index_bound(&self.axes), usize::max)
    }
}
