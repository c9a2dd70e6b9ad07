// MOVE: matrices within the scratchpad, or into WEIGHTS.
#include "machine.h"

namespace {

// A matrix as it is written. Transposing swaps the steps at which it is read.
struct Matrix {
  const uint8_t *first;
  int64_t rows, cols, y_step, x_step;

  template <int kSize>
  void copy_to(uint8_t *to, int64_t to_y) const {
    for (int64_t y = 0; y < rows; ++y) {
      uint8_t *row = to + y * to_y;
      const uint8_t *from = first + y * y_step;
      if (x_step == kSize) {
        std::memmove(row, from, cols * kSize);
        continue;
      }
      for (int64_t x = 0, count = cols, step = x_step; x < count; ++x) {
        std::memmove(row + x * kSize, from + x * step, kSize);
      }
    }
  }
};

}  // namespace

void Machine::execute(const Move &i) {
  const int64_t size = int64_t{1} << int(i.size);
  const auto fits = [&](int64_t start, int64_t z_step, int64_t y_step, int64_t rows, int64_t cols) {
    const int64_t last = start + (i.matrices - 1) * z_step + (rows - 1) * y_step;
    return last + cols * size <= config_.act_bytes;
  };
  require(i.plane < config_.batch && fits(i.src, i.src_z, i.src_y, i.rows, i.cols));
  uint8_t *plane = act(i.plane);
  Matrix matrix = i.transpose ? Matrix{plane + i.src, i.cols, i.rows, size, i.src_y}
                              : Matrix{plane + i.src, i.rows, i.cols, i.src_y, size};
  if (!i.to_weights) {
    require(fits(i.dst, i.dst_z, i.dst_y, matrix.rows, matrix.cols));
    // It would overlap itself, so its result is unspecified, and it might take days.
    if (i.rows * i.cols > config_.act_bytes / i.matrices) return;
    for (int64_t z = 0; z < i.matrices; ++z, matrix.first += i.src_z) {
      uint8_t *to = plane + i.dst + z * i.dst_z;
      if (size == 1) matrix.copy_to<1>(to, i.dst_y);
      if (size == 2) matrix.copy_to<2>(to, i.dst_y);
      if (size == 4) matrix.copy_to<4>(to, i.dst_y);
    }
    return;
  }
  const int64_t depth = config_.block_in, lanes = config_.block_out;
  const int64_t tiles = ceil_div(matrix.rows, depth), blocks = ceil_div(matrix.cols, lanes);
  require(config_.weight_bits == 8 && i.matrices == 1 && size == 1);
  require(i.weight + (blocks - 1) * i.weight_step + tiles <= config_.weight_depth);
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const int64_t y = tile * depth, x = block * lanes;
      const int64_t at = i.weight + block * i.weight_step + tile;
      const Matrix part{matrix.first + y * matrix.y_step + x * matrix.x_step,
                        std::min(depth, matrix.rows - y), std::min(lanes, matrix.cols - x),
                        matrix.y_step, matrix.x_step};
      std::memset(row(Buffer::WEIGHTS, at), 0, depth * lanes);
      part.copy_to<1>(row(Buffer::WEIGHTS, at), lanes);
      paired_as_[at] = kStale;
    }
  }
}
