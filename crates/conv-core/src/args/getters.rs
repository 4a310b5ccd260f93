//! Getters that arguments and operations share. They start with `get_` because the setters have the plain names.

/// Writes the named getters for a type with `D` spatial axes. Each reads a field, or asks `$field`.
#[doc(hidden)]
#[macro_export]
macro_rules! getters {
    ($field:ident: $($name:ident),+) => {
        $($crate::getters!(@$name |this| this.$field.$name());)+
    };
    ($($name:ident = $field:ident),+) => { $($crate::getters!(@$name |this| this.$field);)+ };

    (@get_kernel $($read:tt)+) => {
        $crate::getters!(@write get_kernel, [usize; D], "The window's extents.", $($read)+);
    };
    (@get_stride $($read:tt)+) => {
        $crate::getters!(@write get_stride, [usize; D], "The step from one window to the next.", $($read)+);
    };
    (@get_padding $($read:tt)+) => {
        $crate::getters!(@write get_padding, $crate::Padding<D>, "The padding of each axis.", $($read)+);
    };
    (@get_dilation $($read:tt)+) => {
        $crate::getters!(@write get_dilation, [usize; D], "The step from one tap to the next.", $($read)+);
    };
    (@get_ceil_mode $($read:tt)+) => {
        $crate::getters!(@write get_ceil_mode, bool, "Whether a last window that overhangs is kept.", $($read)+);
    };
    (@get_output_size $($read:tt)+) => {
        $crate::getters!(@write get_output_size, [usize; D], "The output's spatial extents.", $($read)+);
    };
    (@get_groups $($read:tt)+) => {
        $crate::getters!(@write get_groups, usize, "The number of groups.", $($read)+);
    };
    (@get_output_padding $($read:tt)+) => {
        $crate::getters!(@write get_output_padding, Option<[usize; D]>, "The output padding, unless an output size was asked for.", $($read)+);
    };
    (@get_activation $($read:tt)+) => {
        $crate::getters!(@write get_activation, $crate::Activation, "The fused activation.", $($read)+);
    };
    (@get_negative_slope $($read:tt)+) => {
        $crate::getters!(@write get_negative_slope, f64, "The slope of a leaky ReLU.", $($read)+);
    };
    (@get_alpha $($read:tt)+) => {
        $crate::getters!(@write get_alpha, f64, "The factor of an ELU.", $($read)+);
    };
    (@get_clamp_bounds $($read:tt)+) => {
        $crate::getters!(@write get_clamp_bounds, std::ops::RangeInclusive<f64>, "The bounds of a clamp.", $($read)+);
    };
    (@get_mode $($read:tt)+) => {
        $crate::getters!(@write get_mode, $crate::SampleMode, "How a point between pixels gets its value.", $($read)+);
    };
    (@get_padding_mode $($read:tt)+) => {
        $crate::getters!(@write get_padding_mode, $crate::SamplePadding, "What lies outside the input.", $($read)+);
    };
    (@get_align_corners $($read:tt)+) => {
        $crate::getters!(@write get_align_corners, bool, "Whether -1 and 1 are the corner pixels' centres.", $($read)+);
    };
    (@get_policy $($read:tt)+) => {
        $crate::getters!(@write get_policy, $crate::Policy, "How the operation may be computed.", $($read)+);
    };

    (@write $name:ident, $type:ty, $doc:literal, |$this:ident| $value:expr) => {
        #[doc = $doc]
        pub fn $name(&self) -> $type {
            let $this = self;
            $value
        }
    };
}
