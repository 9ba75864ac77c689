#include "worker/sync/outgoing.h"

#include <algorithm>
#include <utility>

#include "common/vector_math.h"

namespace shardline {

Outgoing::Part& Outgoing::PartOf(Table table) {
  const auto [place, is_new] = places_.try_emplace(table, parts_.size());
  if (is_new) parts_.push_back({table});
  return parts_[place->second];
}

void Outgoing::AddRows(Table table, OwnedRows rows) {
  if (rows.ids.empty()) return;
  OwnedRows& all = PartOf(table).rows;
  if (all.ids.empty()) {
    all = std::move(rows);
    return;
  }
  all.ids.insert(all.ids.end(), rows.ids.begin(), rows.ids.end());
  all.values.insert(all.values.end(), rows.values.begin(), rows.values.end());
}

void Outgoing::AddTensor(Table table, std::span<float> values, const Buffer& owner, bool replace) {
  Part& part = PartOf(table);
  if (!part.tensor.empty() && !replace) return AddTo(part.tensor.data(), values);
  part.tensor = values;
  part.owner = owner;
}

void Outgoing::AddCopy(const Rows<const float>& gradient) {
  const auto& [table, ids, values] = gradient;
  if (values.empty()) return;
  if (!ids.empty())
    return AddRows(table, {{ids.begin(), ids.end()}, {values.begin(), values.end()}});
  const Buffer copy(values.size_bytes());
  std::ranges::copy(values, copy.As<float>().begin());
  AddTensor(table, copy.As<float>(), copy);
}

std::vector<Rows<const float>> Outgoing::List() const {
  std::vector<Rows<const float>> list;
  list.reserve(parts_.size());
  for (const auto& [table, rows, tensor, owner] : parts_) {
    list.push_back({table, rows.ids, tensor.empty() ? std::span(rows.values) : tensor});
  }
  return list;
}

}  // namespace shardline
