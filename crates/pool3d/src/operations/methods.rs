//! The methods that pools share, so that each is named and documented once.
//!
//! Each macro is for a type with `D` spatial axes and a `problem` method.

/// Names an operation's 1D, 2D and 3D forms.
macro_rules! ranks {
    ($operation:ident: $one:ident, $two:ident, $three:ident) => {
        #[doc = concat!("[`", stringify!($operation), "`] of `[N, C, W]`.")]
        pub type $one = $operation<1>;
        #[doc = concat!("[`", stringify!($operation), "`] of `[N, C, H, W]`.")]
        pub type $two = $operation<2>;
        #[doc = concat!("[`", stringify!($operation), "`] of `[N, C, D, H, W]`.")]
        pub type $three = $operation<3>;
    };
}

macro_rules! forward_methods {
    () => {
        conv_core::policy_setter!();

        /// The shape of the output, or the error that this input would get.
        pub fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
            Ok(self.problem(input)?.output_shape)
        }

        conv_core::call_methods! {
            output_call(input: &TensorHandle);
            /// Pools `[N, C, *size]` into a tensor of the same type and memory order.
            ///
            /// # Errors
            ///
            /// If an argument is out of range, no window fits, or no kernel fits the device and policy.
            forward, plan();
            /// As [`Self::forward`], overwriting `output`, which may share no memory with the input.
            forward_into, plan_into(output);
        }

        fn output_call<'a>(
            &self,
            client: &'a Client,
            input: &'a TensorHandle,
            output: Target<'a>,
        ) -> Result<Call<'a>> {
            self.forward_call(client, input, output, None)
        }

        fn forward_call<'a>(
            &self,
            client: &'a Client,
            input: &'a TensorHandle,
            output: Target<'a>,
            indices: Option<Target<'a, ElemType>>,
        ) -> Result<Call<'a>> {
            forward::call(client, self.problem(input.shape())?, input, output, indices)
        }
    };
}

/// The backward pass, whose methods take `$saved` after `grad_output` if the pool needs it.
macro_rules! backward_methods {
    (#[$doc:meta] $saved:expr $(, $tensor:ident)?) => {
        conv_core::call_methods! {
            backward_call(grad_output: &TensorHandle $(, $tensor: &TensorHandle)?);
            /// The gradient for an input whose spatial axes are `input_size`, in `grad_output`'s memory
            /// order.
            ///
            #[$doc]
            ///
            /// # Errors
            ///
            /// If an operand is not what a forward pass over such an input gives.
            backward_input, plan_backward_input(input_size: [usize; D]);
            /// As [`Self::backward_input`], overwriting every element of `grad_input`.
            backward_input_into, plan_backward_input_into(grad_input);
        }

        fn backward_call<'a>(
            &self,
            client: &'a Client,
            grad_output: &'a TensorHandle,
            $($tensor: &'a TensorHandle,)?
            grad_input: Target<'a, [usize; D]>,
        ) -> Result<Call<'a>> {
            let shape = backward::input_shape(grad_output, grad_input)?;
            backward::call(client, self.problem(&shape)?, &shape, grad_output, $saved, grad_input)
        }
    };
}

macro_rules! average_methods {
    () => {
        forward_methods!();
        backward_methods!(
            /// Each window's gradient is divided as its sum was.
            Saved::Nothing
        );
    };
}

macro_rules! max_methods {
    () => {
        forward_methods!();

        /// The output of [`Self::forward`], and the indices that [`Self::backward_input`] needs.
        ///
        /// # Errors
        ///
        /// As [`Self::forward`], and if the index type is too small or the device lacks it.
        pub fn forward_with_indices(
            &self,
            client: &Client,
            input: &TensorHandle,
            index_type: IndexType,
        ) -> Result<(TensorHandle, TensorHandle)> {
            self.forward_call(client, input, NEW, Some(New(index_type.dtype()))).and_then(Call::results)
        }

        /// As [`Self::forward_with_indices`], overwriting `output` and `indices`, whose type decides.
        pub fn forward_with_indices_into(
            &self,
            client: &Client,
            input: &TensorHandle,
            output: &TensorHandle,
            indices: &TensorHandle,
        ) -> Result<()> {
            self.forward_call(client, input, Given(output), Some(Given(indices))).and_then(Call::launch)
        }

        /// What [`Self::forward_with_indices`] would launch. It allocates and runs nothing.
        pub fn plan_with_indices(
            &self,
            client: &Client,
            input: &TensorHandle,
            index_type: IndexType,
        ) -> Result<Plan> {
            self.forward_call(client, input, NEW, Some(New(index_type.dtype()))).map(Call::plan)
        }

        /// The cheapest indices that serve an input of this shape, or the error that it would get.
        pub fn smallest_index_type(&self, input: &[usize]) -> Result<IndexType> {
            let problem = self.problem(input)?;
            Ok(IndexType::smallest(problem.positions(), problem.taps()))
        }

        backward_methods!(
            /// Indices are compared and never followed, so wrong ones cannot reach outside a tensor.
            Saved::Indices(indices),
            indices
        );
    };
}

pub(super) use {average_methods, backward_methods, forward_methods, max_methods, ranks};
