// The engines that compute: GEMM, the ALU and POST.
#pragma once

#include "parts.h"

struct Tap {
  Pieces bytes;
  bool empty, closes, final;
  bool combines;  // It ends an output that is added to its accumulator row.
  bool scaled;
  bool repeated;  // The next output may have the same row, and follow sooner than that is written.
};

// What a tap's instruction and block say of the output that it ends.
struct Output {
  bool combines, scaled, alone;

  Output(const Alu &i, int64_t) : combines(i.accumulate), scaled(false), alone(false) {}
  Output(const Gemm &i, int64_t block)
      : combines(i.accumulate || (i.scaled && block)),
        scaled(i.scaled),
        alone(i.scaled && i.rows == 1 && i.cols == 1) {}
};

template <class Kind>
class TapGenerator {
 public:
  TapGenerator(const Chip &chip, const std::vector<Uop> &uops)
      : config_(chip.config), uops_(uops) {}

  // Calls `enter` with a tap, if the backlog has room.
  template <class Enter>
  void tick(Queue &queue, const Backlog<Tap> &backlog, Enter enter) {
    if (loops_.i) {
      if (backlog.room()) enter(next_tap());
      return;
    }
    if (const Kind *i = queue.take<Kind>()) {
      loops_.start(i, i->blocks, i->rows, i->cols + warm_up(*i), i->uops);
    }
  }

 private:
  enum { kBlock, kRow, kColumn, kUop };

  // Columns that are read before the first output of a row.
  static int64_t warm_up(const Gemm &) { return 0; }
  static int64_t warm_up(const Alu &i) { return i.taps - 1; }
  int64_t run(const Gemm &i) const { return i.run; }
  int64_t run(const Alu &i) const { return loops_.at_limit(kBlock) ? i.tail : config_.block_out; }

  Tap next_tap() {
    const Kind &i = *loops_.i;
    const int64_t *index = loops_.index;
    const Uop &uop = uops_[(i.uop + index[kUop]) & (config_.uop_depth - 1)];
    const int64_t y = i.y + uop.dy + index[kRow] * i.y_step;
    const int64_t x = i.x + uop.dx + index[kBlock] * i.block_step + index[kColumn] * i.x_step;
    const Span span = Image(config_, i).span(y, x, run(i));
    const Pieces bytes{span.address, span.address + span.begin, span.address + span.end - 1};
    const bool closes = loops_.at_limit(kUop);
    const Output output(i, index[kBlock]);
    const bool combines = closes && output.combines && index[kColumn] >= warm_up(i);
    const bool final = loops_.next();
    return {bytes,    span.empty(),  closes, final,
            combines, output.scaled, final || (closes && output.alone)};
  }

  const Description &config_;
  const std::vector<Uop> &uops_;
  Loops<Kind, 4> loops_;
};

// Arranges the end of a tap whose last vector is `latency` cycles from being written.
inline void retire(Chip &chip, const Tap &tap, Engine engine, Source source, int64_t latency) {
  if (tap.combines) chip.after(latency - chip.depths.value_delay).combining |= 1 << int(source);
  if (tap.final) chip.finish(engine, latency - chip.depths.lead);
}

class GemmEngine {
 public:
  GemmEngine(Chip &chip, const std::vector<Uop> &uops)
      : chip_(chip),
        generator_(chip, uops),
        spans_(chip, chip.depths.gemm_tap_stages, chip.depths.tap_fifo) {}

  void tick(Queue &queue) {
    if (spans_.head) step(*spans_.head);
    spans_.refill();
    generator_.tick(queue, spans_, [&](Tap tap) {
      tap.bytes.address += (tap.bytes.first - tap.bytes.address) & -chip_.config.block_in;
      if (!tap.empty || tap.closes) spans_.enter(tap);
    });
  }

 private:
  void step(Tap &tap) {
    const int64_t size = chip_.config.block_in, delay = chip_.depths.gemm_stages;
    const bool closing = tap.empty || tap.bytes.closing(size);
    if (closing && tap.combines && chip_.now <= unsettled_) return;
    if (closing && tap.closes && chip_.now < scaled_) return;
    // GEMM has the highest priority, so its read is sure to be granted when it gets there.
    chip_.step(Engine::GEMM, delay);
    if (!tap.empty) chip_.after(delay).reading = tap.bytes.banks(chip_, size);
    tap.bytes.address += size;
    if (!closing) return;
    retire(chip_, tap, Engine::GEMM, Source::GEMM, delay + chip_.depths.gemm_latency);
    if (tap.repeated) unsettled_ = chip_.now + chip_.depths.settle;
    if (tap.closes && tap.scaled) scaled_ = chip_.now + chip_.depths.scaling_cycles;
    spans_.head.reset();
  }

  Chip &chip_;
  TapGenerator<Gemm> generator_;
  Backlog<Tap> spans_;
  int64_t unsettled_ = -1;  // The last cycle in which no output may accumulate.
  int64_t scaled_ = 0;      // The first in which the multipliers can take another.
};

class AluEngine {
 public:
  AluEngine(Chip &chip, const std::vector<Uop> &uops)
      : chip_(chip), generator_(chip, uops), reads_(chip, chip.depths.alu_stages) {}

  // Returns whether it is stalled.
  bool tick(Queue &queue) {
    const bool stalled = reads_.head && !read(*reads_.head);
    reads_.refill();
    generator_.tick(queue, reads_, [&](const Tap &tap) { reads_.enter(tap); });
    return stalled;
  }

 private:
  // Returns whether it has its banks.
  bool read(const Tap &tap) {
    if (!tap.empty && !chip_.claim_read(chip_.banks(tap.bytes.first, tap.bytes.last))) return false;
    if (tap.combines && chip_.now <= unsettled_) return true;
    chip_.step(Engine::ALU);
    retire(chip_, tap, Engine::ALU, Source::ALU, chip_.depths.alu_latency);
    if (tap.final) unsettled_ = chip_.now + chip_.depths.settle;
    reads_.head.reset();
    return true;
  }

  Chip &chip_;
  TapGenerator<Alu> generator_;
  Backlog<Tap> reads_;
  int64_t unsettled_ = -1;
};

class PostEngine {
 public:
  explicit PostEngine(Chip &chip) : chip_(chip), items_(chip, chip.depths.post_stages) {}

  // Returns whether it is stalled.
  bool tick(Queue &queue) {
    const bool stalled = items_.head && has_slot(*items_.head) && !issue(*items_.head);
    items_.refill();
    if (loops_.i) {
      if (items_.room()) items_.enter(next_item());
    } else if (const Post *i = queue.take<Post>()) {
      bytes_ = i->channels * kModeSize[int(i->mode)];
      loops_.start(i, ceil_div(bytes_, chip_.config.post_lanes), i->rows, i->cols);
    }
    return stalled;
  }

 private:
  struct Item {
    Banks operand, result;
    Source source;
    bool binary, final;
  };

  // A binary item takes the scaler twice, and waits for the instructions before its own.
  bool has_slot(const Item &item) const {
    if (chip_.now == last_end_ + 1) return false;
    if (!item.binary) return chip_.now > last_lap_;
    return chip_.now >= last_write_ && !(chip_.after(0).stepping >> int(Engine::POST) & 1);
  }

  bool issue(const Item &item) {
    if (!chip_.claim_read(item.operand)) return false;
    if (chip_.after(0).combining >> int(item.source) & 1) return false;
    const int64_t lap = item.binary ? chip_.depths.post_lap : 0;
    const int64_t latency = chip_.depths.post_latency + lap;
    chip_.step(Engine::POST);
    chip_.step(Engine::POST, lap);
    chip_.after(latency - 1).writing = item.result;
    last_lap_ = chip_.now + lap;
    if (item.final) {
      chip_.finish(Engine::POST, latency - chip_.depths.lead);
      last_end_ = chip_.now, last_write_ = chip_.now + latency;
    }
    items_.head.reset();
    return true;
  }

  Item next_item() {
    const Post &i = *loops_.i;
    const int64_t byte = loops_.index[0] * chip_.config.post_lanes;
    const int64_t y = loops_.index[1], x = loops_.index[2];
    const int64_t last = std::min(bytes_ - byte, chip_.config.post_lanes) - 1;
    const int64_t dst = i.dst + y * i.dst_y + x * i.dst_x + byte;
    const int64_t other = i.other + y * i.other_y + x * i.other_x + (i.other_splat ? 0 : byte);
    const bool binary = kModeBinary[int(i.mode)];
    const Banks operand = binary ? chip_.banks(other, i.other_splat ? other : other + last) : 0;
    return {operand, chip_.banks(dst, dst + last), i.source, binary, loops_.next()};
  }

  Chip &chip_;
  Loops<Post, 3> loops_;
  Backlog<Item> items_;
  int64_t bytes_ = 0;  // Of one pixel.
  int64_t last_lap_ = -1, last_end_ = -1, last_write_ = -1;
};

// A user's engine takes the cycles that it says it does. Its waits for banks are left out.
class AttachedEngine {
 public:
  void tick(Chip &chip, Engine engine, Queue &queue, const int64_t *cycles) {
    if (left_) {
      chip.step(engine);
      if (--left_ == 0) chip.finish(engine);
    } else if (queue.take<Custom>()) {
      left_ = cycles[queue.waiting.front()->index];
    }
  }

 private:
  int64_t left_ = 0;
};
