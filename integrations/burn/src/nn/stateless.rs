//! What the layers without parameters share.

/// Writes a layer that holds its operation and passes its arguments to `$function`.
macro_rules! stateless_layer {
    (
        $layer:ident($operation:ty) from $config:ident:
        $function:ident, $fallible:ident($($argument:ident: $type:ty),+) -> $output:ty
    ) => {
        #[doc = concat!("[`", stringify!($function), "`](crate::", stringify!($function), "()) as a layer.")]
        #[doc = concat!("[`", stringify!($config), "`] makes one.")]
        #[derive(burn::module::Module, Debug)]
        #[non_exhaustive]
        pub struct $layer {
            /// What it computes, and under which policy.
            #[module(skip)]
            pub operation: $operation,
        }

        impl $layer {
            /// Applies the layer.
            ///
            /// # Panics
            ///
            /// If [`Self::try_forward`] would return an error.
            #[track_caller]
            pub fn forward(&self, $($argument: $type),+) -> $output {
                crate::$function($($argument,)+ self.operation)
            }

            /// Applies the layer, or says why it cannot run.
            pub fn try_forward(&self, $($argument: $type),+) -> crate::Result<$output> {
                crate::$fallible($($argument,)+ self.operation)
            }
        }

        impl From<$operation> for $layer {
            fn from(operation: $operation) -> Self {
                Self { operation }
            }
        }
    };
}
pub(super) use stateless_layer;
