//! The public methods of both convolutions.

/// Writes them for a type that has `args` and `fn engine(&self) -> Convolution<D>`, with its example for `forward`.
#[doc(hidden)]
#[macro_export]
macro_rules! convolution_methods {
    ($(#[$example:meta])+) => {
        /// The output's shape, or the error that these shapes would get.
        pub fn output_shape(&self, input: &[usize], weight: &[usize]) -> Result<Vec<usize>> {
            self.nonlinearity.expect_parameters_used()?;
            self.args.output_shape(input, weight)
        }

        /// The output for an input of `[N, in, *size]` and a bias of `[out]`, in the input's type
        /// and memory order. The weight is a `&TensorHandle` or a `&PackedWeight`.
        ///
        $(#[$example])+
        ///
        /// # Errors
        ///
        /// If the arguments or the operands disagree, or if no kernel fits the device and the policy.
        pub fn forward<'a>(
            &self,
            client: &Client,
            input: &TensorHandle,
            weight: impl Into<Weight<'a>>,
            bias: Option<&TensorHandle>,
        ) -> Result<TensorHandle> {
            self.engine()
                .forward(client, input, weight.into(), [bias, None], NEW)
                .and_then(Call::result)
        }

        /// As [`Self::forward`], overwriting `output`, which may share no memory with another operand.
        pub fn forward_into<'a>(
            &self,
            client: &Client,
            input: &TensorHandle,
            weight: impl Into<Weight<'a>>,
            bias: Option<&TensorHandle>,
            output: &TensorHandle,
        ) -> Result<()> {
            self.engine()
                .forward(client, input, weight.into(), [bias, None], Target::Given(output))
                .and_then(Call::launch)
        }

        /// What [`Self::forward`] would launch. No `plan` method allocates or runs anything, so
        /// under `Autotune` it shows the heuristic's choice until a call has been tuned.
        pub fn plan<'a>(
            &self,
            client: &Client,
            input: &TensorHandle,
            weight: impl Into<Weight<'a>>,
            bias: Option<&TensorHandle>,
        ) -> Result<Plan> {
            self.engine().forward(client, input, weight.into(), [bias, None], NEW).map(Call::plan)
        }

        /// What [`Self::forward_into`] would launch.
        pub fn plan_into<'a>(
            &self,
            client: &Client,
            input: &TensorHandle,
            weight: impl Into<Weight<'a>>,
            bias: Option<&TensorHandle>,
            output: &TensorHandle,
        ) -> Result<Plan> {
            self.engine()
                .forward(client, input, weight.into(), [bias, None], Target::Given(output))
                .map(Call::plan)
        }

        /// As [`Self::forward`], adding a tensor of the output's shape before the activation.
        pub fn forward_with_residual<'a>(
            &self,
            client: &Client,
            input: &TensorHandle,
            weight: impl Into<Weight<'a>>,
            bias: Option<&TensorHandle>,
            residual: &TensorHandle,
        ) -> Result<TensorHandle> {
            self.engine()
                .forward(client, input, weight.into(), [bias, Some(residual)], NEW)
                .and_then(Call::result)
        }

        /// What [`Self::forward_with_residual`] would launch.
        pub fn plan_with_residual<'a>(
            &self,
            client: &Client,
            input: &TensorHandle,
            weight: impl Into<Weight<'a>>,
            bias: Option<&TensorHandle>,
            residual: &TensorHandle,
        ) -> Result<Plan> {
            self.engine()
                .forward(client, input, weight.into(), [bias, Some(residual)], NEW)
                .map(Call::plan)
        }

        /// As [`Self::forward_with_residual`], overwriting `output`, which may be the residual itself.
        pub fn forward_with_residual_into<'a>(
            &self,
            client: &Client,
            input: &TensorHandle,
            weight: impl Into<Weight<'a>>,
            bias: Option<&TensorHandle>,
            residual: &TensorHandle,
            output: &TensorHandle,
        ) -> Result<()> {
            self.engine()
                .forward(client, input, weight.into(), [bias, Some(residual)], Target::Given(output))
                .and_then(Call::launch)
        }

        /// What [`Self::forward_with_residual_into`] would launch.
        pub fn plan_with_residual_into<'a>(
            &self,
            client: &Client,
            input: &TensorHandle,
            weight: impl Into<Weight<'a>>,
            bias: Option<&TensorHandle>,
            residual: &TensorHandle,
            output: &TensorHandle,
        ) -> Result<Plan> {
            self.engine()
                .forward(client, input, weight.into(), [bias, Some(residual)], Target::Given(output))
                .map(Call::plan)
        }

        /// Packs a weight once, for the kernel that suits `input`, whose values are not read.
        ///
        /// A [placeholder](crate::tensor::placeholder) of the usual shape will do as that input.
        ///
        /// # Errors
        ///
        /// As [`Self::forward`], if the policy forces the scalar baseline, and if the copy cannot be
        /// written, as on a full device. Unlike other calls it really runs under CubeCL's `DryRun`.
        pub fn pack_weight(
            &self,
            client: &Client,
            input: &TensorHandle,
            weight: &TensorHandle,
        ) -> Result<PackedWeight> {
            self.engine().pack_weight(client, input, weight)
        }

        /// Starts on a signal that arrives in chunks along the first spatial axis.
        ///
        /// `chunk` stands for the usual chunk, and may be a [placeholder](crate::tensor::placeholder). Other
        /// lengths work too: a shorter chunk costs as much as the usual one, and a longer one takes several
        /// launches. This packs the weight and compiles every kernel, so it waits for the device.
        ///
        /// # Errors
        ///
        /// As [`Self::forward`], and if the first spatial axis has an option that depends on where the signal
        /// ends: circular padding, a plain convolution's `Same` padding with a stride, or an output size.
        pub fn stream(
            &self,
            client: &Client,
            chunk: &TensorHandle,
            weight: &TensorHandle,
            bias: Option<&TensorHandle>,
        ) -> Result<Stream<D>> {
            self.engine().stream(client, chunk, weight, bias)
        }

        $crate::call_methods! {
            input_gradient(grad_output: &TensorHandle, weight: &TensorHandle);
            /// The gradient for an input whose spatial axes are `input_size`, in `grad_output`'s memory order.
            ///
            /// # Errors
            ///
            /// If a forward pass over such an input would fail or not have `grad_output`'s shape, or
            /// if the operation has an activation.
            backward_input, plan_backward_input(input_size: [usize; D]);
            /// As [`Self::backward_input`], overwriting every element of `grad_input`.
            backward_input_into, plan_backward_input_into(grad_input);
        }

        $crate::call_methods! {
            weight_gradient(input: &TensorHandle, grad_output: &TensorHandle);
            /// The gradient for a weight whose spatial axes are `kernel`, in the input's memory order.
            ///
            /// Partial sums are added in a fixed order, so every run gives the same bits.
            ///
            /// # Errors
            ///
            /// As [`Self::backward_input`].
            backward_weight, plan_backward_weight(kernel: [usize; D]);
            /// As [`Self::backward_weight`], overwriting every element of `grad_weight`.
            backward_weight_into, plan_backward_weight_into(grad_weight);
        }

        $crate::call_methods! {
            bias_gradient(grad_output: &TensorHandle);
            /// The sum of each channel of `grad_output`. It has one kernel, whatever the strategy.
            ///
            /// # Errors
            ///
            /// If `grad_output` is malformed, or if the operation has an activation.
            backward_bias, plan_backward_bias();
            /// As [`Self::backward_bias`], overwriting `grad_bias`.
            backward_bias_into, plan_backward_bias_into(grad_bias);
        }

        fn input_gradient<'a>(
            &self,
            client: &'a Client,
            grad_output: &'a TensorHandle,
            weight: &'a TensorHandle,
            target: Target<'a, [usize; D]>,
        ) -> Result<Call<'a>> {
            self.engine().backward_input(client, [grad_output, weight], target)
        }

        fn weight_gradient<'a>(
            &self,
            client: &'a Client,
            input: &'a TensorHandle,
            grad_output: &'a TensorHandle,
            target: Target<'a, [usize; D]>,
        ) -> Result<Call<'a>> {
            self.engine().backward_weight(client, [input, grad_output], target)
        }

        fn bias_gradient<'a>(
            &self,
            client: &'a Client,
            grad_output: &'a TensorHandle,
            target: Target<'a>,
        ) -> Result<Call<'a>> {
            self.engine().backward_bias(client, grad_output, target)
        }
    };
}
