#pragma once

#include <filesystem>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "checkpoint/safetensors.h"
#include "proto/pserver.pb.h"
#include "server/table/shard_place.h"

namespace shardline {

// A shard's tables as they were at one moment, on their way into a checkpoint while updates go on.
class Snapshot {
 public:
  // No change to the tables may be under way, and no other snapshot of them unwritten.
  Snapshot(TableList tables, bool incremental);
  ~Snapshot() { Abandon(); }
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  // Writes the file, once. Calls `progress(done)` whenever the tables hold fewer copies for it, and
  // with true when they hold none, which is before it waits for storage.
  absl::StatusOr<proto::SaveResponse> Write(const std::filesystem::path& path,
                                            absl::FunctionRef<void(bool done)> progress);

 private:
  // The places of a table's tensors in the file.
  struct Tensors {
    size_t ids = 0;
    size_t weights = 0;
    size_t state = 0;
    size_t stamps = 0;
  };

  absl::StatusOr<SafetensorsWriter> WriteRows(const std::filesystem::path& path,
                                              absl::FunctionRef<void(bool)> progress);
  void Abandon();

  // With their admission counts.
  TableList tables_;
  std::vector<TensorLayout> layout_;
  std::vector<Tensors> tensors_;
  proto::SaveResponse response_;
};

}  // namespace shardline
