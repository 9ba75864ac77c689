// A lookup in any number of tables, around one pull and one push of each distinct id. FindDistinct
// says which rows to fetch, Pool makes the output from them, and SumGradients goes the other way.
// Sums run in the order of the ids, on any device and any number of threads.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "ops/workers.h"

namespace shardline {

enum class Pooling { kNone, kSum, kMean };

// One input: ids in bags, each of which gives a row of the output. Without pooling, a bag has one
// id.
struct Feature {
  struct Bag {
    int64_t begin;
    int64_t end;
  };

  // Its positions among all the lookup's ids.
  constexpr Bag bag(const int64_t* all_offsets, int64_t b) const {
    if (pooling == Pooling::kNone) return {first_id + b, first_id + b + 1};
    if (offsets == 0) return {first_id + b * (ids / bags), first_id + (b + 1) * (ids / bags)};
    const int64_t* const own = all_offsets + first_offset;
    return {offset_base + own[b], b + 1 < offsets ? offset_base + own[b + 1] : first_id + ids};
  }
  constexpr bool IsValid(Bag range, int64_t b) const {
    return (b == 0 ? range.begin == first_id : range.begin >= first_id) &&
           range.begin <= range.end && range.end <= first_id + ids;
  }
  // What the sum of a bag is multiplied by. Padding does not count toward a mean.
  constexpr float FactorOf(Bag range, const int64_t* places) const {
    if (pooling != Pooling::kMean) return 1;
    int64_t count = 0;
    for (int64_t i = range.begin; i < range.end; ++i) count += places[i] >= 0;
    return count == 0 ? 1 : 1 / static_cast<float>(count);
  }
  constexpr float WeightOf(const float* all_weights, int64_t i) const {
    return weighted ? all_weights[first_weight + i - first_id] : 1;
  }

  // Among the lookup's tables.
  int64_t table = 0;
  // How many it has of each. With no offsets, the bags are of one size.
  int64_t ids = 0;
  int64_t bags = 0;
  int64_t offsets = 0;
  Pooling pooling = Pooling::kNone;
  bool weighted = false;
  // The id `padding` is left out.
  bool padded = false;
  uint64_t padding = 0;

  // Lookup sets the rest. These say where its part of each of the lookup's arrays begins.
  int64_t first_id = 0;
  int64_t first_bag = 0;
  int64_t first_offset = 0;
  int64_t first_weight = 0;
  int64_t first_value = 0;
  int64_t offset_base = 0;
  // Bag b has the floats of the output from `output + b * stride` on.
  int64_t output = 0;
  int64_t stride = 0;
};

// What is known of a lookup on the host.
struct Lookup {
  struct Table {
    int64_t dim = 0;
    // Where its rows begin among the distinct ids, and among their floats.
    int64_t first_row = 0;
    int64_t first_float = 0;
  };
  struct Layout {
    // The offsets and weights are for all features' ids together, as in a KeyedJaggedTensor.
    bool joint = false;
    // The output is one matrix with columns for each feature, rather than one after another.
    bool side_by_side = false;
  };

  // The ids of `features` are laid end to end, and so are their offsets and weights.
  Lookup(std::vector<Feature> features, std::span<const int64_t> dims, Layout layout);

  // The sizes of what FindDistinct fills. `distinct` begins with each table's first row and the
  // number of all rows, and then has their ids, by table and in HashId order. `plan` begins with
  // the row of each id within its table, or -1. A GPU keeps more in it.
  int64_t distinct_size() const { return std::ssize(tables) + ids; }
  int64_t plan_size(bool on_gpu) const { return on_gpu ? 3 * ids + 1 : ids; }

  // Takes the tables' rows from `distinct`, on the host. Pool and SumGradients need that.
  void NoteRows(const int64_t* distinct);
  std::span<const uint64_t> IdsOf(size_t table, const int64_t* distinct) const;
  size_t table_count() const { return tables.size() - 1; }
  int64_t row_floats() const { return tables.back().first_float; }

  std::vector<Feature> features;
  // With one more, where the last ends.
  std::vector<Table> tables;
  // Of all features. `values` are the floats of the output.
  int64_t ids = 0;
  int64_t bags = 0;
  int64_t values = 0;
};

// On the lookup's device. The first two may be null if no feature has any.
struct LookupArrays {
  const int64_t* offsets = nullptr;
  const float* weights = nullptr;
  int64_t* plan = nullptr;
};

inline constexpr const char* kBadOffsets =
    "offsets must ascend from 0 to at most the number of ids";

// These are the CPU's. The first fails if the offsets are bad, and the others trust them.
absl::Status FindDistinct(const Lookup& lookup, const LookupArrays& arrays, const uint64_t* ids,
                          int64_t* distinct, Workers workers = {});
void Pool(const Lookup& lookup, const LookupArrays& arrays, const float* rows, float* output,
          Workers workers = {});
void SumGradients(const Lookup& lookup, const LookupArrays& arrays, const float* output_gradient,
                  float* row_gradients, Workers workers = {});

}  // namespace shardline
