#pragma once

#include <filesystem>
#include <span>
#include <string_view>

#include "checkpoint/saved_rows.h"

namespace shardline {

struct SortingRoom {
  // Rows that do not fit in memory wait in a file of this name, which is deleted afterwards.
  std::filesystem::path file;
  size_t memory_bytes = 128 << 20;
};

using SortedVisitor =
    absl::FunctionRef<absl::Status(std::span<const uint64_t> ids, std::string_view weights)>;

// Visits a table's rows by ascending id, or a dense tensor's slices in their order, some at a time.
// A checkpoint has them in the order of their hashes, so this is a merge sort.
absl::Status ForEachRowById(std::span<const SavedShard> shards, const proto::TableSpec& spec,
                            const SortingRoom& room, SortedVisitor visit);

}  // namespace shardline
