// The accelerator's state. sim/spec.py says what each instruction means.
#pragma once

#include <vector>

#include "stream.h"

// Thrown by an instruction that is at fault.
struct Stop {
  Fault fault;
};

inline void require(bool condition, Fault fault = Fault::SRAM_RANGE) {
  if (!condition) throw Stop{fault};
}

// Loops work on whole chunks of this many values, so arrays have this many to spare at their end.
constexpr int kChunk = 64;

// Calls `body` with `lanes`, a power of two that divides a chunk, as a compile-time constant.
template <int kLanes = kChunk, class Body>
void with_lanes(int64_t lanes, Body body) {
  if constexpr (kLanes > 4) {
    if (lanes < kLanes) return with_lanes<kLanes / 2>(lanes, body);
  }
  body(std::integral_constant<int, kLanes>());
}

template <class T>
T read_as(const uint8_t *bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

inline uint32_t word_at(const uint8_t *bytes) { return read_as<uint32_t>(bytes); }

// Takes the zero point off a stored byte.
struct Operand {
  int16_t flip, zero;

  Operand(int64_t zero_byte, bool is_unsigned)
      : flip(is_unsigned ? 0 : 128), zero(int16_t(zero_byte ^ flip)) {}
  int16_t operator()(uint8_t stored) const { return int16_t((stored ^ flip) - zero); }
};

// Scratch memory that starts on a cache line, so that no vector straddles two.
template <class T>
class Aligned {
 public:
  // Room for `count` values and a chunk more. Growing loses what it held.
  T *reserve(int64_t count) {
    const size_t lines = ceil_div((count + kChunk) * sizeof(T), sizeof(Line));
    if (lines > lines_.size()) lines_.assign(lines, Line{});
    return data();
  }
  T *data() { return reinterpret_cast<T *>(lines_.data()); }

 private:
  struct alignas(64) Line {
    T values[64 / sizeof(T)];
  };
  std::vector<Line> lines_;
};

// What a window reads at these coordinates, which must lie in the scratchpad.
inline Span read_span(const Image &image, int64_t y, int64_t x, int64_t run) {
  const Span span = image.span(y, x, run);
  require(span.empty() ||
          (span.address + span.begin >= 0 && span.address + span.end <= image.act_bytes));
  return span;
}

struct Dram {
  const uint8_t *constants;
  int64_t constant_bytes;
  uint8_t *data;
  int64_t data_bytes;

  const uint8_t *base(Segment s) const { return s == Segment::CONST ? constants : data; }
  int64_t size(Segment s) const { return s == Segment::CONST ? constant_bytes : data_bytes; }
};

// What an indexed transfer adds to the address of each run of a row. Others have none.
struct Offsets {
  const uint32_t *first = nullptr;
  int64_t limit = 0;

  int64_t of(int64_t run) const {
    require(!first || first[run] <= limit, Fault::INDEX_RANGE);
    return first ? first[run] : 0;
  }
};

// Applies the instruction of a user's engine to the scratchpad, and returns a Fault.
using RunCustom = int (*)(const uint8_t *bytes, int64_t size, uint8_t *act);
// Hears of the offsets that an indexed transfer finds.
using SeeOffsets = void (*)(Engine engine, const uint32_t *first, int64_t count);

class Machine {
 public:
  Machine(const Description &config, const Dram &dram, RunCustom run_custom, SeeOffsets see_offsets);

  void execute(const Load &i);
  void execute(const Store &i);
  void execute(const Fill &i);
  void execute(const Gemm &i);
  void execute(const Alu &i);
  void execute(const Post &i);
  void execute(const Vector &i);
  void execute(const Move &i);
  void execute(const Custom &i);

 private:
  uint8_t *act(int64_t plane) { return act_.data() + plane * config_.act_bytes; }
  uint8_t *row(Buffer buffer, int64_t index) {
    return buffers_[int(buffer)].data() + index * config_.row_bytes(buffer);
  }
  // `count` accumulator rows. Their sums wrap, so they are kept unsigned.
  uint32_t *sums(Source source, int64_t plane, int64_t first, int64_t count);
  // Cuts sums to the accumulators' width, and extends their signs.
  void wrap(uint32_t *sums, int64_t count) const;
  // The micro-ops of a window whose weight rows, `tiles` from each address, are in range.
  const Uop *kernel(const Window &i, Buffer weights, int64_t tiles);

  template <class Kind, class Copy>
  void each_run(const Kind &i, Segment segment, Copy copy);
  void pair_weights(const Gemm &i, int64_t first, int64_t tiles);
  void add_products(const Gemm &i, int64_t plane, int64_t first, int64_t count, uint32_t *sums);
  void add_scaled(const Gemm &i, int64_t plane, uint32_t *sums);
  template <int kLanes, class Op>
  void reduce(const Alu &i);

  struct Requantiser;
  void check_range(const Post &i);
  void read_parameters(const Post &i, int64_t channel, Requantiser &into);
  void requantise(const Post &i, const Requantiser &with, const uint32_t *sums, int64_t count);
  void look_up(int64_t table, int32_t *values);
  void combine(const Post &i, const uint8_t *other, int32_t *values);

  const Description &config_;
  const Dram dram_;
  const RunCustom run_custom_;
  const SeeOffsets see_offsets_;
  Aligned<uint8_t> act_, buffers_[kBuffers];
  Aligned<uint32_t> sums_[2];
  // Rows of UOPS, PROGRAM, CURVES and OFFSETS, decoded as they are filled.
  std::vector<Uop> uops_;
  std::vector<VectorUop> program_;
  std::vector<int32_t> curves_;
  std::vector<uint32_t> offsets_;

  // The weights as the dot products want them: [input / 2][output][2], less their zero point.
  Aligned<int16_t> paired_;
  // For each tile there, that zero point plus 256 times its Part, or kStale.
  std::vector<int16_t> paired_as_;
  static constexpr int16_t kStale = INT16_MAX;

  // SCALES by [set][output], and the sums that wait to be scaled.
  Aligned<int16_t> scales_;
  Aligned<uint32_t> unscaled_;

  Aligned<int8_t> unpacked_;
  Aligned<int16_t> inputs_;
  Aligned<uint8_t> operands_, results_;
};
