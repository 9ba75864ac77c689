#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "rpc/shard.h"
#include "server/table/shard_place.h"

namespace shardline {

// Gathers the rows of a pull, piece by piece.
class PullAnswer {
 public:
  // `request` must outlive the result. `tables` are by handle. A piece has about `piece_bytes`.
  static absl::StatusOr<PullAnswer> Create(const proto::PullRequest& request,
                                           const TableList& tables, ShardPlace place,
                                           size_t piece_bytes = kChunkBytes);

  // The bytes of all the pieces, and how many of them have been written.
  size_t bytes() const { return bytes_; }
  size_t written() const { return written_; }
  bool done() const { return written_ == bytes_; }
  // The most that the next piece takes.
  size_t room() const { return std::min(bytes_ - written_, piece_bytes_ + widest_row_); }

  // Writes the next piece, and returns its size.
  absl::StatusOr<size_t> Write(char* to);

 private:
  struct Part {
    std::shared_ptr<SparseTable> table;
    // Those that are still to be written.
    std::span<const uint64_t> ids;
    Wire wire;
    size_t row_bytes;
  };

  std::vector<Part> parts_;
  size_t piece_bytes_ = 0;
  size_t next_part_ = 0;
  size_t widest_row_ = 0;
  size_t bytes_ = 0;
  size_t written_ = 0;
};

}  // namespace shardline
