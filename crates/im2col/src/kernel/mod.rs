//! The kernels, and the coordinates that they share.

mod places;
mod spread;
mod sum;
mod window;

pub use self::{
    places::{ColumnsLaunch, PlaceGrid},
    spread::{ROWS_A_UNIT, pieces, spread_by_channel, spread_by_column},
    sum::sum_columns,
    window::{WindowLaunch, phase_lengths, search_length},
};
