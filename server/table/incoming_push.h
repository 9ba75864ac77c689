#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/buffer.h"
#include "proto/pserver.pb.h"
#include "rpc/wire.h"
#include "server/table/shard_place.h"
#include "server/table/sparse_table.h"

namespace shardline {

// A push from its header to its application. Its payload is checked piece by piece, while each is
// still in the cache and the next is on its way. It is kept, and logged, as float32.
class IncomingPush {
 public:
  struct Part {
    std::shared_ptr<SparseTable> table;
    size_t count = 0;
    // Offsets into the payload.
    size_t ids = 0;
    size_t rows = 0;
    size_t rows_end = 0;
    // How its rows arrive.
    Wire wire = Wire::kFloat32;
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
  bool removes() const { return header_.kind() == proto::PushHeader::REMOVALS; }
  const std::vector<Part>& parts() const { return parts_; }
  // The size of the payload as it is kept.
  size_t bytes() const { return bytes_; }

  // Takes the next bytes of the payload.
  absl::Status Receive(std::string_view bytes);
  // Takes all of it, with the same checks. It makes no copy if the values are float32.
  absl::Status Adopt(const Buffer& payload);
  bool complete() const { return received_ == bytes_; }

  // The rest need each push to be complete.

  // One push with each table that any of `pushes` has, and their rows summed in the order given.
  static absl::StatusOr<IncomingPush> Sum(std::span<const IncomingPush> pushes);
  std::span<const uint64_t> IdsOf(const Part& part) const;
  // One after another, these are the payload.
  std::vector<std::string_view> Pieces() const;
  // The same, without a copy and for as long as it is needed.
  absl::Cord Share() const;
  void Apply(ThreadPool& pool) const;
  // Notes it in the last step of each trainer. The sum of a joint step stands for them all.
  void CountIn(std::span<int64_t> steps) const;
  // Leaves only the header of use.
  void DropPayload() { payload_ = {}; }

 private:
  // Each takes some of `bytes` off its front.
  absl::Status ReceiveIds(std::string_view& bytes);
  absl::Status ReceiveRows(std::string_view& bytes);
  absl::Status CheckIds() const;
  const float* RowsOf(const Part& part) const;

  proto::PushHeader header_;
  ShardPlace place_;
  // In the order of the header's.
  std::vector<Part> parts_;
  size_t bytes_ = 0;
  size_t sent_bytes_ = 0;
  Buffer payload_;
  // How much of `payload_` is filled, and the start of a value that the next bytes will end.
  size_t received_ = 0;
  std::string split_value_;
};

}  // namespace shardline
