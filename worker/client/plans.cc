#include "worker/client/plans.h"

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "common/limits.h"
#include "common/status.h"
#include "common/vector_math.h"
#include "rpc/table_spec.h"

namespace shardline::internal {
namespace {

// The groups [begin, end) of a selection.
template <typename Float>
struct Run {
  std::span<const uint64_t> ids() const {
    return selection->groups().ids().subspan(begin, end - begin);
  }
  size_t row_bytes() const { return selection->dim() * WireCodec::Of(wire).value_bytes; }
  size_t bytes() const { return (end - begin) * row_bytes(); }

  const Selection<Float>* selection;
  int64_t begin;
  int64_t end;
  Wire wire;
};

template <typename Float>
Run<Float> RunOfShard(const Selection<Float>& selection, int index, int shards) {
  return {&selection, selection.groups().FirstOfShard(index, shards),
          selection.groups().FirstOfShard(index + 1, shards), selection.table().wire};
}

// Copies the reply to a pull to each place where the caller wants it.
class ReplyReader {
 public:
  explicit ReplyReader(std::span<const Run<float>> runs) : runs_(runs) {}

  absl::Status Consume(size_t offset, std::string_view bytes) {
    // A call that is repeated starts again from the beginning.
    if (offset == 0) *this = ReplyReader(runs_);
    while (!bytes.empty()) {
      if (done()) return Failure("a reply has more rows than were asked for");
      bytes.remove_prefix(Take(bytes));
    }
    return absl::OkStatus();
  }

  bool done() const { return run_ == runs_.size(); }

 private:
  // Takes whole rows of the current run, or else a piece of one. Returns how many bytes.
  size_t Take(std::string_view slice) {
    const Run<float>& run = runs_[run_];
    const size_t row_bytes = run.row_bytes();
    if (split_row_.empty() && slice.size() >= row_bytes) {
      const int64_t rows = std::min<int64_t>(slice.size() / row_bytes, run.end - run.begin - row_);
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): they are bytes, and counted.
      FillRows(slice.data(), rows);
      return rows * row_bytes;
    }
    const std::string_view piece = slice.substr(0, row_bytes - split_row_.size());
    split_row_ += piece;
    if (split_row_.size() == row_bytes) {
      FillRows(split_row_.data(), 1);
      split_row_.clear();
    }
    return piece.size();
  }

  void FillRows(const char* bytes, int64_t rows) {
    const Run<float>& run = runs_[run_];
    const Selection<float>& selection = *run.selection;
    const auto decode = WireCodec::Of(run.wire).decode;
    const size_t row_bytes = run.row_bytes();
    const int64_t first = run.begin + row_;
    if (selection.in_order()) {
      decode(bytes, rows * selection.dim(), selection.row(first).data());
    } else {
      for (int64_t group = first; group < first + rows; ++group, bytes += row_bytes) {
        selection.PrefetchAfter(group);
        for (uint32_t position : selection.groups().positions(group)) {
          const std::span<float> row = selection.row(position);
          decode(bytes, row.size(), row.data());
        }
      }
    }
    row_ += rows;
    if (row_ < run.end - run.begin) return;
    row_ = 0;
    ++run_;
  }

  std::span<const Run<float>> runs_;
  size_t run_ = 0;
  int64_t row_ = 0;
  // The start of a row that the next slice goes on with.
  std::string split_row_;
};

absl::Status PullRuns(std::span<const Run<float>> runs, const proto::Caller& caller, Shard& shard,
                      int index) {
  proto::PullRequest request;
  *request.mutable_caller() = caller;
  size_t bytes = 0;
  for (const Run<float>& run : runs) {
    bytes += run.bytes();
    proto::PullRequest::Part& part = *request.add_parts();
    part.set_table(run.selection->table().handles[index]);
    part.set_wire(ToProto(run.wire));
    part.mutable_ids()->Assign(run.ids().begin(), run.ids().end());
  }
  ReplyReader reader(runs);
  RETURN_IF_ERROR(shard.rows().Pull(std::move(request), bytes,
                                    std::bind_front(&ReplyReader::Consume, &reader)));
  return reader.done() ? absl::OkStatus() : Failure("a reply has fewer rows than were asked for");
}

absl::Status SumRows(const Run<const float>& run, char* bytes) {
  const Selection<const float>& selection = *run.selection;
  const size_t dim = selection.dim();
  const auto encode = WireCodec::Of(run.wire).encode;
  const size_t row_bytes = run.row_bytes();
  // If that fails, the loop finds the id.
  if (selection.in_order() &&
      encode(selection.row(run.begin).data(), (run.end - run.begin) * dim, bytes))
    return absl::OkStatus();
  std::vector<float> sum;
  for (int64_t group = run.begin; group < run.end; ++group, bytes += row_bytes) {
    selection.PrefetchAfter(group);
    const std::span<const uint32_t> positions = selection.groups().positions(group);
    std::span<const float> row = selection.row(positions[0]);
    if (positions.size() > 1 || row.size() < dim) {
      sum.assign(row.begin(), row.end());
      sum.resize(dim);
      for (uint32_t position : positions.subspan(1)) AddTo(sum.data(), selection.row(position));
      row = sum;
    }
    if (encode(row.data(), dim, bytes)) continue;
    const OpenTable& table = selection.table();
    return absl::OutOfRangeError(absl::StrCat(
        "table ", table.spec.name(), ": a value",
        table.dense() ? "" : absl::StrCat(" for id ", selection.groups().ids()[group]),
        " is not finite", AllFinite(row) ? absl::StrCat(" as a ", WireName(run.wire)) : ""));
  }
  return absl::OkStatus();
}

// Writes the runs one after another.
absl::Status SumInPieces(std::span<const Run<const float>> runs, char* bytes, ThreadPool& threads) {
  std::vector<std::pair<Run<const float>, char*>> pieces;
  for (const Run<const float>& run : runs) {
    const int64_t rows = kChunkBytes / run.row_bytes() + 1;
    for (int64_t begin = run.begin; begin < run.end; begin += rows) {
      const Run<const float> piece{run.selection, begin, std::min(begin + rows, run.end), run.wire};
      pieces.emplace_back(piece, std::exchange(bytes, bytes + piece.bytes()));
    }
  }
  if (pieces.empty()) return absl::OkStatus();
  std::vector<absl::Status> outcomes(pieces.size());
  const int64_t grain = std::ssize(pieces) * kChunkBytes / (bytes - pieces[0].second) + 1;
  threads.ParallelFor(std::ssize(pieces), grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) outcomes[i] = SumRows(pieces[i].first, pieces[i].second);
  });
  for (const absl::Status& outcome : outcomes) RETURN_IF_ERROR(outcome);
  return absl::OkStatus();
}

}  // namespace

template <typename Float>
absl::StatusOr<Selection<Float>> Selection<Float>::Create(const OpenTable& table,
                                                          std::span<const uint64_t> ids,
                                                          std::span<Float> rows) {
  const proto::TableSpec& spec = table.spec;
  if (table.dense()) {
    if (!ids.empty() || std::ssize(rows) != TensorElements(spec)) {
      return BadInput("tensor ", spec.name(), " of shape ", ShapeText(spec), " takes no ids and ",
                      TensorElements(spec), " floats, not ", ids.size(), " and ", rows.size());
    }
    return Selection(table, table.slice_ids, rows);
  }
  if (std::ssize(ids) > IdGroups::kMaxIds) {
    return BadInput("table ", spec.name(), ": one call takes at most ", IdGroups::kMaxIds, " ids");
  }
  if (rows.size() != ids.size() * spec.dim()) {
    return BadInput("table ", spec.name(), ": ", ids.size(), " rows of ", spec.dim(), " are ",
                    ids.size() * spec.dim(), " floats, not ", rows.size());
  }
  return Selection(table, ids, rows);
}

template class Selection<float>;
template class Selection<const float>;

absl::Status PullFromShard(const PullPlan& plan, const proto::Caller& caller, Shard& shard,
                           int index, int shards) {
  std::vector<Run<float>> runs;
  int64_t room = kMaxIdsPerPull;
  for (const Selection<float>& selection : plan) {
    for (Run<float> rest = RunOfShard(selection, index, shards); rest.begin < rest.end;) {
      const int64_t count = std::min(room, rest.end - rest.begin);
      runs.push_back({&selection, rest.begin, rest.begin + count, rest.wire});
      rest.begin += count;
      room -= count;
      if (room > 0) continue;
      RETURN_IF_ERROR(PullRuns(runs, caller, shard, index));
      runs.clear();
      room = kMaxIdsPerPull;
    }
  }
  return runs.empty() ? absl::OkStatus() : PullRuns(runs, caller, shard, index);
}

absl::StatusOr<PackedPush> PackForShard(const PushPlan& plan, const proto::PushHeader& header,
                                        Session& session, int index) {
  PackedPush push{header};
  std::vector<Run<const float>> runs;
  size_t bytes = 0;
  for (const Selection<const float>& selection : plan) {
    Run<const float>& run = runs.emplace_back(RunOfShard(selection, index, session.shards()));
    // Only gradients are rounded.
    if (header.step() == 0) run.wire = Wire::kFloat32;
    proto::PushHeader::Part& part = *push.header.add_parts();
    part.set_table(selection.table().handles[index]);
    part.set_rows(run.end - run.begin);
    part.set_wire(ToProto(run.wire));
    if (const auto& tuned = selection.table().tuned; tuned && header.step() > 0)
      *part.mutable_optimizer() = *tuned;
    bytes += run.ids().size_bytes() + run.bytes();
  }
  push.payload = session.shard(index).rows().Lend(bytes);
  char* next = push.payload.data();
  for (const Run<const float>& run : runs) {
    std::ranges::copy(run.ids(), reinterpret_cast<uint64_t*>(next));
    next += run.ids().size_bytes();
  }
  RETURN_IF_ERROR(SumInPieces(runs, next, session.threads()));
  return push;
}

}  // namespace shardline::internal
