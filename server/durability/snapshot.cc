#include "server/durability/snapshot.h"

#include <algorithm>
#include <string>
#include <utility>

#include "checkpoint/saved_rows.h"
#include "common/vector_math.h"
#include "rpc/table_spec.h"

namespace shardline {
namespace {

// Whole buckets are collected until they make this much to write.
constexpr size_t kBatchBytes = 1 << 20;

// Rows, taken apart into the file's tensors.
struct Columns {
  void Add(const SparseTable& table, uint64_t id, const float* row) {
    const size_t dim = table.spec().dim();
    const size_t state_floats = table.state_floats();
    ids += AsBytes(std::span(&id, 1));
    weights += AsBytes(std::span(row, dim));
    state += AsBytes(std::span(row + dim, state_floats));
    if (table.stamped()) stamps += AsBytes(std::span(row + dim + state_floats, 1));
  }

  std::string ids;
  std::string weights;
  std::string state;
  std::string stamps;
};

}  // namespace

Snapshot::Snapshot(TableList tables, bool incremental) {
  std::ranges::sort(tables, {}, [](const auto& table) { return table->spec().name(); });
  for (const auto& table : tables) {
    proto::SavedTable& saved = *response_.add_tables();
    *saved.mutable_spec() = table->spec();
    saved.set_rows(table->rows());
    saved.set_updates(table->updates());
  }
  tables_ = WithAdmissionCounts(tables);
  // The ids come first, as they are wider than the rest.
  layout_.resize(tables_.size());
  const auto add = [&](TensorLayout tensor) {
    layout_.push_back(std::move(tensor));
    return layout_.size() - 1;
  };
  for (const auto& table : tables_) {
    const proto::TableSpec& spec = table->spec();
    const auto [count, changes_only] = table->Freeze(incremental);
    if (changes_only) response_.mutable_file()->add_changes_only(spec.name());
    Tensors places{.ids = tensors_.size()};
    layout_[places.ids] = {IdsTensor(spec.name()), "U64", {count}};
    places.weights = add({WeightsTensor(spec.name()), "F32", {count, spec.dim()}});
    const auto [slots, width] = StateShapeOf(spec);
    places.state = add({StateTensor(spec.name()), "F32", {count, slots, width}});
    if (table->stamped()) places.stamps = add({StampsTensor(spec.name()), "U32", {count}});
    tensors_.push_back(places);
  }
}

absl::StatusOr<SafetensorsWriter> Snapshot::WriteRows(const std::filesystem::path& path,
                                                      absl::FunctionRef<void(bool)> progress) {
  ASSIGN_OR_RETURN(SafetensorsWriter file, SafetensorsWriter::Create(path, layout_));
  Columns batch;
  for (size_t t = 0; t < tables_.size(); ++t) {
    SparseTable& table = *tables_[t];
    for (int bucket = 0; bucket < kBuckets; ++bucket) {
      table.Thaw(bucket, [&](uint64_t id, const float* row) { batch.Add(table, id, row); });
      if (batch.weights.size() < kBatchBytes && bucket + 1 < kBuckets) continue;
      progress(/*done=*/false);
      if (!AllFinite({reinterpret_cast<const float*>(batch.weights.data()),
                      batch.weights.size() / sizeof(float)})) {
        return Failure("the weights of ", table.spec().name(),
                       " are not finite, so no checkpoint was saved; try a lower learning rate");
      }
      for (const auto& [place, bytes] : {std::pair{tensors_[t].ids, &batch.ids},
                                         {tensors_[t].weights, &batch.weights},
                                         {tensors_[t].state, &batch.state},
                                         {tensors_[t].stamps, &batch.stamps}}) {
        RETURN_IF_ERROR(file.Append(place, *bytes));
        bytes->clear();
      }
    }
  }
  tables_.clear();
  return file;
}

absl::StatusOr<proto::SaveResponse> Snapshot::Write(const std::filesystem::path& path,
                                                    absl::FunctionRef<void(bool)> progress) {
  absl::StatusOr<SafetensorsWriter> file = WriteRows(path, progress);
  Abandon();
  progress(/*done=*/true);
  RETURN_IF_ERROR(file.status());
  ASSIGN_OR_RETURN(const FileDigest digest, file->Finish());
  response_.mutable_file()->set_name(path.filename().string());
  response_.mutable_file()->set_bytes(digest.bytes);
  response_.mutable_file()->set_crc32c(digest.crc32c);
  return response_;
}

void Snapshot::Abandon() {
  for (const auto& table : std::exchange(tables_, {})) {
    for (int bucket = 0; bucket < kBuckets; ++bucket) {
      table->Thaw(bucket, [](uint64_t, const float*) {});
    }
  }
}

}  // namespace shardline
