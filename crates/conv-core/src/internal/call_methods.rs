//! The four public methods that every computation has.

/// Writes a method that allocates its result and one that overwrites the caller's, each with its plan.
///
/// All four go through `self.$call(client, operands…, target)`, which gives a [`Call`](super::Call).
/// The allocating pair takes one more argument where the operands do not give the result's size.
#[doc(hidden)]
#[macro_export]
macro_rules! call_methods {
    (
        $call:ident($($operand:ident: $operand_type:ty),+);
        $(#[$doc:meta])+
        $run:ident, $plan:ident($($size:ident: $size_type:ty)?);
        $(#[$into_doc:meta])+
        $run_into:ident, $plan_into:ident($result:ident);
    ) => {
        $(#[$doc])+
        pub fn $run(
            &self,
            client: &Client,
            $($operand: $operand_type,)+
            $($size: $size_type,)?
        ) -> Result<TensorHandle> {
            self.$call(client, $($operand,)+ Target::New(($($size)?)))?.result()
        }

        $(#[$into_doc])+
        pub fn $run_into(
            &self,
            client: &Client,
            $($operand: $operand_type,)+
            $result: &TensorHandle,
        ) -> Result<()> {
            self.$call(client, $($operand,)+ Target::Given($result))?.launch()
        }

        #[doc = concat!("What [`Self::", stringify!($run), "`] would launch. It allocates and runs nothing.")]
        pub fn $plan(
            &self,
            client: &Client,
            $($operand: $operand_type,)+
            $($size: $size_type,)?
        ) -> Result<$crate::Plan> {
            Ok(self.$call(client, $($operand,)+ Target::New(($($size)?)))?.plan())
        }

        #[doc = concat!("What [`Self::", stringify!($run_into), "`] would launch.")]
        pub fn $plan_into(
            &self,
            client: &Client,
            $($operand: $operand_type,)+
            $result: &TensorHandle,
        ) -> Result<$crate::Plan> {
            Ok(self.$call(client, $($operand,)+ Target::Given($result))?.plan())
        }
    };
}
