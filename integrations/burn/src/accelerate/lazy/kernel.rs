//! The one kernel for elementwise expressions and their reductions. It is bound by memory.
//!
//! An item is a block of *lines* by a block of *steps*, at one place of the outer loops. The steps are
//! the innermost loop, along which a reduction runs. Vectors lie along either of the two, and the
//! last one overlaps the one before it.

use conv_core::{
    Error, Operand, Result,
    half::{bf16, f16},
    internal::{
        convert,
        instructions::{load, moves_at_once, shuffle, store},
        stretch::Stretch,
    },
    tensor::Element,
};
use cubecl::prelude::*;

use super::{
    function::{Function, Reduction, apply, combine},
    loops::MOST_TERMS,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    Number(usize),
    Load(usize),
    /// To the results of these earlier instructions.
    Apply(Function, [usize; 3]),
}

/// An element type that the kernel can read and write. The integers hold Burn's masks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    F32,
    F16,
    Bf16,
    U8,
    U32,
}

impl Storage {
    pub fn of(found: ElemType) -> Result<Self> {
        let types = [f32::TYPE, f16::TYPE, bf16::TYPE, u8::TYPE, u32::TYPE];
        let mut known =
            types.into_iter().zip([Self::F32, Self::F16, Self::Bf16, Self::U8, Self::U32]);
        let expected = "f32, f16, bf16 or a mask";
        let storage = known.find_map(|(dtype, storage)| (dtype == found).then_some(storage));
        storage.ok_or(Error::UnsupportedType { operand: Operand::Tensor, expected, found })
    }
}

/// Where the lanes of a vector lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lanes {
    Same,
    Adjacent,
    Apart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub storage: Storage,
    /// Its place among the buffers of that type.
    pub slot: usize,
    pub lanes: Lanes,
    /// Whether it is the same for every step.
    pub is_invariant: bool,
}

/// Everything that selects a compiled kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub instructions: Vec<Instruction>,
    pub inputs: Vec<Access>,
    pub outputs: Vec<(Access, usize)>,
    /// What the last output gets. The last two numbers are then its identity and its divisor.
    pub reduction: Option<Reduction>,
    pub has_vector_lines: bool,
}

#[derive(CubeType, CubeLaunch)]
pub struct Blocked {
    extent: usize,
    block: usize,
    blocks: usize,
}

#[derive(CubeType, CubeLaunch)]
pub struct Loops {
    outer: Sequence<usize>,
    lines: Blocked,
    steps: Blocked,
}

/// An operand's first element, and its stride for each outer loop, for the lines and for the steps.
#[derive(CubeType, CubeLaunch)]
pub struct Strides {
    start: usize,
    strides: Sequence<usize>,
}

#[derive(CubeType, CubeLaunch)]
struct Buffer<E: Numeric> {
    data: Box<[E]>,
}

#[derive(CubeType, CubeLaunch)]
pub struct Buffers {
    singles: Sequence<Buffer<f32>>,
    halves: Sequence<Buffer<f16>>,
    /// As bits, since a processor cannot convert bf16.
    brains: Sequence<Buffer<u16>>,
    bytes: Sequence<Buffer<u8>>,
    words: Sequence<Buffer<u32>>,
    strides: Sequence<Strides>,
}

impl BuffersLaunch {
    pub fn of(
        buffers: impl Iterator<Item = (Storage, BufferArg)>,
        strides: SequenceArg<Strides>,
    ) -> Self {
        let (mut singles, mut halves, mut brains) =
            (SequenceArg::new(), SequenceArg::new(), SequenceArg::new());
        let (mut bytes, mut words) = (SequenceArg::new(), SequenceArg::new());
        for (storage, buffer) in buffers {
            match storage {
                Storage::F32 => singles.push(BufferLaunch::new(buffer)),
                Storage::F16 => halves.push(BufferLaunch::new(buffer)),
                Storage::Bf16 => brains.push(BufferLaunch::new(buffer)),
                Storage::U8 => bytes.push(BufferLaunch::new(buffer)),
                Storage::U32 => words.push(BufferLaunch::new(buffer)),
            }
        }
        Self::new(singles, halves, brains, bytes, words, strides)
    }
}

/// Where a line starts in an operand, and how far apart its steps and its lanes lie.
#[derive(CubeType)]
struct Line {
    start: usize,
    step: usize,
    lane: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub fn run_program<V: Size>(
    stretch: &Stretch,
    loops: &Loops,
    numbers: &Sequence<f32>,
    inputs: &Buffers,
    outputs: &mut Buffers,
    #[comptime] program: Program,
) {
    let (lanes, has_vector_lines) = (V::value(), comptime![program.has_vector_lines]);
    let (line_pitch, step_pitch) =
        comptime![if has_vector_lines { (lanes, 1) } else { (1, lanes) }];
    let maps = comptime![program.outputs.len() - usize::from(program.reduction.is_some())];
    let mut cursor = stretch.first();
    while stretch.has(&cursor) {
        let (place, line_block, step_block) = loops.place(cursor.item, has_vector_lines);
        let (first_line, first_step) =
            (line_block * loops.lines.block, step_block * loops.steps.block);
        let end_line = min(first_line + loops.lines.block, loops.lines.extent);
        let end_step = min(first_step + loops.steps.block, loops.steps.extent);
        for nominal_line in range_stepped(first_line, end_line, line_pitch) {
            let line = loops.lines.within(nominal_line, line_pitch);
            // Loading these here lets LLVM take all that depends on them alone out of the steps.
            let mut sources = Sequence::<Line>::new();
            let mut invariants = Sequence::<Vector<f32, V>>::new();
            #[unroll]
            for input in 0..comptime![program.inputs.len()] {
                let access = comptime![program.inputs[input]];
                let source =
                    inputs.strides.index(input).line(&place, line, access, has_vector_lines);
                if comptime![access.is_invariant] {
                    invariants.push(inputs.read::<V>(access, &source, 0));
                } else {
                    invariants.push(Vector::zero());
                }
                sources.push(source);
            }
            let mut targets = Sequence::<Line>::new();
            #[unroll]
            for output in 0..comptime![program.outputs.len()] {
                let access = comptime![program.outputs[output].0];
                targets.push(outputs.strides.index(output).line(
                    &place,
                    line,
                    access,
                    has_vector_lines,
                ));
            }

            let mut total = Vector::<f32, V>::zero();
            if comptime![program.reduction.is_some()] {
                total = Vector::new(numbers[comptime![numbers.len() - 2]]);
            }
            let identity = total;
            let mut earlier = total;
            for nominal_step in range_stepped(first_step, end_step, step_pitch) {
                let step = loops.steps.within(nominal_step, step_pitch);
                let mut results = Sequence::<Vector<f32, V>>::new();
                #[unroll]
                for index in 0..comptime![program.instructions.len()] {
                    let instruction = comptime![program.instructions[index]];
                    let result = match instruction {
                        Instruction::Number(number) => Vector::new(numbers[number]),
                        Instruction::Load(input) => {
                            let access = comptime![program.inputs[input]];
                            if comptime![access.is_invariant] {
                                invariants[input]
                            } else {
                                inputs.read::<V>(access, sources.index(input), step)
                            }
                        }
                        Instruction::Apply(function, operands) => apply::<V>(
                            function,
                            results[comptime![operands[0]]],
                            results[comptime![operands[1]]],
                            results[comptime![operands[2]]],
                        ),
                    };
                    results.push(result);
                }
                #[unroll]
                for output in 0..maps {
                    let (access, result) = comptime![program.outputs[output]];
                    outputs.write::<V>(access, targets.index(output), step, results[result]);
                }
                if comptime![program.reduction.is_some()] {
                    let (reduction, result) =
                        comptime![(program.reduction.unwrap(), program.outputs[maps].1)];
                    let combined = combine::<V>(reduction, total, results[result]);
                    if comptime![step_pitch > 1] {
                        total = select_many(is_repeated::<V>(nominal_step - step), total, combined);
                    } else {
                        total = combined;
                    }
                    if (nominal_step / step_pitch + 1).is_multiple_of(MOST_TERMS) {
                        earlier = combine::<V>(reduction, earlier, total);
                        total = identity;
                    }
                }
            }

            if comptime![program.reduction.is_some()] {
                let (reduction, access) =
                    comptime![(program.reduction.unwrap(), program.outputs[maps].0)];
                let divisor = numbers[comptime![numbers.len() - 1]];
                total = combine::<V>(reduction, earlier, total);
                if has_vector_lines {
                    outputs.write::<V>(
                        access,
                        targets.index(maps),
                        step_block,
                        total / Vector::new(divisor),
                    );
                } else {
                    let total = Vector::new(across_lanes::<V>(reduction, total) / divisor);
                    outputs.write::<Const<1>>(access, targets.index(maps), step_block, total);
                }
            }
        }
        stretch.advance(&mut cursor);
    }
}

/// The lanes of a vector that was moved back by `overlap`, which the one before it has had.
#[cube]
fn is_repeated<V: Size>(overlap: usize) -> Vector<bool, V> {
    let mut numbers = Vector::<i32, V>::empty();
    #[unroll]
    for lane in 0..V::value() {
        numbers.insert(lane, i32::cast_from(lane));
    }
    numbers.less_than(&Vector::new(i32::cast_from(overlap)))
}

#[cube]
fn across_lanes<V: Size>(#[comptime] reduction: Reduction, values: Vector<f32, V>) -> f32 {
    let (lanes, mut totals) = (V::value(), values);
    #[unroll]
    for round in 0..comptime![lanes.ilog2() as usize] {
        let partners = comptime![Vec::from_iter((0..lanes).map(|lane| lane ^ (1 << round)))];
        totals = combine::<V>(reduction, totals, shuffle::<f32, V>(totals, totals, partners));
    }
    totals.extract(0usize)
}

#[cube]
impl Blocked {
    /// Moves back a vector that would overhang.
    fn within(&self, index: usize, #[comptime] lanes: usize) -> usize {
        if comptime![lanes > 1] { min(index, self.extent - lanes) } else { index }
    }
}

#[cube]
impl Loops {
    /// An item's outer counters and its two blocks. Neighbouring items lie along the vectors.
    fn place(
        &self,
        item: usize,
        #[comptime] has_vector_lines: bool,
    ) -> (Sequence<usize>, usize, usize) {
        let mut rest = item / (self.lines.blocks * self.steps.blocks);
        let mut place = Sequence::<usize>::new();
        #[unroll]
        for outer in 0..self.outer.len() {
            let extent = self.outer[comptime![self.outer.len() - 1 - outer]];
            place.push(rest % extent);
            rest /= extent;
        }
        let (lines, steps) = (self.lines.blocks, self.steps.blocks);
        let line_block = if has_vector_lines { item % lines } else { item / steps % lines };
        let step_block = if has_vector_lines { item / lines % steps } else { item % steps };
        (place.reversed(), line_block, step_block)
    }
}

#[cube]
impl Strides {
    fn line(
        &self,
        place: &Sequence<usize>,
        line: usize,
        #[comptime] access: Access,
        #[comptime] has_vector_lines: bool,
    ) -> Line {
        let outer = place.len();
        let (across, along) = (self.strides[outer], self.strides[comptime![outer + 1]]);
        let mut start = self.start + line * across;
        #[unroll]
        for index in 0..outer {
            start += place[index] * self.strides[index];
        }
        let is_adjacent = comptime![access.lanes == Lanes::Adjacent];
        if has_vector_lines {
            Line { start, step: along, lane: if is_adjacent { 1usize.runtime() } else { across } }
        } else {
            let step = if is_adjacent { 1usize.runtime() } else { along };
            Line { start, step, lane: step }
        }
    }
}

#[cube]
impl Buffers {
    fn read<V: Size>(
        &self,
        #[comptime] access: Access,
        line: &Line,
        step: usize,
    ) -> Vector<f32, V> {
        let offset = line.start + step * line.step;
        let (storage, slot, lanes) = comptime![(access.storage, access.slot, access.lanes)];
        match storage {
            Storage::F32 => self.singles.index(slot).read::<V>(offset, line.lane, lanes),
            Storage::F16 => self.halves.index(slot).read::<V>(offset, line.lane, lanes),
            Storage::Bf16 => self.brains.index(slot).read::<V>(offset, line.lane, lanes),
            Storage::U8 => self.bytes.index(slot).read::<V>(offset, line.lane, lanes),
            Storage::U32 => self.words.index(slot).read::<V>(offset, line.lane, lanes),
        }
    }

    fn write<V: Size>(
        &mut self,
        #[comptime] access: Access,
        line: &Line,
        step: usize,
        values: Vector<f32, V>,
    ) {
        let offset = line.start + step * line.step;
        let (storage, slot) = comptime![(access.storage, access.slot)];
        match storage {
            Storage::F32 => self.singles.index_mut(slot).write::<V>(offset, line.lane, values),
            Storage::F16 => self.halves.index_mut(slot).write::<V>(offset, line.lane, values),
            Storage::Bf16 => self.brains.index_mut(slot).write::<V>(offset, line.lane, values),
            Storage::U8 => self.bytes.index_mut(slot).write::<V>(offset, line.lane, values),
            Storage::U32 => self.words.index_mut(slot).write::<V>(offset, line.lane, values),
        }
    }
}

#[cube]
impl<E: Numeric> Buffer<E> {
    fn read<V: Size>(
        &self,
        offset: usize,
        stride: usize,
        #[comptime] lanes: Lanes,
    ) -> Vector<f32, V> {
        if moves_at_once::<V>(stride) {
            convert::<E, f32, V>(load::<E, E, V>(&self.data[offset], V::value().runtime()))
        } else {
            let mut values = Vector::<E, V>::new(self.data[offset]);
            if comptime![lanes != Lanes::Same] {
                #[unroll]
                for lane in 1..V::value() {
                    values.insert(lane, self.data[offset + lane * stride]);
                }
            }
            convert::<E, f32, V>(values)
        }
    }

    fn write<V: Size>(&mut self, offset: usize, stride: usize, values: Vector<f32, V>) {
        let values = convert::<f32, E, V>(values);
        if moves_at_once::<V>(stride) {
            store::<E, E, V>(&mut self.data[offset], V::value().runtime(), values);
        } else {
            #[unroll]
            for lane in 0..V::value() {
                self.data[offset + lane * stride] = values.extract(lane);
            }
        }
    }
}
