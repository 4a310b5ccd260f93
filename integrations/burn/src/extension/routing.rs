//! How Burn's dispatch wraps and unwraps a call's tensors. Its derive has no case for a `Vec`.

use burn::backend::{
    Backend, BackendTensor, Dispatch, DispatchAutodiffContext, DispatchTensor, DispatchTensorKind,
    ExtensionType,
};

use super::Tensors;

impl<B: Backend> ExtensionType<B> for Tensors<B> {
    type Target = Tensors<Dispatch>;

    fn map_to_dispatch<F>(self, wrap: F, autodiff: DispatchAutodiffContext) -> Self::Target
    where
        F: Fn(BackendTensor<B>) -> DispatchTensorKind,
    {
        let wrap = |tensor| DispatchTensor { kind: wrap(tensor), autodiff };
        self.map(|float| wrap(BackendTensor::Float(float)), |int| wrap(BackendTensor::Int(int)))
    }

    fn map_from_dispatch<F>(tensors: Self::Target, unwrap: F) -> Self
    where
        F: Fn(DispatchTensor) -> BackendTensor<B>,
    {
        tensors.map(|float| unwrap(float).float(), |int| unwrap(int).int())
    }

    fn routing_tensor(tensors: &Self::Target) -> Option<&DispatchTensor> {
        tensors.iter().next()
    }

    fn routing_float_tensor(tensors: &Self::Target) -> Option<&DispatchTensor> {
        tensors.floats.first()
    }

    fn autodiff_context(tensors: &Self::Target) -> DispatchAutodiffContext {
        let contexts = tensors.iter().map(|tensor| tensor.autodiff);
        contexts.fold(DispatchAutodiffContext::Disabled, DispatchAutodiffContext::merge)
    }
}
