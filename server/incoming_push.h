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
  // The step of the trainer's push before this one.
  int64_t previous_step() const { return previous_step_; }
  bool joint() const { return kind_ == proto::PushHeader::JOINT_GRADIENTS; }
  // The size that the payload must have.
  size_t bytes() const { return bytes_; }

  // Checks what is new in the first `arrived` bytes of `payload`, the same buffer at each call.
  absl::Status Check(const Buffer& payload, size_t arrived);

  // These need each whole payload to have passed Check.
  void Apply(ThreadPool& pool) const;
  // Updates each table that any of `pushes` has, once, with their rows summed in the order given.
  static absl::Status ApplySum(std::span<const IncomingPush> pushes, ThreadPool& pool);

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
  std::span<const uint64_t> IdsOf(const Part& part) const;
  const float* RowsOf(const Part& part) const;

  int rank_ = 0;
  int64_t step_ = 0;
  int64_t previous_step_ = 0;
  proto::PushHeader::Kind kind_ = proto::PushHeader::GRADIENTS;
  ShardPlace place_;
  std::vector<Part> parts_;
  size_t bytes_ = 0;
  Buffer payload_;
  size_t checked_ = 0;
};

}  // namespace shardline
