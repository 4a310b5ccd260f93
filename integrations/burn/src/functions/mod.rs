//! The operators as functions on Burn's tensors.

/// Writes a `try_` function, and its twin that panics in Burn's manner.
///
/// The rank is checked when the call is compiled. The body finds the function's name in `$name`.
macro_rules! function {
    (
        $(#[$doc:meta])*
        fn $function:ident, $fallible:ident($($argument:ident: $type:ty),+ $(,)?) -> $output:ty
        |$name:ident| $body:block
    ) => {
        $(#[$doc])*
        ///
        /// # Panics
        ///
        #[doc = concat!("If [`", stringify!($fallible), "`] would return an error.")]
        #[track_caller]
        pub fn $function<const R: usize, const D: usize>($($argument: $type),+) -> $output {
            // Here too, so that the compiler's error names the caller's line.
            const { assert!(R == D + 2, "a tensor with D spatial axes has D + 2 axes in all") };
            match $fallible::<R, D>($($argument),+) {
                Ok(output) => output,
                Err(error) => $crate::extension::fail(stringify!($function), &error),
            }
        }

        #[doc = concat!("[`", stringify!($function), "()`], or why it cannot run.")]
        ///
        /// # Errors
        ///
        /// If the arguments or the operands disagree, or the operands are not on one CubeCL device.
        pub fn $fallible<const R: usize, const D: usize>($($argument: $type),+) -> Result<$output> {
            const { assert!(R == D + 2, "a tensor with D spatial axes has D + 2 axes in all") };
            let $name = stringify!($function);
            $body
        }
    };
}

#[cfg(feature = "im2col")]
mod columns;
#[cfg(any(feature = "conv", feature = "conv-transpose"))]
mod conv;
#[cfg(feature = "conv")]
mod deform;
#[cfg(feature = "pool")]
mod pool;
mod request;
#[cfg(feature = "grid-sample")]
mod sample;

#[cfg(feature = "im2col")]
pub use self::columns::*;
#[cfg(any(feature = "conv", feature = "conv-transpose"))]
pub use self::conv::*;
#[cfg(feature = "conv")]
pub use self::deform::*;
#[cfg(feature = "pool")]
pub use self::pool::*;
#[cfg(feature = "grid-sample")]
pub use self::sample::*;
