//! Setters that arguments and operations share, so that each is named and documented once.

/// Writes the named setters for a type with `D` spatial axes, each passing its value to `$field`.
#[doc(hidden)]
#[macro_export]
macro_rules! setters {
    ($field:ident: $($name:ident),+) => { $($crate::setters!(@$name $field);)+ };

    (@stride $field:ident) => {
        $crate::setters!(@pass $field, stride, impl Into<$crate::PerAxis<D>>,
            "Sets the step from one window to the next.");
    };
    (@padding $field:ident) => {
        $crate::setters!(@pass $field, padding, impl Into<$crate::Padding<D>>,
            "Sets the padding before and after each axis. The default is none.");
    };
    (@dilation $field:ident) => {
        $crate::setters!(@pass $field, dilation, impl Into<$crate::PerAxis<D>>,
            "Sets the step from one tap of a window to the next. The default is 1.");
    };
    (@output_padding $field:ident) => {
        $crate::setters!(@pass $field, output_padding, impl Into<$crate::PerAxis<D>>,
            "Lengthens the end of each output axis, by less than the stride or the dilation.");
    };
    (@output_size $field:ident) => {
        $crate::setters!(@pass $field, output_size, impl Into<$crate::PerAxis<D>>,
            "Asks for an output of this size, in place of the output padding that gives it.");
    };
    (@activation $field:ident) => {
        $crate::setters!(@pass $field, activation, $crate::Activation,
            "Applies an activation before the output is rounded. The backward calls then refuse.");
    };
    (@negative_slope $field:ident) => {
        $crate::setters!(@pass $field, negative_slope, f64,
            "Sets the slope of [`Activation::LeakyRelu`](crate::Activation::LeakyRelu). The default is 0.01.");
    };
    (@alpha $field:ident) => {
        $crate::setters!(@pass $field, alpha, f64,
            "Sets the factor of [`Activation::Elu`](crate::Activation::Elu). The default is 1.");
    };
    (@clamp_bounds $field:ident) => {
        $crate::setters!(@pass $field, clamp_bounds, std::ops::RangeInclusive<f64>,
            "Sets the bounds of [`Activation::Clamp`](crate::Activation::Clamp). The default is `-1.0..=1.0`.");
    };
    (@pad_mode $field:ident) => {
        $crate::setters!(@pass $field, padding_mode, impl Into<$crate::PadModes<D>>,
            "Sets what the padding holds, for all axes or for each. The default is zeros.");
    };
    (@groups $field:ident) => {
        $crate::setters!(@pass $field, groups, usize,
            "Splits the channels into groups that do not mix. The default is 1.");
    };
    (@ceil_mode $field:ident) => {
        $crate::setters!(@pass $field, ceil_mode, bool,
            "Keeps a last window that overhangs, unless it starts past the input.");
    };
    (@mode $field:ident) => {
        $crate::setters!(@pass $field, mode, $crate::SampleMode,
            "Sets how a point between pixels gets its value. The default is linear.");
    };
    (@padding_mode $field:ident) => {
        $crate::setters!(@pass $field, padding_mode, $crate::SamplePadding,
            "Sets what lies outside the input. The default is zeros.");
    };
    (@align_corners $field:ident) => {
        $crate::setters!(@pass $field, align_corners, bool,
            "Puts -1 and 1 on the corner pixels' centres, not their outer edges.");
    };

    (@pass $field:ident, $name:ident, $type:ty, $doc:literal) => {
        #[doc = $doc]
        pub fn $name(mut self, $name: $type) -> Self {
            self.$field = self.$field.$name($name);
            self
        }
    };
}

/// Writes the setter and the getter for an operation's `policy` field.
#[doc(hidden)]
#[macro_export]
macro_rules! policy_setter {
    () => {
        /// Sets how the operation may be computed.
        pub fn policy(mut self, policy: $crate::Policy) -> Self {
            self.policy = policy;
            self
        }

        $crate::getters!(get_policy = policy);
    };
}
