#include "ops/embedding/embedding.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/status.h"
#include "ops/embedding/id_groups.h"
#include "rpc/routing.h"

namespace shardline {
namespace {

// Numbers ids in the order that they first appear. Only the distinct ones then need sorting.
class Numbering {
 public:
  explicit Numbering(int64_t most)
      : bits_(std::bit_width(static_cast<uint64_t>(most)) + 1), slots_(size_t{1} << bits_, -1) {
    ids_.reserve(most);
  }

  int32_t Of(uint64_t id) {
    for (size_t at = HashId(id) >> (64 - bits_);; at = (at + 1) & (slots_.size() - 1)) {
      if (slots_[at] < 0) {
        ids_.push_back(id);
        return slots_[at] = static_cast<int32_t>(ids_.size() - 1);
      }
      if (ids_[slots_[at]] == id) return slots_[at];
    }
  }

  std::span<const uint64_t> ids() const { return ids_; }

 private:
  const int bits_;
  std::vector<int32_t> slots_;
  std::vector<uint64_t> ids_;
};

// Returns the table's distinct ids, and fills its part of the plan.
std::vector<uint64_t> FindDistinctOf(const std::vector<const Feature*>& features,
                                     const LookupArrays& arrays, const uint64_t* ids) {
  int64_t most = 0;
  for (const Feature* feature : features) most += feature->ids;
  Numbering numbering(most);
  for (const Feature* feature : features) {
    const int64_t end = feature->first_id + feature->ids;
    const int64_t used =
        feature->bags == 0 ? 0 : feature->bag(arrays.offsets, feature->bags - 1).end;
    for (int64_t i = feature->first_id; i < end; ++i) {
      const bool left_out = i >= used || (feature->padded && ids[i] == feature->padding);
      arrays.plan[i] = left_out ? -1 : numbering.Of(ids[i]);
    }
  }
  const IdGroups sorted(numbering.ids());
  std::vector<int32_t> rows(sorted.ids().size());
  for (int32_t row = 0; row < std::ssize(rows); ++row) rows[sorted.positions(row)[0]] = row;
  for (const Feature* feature : features) {
    for (int64_t& place : std::span(arrays.plan + feature->first_id, feature->ids)) {
      if (place >= 0) place = rows[place];
    }
  }
  return {sorted.ids().begin(), sorted.ids().end()};
}

}  // namespace

Lookup::Lookup(std::vector<Feature> features, std::span<const int64_t> dims, Layout layout)
    : features(std::move(features)) {
  for (int64_t dim : dims) tables.push_back({dim});
  tables.emplace_back();
  int64_t offsets = 0;
  int64_t weights = 0;
  int64_t width = 0;
  for (Feature& each : this->features) {
    const int64_t dim = dims[each.table];
    each.offset_base = layout.joint ? 0 : ids;
    each.first_weight = layout.joint ? ids : weights;
    each.output = layout.side_by_side ? width : values;
    each.first_id = std::exchange(ids, ids + each.ids);
    each.first_bag = std::exchange(bags, bags + each.bags);
    each.first_offset = std::exchange(offsets, offsets + each.offsets);
    each.first_value = std::exchange(values, values + each.bags * dim);
    weights += each.weighted ? each.ids : 0;
    width += dim;
  }
  for (Feature& each : this->features) each.stride = layout.side_by_side ? width : dims[each.table];
}

void Lookup::NoteRows(const int64_t* distinct) {
  for (size_t t = 1; t < tables.size(); ++t) {
    const Table& before = tables[t - 1];
    tables[t].first_row = distinct[t];
    tables[t].first_float = before.first_float + (distinct[t] - before.first_row) * before.dim;
  }
}

std::span<const uint64_t> Lookup::IdsOf(size_t table, const int64_t* distinct) const {
  const auto* const all = reinterpret_cast<const uint64_t*>(distinct + tables.size());
  return {all + tables[table].first_row, all + tables[table + 1].first_row};
}

absl::Status FindDistinct(const Lookup& lookup, const LookupArrays& arrays, const uint64_t* ids,
                          int64_t* distinct, Workers workers) {
  if (lookup.ids > IdGroups::kMaxIds)
    return BadInput("it takes at most ", IdGroups::kMaxIds, " ids");
  std::vector<std::vector<const Feature*>> by_table(lookup.table_count());
  for (const Feature& feature : lookup.features) {
    by_table[feature.table].push_back(&feature);
    for (int64_t b = 0; feature.offsets > 0 && b < feature.bags; ++b) {
      if (!feature.IsValid(feature.bag(arrays.offsets, b), b)) return BadInput(kBadOffsets);
    }
  }
  std::vector<std::vector<uint64_t>> found(by_table.size());
  workers.run(std::ssize(found),
              [&](int64_t t) { found[t] = FindDistinctOf(by_table[t], arrays, ids); });

  int64_t* next = distinct + lookup.tables.size();
  distinct[0] = 0;
  for (size_t t = 0; t < found.size(); ++t) {
    distinct[t + 1] = distinct[t] + std::ssize(found[t]);
    next = std::ranges::copy(found[t], next).out;
  }
  std::fill(next, distinct + lookup.distinct_size(), 0);
  return absl::OkStatus();
}

}  // namespace shardline
