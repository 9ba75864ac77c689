#include "checkpoint/rows_by_id.h"

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "rpc/routing.h"
#include "rpc/table_spec.h"

namespace shardline {
namespace {

// Of what is written or visited at a time.
constexpr size_t kBlockBytes = 1 << 20;

// A record is a uint64 key and then a row. Records are collected in memory, and written to the file
// in a sorted run whenever that is full.
class Sorter {
 public:
  using Visitor = absl::FunctionRef<absl::Status(uint64_t key, std::string_view row)>;

  Sorter(const SortingRoom& room, size_t row_bytes)
      : room_(room),
        row_bytes_(row_bytes),
        record_bytes_(sizeof(uint64_t) + row_bytes),
        most_records_(std::max<size_t>(1, room.memory_bytes / (row_bytes + sizeof(Place)))) {
    order_.reserve(most_records_);
    rows_.reserve(most_records_ * row_bytes);
  }
  ~Sorter() { std::remove(room_.file.c_str()); }

  absl::Status Add(uint64_t key, std::string_view row) {
    if (order_.size() == most_records_) RETURN_IF_ERROR(WriteRun());
    order_.emplace_back(key, rows_.size());
    rows_ += row;
    return absl::OkStatus();
  }

  absl::Status Finish(Visitor visit) {
    if (runs_.empty()) return VisitMemory(visit);
    RETURN_IF_ERROR(WriteRun());
    std::string().swap(rows_);
    return MergeRuns(visit);
  }

 private:
  // A key, and where its record is.
  using Place = std::pair<uint64_t, size_t>;

  struct Run {
    // What is still in the file.
    size_t begin = 0;
    size_t end = 0;
    std::string buffer;
    // Its next records, within that.
    std::string_view records;
  };

  absl::Status VisitMemory(Visitor visit) {
    std::ranges::sort(order_);
    for (const auto& [key, offset] : order_)
      RETURN_IF_ERROR(visit(key, {&rows_[offset], row_bytes_}));
    order_.clear();
    rows_.clear();
    return absl::OkStatus();
  }

  absl::Status WriteRun() {
    if (runs_.empty()) {
      ASSIGN_OR_RETURN(file_, FileWriter::Create(room_.file));
    }
    const size_t begin = runs_.empty() ? 0 : runs_.back().end;
    runs_.push_back({begin, begin + order_.size() * record_bytes_});
    std::string block;
    RETURN_IF_ERROR(VisitMemory([&](uint64_t key, std::string_view row) {
      absl::StrAppend(&block, AsBytes(std::span(&key, 1)), row);
      return block.size() < kBlockBytes ? absl::OkStatus() : file_.Append(std::exchange(block, {}));
    }));
    return file_.Append(block);
  }

  absl::Status MergeRuns(Visitor visit) {
    std::ifstream file(room_.file, std::ios::binary);
    const size_t share = std::min(kBlockBytes, room_.memory_bytes / runs_.size());
    const size_t buffer_bytes = std::max<size_t>(1, share / record_bytes_) * record_bytes_;
    std::priority_queue<Place, std::vector<Place>, std::greater<>> next;
    const auto queue = [&](size_t index) {
      auto& [begin, end, buffer, records] = runs_[index];
      if (records.empty()) {
        buffer.resize(std::min(buffer_bytes, end - begin));
        file.seekg(static_cast<std::streamoff>(begin)).read(buffer.data(), std::ssize(buffer));
        begin += buffer.size();
        records = buffer;
      }
      if (uint64_t key = 0; records.copy(reinterpret_cast<char*>(&key), sizeof(key)) > 0)
        next.emplace(key, index);
    };
    for (size_t index = 0; index < runs_.size(); ++index) queue(index);
    while (file && !next.empty()) {
      const auto [key, index] = next.top();
      next.pop();
      std::string_view& records = runs_[index].records;
      RETURN_IF_ERROR(visit(key, records.substr(sizeof(key), row_bytes_)));
      records.remove_prefix(record_bytes_);
      queue(index);
    }
    return file ? absl::OkStatus()
                : Failure("cannot read ", room_.file.string(), ": ", ErrnoText());
  }

  const SortingRoom& room_;
  const size_t row_bytes_;
  const size_t record_bytes_;
  const size_t most_records_;
  std::vector<Place> order_;
  std::string rows_;
  FileWriter file_;
  std::vector<Run> runs_;
};

}  // namespace

absl::Status ForEachRowById(std::span<const SavedShard> shards, const proto::TableSpec& spec,
                            const SortingRoom& room, SortedVisitor visit) {
  // The ids of a tensor's slices may wrap around.
  const uint64_t first_id =
      IsDense(spec) ? TensorSlices(spec.name(), TensorElements(spec)).id(0) : 0;
  const size_t dim = spec.dim();
  Sorter sorter(room, dim * sizeof(float));
  for (const SavedShard& shard : shards) {
    RETURN_IF_ERROR(shard.ForEachRun(spec, [&](const SavedRows& run) {
      for (size_t i = 0; i < run.ids.size(); ++i)
        RETURN_IF_ERROR(
            sorter.Add(run.ids[i] - first_id, AsBytes(run.weights.subspan(i * dim, dim))));
      return absl::OkStatus();
    }));
  }
  std::vector<uint64_t> ids;
  std::string weights;
  RETURN_IF_ERROR(sorter.Finish([&](uint64_t key, std::string_view row) {
    ids.push_back(key + first_id);
    weights += row;
    return weights.size() < kBlockBytes ? absl::OkStatus()
                                        : visit(std::exchange(ids, {}), std::exchange(weights, {}));
  }));
  return visit(ids, weights);
}

}  // namespace shardline
