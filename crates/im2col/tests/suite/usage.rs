//! The calls that allocate their results, on examples small enough to read.

use im2col::{
    Col2im1d, Fold1d, Im2col1d, Im2col2d, Result, Unfold1d,
    tensor::{self, MemoryOrder, TensorHandle},
};
use testkit::client;

fn values(tensor: &TensorHandle) -> Result<Vec<f32>> {
    tensor::download(client(), tensor)
}

#[test]
fn a_matrix_has_its_channels_fastest() -> Result<()> {
    let input = tensor::upload(client(), [1, 2, 2], &[1.0f32, 2.0, 10.0, 20.0])?;
    let matrix = Im2col1d::new(2).padding((1, 0)).forward(client(), &input)?;
    assert_eq!((&matrix.shape()[..], &matrix.strides()[..]), (&[2, 4][..], &[4, 1][..]));
    assert_eq!(values(&matrix)?, [0.0, 0.0, 1.0, 10.0, 1.0, 10.0, 2.0, 20.0]);

    let image = Col2im1d::new(2, 2).padding((1, 0)).forward(client(), &matrix)?;
    assert_eq!(values(&image)?, [2.0, 2.0, 20.0, 20.0]);
    assert_eq!(MemoryOrder::of(&image), MemoryOrder::ChannelsLast);
    Ok(())
}

#[test]
fn unfold_and_fold_are_each_others_gradient_and_keep_the_memory_order() -> Result<()> {
    for order in [MemoryOrder::ChannelsFirst, MemoryOrder::ChannelsLast] {
        let input =
            tensor::upload_as(client(), [1, 2, 3], &[1.0f32, 2., 3., 10., 20., 30.], order)?;
        let columns = Fold1d::new(3, 2).backward_input(client(), &input)?;
        assert_eq!(values(&columns)?, [1.0, 2.0, 2.0, 3.0, 10.0, 20.0, 20.0, 30.0]);
        let image = Unfold1d::new(2).backward_input(client(), &columns, [3])?;
        assert_eq!(values(&image)?, [1.0, 4.0, 3.0, 10.0, 40.0, 30.0]);
        assert_eq!([&columns, &image].map(MemoryOrder::of), [order; 2]);
    }
    Ok(())
}

#[test]
fn the_last_row_of_a_matrix_too_large_to_hold() -> Result<()> {
    let seven = tensor::upload(client(), [1], &[7.0f32])?;
    let image = TensorHandle::new(seven.handle, [4, 1, 16_384, 16_384], [0; 4], seven.dtype);
    let (im2col, rows) = (Im2col2d::new(7).padding(3), 1 << 30);
    let row = im2col.forward_rows(client(), &image, rows - 1..rows)?;
    let inside = |tap| if tap / 7 < 4 && tap % 7 < 4 { 7.0 } else { 0.0 };
    assert_eq!(values(&row)?, Vec::from_iter((0..49).map(inside)));
    Ok(())
}
