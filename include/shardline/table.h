// Open tables, and the arguments of the calls on them. shardline/worker.h opens them.
#pragma once

#include <compare>
#include <cstdint>
#include <span>

#include "absl/status/status.h"

namespace shardline {

class Worker;

namespace internal {
struct OpenTable;
}  // namespace internal

struct PushOptions {
  // How many of this trainer's steps the push stands for. It is one update all the same.
  int64_t steps = 1;
  // Sum it with every other trainer's joint push of this step, in rank order, into one update. The
  // push is not done until that has been applied.
  bool joint = false;
};

// Names an open table or dense tensor. Cheap to copy, and valid while its worker lives.
class Table {
 public:
  // As the Worker's, for this table alone.
  absl::Status Pull(std::span<const uint64_t> ids, std::span<float> rows) const;
  absl::Status Push(std::span<const uint64_t> ids, std::span<const float> gradients,
                    PushOptions options = {}) const;

  auto operator<=>(const Table&) const = default;

 private:
  friend class Client;
  friend class Worker;

  const internal::OpenTable* open_ = nullptr;
  Worker* worker_ = nullptr;
};

// Rows of one table, one after another in the order of `ids`, which may repeat. For a dense tensor,
// no ids and all its elements.
template <typename Float>
struct Rows {
  Table table;
  std::span<const uint64_t> ids;
  std::span<Float> values;
};

// What to take from a checkpoint.
enum class Restoring {
  // Weights, optimizer state and the step of each trainer, so the job needs as many trainers.
  kEverything,
  kWeightsOnly,
};

}  // namespace shardline
