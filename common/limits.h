// The sizes beyond which a pserver refuses a request. docs/security.md lists them for users.
#pragma once

#include <cstdint>

namespace shardline {

// Room for the widest row, or for the ids of the largest pull.
inline constexpr int kMaxMessageBytes = 16 << 20;

// As many as there are buckets of ids.
inline constexpr int kMaxPservers = 1024;

// Dense tensors count as tables.
inline constexpr int kMaxTables = 16384;
inline constexpr int kMaxTableNameBytes = 512;
inline constexpr int kMaxRowFloats = 1 << 20;

// The client makes a pull of more ids as several calls.
inline constexpr int64_t kMaxIdsPerPull = 128 << 10;
// The ids and rows in one answer to a scan, or the rows in one to a lookup in served tables.
inline constexpr int64_t kMaxAnswerBytes = 8 << 20;
// One pserver's part of a push, which is held whole until it is applied.
inline constexpr int64_t kMaxPushBytes = int64_t{16} << 30;

}  // namespace shardline
