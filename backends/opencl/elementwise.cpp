#include <bit>

#include "opencl/primitives.h"

namespace oarlock::opencl {
namespace {

void write_sequence(const Queue& queue, const OarlockView& out, uint64_t first, uint64_t step) {
  const Loops loops = Operands(out).loops();
  queue.run(Program::move, "fill", loops.count, loops, out.buffer, first, step);
}

}  // namespace

void fill(const Queue& queue, const OarlockView* out, OarlockElement value) {
  static_assert(std::endian::native == std::endian::little);
  write_sequence(queue, *out, std::bit_cast<uint64_t>(value), 0);
}

void iota(const Queue& queue, const OarlockView* out) { write_sequence(queue, *out, 0, 1); }

void copy(const Queue& queue, const OarlockView* out, const OarlockView* in) {
  if (out->dtype != in->dtype) queue.require(promote(out->dtype, in->dtype));
  const Loops loops = Operands(*out, *in).loops();
  queue.run(Program::move, "copy", loops.count, loops, out->buffer, in->buffer);
}

void map(const Queue& queue, const OarlockMapArgs* args) {
  const Program program = queue.program_for(args->compute);
  if (program == Program::integer && args->op == OARLOCK_DIV) throw Failure{OARLOCK_UNSUPPORTED};
  const auto& [a, b, condition] = args->operands;
  const Loops loops = Operands(args->out, a, b, condition).loops();
  queue.run(program, "map", loops.count, loops, args->out.buffer, a.buffer, b.buffer,
            condition.buffer, int64_t{args->op});
}

void scan(const Queue& queue, const OarlockScan* args) {
  const OarlockView& out = args->out;
  const Program program = queue.program_for(out.dtype);
  const Operands operands(out, args->factors, args->terms);
  LoopNest<4> nest;
  for (const int i : {0, 2}) nest.push(operands.axis(out.shape[i], i));
  Loops sequences = operands.loops(nest);
  const int64_t length = out.shape[1];
  int64_t step = out.shape[2] * size_of(out.dtype);
  if (args->reverse != 0) {
    for (long& offset : sequences.offset) offset += (length - 1) * step;
    step = -step;
  }
  const auto run = [&](auto first) {
    queue.run(program, "scan", sequences.count, sequences, out.buffer, args->factors.buffer,
              args->terms.buffer, length, step, first);
  };
  program == Program::float64 ? run(args->first) : run(static_cast<float>(args->first));
}

}  // namespace oarlock::opencl
