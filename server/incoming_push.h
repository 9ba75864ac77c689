#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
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
  struct Part {
    std::shared_ptr<SparseTable> table;
    size_t count = 0;
    // Offsets into the payload.
    size_t ids = 0;
    size_t rows = 0;
    size_t rows_end = 0;
  };

  // `tables` are by handle.
  static absl::StatusOr<IncomingPush> Create(const proto::PushHeader& header,
                                             const TableList& tables, ShardPlace place);

  const proto::PushHeader& header() const { return header_; }
  int rank() const { return header_.caller().rank(); }
  int64_t step() const { return header_.step(); }
  // The step of the trainer's push before this one.
  int64_t previous_step() const { return step() - header_.earlier_steps() - 1; }
  bool joint() const { return header_.kind() == proto::PushHeader::JOINT_GRADIENTS; }
  const std::vector<Part>& parts() const { return parts_; }
  // The size that the payload must have.
  size_t bytes() const { return bytes_; }

  // Checks what is new in the first `arrived` bytes of `payload`, the same buffer at each call.
  absl::Status Check(const Buffer& payload, size_t arrived);

  // The rest need each whole payload to have passed Check.

  // One push with each table that any of `pushes` has, and their rows summed in the order given.
  static absl::StatusOr<IncomingPush> Sum(std::span<const IncomingPush> pushes);
  std::span<const uint64_t> IdsOf(const Part& part) const;
  // One after another, these are the payload.
  std::vector<std::string_view> Pieces() const;
  void Apply(ThreadPool& pool) const;

 private:
  absl::Status CheckIds(const Part& part) const;
  const float* RowsOf(const Part& part) const;

  proto::PushHeader header_;
  ShardPlace place_;
  // In the order of the header's.
  std::vector<Part> parts_;
  size_t bytes_ = 0;
  Buffer payload_;
  size_t checked_ = 0;
};

}  // namespace shardline
