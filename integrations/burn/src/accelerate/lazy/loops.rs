//! Fitting a nest of loops to the kernel: which loops are innermost, which has the vectors, and their blocks.

use conv_core::{
    Operand as Role, Policy, Result,
    internal::{Device, DeviceKind, Layout, Operands, launch, stretch::Stretches},
    tensor::{self, Element, MemoryOrder, TensorHandle},
};
use cubecl::{prelude::*, server::Handle};

use super::{
    Memory, Reduction,
    kernel::{
        Access, BlockedLaunch, BuffersLaunch, Instruction, Lanes, LoopsLaunch, Program, Storage,
        StridesLaunch, run_program,
    },
    view::Walk,
};

/// The elements of an item, which is long enough to repay finding its place.
const ITEM_ELEMENTS: usize = 4096;
/// The rows that a column of vectors runs down, and the side of a transposed square.
const COLUMN_ROWS: usize = 32;
/// The terms that one accumulator adds in turn. So few round little, and their order follows from the shape alone.
pub const MOST_TERMS: usize = 256;
/// One thread reduces so many elements in less time than a second launch would take.
const SMALL_REDUCTION: usize = 1 << 18;

pub struct Operand {
    pub handle: Handle,
    pub dtype: ElemType,
    pub walk: Walk,
    span: usize,
}

impl Operand {
    pub fn new(memory: &Memory, walk: Walk) -> Self {
        let TensorHandle { handle, dtype, .. } = &memory.tensor;
        Self { handle: handle.clone(), dtype: *dtype, walk, span: memory.view.span() }
    }
}

/// Some loops that step evenly in every operand, as one.
#[derive(Clone, Copy)]
struct Joined {
    extent: usize,
    /// The innermost of them. A loop of length 1 has none.
    index: Option<usize>,
}

const SINGLE: Joined = Joined { extent: 1, index: None };

impl Joined {
    fn stride(self, walk: &Walk) -> usize {
        self.index.map_or(0, |index| walk.strides[index])
    }
}

/// The kernel's loops from the outermost, with the blocks of the last two.
struct Arrangement {
    outer: Vec<Joined>,
    lines: (Joined, usize),
    steps: (Joined, usize),
    has_vector_lines: bool,
    lanes: usize,
}

pub struct Launch {
    pub extents: Vec<usize>,
    /// The loops from the slowest in memory.
    pub order: Vec<usize>,
    pub instructions: Vec<Instruction>,
    pub numbers: Vec<f32>,
    pub inputs: Vec<Operand>,
    /// Each with the instruction whose result it gets.
    pub outputs: Vec<(Operand, usize)>,
}

impl Launch {
    pub fn run(self, client: &Client) -> Result<()> {
        let (device, mut loops) =
            (Device::of(client), self.joined(&vec![false; self.extents.len()]));
        let fastest = loops.pop().unwrap_or(SINGLE);
        let turned = self.inputs.iter().find(|input| fastest.stride(&input.walk) > 1);
        let across =
            turned.and_then(|input| loops.iter().position(|each| each.stride(&input.walk) == 1));
        let next =
            across.map(|index| loops.remove(index)).or_else(|| loops.pop()).unwrap_or(SINGLE);
        let arrangement = if device.kind != DeviceKind::Processor {
            Arrangement {
                outer: loops,
                lines: (next, 1),
                steps: (fastest, 1),
                has_vector_lines: false,
                lanes: 1,
            }
        } else if next.extent > 1 && self.computes_invariants_of(next) {
            let lines = (fastest, ITEM_ELEMENTS / COLUMN_ROWS);
            let lanes = lanes(device, fastest, 2);
            Arrangement {
                outer: loops,
                lines,
                steps: (next, COLUMN_ROWS),
                has_vector_lines: true,
                lanes,
            }
        } else {
            let most = if across.is_some() { COLUMN_ROWS } else { ITEM_ELEMENTS };
            let lines = (next, ITEM_ELEMENTS / fastest.extent.min(most));
            let lanes = lanes(device, fastest, 1);
            Arrangement {
                outer: loops,
                lines,
                steps: (fastest, most),
                has_vector_lines: false,
                lanes,
            }
        };
        self.queue(client, arrangement, None, 1.0)
    }

    /// Gives a row of partial results for each block of the reduced loops, with `strides` within a row.
    /// Only a single row is divided.
    pub fn reduce(
        mut self,
        client: &Client,
        (reduction, instruction): (Reduction, usize),
        is_reduced: &[bool],
        strides: &[usize],
        divisor: f32,
    ) -> Result<TensorHandle> {
        let (device, mut outer) = (Device::of(client), self.joined(is_reduced));
        let reduces = |each: &Joined| each.index.is_some_and(|index| is_reduced[index]);
        let has_vector_lines = !outer.last().is_some_and(reduces);
        let mut take = |wanted: bool| {
            let innermost = outer.iter().rposition(|each| reduces(each) == wanted);
            innermost.map_or(SINGLE, |index| outer.remove(index))
        };
        let (lines, steps) = (take(false), take(true));
        let lanes =
            if has_vector_lines { lanes(device, lines, 2) } else { lanes(device, steps, 1) };
        let (terms, least) =
            if has_vector_lines { (MOST_TERMS, lanes) } else { (MOST_TERMS * lanes, 1) };
        let is_small = self.extents.iter().product::<usize>() <= SMALL_REDUCTION;
        let terms = if is_small { terms.max(steps.extent) } else { terms };
        let line_block = ITEM_ELEMENTS.div_ceil(steps.extent.min(terms)).next_multiple_of(least);

        let kept = self.extents.iter().zip(is_reduced).filter(|(_, is_reduced)| !**is_reduced);
        let (row, mut rows) = (kept.map(|(extent, _)| extent).product::<usize>(), 1);
        let mut walk = Walk { start: 0, strides: strides.into() };
        let blocks = Joined { extent: steps.extent.div_ceil(terms), ..steps };
        for each in outer.iter().copied().chain([blocks]).filter(reduces) {
            each.index.into_iter().for_each(|index| walk.strides[index] = rows * row);
            rows *= each.extent;
        }
        let partials = tensor::empty(client, [rows, row], f32::TYPE, MemoryOrder::ChannelsFirst)?;
        self.outputs.push((Operand::new(&Memory::new(partials.clone()), walk), instruction));
        let (lines, steps) = ((lines, line_block), (steps, terms));
        let arrangement = Arrangement { outer, lines, steps, has_vector_lines, lanes };
        self.queue(client, arrangement, Some(reduction), if rows == 1 { divisor } else { 1.0 })?;
        Ok(partials)
    }

    fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.inputs.iter().chain(self.outputs.iter().map(|(output, _)| output))
    }

    fn joined(&self, is_reduced: &[bool]) -> Vec<Joined> {
        let mut loops = Vec::<Joined>::with_capacity(self.order.len());
        for &index in &self.order {
            let mut inner = Joined { extent: self.extents[index], index: Some(index) };
            let steps_evenly = |outer: &mut Joined| {
                let is_even = |walk| outer.stride(walk) == inner.extent * inner.stride(walk);
                outer.index.map(|outer| is_reduced[outer]) == Some(is_reduced[index])
                    && self.operands().all(|operand| is_even(&operand.walk))
            };
            inner.extent *= loops.pop_if(steps_evenly).map_or(1, |outer| outer.extent);
            loops.push(inner);
        }
        loops
    }

    /// Whether some operation has the same result all along a loop, as a batch norm's square root has.
    fn computes_invariants_of(&self, along: Joined) -> bool {
        let mut is_invariant = Vec::with_capacity(self.instructions.len());
        let mut has_input = Vec::with_capacity(self.instructions.len());
        self.instructions.iter().any(|instruction| {
            let (invariant, input, computes) = match *instruction {
                Instruction::Number(_) => (true, false, false),
                Instruction::Load(input) => {
                    (along.stride(&self.inputs[input].walk) == 0, true, false)
                }
                Instruction::Apply(_, operands) => (
                    operands.iter().all(|&operand| is_invariant[operand]),
                    operands.iter().any(|&operand| has_input[operand]),
                    true,
                ),
            };
            is_invariant.push(invariant);
            has_input.push(input);
            invariant && input && computes
        })
    }

    fn queue(
        self,
        client: &Client,
        arrangement: Arrangement,
        reduction: Option<Reduction>,
        divisor: f32,
    ) -> Result<()> {
        let Arrangement { mut outer, lines, steps, has_vector_lines, lanes } = arrangement;
        // Each count compiles a kernel.
        outer.resize(outer.len().next_multiple_of(2), SINGLE);
        let vectors = if has_vector_lines { lines.0 } else { steps.0 };
        let mut operands = Operands::new(client);
        let mut bound = Vec::new();
        for operand in self.operands() {
            let layout = operands.own(
                Role::Tensor,
                &operand.handle,
                Layout::row(operand.span, operand.dtype),
            )?;
            let spread = match vectors.stride(&operand.walk) {
                _ if lanes == 1 => Lanes::Same,
                0 => Lanes::Same,
                1 => Lanes::Adjacent,
                _ => Lanes::Apart,
            };
            let is_invariant = steps.0.stride(&operand.walk) == 0;
            let access = Access {
                storage: Storage::of(operand.dtype)?,
                slot: 0,
                lanes: spread,
                is_invariant,
            };
            let loops = outer.iter().chain([&lines.0, &steps.0]);
            let strides = Vec::from_iter(loops.map(|each| each.stride(&operand.walk)));
            bound.push((access, layout, operand.walk.start, strides));
        }
        let inputs = self.inputs.len();
        for index in 0..bound.len() {
            let side = &bound[if index < inputs { 0 } else { inputs }..index];
            bound[index].0.slot =
                side.iter().filter(|other| other.0.storage == bound[index].0.storage).count();
        }
        let results = self.outputs.iter().map(|&(_, instruction)| instruction);
        let program = Program {
            instructions: self.instructions.clone(),
            inputs: bound[..inputs].iter().map(|input| input.0).collect(),
            outputs: bound[inputs..].iter().map(|output| output.0).zip(results).collect(),
            reduction,
            has_vector_lines,
        };
        let blocks = |(each, block): (Joined, usize)| each.extent.div_ceil(block);
        let items =
            outer.iter().map(|each| each.extent).product::<usize>() * blocks(lines) * blocks(steps);
        let elements = self.extents.iter().product::<usize>();
        let work = elements / lanes * (program.instructions.len() + 2 * bound.len());
        let mut numbers = self.numbers.clone();
        numbers.extend(
            reduction.map(|reduction| [reduction.identity(), divisor]).into_iter().flatten(),
        );

        let call = operands.schedule(Policy::new(), |schedule| {
            let layouts = bound.iter().map(|(_, layout, ..)| layout);
            let (stretches, dispatch) = Stretches::new(schedule, items, work, layouts, elements)?;
            // SAFETY: each walk stays inside its view, which lies inside its buffer, and a vector
            // that would overhang its loop is moved back.
            schedule.push("elementwise", dispatch, move |on| unsafe {
                let buffers = |side: &[(Access, Layout, usize, Vec<usize>)]| {
                    let strides = side.iter().map(|(_, _, start, strides)| {
                        StridesLaunch::new(*start, strides.iter().copied().collect())
                    });
                    let buffers = side.iter().map(|(access, layout, ..)| {
                        (access.storage, on.buffer(layout, layout.index_bound()))
                    });
                    BuffersLaunch::of(buffers, strides.collect())
                };
                let blocked = |(each, block): (Joined, usize)| {
                    BlockedLaunch::new(each.extent, block, each.extent.div_ceil(block))
                };
                let outer = outer.iter().map(|each| each.extent).collect();
                launch!(run_program, on;
                    lanes,
                    stretches.arg(),
                    LoopsLaunch::new(outer, blocked(lines), blocked(steps)),
                    numbers.iter().copied().collect(),
                    buffers(&bound[..inputs]),
                    buffers(&bound[inputs..]),
                    program.clone(),
                );
            });
            Ok(())
        });
        call?.launch()
    }
}

/// So many registers' lanes, or fewer if the loop is too short for them.
fn lanes(device: &Device, along: Joined, registers: usize) -> usize {
    let lanes = device.register_lanes(f32::TYPE);
    [registers * lanes, lanes].into_iter().find(|&lanes| along.extent >= lanes).unwrap_or(1)
}
