// Reads the rows of a checkpoint.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/safetensors.h"

namespace shardline {

// The names of a table's tensors in a pserver's file.
inline std::string IdsTensor(const std::string& table) { return table + "/ids"; }
inline std::string WeightsTensor(const std::string& table) { return table + "/weights"; }
inline std::string StateTensor(const std::string& table) { return table + "/state"; }
inline std::string StampsTensor(const std::string& table) { return table + "/stamps"; }

// Hears how many more bytes a long reading has dealt with. It may be empty.
using OnProgress = std::function<void(int64_t bytes)>;

// Fails unless the file has the size and the checksum that a manifest lists.
absl::StatusOr<Safetensors> ReadVerified(const std::filesystem::path& path,
                                         const proto::SavedFile& expected,
                                         const OnProgress& progress = {});

// Some rows of one table, in HashId order.
struct SavedRows {
  SavedRows Slice(size_t first, size_t count) const;

  std::span<const uint64_t> ids;
  std::span<const float> weights;
  // These two may be empty.
  std::span<const float> state;
  // The table's count of updates, modulo 2^32, when each row was last updated.
  std::span<const uint32_t> stamps;
};

// One file of a checkpoint, with the files that it builds on. Its rows live as long as it does, and
// only those that were visited lately take memory.
class SavedShard {
 public:
  using Visitor = absl::FunctionRef<absl::Status(const SavedRows&)>;

  // The files are those of the pservers, and then the dense file if there is one.
  static int Count(const Checkpoint& checkpoint);
  // Verifies the checksums. It leaves out the files of the checkpoint whose id is `since`, if this
  // one builds on that. `progress` hears of the files' bytes, and later of the weights that are
  // visited.
  static absl::StatusOr<SavedShard> Read(const Checkpoint& checkpoint, int index,
                                         std::string_view since = "", OnProgress progress = {});
  static absl::StatusOr<std::vector<SavedShard>> ReadAll(const Checkpoint& checkpoint,
                                                         const OnProgress& progress = {});

  // Whether it has only the rows of `table` that have changed since that checkpoint.
  bool HasOnlyChanges(const std::string& table) const;
  // Visits each row of a table once, in order, some at a time.
  absl::Status ForEachRun(const proto::TableSpec& spec, Visitor visit) const;

 private:
  struct Layer {
    bool HasOnlyChanges(const std::string& table) const;

    std::string path;
    Safetensors file;
    std::vector<std::string> changes_only;
  };

  bool has_dense_ = true;
  bool has_sparse_ = true;
  // Newest first.
  std::vector<Layer> layers_;
  OnProgress progress_;
};

// About the bytes that `progress` hears of when all shards are read, and all weights are visited
// `passes` times.
int64_t BytesToRead(const Checkpoint& checkpoint, int passes);

// A digest of all weights that does not depend on how many pservers saved them.
absl::StatusOr<std::string> WeightsSha256(const Checkpoint& checkpoint,
                                          const OnProgress& progress = {});

}  // namespace shardline
