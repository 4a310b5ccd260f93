//! Device tensors whose surroundings show a stray read or write.

use cubecl::{future::block_on, prelude::Client, server::Handle, std::tensor::TensorHandle};
use ndarray::{ArrayView, ArrayViewD, IxDyn, ShapeBuilder};

use crate::{Dtype, Failure, Placement, Values};

/// Poisoned elements after the tensor's last.
const TRAILING: usize = 32;

/// A tensor in a buffer whose every other element is poison: NaN, or an impossible index.
pub struct Poisoned {
    /// What to hand to an operation.
    pub tensor: TensorHandle,
    client: Client,
    buffer: Handle,
    dtype: Dtype,
    /// Where each element starts in the buffer, in bytes.
    places: ndarray::ArrayD<usize>,
    uploaded: Vec<u8>,
}

impl Poisoned {
    /// An input that holds `values`, rounded to `dtype`.
    pub fn input(client: &Client, values: &Values, dtype: Dtype, placement: Placement) -> Self {
        let (shape, size) = (values.shape(), dtype.size());
        let (strides, length) = placement.strides(shape);
        let starts: Vec<usize> = (0..length + TRAILING).map(|element| element * size).collect();
        let places: ArrayViewD<usize> = ArrayView::from_shape(
            IxDyn(shape).strides(IxDyn(&strides)),
            &starts[placement.offset..],
        )
        .expect("the placement sized the buffer");

        let mut uploaded = vec![0; starts.len() * size];
        uploaded.chunks_exact_mut(size).for_each(|element| dtype.encode(dtype.poison(), element));
        for (&place, &value) in places.iter().zip(values) {
            dtype.encode(value, &mut uploaded[place..][..size]);
        }
        let buffer = client.create_from_slice(&uploaded);
        let handle = buffer.clone().offset_start((placement.offset * size) as u64);
        let tensor = TensorHandle::new(handle, shape, &strides[..], dtype.elem());
        Self { tensor, client: client.clone(), buffer, dtype, places: places.to_owned(), uploaded }
    }

    /// An output whose own elements start as poison too.
    pub fn output(client: &Client, shape: &[usize], dtype: Dtype, placement: Placement) -> Self {
        Self::input(client, &Values::from_elem(shape, dtype.poison()), dtype, placement)
    }

    /// The values that were uploaded, after rounding and broadcasting.
    pub fn values(&self) -> Values {
        self.decode(&self.uploaded)
    }

    /// The values now on the device. It fails if anything around them has changed.
    pub fn read(&self) -> Result<Values, Failure> {
        block_on(self.read_async())
    }

    /// The same as a future, which also works in a browser.
    pub async fn read_async(&self) -> Result<Values, Failure> {
        let mut bytes = self.download().await?;
        let values = self.decode(&bytes);
        for &place in &self.places {
            let element = place..place + self.dtype.size();
            bytes[element.clone()].copy_from_slice(&self.uploaded[element]);
        }
        self.expect_uploaded(&bytes).map(|()| values)
    }

    /// Reads the values and compares them, allowing for their rounding and an `absolute` error.
    pub fn expect(&self, expected: &Values, absolute: f64) -> Result<(), Failure> {
        crate::compare(expected, &self.read()?, self.dtype, absolute)
    }

    /// Fails if any byte of the buffer has changed.
    pub fn expect_untouched(&self) -> Result<(), Failure> {
        self.expect_uploaded(&block_on(self.download())?)
    }

    async fn download(&self) -> Result<Vec<u8>, Failure> {
        // A failed launch is recorded against the range that it was to write.
        self.client.check([&self.tensor.handle])?;
        Ok(self.client.read_async(vec![self.buffer.clone()]).await?[0].to_vec())
    }

    fn expect_uploaded(&self, bytes: &[u8]) -> Result<(), Failure> {
        match bytes.iter().zip(&self.uploaded).position(|(found, uploaded)| found != uploaded) {
            Some(byte) => {
                Err(format!("element {} of the buffer was overwritten", byte / self.dtype.size())
                    .into())
            }
            None => Ok(()),
        }
    }

    fn decode(&self, bytes: &[u8]) -> Values {
        let values = self
            .places
            .iter()
            .map(|&place| self.dtype.decode(&bytes[place..][..self.dtype.size()]));
        Values::from_shape_vec(self.places.shape(), values.collect())
            .expect("one value for each place")
    }
}
