//! A convolution as the arguments of someone else's matmul.

use conv_core::{Result, gemm::Matrices, tensor::TensorHandle};
use cubecl::{
    prelude::{AddressType, Client, Im2col, TensorMapArg, Tiled},
    std::tensor::launch::ViewArg,
};

use crate::Conv;

/// The coordinates of a [`GemmArgs`] view: a batch, a row and a column.
pub type GemmCoordinates = conv_core::gemm::Coordinates;

/// One direction of a convolution as a batch of GEMMs, with a CubeCL view of each operand:
///
/// ```text
/// output[b, i, j] = bias[b, i, j] + Σ lhs[b, i, l] · rhs[b, l, j]
/// ```
///
/// | Direction | Batches | M | N | K |
/// |---|---|---|---|---|
/// | forward | groups | output positions | output channels | taps × input channels |
/// | input gradient | groups × stride phases | input positions of a phase | input channels | taps of a phase × output channels |
/// | weight gradient | groups | taps × input channels | output channels | output positions |
///
/// Positions run over the whole batch of images, and channels over one group. No matrix is stored:
/// the views find each element in the tensors, whatever their strides.
///
/// A kernel takes them as `View<E, GemmCoordinates>` and `ViewMut`, one element an access. It must
/// use `read_checked` and `write_checked`, because padding, and the ragged ends of phases, are out
/// of bounds even inside a matrix's shape. `examples/matmul.rs` is such a kernel.
///
/// Of the operation's policy only the precision counts. Its activation must be the identity, and
/// its padding must be zeros.
#[derive(Clone, Debug)]
pub struct GemmArgs(Matrices);

impl GemmArgs {
    /// The GEMM of [`Conv::forward_into`], with the same checks of its operands.
    pub fn forward<const D: usize>(
        conv: &Conv<D>,
        client: &Client,
        input: &TensorHandle,
        weight: &TensorHandle,
        bias: Option<&TensorHandle>,
        output: &TensorHandle,
    ) -> Result<Self> {
        Matrices::forward(&conv.engine(), client, [input, weight, output], bias).map(Self)
    }

    /// The GEMM of [`Conv::backward_input_into`], which is also a transposed convolution.
    pub fn backward_input<const D: usize>(
        conv: &Conv<D>,
        client: &Client,
        grad_output: &TensorHandle,
        weight: &TensorHandle,
        grad_input: &TensorHandle,
    ) -> Result<Self> {
        Matrices::backward_input(&conv.engine(), client, [grad_output, weight, grad_input])
            .map(Self)
    }

    /// The GEMM of [`Conv::backward_weight_into`].
    pub fn backward_weight<const D: usize>(
        conv: &Conv<D>,
        client: &Client,
        input: &TensorHandle,
        grad_output: &TensorHandle,
        grad_weight: &TensorHandle,
    ) -> Result<Self> {
        Matrices::backward_weight(&conv.engine(), client, [input, grad_output, grad_weight])
            .map(Self)
    }

    /// How many independent GEMMs there are.
    pub fn batches(&self) -> usize {
        self.0.size()[0]
    }

    /// The rows of the left operand and of the output.
    pub fn m(&self) -> usize {
        self.0.size()[1]
    }

    /// The columns of the right operand and of the output.
    pub fn n(&self) -> usize {
        self.0.size()[2]
    }

    /// The length of each sum.
    pub fn k(&self) -> usize {
        self.0.size()[3]
    }

    /// The narrowest address type that a kernel over these views may be launched with.
    pub fn address_type(&self) -> AddressType {
        self.0.address_type()
    }

    /// The left operand, M × K: im2col over the input, or over `grad_output` for the input gradient.
    pub fn lhs(&self) -> ViewArg<GemmCoordinates> {
        self.0.left()
    }

    /// The right operand, K × N: the weight, or `grad_output` for the weight gradient.
    pub fn rhs(&self) -> ViewArg<GemmCoordinates> {
        self.0.right()
    }

    /// The bias, repeated down M × N, if there is one.
    pub fn bias(&self) -> Option<ViewArg<GemmCoordinates>> {
        self.0.bias()
    }

    /// The result, M × N. Writing all of it writes every element of its tensor once.
    pub fn output(&self) -> ViewArg<GemmCoordinates> {
        self.0.output()
    }

    /// The TMA im2col map of the image under [`Self::lhs`], which is channels-last.
    ///
    /// Its corners and element strides make a load walk the GEMM's positions in order, across rows
    /// and batch entries, with zeros for padding and past the last channel. Per axis, a load from
    /// position `p` takes the coordinate `lower corner + p·stride`, and for tap `k` the offset
    /// `k·dilation`. For the input gradient, taps count from the last. The corners are in the
    /// map's `metadata.format`. f32 is loaded as TF32 if the operation's precision allows that.
    ///
    /// # Errors
    ///
    /// If the device has no tensor maps, for the input gradient of a strided convolution, or with
    /// [`Error::TensorMapLimit`](crate::Error::TensorMapLimit) naming the hardware's limit.
    pub fn input_tensor_map(&self, load: TensorMapLoad) -> Result<TensorMapArg<Im2col>> {
        self.0.source_map(load.rows, load.channels, load.swizzled)
    }

    /// The TMA tiled map of a channels-last weight, or of its gradient, as `[out, *kernel, in/groups]`.
    ///
    /// A load takes one tap. Channels past the last read as zeros, which pads them to the tile.
    ///
    /// # Errors
    ///
    /// If the device has no tensor maps, or naming the hardware's limit.
    pub fn weight_tensor_map(&self, load: TensorMapLoad) -> Result<TensorMapArg<Tiled>> {
        self.0.weight_map(load.rows, load.channels, load.swizzled)
    }
}

/// The matrix that one TMA load writes to shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct TensorMapLoad {
    rows: usize,
    channels: usize,
    swizzled: bool,
}

impl TensorMapLoad {
    /// `rows` pixels of an image or output channels of a weight, each with `channels` side by side.
    pub fn new(rows: usize, channels: usize) -> Self {
        Self { rows, channels, swizzled: false }
    }

    /// Swizzles each row, which must then be 32, 64 or 128 bytes long.
    pub fn swizzled(self, swizzled: bool) -> Self {
        Self { swizzled, ..self }
    }
}
