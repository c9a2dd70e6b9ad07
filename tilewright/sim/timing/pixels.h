// GEMM with several pixels: the groups of hw/taps.py, and the reads and writes of hw/pixels.py.
#pragma once

#include "datapaths.h"

constexpr int kMostPixels = 8;

// One micro-op of a group of outputs. `first` and `last` count from each pixel's address.
struct GroupTap {
  Span pixels[kMostPixels];
  int64_t outputs, first, last;
  bool closes, final, combines, scaled, repeated;

  bool empty() const { return first > last; }
};

class GroupGenerator {
 public:
  Backlog<GroupTap> spans;

  GroupGenerator(const Chip &chip, const std::vector<Uop> &uops)
      : spans(chip, chip.depths.gemm_tap_stages, chip.depths.tap_fifo),
        config_(chip.config),
        uops_(uops),
        groups_(chip, chip.depths.group_stages) {}

  void tick(Queue &queue) {
    if (groups_.head && spans.room()) {
      const GroupTap tap = next_tap(*groups_.head);
      if (!tap.empty() || tap.closes) spans.enter(tap);
      if (tap.closes) groups_.head.reset();
    }
    groups_.refill();
    if (loops_.i) {
      if (groups_.room()) collect();
    } else if (const Gemm *i = queue.take<Gemm>()) {
      loops_.start(i, i->blocks, i->rows, i->cols);
    }
  }

 private:
  enum { kBlock, kRow, kColumn };
  struct Group {
    const Gemm *i = nullptr;
    int64_t outputs = 0, uop = 0, block, y[kMostPixels], x[kMostPixels];
    bool final;
  };

  void collect() {
    const Gemm &i = *loops_.i;
    const bool full = next_.outputs == config_.pixels - 1 ||
                      (loops_.at_limit(kRow) && loops_.at_limit(kColumn));
    const int64_t *index = loops_.index, slot = next_.outputs++;
    next_.y[slot] = i.y + index[kRow] * i.y_step;
    next_.x[slot] = i.x + index[kBlock] * i.block_step + index[kColumn] * i.x_step;
    next_.i = &i, next_.block = index[kBlock], next_.final = loops_.next();
    if (full) groups_.enter(next_), next_.outputs = 0;
  }

  GroupTap next_tap(Group &group) {
    const Gemm &i = *group.i;
    const Uop &uop = uops_[(i.uop + group.uop) & (config_.uop_depth - 1)];
    const Image image(config_, i);
    GroupTap tap{{}, group.outputs, i.run, -1};
    for (int n = 0; n < group.outputs; ++n) {
      const Span span = tap.pixels[n] = image.span(group.y[n] + uop.dy, group.x[n] + uop.dx, i.run);
      if (span.empty()) continue;
      tap.first = std::min(tap.first, span.begin), tap.last = std::max(tap.last, span.end - 1);
    }
    tap.closes = ++group.uop == i.uops;
    const Output output(i, group.block);
    tap.final = tap.closes && group.final, tap.combines = tap.closes && output.combines;
    tap.scaled = output.scaled, tap.repeated = group.final || output.alone;
    return tap;
  }

  const Description &config_;
  const std::vector<Uop> &uops_;
  Loops<Gemm, 3> loops_;
  Backlog<Group> groups_;
  Group next_;
};

class PixelEngine {
 public:
  PixelEngine(Chip &chip, const std::vector<Uop> &uops)
      : chip_(chip),
        generator_(chip, uops),
        reads_(chip, chip.depths.gemm_stages, chip.depths.pixel_fifo),
        pieces_(chip, chip.depths.gemm_stages, chip.depths.pixel_fifo),
        arrivals_(chip, chip.depths.pixel_latency - 1, chip.depths.pixel_fifo) {}

  // Returns whether a pixel waits for a bank.
  bool tick(Queue &queue) {
    if (arrivals_.valid()) step(*pieces_.head);
    pieces_.refill();
    const bool losing = reads_.head && !read(*reads_.head);
    reads_.refill();
    if (generator_.spans.head && pieces_.room()) next_read(*generator_.spans.head);
    generator_.spans.refill();
    generator_.tick(queue);
    return losing;
  }

 private:
  struct Piece {
    int64_t vectors, outputs;
    bool closes, final, combines, scaled, repeated;
  };
  struct Read {
    int64_t outputs;
    Banks banks[kMostPixels];
    unsigned clashes[kMostPixels];  // With the pixels before it.
  };

  void next_read(GroupTap &tap) {
    const int64_t vector = chip_.config.block_in, end = tap.first | (2 * vector - 1);
    const int64_t first = tap.first, last = std::min(tap.last, end);
    const bool closing = tap.last <= end;
    pieces_.enter({tap.empty() ? 1 : last / vector - first / vector + 1, tap.outputs,
                   closing && tap.closes, closing && tap.final, closing && tap.combines,
                   tap.scaled, tap.repeated});
    Read read{tap.outputs};
    int64_t ends[kMostPixels][2];
    for (int n = 0; n < tap.outputs; ++n) {
      const Span &span = tap.pixels[n];
      ends[n][0] = span.address + std::max(first, span.begin);
      ends[n][1] = span.address + std::min(last, span.end - 1);
      if (ends[n][0] > ends[n][1]) continue;
      read.banks[n] = chip_.banks(ends[n][0], ends[n][1]);
      for (int other = 0; other < n; ++other) {
        if (!(read.banks[n] & read.banks[other])) continue;
        for (int64_t a : ends[n]) {
          for (int64_t b : ends[other]) read.clashes[n] |= chip_.clash(a, b) << other;
        }
      }
    }
    tap.first = end + 1;
    if (closing) generator_.spans.head.reset();
    reads_.enter(read);
  }

  // Serves the pixels that lose to none. Returns whether that was all of them.
  bool read(const Read &read) {
    unsigned losing = 0;
    for (int n = 0; n < read.outputs; ++n) {
      if (served_ >> n & 1) continue;
      if (read.clashes[n] & ~served_) {
        losing |= 1 << n;
      } else {
        chip_.after(chip_.depths.pixel_latency - chip_.depths.read_latency).reading |= read.banks[n];
      }
    }
    served_ = losing ? ~losing : 0;
    if (losing) return false;
    reads_.head.reset(), arrivals_.enter(0);
    return true;
  }

  void step(Piece &piece) {
    const bool closes = piece.closes && piece.vectors == 1;
    if (closes && (chip_.now < written_ || (piece.combines && chip_.now < settled_))) return;
    chip_.step(Engine::GEMM);
    const int64_t pace = piece.scaled ? chip_.depths.scaling_cycles : 1;
    for (int n = 0; closes && n < piece.outputs; ++n) {
      const Tap tap{{}, false, true, piece.final && n == piece.outputs - 1, piece.combines};
      retire(chip_, tap, Engine::GEMM, Source::GEMM, chip_.depths.gemm_latency + n * pace);
    }
    if (closes) written_ = chip_.now + piece.outputs * pace;
    if (closes && piece.repeated) settled_ = written_ - (pace - 1) + chip_.depths.settle;
    if (--piece.vectors == 0) pieces_.head.reset(), arrivals_.pop();
  }

  Chip &chip_;
  GroupGenerator generator_;
  Backlog<Read> reads_;
  Backlog<Piece> pieces_;
  Backlog<int> arrivals_;
  unsigned served_ = 0;
  // The first cycles in which another group may close, and may do so if it accumulates.
  int64_t written_ = 0, settled_ = 0;
};
