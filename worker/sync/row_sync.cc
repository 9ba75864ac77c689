#include "worker/sync/row_sync.h"

#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "common/vector_math.h"

namespace shardline {

std::vector<TableOptions> TablesOf(const WeightLayout& layout, const DistributeOptions& options) {
  std::vector<TableOptions> tables;
  for (const auto& [name, dim, init_range, own] : layout.embeddings) {
    const UpdateRule rule = own.rule.value_or(options.embedding_rule.value_or(options.rule));
    const Retention retention{own.admit_after.value_or(options.retention.admit_after),
                              own.evict_after.value_or(options.retention.evict_after)};
    tables.push_back({name, dim, rule.optimizer, rule.weight_decay, rule.schedule, init_range,
                      options.seed, retention, options.wire});
  }
  return tables;
}

absl::Status RowSync::Open(Client& client, const std::vector<TableOptions>& tables) {
  for (const TableOptions& table : tables) {
    ASSIGN_OR_RETURN(tables_.emplace_back(), client.OpenTable(table));
  }
  return absl::OkStatus();
}

absl::Status RowSync::Read(std::span<const RowsView> wanted, bool /*training*/,
                           std::vector<Rows<float>>& reads) {
  for (const auto& [embedding, ids, values] : wanted) {
    if (!ids.empty()) reads.push_back({tables_[embedding], ids, values});
  }
  return absl::OkStatus();
}

absl::Status RowSync::Apply(std::vector<OwnedRows> gradients, Outgoing& push) {
  for (size_t i = 0; i < gradients.size(); ++i) push.AddRows(tables_[i], std::move(gradients[i]));
  return absl::OkStatus();
}

void RowSync::Tune(const proto::Tuning& tuning) {
  for (int i = 0; i < tuning.embeddings_size(); ++i) Client::Tune(tables_[i], tuning.embeddings(i));
}

double SquaredNorm(const OwnedRows& gradient) {
  absl::flat_hash_map<uint64_t, size_t> starts;
  std::vector<float> sums;
  for (size_t i = 0; i < gradient.ids.size(); ++i) {
    const size_t dim = gradient.values.size() / gradient.ids.size();
    const auto [start, is_new] = starts.try_emplace(gradient.ids[i], sums.size());
    if (is_new) sums.resize(sums.size() + dim);
    AddTo(sums.data() + start->second, std::span(gradient.values).subspan(i * dim, dim));
  }
  return std::transform_reduce(sums.begin(), sums.end(), 0.0, std::plus(),
                               [](double x) { return x * x; });
}

absl::StatusOr<std::vector<OwnedRows>> GatherRows(Collectives& collectives,
                                                  const WeightLayout& layout,
                                                  const std::vector<OwnedRows>& own,
                                                  std::span<const proto::StepReport> reports) {
  std::vector<OwnedRows> gathered(own.size());
  if (own.empty()) return gathered;
  std::string bytes;
  for (const auto& [ids, values] : own)
    absl::StrAppend(&bytes, AsBytes(std::span(ids)), AsBytes(std::span(values)));
  ASSIGN_OR_RETURN(const std::vector<std::string> all, collectives.AllGather(bytes));
  for (size_t rank = 0; rank < all.size(); ++rank) {
    std::string_view rest = all[rank];
    const auto take = [&]<typename T>(std::vector<T>& into, size_t count) {
      into.resize(into.size() + count);
      rest.remove_prefix(
          rest.copy(reinterpret_cast<char*>(into.data() + into.size() - count), count * sizeof(T)));
    };
    for (size_t i = 0; i < own.size(); ++i) {
      take(gathered[i].ids, reports[rank].rows(i));
      take(gathered[i].values, reports[rank].rows(i) * layout.embeddings[i].dim);
    }
  }
  return gathered;
}

}  // namespace shardline
