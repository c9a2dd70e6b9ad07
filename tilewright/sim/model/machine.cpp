// Runs a stream in an order that its tokens allow, and moves data in and out.
#include "machine.h"

#include <deque>
#include <new>

namespace {

// As `unpack_scales` in isa/buffers.py, for one row.
void unpack_scales(const Description &config, const uint8_t *row, int16_t *sets) {
  const int64_t lanes = config.block_out, bus = config.bus_bytes;
  for (int64_t set = 0; set < kScaleSets; ++set) {
    for (int64_t lane = 0, beat = set; lane < lanes; beat += kScaleSets) {
      for (int64_t at = 0; at < bus && lane < lanes; at += 4, lane += 2) {
        std::memcpy(sets + set * lanes + lane, row + beat * bus + at, 4);
      }
    }
  }
}

}  // namespace

Machine::Machine(const Description &config, const Dram &dram, RunCustom run_custom,
                 SeeOffsets see_offsets)
    : config_(config),
      dram_(dram),
      run_custom_(run_custom),
      see_offsets_(see_offsets),
      uops_(config.uop_depth),
      program_(config.shape(Buffer::PROGRAM).depth),
      curves_(config.shape(Buffer::CURVES).depth),
      offsets_(config.shape(Buffer::OFFSETS).depth),
      paired_as_(config.weight_depth, kStale) {
  act_.reserve(config.batch * config.act_bytes);
  for (int n = 0; n < kBuffers; ++n) {
    buffers_[n].reserve(config.shapes[n].depth * config.row_bytes(Buffer(n)));
  }
  sums_[int(Source::GEMM)].reserve(config.batch * config.acc_depth * config.block_out);
  sums_[int(Source::ALU)].reserve(config.batch * config.alu_depth * config.block_out);
  paired_.reserve(config.weight_depth * config.block_in * config.block_out);
  scales_.reserve(config.weight_depth * config.block_out);
}

uint32_t *Machine::sums(Source source, int64_t plane, int64_t first, int64_t count) {
  const int64_t depth = source == Source::GEMM ? config_.acc_depth : config_.alu_depth;
  require(first + count <= depth);
  return sums_[int(source)].data() + (plane * depth + first) * config_.block_out;
}

void Machine::wrap(uint32_t *sums, int64_t count) const {
  const int spare = int(32 - config_.acc_bits);
  if (spare == 0) return;
  for (int64_t n = 0; n < count; ++n) sums[n] = uint32_t(int32_t(sums[n] << spare) >> spare);
}

const Uop *Machine::kernel(const Window &i, Buffer weights, int64_t tiles) {
  require(i.uop + i.uops <= config_.uop_depth);
  const int64_t last_block = i.weight + (i.blocks - 1) * i.weight_step;
  for (int64_t n = 0; n < i.uops; ++n) {
    require(last_block + uops_[i.uop + n].weight + tiles <= config_.shape(weights).depth);
  }
  return &uops_[i.uop];
}

template <class Kind, class Copy>
void Machine::each_run(const Kind &i, Segment segment, Copy copy) {
  require(!i.indexed || i.index + i.cols <= int64_t(offsets_.size()));
  const Offsets offsets{i.indexed ? &offsets_[i.index] : nullptr, i.limit};
  if (i.indexed) see_offsets_(Kind::kEngine, offsets.first, i.cols);
  require(i.plane < config_.batch);
  // A loop that moves on neither side repeats itself, and might do so for hours.
  const int64_t rows = i.dram_y || i.sram_y ? i.rows : 1;
  const int64_t cols = i.dram_x || i.sram_x || offsets.first ? i.cols : 1;
  for (int64_t y = 0; y < rows; ++y) {
    for (int64_t x = 0; x < cols; ++x) {
      const int64_t dram = i.dram + y * i.dram_y + x * i.dram_x + offsets.of(x);
      const int64_t sram = i.sram + y * i.sram_y + x * i.sram_x;
      require(dram + i.length <= dram_.size(segment), Fault::DRAM_RANGE);
      require(sram + i.length <= config_.act_bytes);
      copy(dram, act(i.plane) + sram);
    }
  }
}

void Machine::execute(const Load &i) {
  each_run(i, i.segment, [&](int64_t dram, uint8_t *sram) {
    std::memcpy(sram, dram_.base(i.segment) + dram, i.length);
  });
}

void Machine::execute(const Store &i) {
  each_run(i, Segment::DATA,
           [&](int64_t dram, uint8_t *sram) { std::memcpy(dram_.data + dram, sram, i.length); });
}

void Machine::execute(const Fill &i) {
  const int64_t start = i.beat * config_.bus_bytes, width = i.beats * config_.bus_bytes;
  require(i.row + i.rows <= config_.shape(i.buffer).depth);
  require(i.beats <= config_.shape(i.buffer).beats);
  require(start + i.rows * width <= dram_.size(i.segment), Fault::DRAM_RANGE);
  const uint8_t *from = dram_.base(i.segment) + start;
  const int64_t size = config_.row_bytes(i.buffer);
  for (int64_t n = i.row; n < i.row + i.rows; ++n, from += width) {
    uint8_t *bytes = row(i.buffer, n);
    std::memcpy(bytes, from, width);
    if (i.buffer == Buffer::WEIGHTS) paired_as_[n] = kStale;
    if (i.buffer == Buffer::UOPS) uops_[n] = *unpack<Uop>(config_, bytes, size);
    if (i.buffer == Buffer::PROGRAM) program_[n] = *unpack<VectorUop>(config_, bytes, size);
    if (i.buffer == Buffer::CURVES) curves_[n] = read_as<int32_t>(bytes);
    if (i.buffer == Buffer::OFFSETS) offsets_[n] = word_at(bytes);
    if (i.buffer == Buffer::SCALES) {
      unpack_scales(config_, bytes, scales_.data() + n * kScaleSets * config_.block_out);
    }
  }
}

void Machine::execute(const Custom &i) {
  const auto fault = Fault(run_custom_(i.bytes, i.size, act(0)));
  require(fault == Fault::NONE, fault);
}

namespace {

// As `token_order` in the specification. `index` follows the instruction that a fault would blame.
void run_stream(const Description &config, Machine &machine, Decoder decoder, int64_t &index) {
  std::deque<Decoded> queues[kEngines];
  Tokens tokens;
  const auto oldest = [&](bool ready_only) {
    const Decoded *found = nullptr;
    for (const auto &queue : queues) {
      if (queue.empty()) continue;
      const Decoded &head = queue.front();
      if (ready_only && tokens.lacking(head.engine, head.wait)) continue;
      if (!found || head.index < found->index) found = &head;
    }
    return found;
  };
  while (!decoder.done()) {
    index = decoder.count();
    const auto fetched = decoder.next();
    require(fetched.has_value(), Fault::ILLEGAL_INSTRUCTION);
    if (int64_t(queues[fetched->engine].size()) == config.queue_depth) break;
    queues[fetched->engine].push_back(*fetched);
    while (const Decoded *next = oldest(true)) {
      index = next->index;
      tokens.take(next->engine, next->wait);
      std::visit([&](const auto &i) { machine.execute(i); }, next->any);
      require(tokens.give(next->engine, next->signal), Fault::TOKEN_OVERFLOW);
      queues[next->engine].pop_front();
    }
  }
  const Decoded *stuck = oldest(false);
  index = stuck ? stuck->index : decoder.count();
  require(!stuck, Fault::MISSING_TOKEN);
  require(!tokens.any(), Fault::UNUSED_TOKEN);
}

}  // namespace

// Returns a Fault and sets `index`, or returns -1 if memory runs out.
EXPORT int run(const Description *config, const uint8_t *constants, int64_t constant_bytes,
               uint8_t *data, int64_t data_bytes, int64_t stream_offset, int64_t stream_bytes,
               RunCustom run_custom, SeeOffsets see_offsets, int64_t *index) {
  try {
    *index = 0;
    require(stream_offset >= 0 && stream_bytes >= 0 &&
                stream_bytes <= constant_bytes - stream_offset,
            Fault::DRAM_RANGE);
    Machine machine(*config, {constants, constant_bytes, data, data_bytes}, run_custom, see_offsets);
    run_stream(*config, machine, Decoder(*config, constants + stream_offset, stream_bytes), *index);
    return int(Fault::NONE);
  } catch (const Stop &stop) {
    return int(stop.fault);
  } catch (const std::bad_alloc &) {
    return -1;
  }
}
