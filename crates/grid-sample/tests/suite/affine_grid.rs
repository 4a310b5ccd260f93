//! Affine grids and their gradient against the f64 reference.

use grid_sample::{AffineGrid, Variant};
use proptest::prelude::{any, prop};
use testkit::{
    Placement, Poisoned, check_random, client, coverage, eighths, per_axis, reference, with_rank,
};

#[test]
fn both_passes_match_on_drawn_shapes_and_layouts() {
    coverage::each_variant(
        "affine_grid",
        &[Variant::Scalar],
        |_, _| None,
        |name, _, dtype| {
            let shapes = (0..=3usize, prop::collection::vec(1..=9usize, 2..=3));
            let cases = (shapes, any::<bool>(), Placement::readable(), Placement::writable());
            check_random(name, 32, cases, |&((batch, ref size), align, read, written)| {
                let rank = size.len();
                let shapes = [vec![batch, rank, rank + 1], [&[batch], &size[..], &[rank]].concat()];
                let [theta, grad_grid] = shapes
                    .each_ref()
                    .map(|shape| Poisoned::input(client(), &eighths(shape, 0), dtype, read));
                let [grad_theta, grid] =
                    shapes.map(|shape| Poisoned::output(client(), &shape, dtype, written));
                with_rank!(rank, D in [2, 3] => {
                    let size = per_axis::<D, _, _>(size, |&extent| extent);
                    let operation = AffineGrid::<D>::new(size).align_corners(align);
                    operation.forward_into(client(), &theta.tensor, &grid.tensor)?;
                    operation.backward_theta_into(client(), &grad_grid.tensor, &grad_theta.tensor)?;
                });
                // Each term of a sum is up to 2, and off by up to an f32 rounding of that.
                let error = |terms: usize| terms as f64 * 2.4e-7;
                grid.expect(
                    &reference::affine_grid(&theta.values(), size, align),
                    error(rank + 1),
                )?;
                let expected = reference::affine_grid_backward(&grad_grid.values(), align);
                grad_theta.expect(&expected, error(size.iter().product()))
            });
        },
    );
}
