// An MT48LC16M16A2-75 at its pins, edge by edge. It throws at the first breach of its data sheet.
// It models what the board's controller uses: bursts of one word, and no auto-precharge.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

class Sdram {
 public:
  struct Pins {
    bool cke, cs_n, ras_n, cas_n, we_n;
    unsigned ba, a, dm, dq;
  };
  struct Output {
    bool driven;
    uint16_t data;
  };
  uint64_t reads = 0, writes = 0, refreshes = 0;

  Sdram(double period_ns, uint32_t seed) : period_(period_ns), seed_(seed), cells_(BANKS * ROWS) {}

  // A rising edge of the clock. The result is on DQ until the next one.
  Output edge(const Pins& pins) {
    now_ += period_;
    ++edges_;
    const auto command = Command(pins.cs_n ? NOP : pins.ras_n << 2 | pins.cas_n << 1 | pins.we_n);
    require(pins.cke || (!started_ && command == NOP), "CKE is low");
    // ISSI's data sheets ask for this, and most boards carry an ISSI part.
    require(started_ || command != NOP || pins.dm == BOTH_BYTES, "DQM is low in the first pause");
    if (command != NOP) execute(command, pins);
    check_deadlines();
    // DQM blanks the output that is sampled two edges later.
    const Output output = queued_[edges_ % QUEUE];
    require(!(output.driven && last_dm_), "DQM masks read data");
    queued_[edges_ % QUEUE] = {};
    last_dm_ = pins.dm;
    driving_ = output.driven;
    return output;
  }

 private:
  // By RAS#, CAS# and WE#.
  enum Command { LOAD_MODE, REFRESH, PRECHARGE, ACTIVATE, WRITE, READ, TERMINATE, NOP };
  static constexpr unsigned BANKS = 4, ROWS = 8192, COLUMNS = 512, A10 = 1 << 10, QUEUE = 4;
  // In nanoseconds.
  static constexpr double POWER_UP = 100e3, T_RCD = 20, T_RP = 20, T_RAS = 44, T_RAS_MAX = 120e3,
                          T_RC = 66, T_RFC = 66, T_RRD = 15, T_WR = 15, T_REFI = 64e6 / ROWS,
                          T_CK_CL2 = 10, T_CK_CL3 = 7.5, NEVER = -1e18;
  static constexpr unsigned T_MRD_EDGES = 2, FIRST_REFRESHES = 2, BOTH_BYTES = 3;

  struct Bank {
    // Unknown at power-up, so it counts as open until it is precharged.
    bool open = true;
    unsigned row = 0;
    double activated = NEVER, precharged = NEVER, written = NEVER;
  };

  void require(bool holds, const char* breach) const {
    if (!holds) throw std::runtime_error(breach + (" at " + std::to_string(uint64_t(now_))) + " ns");
  }

  void since(double then, double least, const char* breach) const {
    require(now_ - then >= least - 1e-3, breach);
  }

  void execute(Command command, const Pins& pins) {
    since(0, POWER_UP, "a command within 100 us of power-up");
    since(refreshed_, T_RFC, "tRFC");
    require(edges_ >= mode_edge_ + T_MRD_EDGES, "tMRD");
    require(command != TERMINATE, "BURST TERMINATE is not modelled");
    require(command <= PRECHARGE || latency_, "an access before the mode register is loaded");
    started_ = true;
    Bank& bank = banks_[pins.ba];
    if (command == LOAD_MODE) load_mode(pins);
    if (command == REFRESH) refresh();
    if (command == ACTIVATE) activate(bank, pins.a);
    if (command == READ || command == WRITE) access(command, bank, pins);
    if (command == PRECHARGE)
      for (Bank& each : banks_)
        if (&each == &bank || pins.a & A10) precharge(each);
  }

  void require_idle() const {
    for (const Bank& bank : banks_) {
      require(!bank.open, "a bank is not precharged");
      since(bank.precharged, T_RP, "tRP");
    }
  }

  void load_mode(const Pins& pins) {
    require_idle();
    require(refreshes >= FIRST_REFRESHES, "the mode is loaded before two refreshes");
    latency_ = pins.a >> 4;
    require(!pins.ba && !(pins.a & 15) && (latency_ == 2 || latency_ == 3), "an unknown mode");
    require(period_ >= (latency_ == 2 ? T_CK_CL2 : T_CK_CL3), "tCK");
    mode_edge_ = edges_;
    // A refresh may be one interval late, but they may not fall further behind.
    refresh_due_ = now_ + 2 * T_REFI;
  }

  void refresh() {
    require_idle();
    ++refreshes;
    refreshed_ = now_;
    refresh_due_ += T_REFI;
  }

  void activate(Bank& bank, unsigned row) {
    require(!bank.open, "ACTIVATE of an open bank");
    since(bank.precharged, T_RP, "tRP");
    since(bank.activated, T_RC, "tRC");
    since(activated_, T_RRD, "tRRD");
    bank.open = true;
    bank.row = row;
    bank.activated = activated_ = now_;
  }

  void precharge(Bank& bank) {
    if (!bank.open) return;
    since(bank.activated, T_RAS, "tRAS");
    since(bank.written, T_WR, "tWR");
    bank.open = false;
    bank.precharged = now_;
  }

  void access(Command command, Bank& bank, const Pins& pins) {
    require(bank.open, "an access to a closed bank");
    require(!(pins.a & A10), "auto-precharge is not modelled");
    since(bank.activated, T_RCD, "tRCD");
    uint16_t& word = row(pins.ba * ROWS + bank.row)[pins.a % COLUMNS];
    if (command == READ) {
      ++reads;
      queued_[(edges_ + latency_ - 1) % QUEUE] = {true, word};
      return;
    }
    require(!driving_, "a WRITE meets read data on DQ");
    for (const Output& each : queued_) require(!each.driven, "a WRITE cuts a READ short");
    const uint16_t kept = (pins.dm & 1 ? 0x00ff : 0) | (pins.dm & 2 ? 0xff00 : 0);
    word = (word & kept) | (pins.dq & ~kept);
    bank.written = now_;
    ++writes;
  }

  void check_deadlines() const {
    if (!latency_) return;
    require(now_ <= refresh_due_, "too few refreshes");
    for (const Bank& bank : banks_)
      require(!bank.open || now_ - bank.activated <= T_RAS_MAX, "a row is open too long");
  }

  // Cells that were never written hold noise.
  std::vector<uint16_t>& row(unsigned index) {
    std::vector<uint16_t>& cells = cells_[index];
    while (cells.size() < COLUMNS) {
      seed_ = seed_ * 1664525 + 1013904223;
      cells.push_back(seed_ >> 16);
    }
    return cells;
  }

  double period_;
  uint32_t seed_;
  std::vector<std::vector<uint16_t>> cells_;
  Bank banks_[BANKS];
  Output queued_[QUEUE] = {};
  double now_ = 0, refreshed_ = NEVER, activated_ = NEVER, refresh_due_ = 0;
  uint64_t edges_ = 0, mode_edge_ = 0;
  unsigned latency_ = 0, last_dm_ = 0;
  bool started_ = false, driving_ = false;
};
