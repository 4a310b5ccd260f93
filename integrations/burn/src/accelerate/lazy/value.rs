//! A lazy tensor, and the graph of expressions behind it.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use burn_ir::TensorId;
use conv_core::{
    Result,
    tensor::{self, MemoryOrder, TensorHandle},
};
use cubecl::prelude::{Client, ElemType};
use cubecl_runtime::memory_management::ManagedMemoryId;
use smallvec::SmallVec;

use super::{
    Function,
    nest::Nest,
    view::{Dims, View, Walk, packed_strides, row_major},
};

/// An expression with more parts has no fingerprint.
const MOST_TOKENS: usize = 128;

/// The tensor of Burn's that has some memory.
#[derive(Clone, Copy)]
pub struct Holder {
    pub id: TensorId,
    /// Whether it outlives the running segment, and whether other tensors have that memory too.
    pub lasts: bool,
    pub is_shared: bool,
}

pub struct Memory {
    pub(super) tensor: TensorHandle,
    pub(super) view: View,
    pub holder: Cell<Option<Holder>>,
}

impl Memory {
    pub(super) fn new(tensor: TensorHandle) -> Rc<Self> {
        let view = View::new(tensor.shape(), tensor.strides(), 0);
        Rc::new(Self { tensor, view, holder: Cell::new(None) })
    }

    pub fn allocation(&self) -> ManagedMemoryId {
        self.tensor.handle.memory.descriptor().id
    }
}

pub(super) enum Source {
    Number(f64),
    Stored(Rc<Memory>),
    Viewed(Rc<Node>, View),
    /// Of operands that have as many elements, or are numbers.
    Computed(Function, SmallVec<[Rc<Node>; 3]>),
}

pub(super) struct Node {
    pub source: RefCell<Source>,
    pub shape: Dims,
    pub dtype: ElemType,
    /// Whether it will be needed in memory, however cheap it is to compute again.
    pub is_wanted: Cell<bool>,
    depth: Cell<usize>,
}

impl Node {
    pub fn store(&self, tensor: TensorHandle) {
        self.source.replace(Source::Stored(Memory::new(tensor)));
        self.depth.set(0);
    }
}

/// One part of an expression, in prefix order.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Token {
    Shape(Dims),
    Number(u64),
    Stored(ManagedMemoryId, Option<u64>, View),
    Viewed(View),
    Computed(Function),
}

#[derive(Clone)]
pub struct Value {
    pub(super) node: Rc<Node>,
    pub(super) shape: Dims,
}

impl Value {
    pub(super) fn new(source: Source, shape: &[usize], dtype: ElemType) -> Self {
        let depth = match &source {
            Source::Number(_) | Source::Stored(_) => None,
            Source::Viewed(node, _) => Some(node.depth.get()),
            Source::Computed(_, nodes) => nodes.iter().map(|node| node.depth.get()).max(),
        };
        let (source, depth) = (source.into(), depth.map_or(0, |depth| depth + 1).into());
        let node = Node { source, shape: shape.into(), dtype, is_wanted: false.into(), depth };
        Self { node: Rc::new(node), shape: shape.into() }
    }

    pub fn number(number: f64, shape: &[usize], dtype: ElemType) -> Self {
        Self::new(Source::Number(number), shape, dtype)
    }

    pub fn stored(tensor: TensorHandle) -> Self {
        let memory = Memory::new(tensor);
        Self::new(Source::Stored(memory.clone()), memory.tensor.shape(), memory.tensor.dtype)
    }

    /// A function of operands that broadcast to `shape`.
    pub fn apply(
        function: Function,
        operands: impl IntoIterator<Item = Self>,
        shape: &[usize],
        dtype: ElemType,
    ) -> Self {
        let node = |operand: Self| match operand.as_number().is_some() {
            true => operand.node,
            false => operand.broadcast(shape).node,
        };
        Self::new(
            Source::Computed(function, operands.into_iter().map(node).collect()),
            shape,
            dtype,
        )
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn dtype(&self) -> ElemType {
        self.node.dtype
    }

    /// The most operations between it and a number or a tensor in memory.
    pub fn depth(&self) -> usize {
        self.node.depth.get()
    }

    pub fn as_number(&self) -> Option<f64> {
        if let Source::Number(number) = *self.node.source.borrow() { Some(number) } else { None }
    }

    /// Whether it is only a view of memory.
    pub fn is_in_memory(&self) -> bool {
        self.memory().is_some()
    }

    fn memory(&self) -> Option<Rc<Memory>> {
        let mut node = self.node.clone();
        loop {
            let viewed = match &*node.source.borrow() {
                Source::Viewed(viewed, _) => viewed.clone(),
                Source::Stored(memory) => return Some(memory.clone()),
                Source::Number(_) | Source::Computed(..) => return None,
            };
            node = viewed;
        }
    }

    pub fn reshape(self, shape: &[usize]) -> Self {
        Self { shape: shape.into(), ..self }
    }

    pub fn permute(self, axes: &[usize]) -> Self {
        let permuted = |list: &[usize]| Dims::from_iter(axes.iter().map(|&axis| list[axis]));
        let (shape, strides) = (permuted(&self.shape), permuted(&row_major(&self.shape)));
        self.view(&shape, &strides, 0)
    }

    /// Repeats it along its axes of length 1, and along new axes before its first.
    pub fn broadcast(self, shape: &[usize]) -> Self {
        if self.count() == shape.iter().product::<usize>() {
            return self.reshape(shape);
        }
        let own = self.shape.iter().zip(row_major(&self.shape));
        let mut strides = Dims::from_elem(0, shape.len() - self.shape.len());
        strides.extend(own.map(|(&extent, stride)| if extent == 1 { 0 } else { stride }));
        self.view(shape, &strides, 0)
    }

    /// Takes a first index and a step for each axis.
    pub fn slice(self, shape: &[usize], ranges: &[(usize, usize)]) -> Self {
        let axes = || ranges.iter().zip(row_major(&self.shape));
        let start = axes().map(|((first, _), stride)| first * stride).sum();
        let strides = Vec::from_iter(axes().map(|((_, step), stride)| step * stride));
        self.view(shape, &strides, start)
    }

    fn view(self, shape: &[usize], strides: &[usize], start: usize) -> Self {
        let source = match *self.node.source.borrow() {
            Source::Number(number) => Source::Number(number),
            _ => Source::Viewed(self.node.clone(), View::new(shape, strides, start)),
        };
        Self::new(source, shape, self.dtype())
    }

    /// Has any kernel that computes it on the way write it too.
    pub fn want(&self) {
        self.node.is_wanted.set(true);
    }

    /// It as a strided tensor. That launches a kernel, unless it is a plain view of memory.
    pub fn tensor(&self, client: &Client) -> Result<TensorHandle> {
        self.tensor_if(client, |_, _| true)
    }

    /// The same, as all of a buffer. Burn takes a buffer's size for its tensor's.
    pub fn whole_tensor(&self, client: &Client) -> Result<TensorHandle> {
        self.tensor_if(client, |memory, view| view.is_dense() && view.span() == memory.view.span())
    }

    fn tensor_if(
        &self,
        client: &Client,
        suits: impl Fn(&Memory, &View) -> bool,
    ) -> Result<TensorHandle> {
        let (shape, dtype) = (self.shape(), self.dtype());
        if let Source::Stored(memory) = &*self.node.source.borrow()
            && (&memory.tensor.shape()[..], memory.tensor.dtype) == (shape, dtype)
        {
            return Ok(memory.tensor.clone());
        }
        if self.count() == 0 {
            return tensor::empty(client, shape, dtype, MemoryOrder::ChannelsFirst);
        }
        let nest = Nest::new(client, self)?;
        if let Some((memory, Walk { start, strides })) = nest.as_view(shape)
            && memory.tensor.dtype == dtype
            && suits(memory, &View::new(shape, &strides, start))
        {
            let handle = memory.tensor.handle.clone();
            let handle = if start == 0 {
                handle
            } else {
                handle.offset_start((start * dtype.size()) as u64)
            };
            return Ok(TensorHandle::new(handle, shape, &strides[..], dtype));
        }
        nest.store(client, self)
    }

    /// Joins values along an axis, in the memory order of the first.
    pub fn concatenate(
        client: &Client,
        parts: Vec<Self>,
        axis: usize,
        shape: &[usize],
    ) -> Result<Self> {
        let order = Nest::new(client, &parts[0])?.order(shape.len());
        let (tensor, mut start) = (allocate(client, shape, &order, parts[0].dtype())?, 0);
        for part in parts {
            Nest::new(client, &part)?.write(client, &tensor, start, false)?;
            start += part.shape[axis] * tensor.strides()[axis];
        }
        Ok(Self::stored(tensor))
    }

    /// Says which tensor of Burn's has the memory that it views.
    pub fn hold(&self, holder: Holder) {
        if let Some(memory) =
            self.memory().filter(|memory| !memory.holder.get().is_some_and(|old| old.lasts))
        {
            memory.holder.set(Some(holder));
        }
    }

    /// Its expression, and the memory that this reads. Values with equal tokens are equal for as long
    /// as that memory is not written.
    pub fn fingerprint(&self) -> Option<(Vec<Token>, Vec<Rc<Memory>>)> {
        let (mut tokens, mut memories) = (vec![Token::Shape(self.shape.clone())], Vec::new());
        let mut pending = vec![self.node.clone()];
        while let Some(node) = pending.pop() {
            tokens.push(match &*node.source.borrow() {
                Source::Number(number) => Token::Number(number.to_bits()),
                Source::Stored(memory) => {
                    memories.push(memory.clone());
                    let offset = memory.tensor.handle.offset_start;
                    Token::Stored(memory.allocation(), offset, memory.view.clone())
                }
                Source::Viewed(viewed, view) => {
                    pending.push(viewed.clone());
                    Token::Viewed(view.clone())
                }
                Source::Computed(function, operands) => {
                    pending.extend(operands.iter().rev().cloned());
                    Token::Computed(*function)
                }
            });
            (tokens.len() <= MOST_TOKENS).then_some(())?;
        }
        Some((tokens, memories))
    }
}

/// A tensor without gaps, whose axes lie in this order from the slowest.
pub(super) fn allocate(
    client: &Client,
    shape: &[usize],
    order: &[usize],
    dtype: ElemType,
) -> Result<TensorHandle> {
    let handle = tensor::empty(client, shape, dtype, MemoryOrder::ChannelsFirst)?.handle;
    Ok(TensorHandle::new(handle, shape, &packed_strides(shape, order.iter().copied())[..], dtype))
}
