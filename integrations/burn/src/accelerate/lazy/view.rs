//! Strided views. A value's elements are numbered in row-major order, so a reshape changes nothing,
//! and every other view maps those numbers to the numbers of what it views.

use smallvec::{SmallVec, smallvec};

/// A number for each axis or loop. A segment makes thousands of these, so they stay off the heap.
pub type Dims = SmallVec<[usize; 6]>;

/// The strides of a tensor without gaps, whose axes lie in this order from the slowest.
pub fn packed_strides(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Dims {
    let (mut strides, mut stride) = (Dims::from_elem(0, shape.len()), 1);
    for axis in order.rev() {
        strides[axis] = stride;
        stride *= shape[axis];
    }
    strides
}

pub fn row_major(shape: &[usize]) -> Dims {
    packed_strides(shape, 0..shape.len())
}

/// The element that a nest of loops is at: `start`, plus each loop's counter times its stride.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Walk {
    pub start: usize,
    pub strides: Dims,
}

/// Why no strides describe a walk through a view.
pub enum Obstacle {
    /// They would if this loop were two, with an inner one of this extent.
    Split { index: usize, inner: usize },
    /// A reshape has cut across the view's axes.
    Tangled,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    start: usize,
    /// The extent and the stride of each axis, from the last. Those that step evenly are joined.
    axes: SmallVec<[(usize, usize); 4]>,
}

impl View {
    pub fn new(shape: &[usize], strides: &[usize], start: usize) -> Self {
        let mut axes = SmallVec::<[(usize, usize); 4]>::new();
        for (&extent, &stride) in shape.iter().zip(strides).rev().filter(|(extent, _)| **extent > 1)
        {
            match axes.last_mut() {
                Some((inner, step)) if *inner * *step == stride => *inner *= extent,
                _ => axes.push((extent, stride)),
            }
        }
        Self { start, axes }
    }

    /// One more than the largest number that it reaches.
    pub fn span(&self) -> usize {
        self.axes.iter().fold(self.start + 1, |span, (extent, stride)| span + (extent - 1) * stride)
    }

    /// Whether it reaches every number below its span.
    pub fn is_dense(&self) -> bool {
        let mut moving = Vec::from_iter(self.axes.iter().filter(|(_, stride)| *stride > 0));
        moving.sort_by_key(|(_, stride)| stride);
        let fill = |span, &(extent, stride): &_| (stride == span).then_some(span * extent);
        self.start == 0 && moving.into_iter().try_fold(1, fill).is_some()
    }

    /// Where loops of these extents are in what is viewed, when they make this walk through the view.
    pub fn follow(&self, extents: &[usize], walk: &Walk) -> Result<Walk, Obstacle> {
        let mut inside = Walk { start: self.start, strides: smallvec![0; extents.len()] };
        // The elements of the view in one step along the axis.
        let mut size = 1;
        for &(extent, stride) in &self.axes {
            let mut furthest = walk.start / size % extent;
            inside.start += furthest * stride;
            for (index, (&count, &step)) in extents.iter().zip(&walk.strides).enumerate() {
                if !(size..size * extent).contains(&step) {
                    continue;
                }
                let (pace, inner) = (step / size, size * extent / step);
                if pace * size != step {
                    return Err(Obstacle::Tangled);
                }
                if count > inner && inner * pace == extent && count.is_multiple_of(inner) {
                    return Err(Obstacle::Split { index, inner });
                }
                furthest += (count - 1) * pace;
                inside.strides[index] = pace * stride;
            }
            if furthest >= extent {
                return Err(Obstacle::Tangled);
            }
            size *= extent;
        }
        Ok(inside)
    }
}
