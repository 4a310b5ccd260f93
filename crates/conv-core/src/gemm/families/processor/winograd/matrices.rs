//! The Cook-Toom matrices of F(m, r), which gives `m` outputs of `r` taps from `m + r - 1` products:
//!
//! ```text
//! outputs = Aᵀ · ((G · taps) ⊙ (Bᵀ · inputs))
//! ```

/// F(`outputs`, `taps`) along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transform {
    pub outputs: usize,
    pub taps: usize,
}

impl Transform {
    /// Leaves an axis direct.
    pub const NONE: Self = Self::new(1, 1);

    pub const fn new(outputs: usize, taps: usize) -> Self {
        Self { outputs, taps }
    }

    pub const fn points(self) -> usize {
        self.outputs + self.taps - 1
    }

    /// All points but the last, which is infinity. ±2/3 and ±3/2 give half the error of ±1 and ±2.
    fn finite_points(self) -> &'static [f64] {
        match self.points() {
            1 => &[],
            4 => &[0.0, 1.0, -1.0],
            6 => &[0.0, 2.0 / 3.0, -2.0 / 3.0, 1.5, -1.5],
            8 => &[0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5],
            count => unreachable!("no candidate has {count} points"),
        }
    }

    /// The value at a point of the polynomial `xᵖᵒʷᵉʳ`, as one of `count` coefficients.
    fn evaluation(self, point: usize, power: usize, count: usize) -> f64 {
        let at_infinity = f64::from(power == count - 1);
        self.finite_points().get(point).map_or(at_infinity, |value| value.powi(power as i32))
    }

    /// The coefficients of the polynomial whose roots are the other finite points.
    fn basis(self, point: usize) -> Vec<f64> {
        let mut coefficients = vec![0.0; self.points()];
        coefficients[0] = 1.0;
        for (_, root) in
            self.finite_points().iter().enumerate().filter(|&(other, _)| other != point)
        {
            let shifted = [0.0].iter().chain(&coefficients);
            coefficients =
                shifted.zip(&coefficients).map(|(lower, own)| lower - root * own).collect();
        }
        coefficients
    }

    fn weight_entry(self, point: usize, tap: usize) -> f64 {
        let terms = self.basis(point).into_iter().enumerate();
        let scale: f64 = terms
            .map(|(power, factor)| factor * self.evaluation(point, power, self.points()))
            .sum();
        self.evaluation(point, tap, self.taps) / scale
    }
}

/// What a matrix transforms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Bᵀ, from inputs to points.
    Source,
    /// G, from taps to points.
    Weight,
    /// Aᵀ, from points to outputs.
    Output,
    /// A, from the outputs' gradients to points.
    OutputGradient,
    /// Gᵀ, from points to the taps' gradients.
    WeightGradient,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrix {
    transform: Transform,
    role: Role,
}

impl Matrix {
    pub fn rows(self) -> usize {
        match self.role {
            Role::Output => self.transform.outputs,
            Role::WeightGradient => self.transform.taps,
            _ => self.transform.points(),
        }
    }

    pub fn columns(self) -> usize {
        match self.role {
            Role::OutputGradient => self.transform.outputs,
            Role::Weight => self.transform.taps,
            _ => self.transform.points(),
        }
    }

    fn entry(self, row: usize, column: usize) -> f64 {
        let transform = self.transform;
        match self.role {
            Role::Source => transform.basis(row)[column],
            Role::Weight => transform.weight_entry(row, column),
            Role::WeightGradient => transform.weight_entry(column, row),
            Role::Output => transform.evaluation(column, row, transform.outputs),
            Role::OutputGradient => transform.evaluation(row, column, transform.outputs),
        }
    }

    /// A row's columns and factors, without its zeros. A factor of 1 comes first, and so costs nothing.
    pub fn terms(self, row: usize) -> Vec<(usize, f32)> {
        let entries = (0..self.columns()).map(|column| (column, self.entry(row, column) as f32));
        let mut terms = Vec::from_iter(entries.filter(|(_, factor)| factor.abs() > 1e-9));
        terms.sort_by_key(|&(_, factor)| factor != 1.0);
        terms
    }
}

/// A transform for each axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transforms(pub [Transform; 3]);

impl Transforms {
    pub fn matrices(self, role: Role) -> [Matrix; 3] {
        self.0.map(|transform| Matrix { transform, role })
    }

    /// The outputs of a tile along each axis.
    pub fn tile(self) -> [usize; 3] {
        self.0.map(|transform| transform.outputs)
    }

    pub fn outputs(self) -> usize {
        self.tile().iter().product()
    }

    pub fn points(self) -> usize {
        self.0.iter().map(|transform| transform.points()).product()
    }

    /// From one point to the next along an axis, where a tile's points are in row-major order.
    pub fn point_stride(self, axis: usize) -> usize {
        self.0[axis + 1..].iter().map(|transform| transform.points()).product()
    }

    /// The axes that are not left direct.
    pub fn rank(self) -> usize {
        self.0.iter().filter(|&&transform| transform != Transform::NONE).count()
    }
}

impl std::fmt::Display for Transforms {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let shown = self.0.iter().skip_while(|&&transform| transform == Transform::NONE);
        let (outputs, taps): (Vec<_>, Vec<_>) =
            shown.map(|each| (each.outputs.to_string(), each.taps.to_string())).unzip();
        write!(formatter, "F({}, {})", outputs.join("x"), taps.join("x"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_output_takes_each_tap_from_its_own_input_alone() {
        for (outputs, taps) in [(1, 1), (2, 3), (4, 3), (2, 5), (6, 3), (5, 4), (4, 5)] {
            let transform = Transform::new(outputs, taps);
            let entry = |role, row, column| Matrix { transform, role }.entry(row, column);
            for (output, tap) in
                (0..outputs).flat_map(|output| (0..taps).map(move |tap| (output, tap)))
            {
                for input in 0..transform.points() {
                    let through = |point| {
                        entry(Role::Output, output, point)
                            * entry(Role::Weight, point, tap)
                            * entry(Role::Source, point, input)
                    };
                    let factor: f64 = (0..transform.points()).map(through).sum();
                    assert!(
                        (factor - f64::from(input == output + tap)).abs() < 1e-12,
                        "{transform:?}"
                    );
                }
            }
        }
    }
}
