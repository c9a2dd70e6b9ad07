// GEMM: gathers the inputs of a few outputs into patches, and multiplies those by each block.
#include "dot.h"
#include "machine.h"

namespace {

// The inputs of one output that are gathered at once, so that a strip's stay in the nearest cache.
constexpr int64_t kPatchSize = 1280;
// The same for blocks that lie side by side, each of which reads only its own part.
constexpr int64_t kLongestJoined = 1 << 14;

template <int kLanes>
void pair_rows(const int8_t *__restrict from, int64_t pairs, int8_t mask, int16_t zero,
               int16_t *__restrict to) {
  for (int64_t pair = 0; pair < pairs; ++pair, from += 2 * kLanes, to += 2 * kLanes) {
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes; ++lane) {
      to[2 * lane] = int16_t((from[lane] & mask) - zero);
      to[2 * lane + 1] = int16_t((from[kLanes + lane] & mask) - zero);
    }
  }
}

// The first of a byte's two weights lies in its low half.
void unpack_halves(const uint8_t *__restrict from, int64_t count, int8_t *__restrict to) {
  for (int64_t n = 0; n < count / 2; ++n) {
    to[2 * n] = int8_t(int8_t(from[n] << 4) >> 4);
    to[2 * n + 1] = int8_t(int8_t(from[n]) >> 4);
  }
}

// Writes the patches of `p` for `strip` outputs from `first` on: `run` bytes for each micro-op,
// with zeros for padding and to make up a whole pair.
void gather(const Gemm &i, const Image image, const uint8_t *plane, int64_t block, int64_t run,
            int first, int strip, const Product p) {
  const Operand operand(i.src_zero, i.is_unsigned);
  const int64_t left = i.x + block * i.block_step;
  for (int n = 0, row = first / int(i.cols), col = first % int(i.cols); n < strip; ++n) {
    const int64_t y = i.y + row * i.y_step, x = left + col * i.x_step;
    int16_t *patch = p.patches + n * p.patch_size;
    for (const Uop *uop = p.uops; uop != p.uops + p.count; ++uop, patch += 2 * p.pairs) {
      const Span inside = read_span(image, y + uop->dy, x + uop->dx, run);
      std::fill(patch, patch + inside.begin, 0);
      if (!inside.empty()) {
        widen(plane + (inside.address + inside.begin), inside.end - inside.begin, operand,
              patch + inside.begin);
      }
      std::fill(patch + inside.end, patch + run, 0);
      patch[run] = 0;
    }
    if (++col == i.cols) col = 0, ++row;
  }
}

// Adds the sums of one block, by [output][lane], times their scales. In two parts, each product
// fits 32 bits.
template <int kLanes>
void scale_block(const uint32_t *__restrict from, int outputs, int spare_bits,
                 const int16_t *__restrict scales, uint32_t *__restrict to) {
  for (int output = 0; output < outputs; ++output, from += kLanes, to += kLanes) {
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes; ++lane) {
      const int32_t sum = int32_t(from[lane] << spare_bits) >> spare_bits;
      const int32_t high = sum >> kScaleShift, low = sum & ((1 << kScaleShift) - 1);
      to[lane] += uint32_t(high * scales[lane] + (low * scales[lane] >> kScaleShift));
    }
  }
}

}  // namespace

void Machine::pair_weights(const Gemm &i, int64_t first, int64_t tiles) {
  const int16_t zero = int16_t(i.weight_zero), as = int16_t(zero + 256 * int(i.part));
  const int8_t mask = int8_t(kPartMask[int(i.part)]);
  for (int64_t tile = first; tile < first + tiles; ++tile) {
    if (paired_as_[tile] == as) continue;
    paired_as_[tile] = as;
    const auto *from = reinterpret_cast<const int8_t *>(row(Buffer::WEIGHTS, tile));
    const int64_t count = config_.block_in * config_.block_out;
    if (config_.weight_bits == 4) {
      unpack_halves(row(Buffer::WEIGHTS, tile), count, unpacked_.reserve(count));
      from = unpacked_.data();
    }
    int16_t *to = paired_.data() + tile * count;
    with_lanes(config_.block_out,
               [&](auto lanes) { pair_rows<lanes()>(from, config_.block_in / 2, mask, zero, to); });
  }
}

// Of `count` outputs from `first` on, to `sums`, which is [block][count][lane].
void Machine::add_products(const Gemm &i, int64_t plane, int64_t first, int64_t count,
                           uint32_t *sums) {
  // Blocks that lie side by side are gathered as one. Those that do not step share their patches.
  const bool joined = i.uops == 1 && i.block_step == i.run && i.run % 2 == 0 &&
                      i.blocks * i.run <= std::min(kLongestJoined, config_.act_bytes);
  const int64_t run = joined ? i.blocks * i.run : i.run;
  const int64_t group = std::clamp<int64_t>(kPatchSize / i.run, 1, i.uops);
  Product p{};
  p.pairs = ceil_div(i.run, 2);
  p.lanes = config_.block_out;
  p.tile_size = config_.block_in * p.lanes;
  p.patch_size = (ceil_div(group * 2 * ceil_div(run, 2), 16) + 1) * 16;
  int16_t *const patches = inputs_.reserve(kStrip * p.patch_size);
  const Image image(config_, i);
  const Uop *const end = &uops_[i.uop] + i.uops;
  for (p.uops = &uops_[i.uop]; p.uops != end; p.uops += p.count) {
    p.count = std::min<int64_t>(group, end - p.uops);
    for (int at = 0; at < count; at += kStrip) {
      const int strip = int(std::min<int64_t>(kStrip, count - at));
      for (int64_t block = 0; block < i.blocks; ++block) {
        p.patches = patches + (joined ? block * i.run : 0);
        if (block == 0 || (i.block_step && !joined)) {
          gather(i, image, act(plane), block, run, int(first + at), strip, p);
        }
        p.weights = paired_.data() + (i.weight + block * i.weight_step) * p.tile_size;
        p.sums = sums + (block * count + at) * p.lanes;
        multiply(p, strip);
      }
    }
  }
}

// A strip at a time, so that its blocks' sums stay in the nearest cache.
void Machine::add_scaled(const Gemm &i, int64_t plane, uint32_t *sums) {
  require(i.scale + i.blocks <= config_.weight_depth);
  const int64_t lanes = config_.block_out, outputs = i.rows * i.cols;
  const int spare_bits = 32 - std::min(int(config_.acc_bits), kBlockSumBits);
  uint32_t *const unscaled = unscaled_.reserve(i.blocks * kStrip * lanes);
  for (int64_t first = 0; first < outputs; first += kStrip) {
    const int strip = int(std::min<int64_t>(kStrip, outputs - first));
    std::fill_n(unscaled, i.blocks * strip * lanes, 0);
    add_products(i, plane, first, strip, unscaled);
    with_lanes(lanes, [&](auto known) {
      for (int64_t block = 0; block < i.blocks; ++block) {
        scale_block<known()>(unscaled + block * strip * lanes, strip, spare_bits,
                             scales_.data() + (i.scale + block) * lanes, sums + first * lanes);
      }
    });
  }
}

void Machine::execute(const Gemm &i) {
  const int64_t outputs = i.rows * i.cols, tiles = ceil_div(i.run, config_.block_in);
  const Uop *uops = kernel(i, Buffer::WEIGHTS, tiles);
  for (int64_t block = 0; block < i.blocks; ++block) {
    for (int64_t n = 0; n < i.uops; ++n) {
      pair_weights(i, i.weight + block * i.weight_step + uops[n].weight, tiles);
    }
  }
  const int64_t rows = i.scaled ? outputs : i.blocks * outputs;
  for (int64_t plane = 0; plane < config_.batch; ++plane) {
    uint32_t *out = sums(Source::GEMM, plane, i.acc, rows);
    if (!i.accumulate) std::fill_n(out, rows * config_.block_out, 0);
    if (i.scaled) {
      add_scaled(i, plane, out);
    } else {
      add_products(i, plane, 0, outputs, out);
    }
    wrap(out, rows * config_.block_out);
  }
}
