#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "common/buffer.h"
#include "proto/pserver.pb.h"
#include "server/shard_place.h"
#include "server/sparse_table.h"

namespace shardline {

// A push from its header to its application. Its payload can be checked piece by piece, while each
// is still in the cache and the next is on its way.
class IncomingPush {
 public:
  // `tables` are by handle.
  static absl::StatusOr<IncomingPush> Create(const proto::PushHeader& header,
                                             const TableList& tables, ShardPlace place);

  int rank() const { return rank_; }
  int64_t step() const { return step_; }
  // The size that the payload must have.
  size_t bytes() const { return bytes_; }

  // Checks what is new in the first `arrived` bytes of `payload`, the same buffer at each call.
  absl::Status Check(const Buffer& payload, size_t arrived);

  // Needs the whole payload to have passed Check.
  void Apply(ThreadPool& pool) const;

 private:
  // Offsets into the payload.
  struct Part {
    std::shared_ptr<SparseTable> table;
    size_t count = 0;
    size_t ids = 0;
    size_t rows = 0;
    size_t rows_end = 0;
  };

  absl::Status CheckIds(const Part& part) const;

  int rank_ = 0;
  int64_t step_ = 0;
  ShardPlace place_;
  std::vector<Part> parts_;
  size_t bytes_ = 0;
  Buffer payload_;
  size_t checked_ = 0;
};

}  // namespace shardline
