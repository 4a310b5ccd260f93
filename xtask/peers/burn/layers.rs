//! Each operator as a user of Burn would write it.

use std::{fmt, path::Path};

use anyhow::{Result, bail};
use burn::tensor::{
    DType, Device, Tensor, activation, module,
    ops::{
        AvgPoolOptions, ConvOptions, ConvTransposeOptions, GridSampleOptions,
        GridSamplePaddingMode, InterpolateMode, InterpolateOptions, MaxPoolOptions, PadMode,
        UnfoldOptions,
    },
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    operands::Loader,
    task::{Reply, Task},
    timing::time,
};

/// An operator that Burn does not have.
#[derive(Debug)]
pub struct Lacks(pub String);

impl fmt::Display for Lacks {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Burn lacks {}", self.0)
    }
}

pub fn race(task: &Task, folder: &Path, device: &Device) -> Result<Reply> {
    let (loader, o) = (Loader { task, folder, device, leaves: Vec::new() }, Options(&task.options));
    let op: String = o.get("op")?;
    let rank = match task.options["kernel"].as_array() {
        Some(kernel) => kernel.len(),
        None => task.operands.get("input").map_or(0, |input| input.shape.len() - 2),
    };
    match (&op[..], rank) {
        ("conv", 1) => convolution(loader, o.conv::<1>()?, module::conv1d),
        ("conv", 2) => convolution(loader, o.conv::<2>()?, module::conv2d),
        ("conv", 3) => convolution(loader, o.conv::<3>()?, padded_conv3d),
        ("resize", 2) => unary(loader, o.resize()?, module::interpolate),
        ("conv_transpose", 1) => convolution(loader, o.transposed()?, module::conv_transpose1d),
        ("conv_transpose", 2) => convolution(loader, o.transposed()?, module::conv_transpose2d),
        ("conv_transpose", 3) => convolution(loader, o.transposed()?, module::conv_transpose3d),
        ("max_pool", 1) => unary(loader, o.max_pool()?, module::max_pool1d),
        ("max_pool", 2) => unary(loader, o.max_pool()?, module::max_pool2d),
        ("avg_pool", 1) => unary(loader, o.avg_pool()?, module::avg_pool1d),
        ("avg_pool", 2) => unary(loader, o.avg_pool()?, module::avg_pool2d),
        ("adaptive_avg_pool", 1) => {
            unary(loader, o.get::<[usize; 1]>("output_size")?[0], module::adaptive_avg_pool1d)
        }
        ("adaptive_avg_pool", 2) => {
            unary(loader, o.get("output_size")?, module::adaptive_avg_pool2d)
        }
        ("adaptive_avg_pool", 3) => {
            unary(loader, o.get("output_size")?, module::adaptive_avg_pool3d)
        }
        ("unfold", 2) => {
            let kernel = o.get("kernel")?;
            unary(loader, o.unfold()?, |x, options| module::unfold4d(x, kernel, options))
        }
        ("fold", 2) => {
            let (size, kernel) = (o.get("output_size")?, o.get("kernel")?);
            unary(loader, o.unfold()?, |x, options| module::fold4d(x, size, kernel, options))
        }
        ("grid_sample", 2) => grid_sample(loader, o.sampling()?),
        (_, 0) => bail!(Lacks(op)),
        _ => bail!(Lacks(format!("{op} in {rank}D"))),
    }
}

fn unary<const I: usize, const O: usize, T: Clone>(
    mut loader: Loader,
    options: T,
    operator: impl Fn(Tensor<I>, T) -> Tensor<O>,
) -> Result<Reply> {
    let input = loader.load("input")?;
    time(loader, || operator(input.clone(), options.clone()))
}

fn convolution<const R: usize, T: Clone>(
    mut loader: Loader,
    options: T,
    operator: fn(Tensor<R>, Tensor<R>, Option<Tensor<1>>, T) -> Tensor<R>,
) -> Result<Reply> {
    let (input, weight) = (loader.load("input")?, loader.load("weight")?);
    let (bias, residual) = (loader.optional("bias")?, loader.optional("residual")?);
    let o = Options(&loader.task.options);
    let (activate, borders) = (o.activation()?, o.borders()?);
    time(loader, || {
        let sums = operator(
            borders.iter().fold(input.clone(), pad),
            weight.clone(),
            bias.clone(),
            options.clone(),
        );
        activate(residual.iter().cloned().fold(sums, Tensor::add))
    })
}

/// A mode other than zeros, and the padding of each spatial axis that has it.
type Border = (PadMode, Vec<(usize, usize)>);

fn pad<const R: usize>(input: Tensor<R>, (mode, pairs): &Border) -> Tensor<R> {
    input.pad(&pairs[..], *mode)
}

/// Burn's 3D convolution takes only even padding.
fn padded_conv3d(
    input: Tensor<5>,
    weight: Tensor<5>,
    bias: Option<Tensor<1>>,
    options: ConvOptions<3>,
) -> Tensor<5> {
    if !options.is_asymmetric() {
        return module::conv3d(input, weight, bias, options);
    }
    let input = input.pad(options.padding, PadMode::Constant(0.0));
    module::conv3d(
        input,
        weight,
        bias,
        ConvOptions::new(options.stride, [0; 3], options.dilation, options.groups),
    )
}

/// Both operands must have one type, and the grid needs f32.
fn grid_sample(mut loader: Loader, options: GridSampleOptions) -> Result<Reply> {
    let (input, grid) = (loader.load::<4>("input")?, loader.load("grid")?);
    time(loader, || {
        input
            .clone()
            .cast(DType::F32)
            .grid_sample_2d(grid.clone(), options.clone())
            .cast(input.dtype())
    })
}

#[derive(Clone, Copy)]
struct Options<'a>(&'a Value);

impl Options<'_> {
    fn get<T: DeserializeOwned>(self, key: &str) -> Result<T> {
        Ok(T::deserialize(&self.0[key])?)
    }

    fn per_axis<T: DeserializeOwned + Copy, const D: usize>(self, key: &str) -> Result<[T; D]> {
        Ok(self.get::<Vec<T>>(key)?[..].try_into()?)
    }

    fn even_padding<const D: usize>(self) -> Result<[usize; D]> {
        let pairs: [(usize, usize); D] = self.per_axis("padding")?;
        if pairs.iter().any(|(before, after)| before != after) {
            bail!(Lacks("uneven padding for this operator".into()));
        }
        Ok(pairs.map(|(before, _)| before))
    }

    /// The padding of the axes that have this mode.
    fn padding_in(self, mode: &str) -> Result<Vec<(usize, usize)>> {
        let (pairs, modes) = (self.get::<Vec<(usize, usize)>>("padding")?, &self.0["padding_mode"]);
        let has =
            |axis: usize| modes.get(axis).unwrap_or(modes).as_str().unwrap_or("zeros") == mode;
        Ok((0..pairs.len()).map(|axis| if has(axis) { pairs[axis] } else { (0, 0) }).collect())
    }

    fn borders(self) -> Result<Vec<Border>> {
        let pads = |pairs: &[(usize, usize)]| pairs.iter().any(|&pair| pair != (0, 0));
        if pads(&self.padding_in("circular")?) {
            bail!(Lacks("circular padding".into()));
        }
        let borders = [
            (PadMode::Reflect, self.padding_in("reflect")?),
            (PadMode::Edge, self.padding_in("replicate")?),
        ];
        Ok(borders.into_iter().filter(|(_, pairs)| pads(pairs)).collect())
    }

    fn activation<const R: usize>(self) -> Result<Box<dyn Fn(Tensor<R>) -> Tensor<R>>> {
        let number = |key: &str, default| self.0[key].as_f64().unwrap_or(default);
        let (slope, alpha) = (number("negative_slope", 0.01), number("alpha", 1.0));
        let (least, most) = (number("min_val", -1.0), number("max_val", 1.0));
        Ok(match self.0["activation"].as_str() {
            None => Box::new(|sums| sums),
            Some("relu") => Box::new(activation::relu),
            Some("leaky_relu") => Box::new(move |sums| activation::leaky_relu(sums, slope)),
            Some("gelu") => Box::new(activation::gelu),
            Some("silu") => Box::new(activation::silu),
            Some("tanh") => Box::new(activation::tanh),
            Some("sigmoid") => Box::new(activation::sigmoid),
            Some("elu") => Box::new(move |sums| activation::elu(sums, alpha)),
            Some("hardswish" | "hard_swish") => Box::new(activation::hard_swish),
            Some("relu6") => Box::new(|sums| sums.clamp(0.0, 6.0)),
            Some("hardtanh" | "clamp") => Box::new(move |sums| sums.clamp(least, most)),
            Some(other) => bail!(Lacks(format!("the activation {other}"))),
        })
    }

    fn resize(self) -> Result<InterpolateOptions> {
        if self.0["antialias"] == true {
            bail!(Lacks("antialiasing".into()));
        }
        let mode = match self.0["mode"].as_str().unwrap_or("nearest") {
            "nearest" => InterpolateMode::Nearest,
            mode if mode.starts_with("nearest") => InterpolateMode::NearestExact,
            mode if mode.ends_with("cubic") => InterpolateMode::Bicubic,
            mode if mode.starts_with("lanczos") => InterpolateMode::Lanczos3,
            _ => InterpolateMode::Bilinear,
        };
        let mut options =
            InterpolateOptions::new(mode).with_align_corners(self.0["align_corners"] == true);
        (options.output_size, options.scale_factor) =
            (self.get("output_size")?, self.get("scale")?);
        Ok(options)
    }

    fn conv<const D: usize>(self) -> Result<ConvOptions<D>> {
        let (stride, dilation) = (self.per_axis("stride")?, self.per_axis("dilation")?);
        Ok(ConvOptions::new_with_padding(
            stride,
            self.padding_in("zeros")?[..].try_into()?,
            dilation,
            self.get("groups")?,
        ))
    }

    fn transposed<const D: usize>(self) -> Result<ConvTransposeOptions<D>> {
        let (stride, dilation) = (self.per_axis("stride")?, self.per_axis("dilation")?);
        let (padding, extra) = (self.even_padding()?, self.per_axis("output_padding")?);
        Ok(ConvTransposeOptions::new(stride, padding, extra, dilation, self.get("groups")?))
    }

    fn max_pool<const D: usize>(self) -> Result<MaxPoolOptions<D>> {
        Ok(MaxPoolOptions::new(self.per_axis("kernel")?)
            .with_stride(self.per_axis("stride")?)
            .with_padding_pairs(self.per_axis("padding")?)
            .with_dilation(self.per_axis("dilation")?)
            .with_ceil_mode(self.get("ceil_mode")?))
    }

    fn avg_pool<const D: usize>(self) -> Result<AvgPoolOptions<D>> {
        if self.per_axis::<usize, D>("dilation")? != [1; D] || !self.0["divisor"].is_null() {
            bail!(Lacks("an average pool with a dilation or a divisor".into()));
        }
        Ok(AvgPoolOptions::new(self.per_axis("kernel")?)
            .with_stride(self.per_axis("stride")?)
            .with_padding_pairs(self.per_axis("padding")?)
            .with_count_include_pad(self.get("count_include_pad")?)
            .with_ceil_mode(self.get("ceil_mode")?))
    }

    fn unfold(self) -> Result<UnfoldOptions> {
        Ok(UnfoldOptions::new(self.get("stride")?, self.even_padding()?, self.get("dilation")?))
    }

    fn sampling(self) -> Result<GridSampleOptions> {
        let mode: String = self.get("mode")?;
        if mode != "linear" {
            bail!(Lacks(format!("{mode} sampling")));
        }
        let padding_mode = match self.0["padding_mode"].as_str() {
            Some("border") => GridSamplePaddingMode::Border,
            Some("reflection") => GridSamplePaddingMode::Reflection,
            _ => GridSamplePaddingMode::Zeros,
        };
        Ok(GridSampleOptions::default()
            .with_padding_mode(padding_mode)
            .with_align_corners(self.get("align_corners")?))
    }
}
