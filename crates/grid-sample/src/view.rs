//! A tensor of a call, or a part of one, whose memory is allocated when a launch first binds it.

use std::{cell::LazyCell, ops::Range, rc::Rc};

use conv_core::{
    internal::{Layout, OffsetsLaunch, Output, Packed, StridedLaunch, buffer},
    tensor::TensorHandle,
};
use cubecl::prelude::*;

type Memory = LazyCell<TensorHandle, Box<dyn FnOnce() -> TensorHandle>>;

#[derive(Clone)]
pub struct View {
    memory: Rc<Memory>,
    /// Elements from the address that is bound to the whole tensor's first.
    lead: usize,
    pub layout: Layout,
}

impl View {
    /// A caller's tensor, under the layout that `Operands` gave for it.
    pub fn of(tensor: &TensorHandle, layout: Layout) -> Self {
        let tensor = tensor.clone();
        Self::lazy(layout, move || tensor)
    }

    pub fn unallocated(client: &Client, packed: Packed) -> Self {
        let client = client.clone();
        Self::lazy(packed.layout(), move || packed.allocate(&client))
    }

    pub fn output(client: &Client, output: Output) -> Self {
        match output {
            Output::Given(tensor, layout) => Self::of(tensor, layout),
            Output::New(packed) => Self::unallocated(client, packed),
        }
    }

    fn lazy(layout: Layout, tensor: impl FnOnce() -> TensorHandle + 'static) -> Self {
        Self { memory: Rc::new(Memory::new(Box::new(tensor))), lead: layout.start, layout }
    }

    /// The same memory under another layout, which must reach no further.
    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..self.clone() }
    }

    pub fn narrow(&self, axis: usize, range: &Range<usize>) -> Self {
        let mut layout = self.layout;
        layout.start += range.start * layout.strides[axis];
        layout.shape[axis] = range.len();
        self.with_layout(layout)
    }

    /// A field of `[N, *points, rank]` as an image of `[N, rank, *points]`.
    pub fn coordinates_as_channels(&self, rank: usize) -> Self {
        let order = if rank == 3 { [0, 4, 1, 2, 3] } else { [0, 4, 2, 1, 3] };
        let Layout { shape, strides, .. } = self.layout;
        let [shape, strides] = [shape, strides].map(|axes| order.map(|axis| axes[axis]));
        self.with_layout(Layout { shape, strides, ..self.layout })
    }

    /// The whole tensor.
    pub fn tensor(&self) -> TensorHandle {
        TensorHandle::clone(&self.memory)
    }

    /// The buffer in which this view starts at `layout.start`.
    pub fn buffer(&self) -> BufferArg {
        buffer(&self.memory, self.lead, self.layout.reach())
    }

    pub fn bind<E: Numeric, N: Size>(&self) -> StridedLaunch<E, N> {
        StridedLaunch::new(self.buffer(), OffsetsLaunch::of(&self.layout))
    }
}
