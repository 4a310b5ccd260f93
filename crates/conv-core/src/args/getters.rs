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
