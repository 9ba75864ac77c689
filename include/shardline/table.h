// Open tables, and the arguments of the calls on them. shardline/worker.h opens them.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "shardline/table_options.h"

namespace shardline {

class Worker;

namespace internal {
struct OpenTable;
class WorkerState;
}  // namespace internal

struct PushOptions {
  // How many of this trainer's steps the push stands for. It is one update all the same.
  int64_t steps = 1;
  // Sum it with every other trainer's joint push of this step, in rank order, into one update. The
  // push is not done until that has been applied.
  bool joint = false;
};

struct TableSummary {
  // Those that are stored: the rows that have been updated or assigned, and not removed since.
  int64_t rows = 0;
  // Any other row follows from these, as docs/checkpoints.md shows for an export.
  uint64_t init_key = 0;
  float init_range = 0;
  // What a pull rounds rows to.
  Wire wire = Wire::kFloat32;
};

// A pass over the stored rows of a table, a batch at a time and in no useful order.
//
//   for (TableScan scan; !scan.done();) {
//     RETURN_IF_ERROR(table.Scan(scan));
//     Use(scan.ids, scan.rows);
//   }
//
// Training may go on meanwhile. A row that is stored throughout comes exactly once, with the values
// that it had at some moment of the pass.
struct TableScan {
  bool done() const { return !position.has_value(); }

  // A batch has at most this many rows and 8 MB. Only the last may be empty.
  int64_t batch_rows = 65536;
  std::vector<uint64_t> ids;
  std::vector<float> rows;
  // Where the next batch begins.
  std::optional<uint64_t> position = 0;
};

// Names an open table or dense tensor. Cheap to copy, and valid while its worker lives. Its
// functions are calls on that worker.
class Table {
 public:
  // As the Worker's, for this table alone.
  absl::Status Pull(std::span<const uint64_t> ids, std::span<float> rows) const;
  absl::Status Push(std::span<const uint64_t> ids, std::span<const float> gradients,
                    PushOptions options = {}) const;

  // The rest are for sparse tables.

  absl::StatusOr<TableSummary> Summarize() const;
  // Puts the next batch into `scan`.
  absl::Status Scan(TableScan& scan) const;
  // Forgets the rows of `ids`, with their optimizer state and their counts toward admission. They
  // have their initial values again, and no later checkpoint has them unless they are pushed anew.
  // Ids may repeat, and need not be stored. In allreduce mode each trainer has its own copy of an
  // embedding, so every trainer must call this, and all of their ids are deleted.
  absl::Status Delete(std::span<const uint64_t> ids) const;

  bool operator==(const Table& other) const { return open_ == other.open_; }
  auto operator<=>(const Table& other) const {
    return std::compare_three_way()(open_, other.open_);
  }

 private:
  friend class Client;
  friend class internal::WorkerState;

  absl::StatusOr<Worker*> worker() const;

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
  // Weights, optimizer state and the step of each trainer. If the number of trainers has changed,
  // all get the lowest step that was saved.
  kEverything,
  kWeightsOnly,
};

// The names of tables and tensors, each list in order. One whose shape has changed is both missing
// and unexpected.
struct LoadReport {
  std::vector<std::string> loaded;
  // The job has these and the checkpoint does not, so they are as they were.
  std::vector<std::string> missing;
  // The checkpoint has these and the job does not.
  std::vector<std::string> unexpected;
};

}  // namespace shardline
