//! The calls that both convolutions have, so that each is written and documented once.

/// Writes them for a type with `D` spatial axes whose `engine` method gives a [`Convolution`](super::Convolution).
///
/// The names that the signatures use must be in scope.
#[doc(hidden)]
#[macro_export]
macro_rules! convolution_methods {
    () => {
        /// The output's shape, or the error that these shapes would get.
        pub fn output_shape(&self, input: &[usize], weight: &[usize]) -> Result<Vec<usize>> {
            self.args.output_shape(input, weight)
        }

        /// The output for an input of `[N, in, *size]` and a bias of `[out]`, in the input's type
        /// and memory order. The weight is a `&TensorHandle` or a `&PackedWeight`.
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
            let inputs = Inputs { input, weight: weight.into(), bias, residual: None };
            Ok(self.engine().forward(client, inputs, None)?.launch())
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
            let inputs = Inputs { input, weight: weight.into(), bias, residual: None };
            self.engine().forward(client, inputs, Some(output))?.launch();
            Ok(())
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
            let inputs = Inputs { input, weight: weight.into(), bias, residual: Some(residual) };
            Ok(self.engine().forward(client, inputs, None)?.launch())
        }

        /// As [`Self::forward_with_residual`], overwriting `output`, which may not be the residual.
        pub fn forward_with_residual_into<'a>(
            &self,
            client: &Client,
            input: &TensorHandle,
            weight: impl Into<Weight<'a>>,
            bias: Option<&TensorHandle>,
            residual: &TensorHandle,
            output: &TensorHandle,
        ) -> Result<()> {
            let inputs = Inputs { input, weight: weight.into(), bias, residual: Some(residual) };
            self.engine().forward(client, inputs, Some(output))?.launch();
            Ok(())
        }

        /// Packs a weight once, for the kernel that suits `input`, whose values are not read.
        ///
        /// # Errors
        ///
        /// As [`Self::forward`], and if the policy forces the scalar baseline.
        pub fn pack_weight(
            &self,
            client: &Client,
            input: &TensorHandle,
            weight: &TensorHandle,
        ) -> Result<PackedWeight> {
            self.engine().pack_weight(client, input, weight)
        }

        /// The gradient for an input whose spatial axes are `input_size`, in `grad_output`'s memory order.
        ///
        /// # Errors
        ///
        /// If a forward pass over such an input would fail or not have `grad_output`'s shape, or
        /// if the operation has an activation.
        pub fn backward_input(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            weight: &TensorHandle,
            input_size: [usize; D],
        ) -> Result<TensorHandle> {
            let target = Target::New(input_size);
            Ok(self.engine().backward_input(client, [grad_output, weight], target)?.launch())
        }

        /// As [`Self::backward_input`], overwriting every element of `grad_input`.
        pub fn backward_input_into(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            weight: &TensorHandle,
            grad_input: &TensorHandle,
        ) -> Result<()> {
            let target = Target::Given(grad_input);
            self.engine().backward_input(client, [grad_output, weight], target)?.launch();
            Ok(())
        }

        /// The gradient for a weight whose spatial axes are `kernel`, in the input's memory order.
        ///
        /// Partial sums are added in a fixed order, so every run gives the same bits.
        ///
        /// # Errors
        ///
        /// As [`Self::backward_input`].
        pub fn backward_weight(
            &self,
            client: &Client,
            input: &TensorHandle,
            grad_output: &TensorHandle,
            kernel: [usize; D],
        ) -> Result<TensorHandle> {
            let target = Target::New(kernel);
            Ok(self.engine().backward_weight(client, [input, grad_output], target)?.launch())
        }

        /// As [`Self::backward_weight`], overwriting every element of `grad_weight`.
        pub fn backward_weight_into(
            &self,
            client: &Client,
            input: &TensorHandle,
            grad_output: &TensorHandle,
            grad_weight: &TensorHandle,
        ) -> Result<()> {
            let target = Target::Given(grad_weight);
            self.engine().backward_weight(client, [input, grad_output], target)?.launch();
            Ok(())
        }

        /// The sum of each channel of `grad_output`. It has one kernel, whatever the strategy.
        ///
        /// # Errors
        ///
        /// If `grad_output` is malformed, or if the operation has an activation.
        pub fn backward_bias(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
        ) -> Result<TensorHandle> {
            Ok(self.engine().backward_bias(client, grad_output, None)?.launch())
        }

        /// As [`Self::backward_bias`], overwriting `grad_bias`.
        pub fn backward_bias_into(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            grad_bias: &TensorHandle,
        ) -> Result<()> {
            self.engine().backward_bias(client, grad_output, Some(grad_bias))?.launch();
            Ok(())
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
            let inputs = Inputs { input, weight: weight.into(), bias, residual: None };
            Ok(self.engine().forward(client, inputs, None)?.plan())
        }

        /// What [`Self::backward_input`] would launch.
        pub fn plan_backward_input(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            weight: &TensorHandle,
            input_size: [usize; D],
        ) -> Result<Plan> {
            let target = Target::New(input_size);
            Ok(self.engine().backward_input(client, [grad_output, weight], target)?.plan())
        }

        /// What [`Self::backward_weight`] would launch.
        pub fn plan_backward_weight(
            &self,
            client: &Client,
            input: &TensorHandle,
            grad_output: &TensorHandle,
            kernel: [usize; D],
        ) -> Result<Plan> {
            let target = Target::New(kernel);
            Ok(self.engine().backward_weight(client, [input, grad_output], target)?.plan())
        }

        /// What [`Self::backward_bias`] would launch.
        pub fn plan_backward_bias(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
        ) -> Result<Plan> {
            Ok(self.engine().backward_bias(client, grad_output, None)?.plan())
        }
    };
}
