//! The methods that the three samplers share, written once with each one's name for its points.

/// Writes them for a type that has `args`, `policy` and `fn sampling(&self) -> Sampling`.
macro_rules! sampler_methods {
    ($points:ident, $grad_points:ident, $backward:ident, $backward_into:ident, $plan:ident, $plan_into:ident) => {
        conv_core::setters!(args: mode, padding_mode, align_corners);
        conv_core::getters!(args: get_mode, get_padding_mode, get_align_corners);
        conv_core::policy_setter!();

        /// `[N, C, *points]`, or the error that these shapes would get.
        pub fn output_shape(&self, input: &[usize], $points: &[usize]) -> Result<Vec<usize>> {
            self.sampling().output_shape(input, $points)
        }

        /// Samples `[N, C, *size]` into a tensor of the same type and memory order.
        ///
        #[doc = concat!("`", stringify!($points), "` is f32 or of the input's type.")]
        ///
        /// # Errors
        ///
        /// If the operands disagree, or if no kernel fits the device and the policy.
        pub fn forward(
            &self,
            client: &Client,
            input: &TensorHandle,
            $points: &TensorHandle,
        ) -> Result<TensorHandle> {
            self.sampling().forward(client, input, $points, NEW).and_then(Call::result)
        }

        /// As [`Self::forward`], overwriting `output`, which may share no memory with an operand.
        pub fn forward_into(
            &self,
            client: &Client,
            input: &TensorHandle,
            $points: &TensorHandle,
            output: &TensorHandle,
        ) -> Result<()> {
            self.sampling().forward(client, input, $points, Given(output)).and_then(Call::launch)
        }

        /// What [`Self::forward_into`] would launch.
        pub fn plan_into(
            &self,
            client: &Client,
            input: &TensorHandle,
            $points: &TensorHandle,
            output: &TensorHandle,
        ) -> Result<Plan> {
            self.sampling().forward(client, input, $points, Given(output)).map(Call::plan)
        }

        /// The gradient for an input whose spatial axes are `input_size`, in `grad_output`'s memory order.
        ///
        /// Its last bits can differ between runs, unless the policy is deterministic.
        ///
        /// # Errors
        ///
        /// If `grad_output` is not shaped as such an input's output, or if the sums of one channel
        /// need more workspace than the policy allows.
        pub fn backward_input(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            $points: &TensorHandle,
            input_size: [usize; D],
        ) -> Result<TensorHandle> {
            self.sampling().backward_input(client, grad_output, $points, &input_size).and_then(Call::result)
        }

        /// As [`Self::backward_input`], overwriting every element of `grad_input`.
        pub fn backward_input_into(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            $points: &TensorHandle,
            grad_input: &TensorHandle,
        ) -> Result<()> {
            let (input, wanted) = (Input::Shape(grad_input.shape()), [Some(Given(grad_input)), None]);
            self.sampling().backward(client, grad_output, input, $points, wanted).and_then(Call::launch)
        }

        /// What [`Self::backward_input_into`] would launch.
        pub fn plan_backward_input_into(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            $points: &TensorHandle,
            grad_input: &TensorHandle,
        ) -> Result<Plan> {
            let (input, wanted) = (Input::Shape(grad_input.shape()), [Some(Given(grad_input)), None]);
            self.sampling().backward(client, grad_output, input, $points, wanted).map(Call::plan)
        }

        #[doc = concat!("The gradient for `", stringify!($points), "`, of its type and packed.")]
        ///
        /// It has the same bits on every run. Nearest sampling gives zeros.
        ///
        /// # Errors
        ///
        /// As [`Self::forward`], and if `grad_output` is not shaped and typed as its output.
        pub fn $backward(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            input: &TensorHandle,
            $points: &TensorHandle,
        ) -> Result<TensorHandle> {
            let (input, wanted) = (Input::Values(input), [None, Some(NEW)]);
            self.sampling().backward(client, grad_output, input, $points, wanted).and_then(Call::result)
        }

        #[doc = concat!("As [`Self::", stringify!($backward), "`], overwriting the last argument.")]
        pub fn $backward_into(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            input: &TensorHandle,
            $points: &TensorHandle,
            $grad_points: &TensorHandle,
        ) -> Result<()> {
            let (input, wanted) = (Input::Values(input), [None, Some(Given($grad_points))]);
            self.sampling().backward(client, grad_output, input, $points, wanted).and_then(Call::launch)
        }

        #[doc = concat!("What [`Self::", stringify!($backward_into), "`] would launch.")]
        pub fn $plan_into(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            input: &TensorHandle,
            $points: &TensorHandle,
            $grad_points: &TensorHandle,
        ) -> Result<Plan> {
            let (input, wanted) = (Input::Values(input), [None, Some(Given($grad_points))]);
            self.sampling().backward(client, grad_output, input, $points, wanted).map(Call::plan)
        }

        /// Both gradients from one pass over the points. The input's is in the input's memory order.
        ///
        /// # Errors
        ///
        #[doc = concat!("As [`Self::backward_input`] and [`Self::", stringify!($backward), "`].")]
        pub fn backward(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            input: &TensorHandle,
            $points: &TensorHandle,
        ) -> Result<(TensorHandle, TensorHandle)> {
            let input = Input::Values(input);
            self.sampling().backward(client, grad_output, input, $points, [Some(NEW); 2]).and_then(Call::results)
        }

        /// As [`Self::backward`], overwriting every element of both gradients.
        pub fn backward_into(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            input: &TensorHandle,
            $points: &TensorHandle,
            grad_input: &TensorHandle,
            $grad_points: &TensorHandle,
        ) -> Result<()> {
            let (input, wanted) = (Input::Values(input), [grad_input, $grad_points].map(Given).map(Some));
            self.sampling().backward(client, grad_output, input, $points, wanted).and_then(Call::launch)
        }

        /// What [`Self::backward_into`] would launch.
        pub fn plan_backward_into(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            input: &TensorHandle,
            $points: &TensorHandle,
            grad_input: &TensorHandle,
            $grad_points: &TensorHandle,
        ) -> Result<Plan> {
            let (input, wanted) = (Input::Values(input), [grad_input, $grad_points].map(Given).map(Some));
            self.sampling().backward(client, grad_output, input, $points, wanted).map(Call::plan)
        }

        /// What [`Self::forward`] would launch. It allocates and runs nothing.
        pub fn plan(
            &self,
            client: &Client,
            input: &TensorHandle,
            $points: &TensorHandle,
        ) -> Result<Plan> {
            self.sampling().forward(client, input, $points, NEW).map(Call::plan)
        }

        /// What [`Self::backward_input`] would launch.
        pub fn plan_backward_input(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            $points: &TensorHandle,
            input_size: [usize; D],
        ) -> Result<Plan> {
            self.sampling().backward_input(client, grad_output, $points, &input_size).map(Call::plan)
        }

        #[doc = concat!("What [`Self::", stringify!($backward), "`] would launch.")]
        pub fn $plan(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            input: &TensorHandle,
            $points: &TensorHandle,
        ) -> Result<Plan> {
            let input = Input::Values(input);
            self.sampling().backward(client, grad_output, input, $points, [None, Some(NEW)]).map(Call::plan)
        }

        /// What [`Self::backward`] would launch.
        pub fn plan_backward(
            &self,
            client: &Client,
            grad_output: &TensorHandle,
            input: &TensorHandle,
            $points: &TensorHandle,
        ) -> Result<Plan> {
            let input = Input::Values(input);
            Ok(self.sampling().backward(client, grad_output, input, $points, [Some(NEW); 2])?.plan())
        }
    };
}
pub(crate) use sampler_methods;
