// What follows from a table's specification, for both sides of the wire.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "common/random.h"
#include "proto/table.pb.h"

namespace shardline {

absl::Status ValidateSpec(const proto::TableSpec& spec);

// Fails unless `tuned` is valid, and can go on from the state that `original` keeps.
absl::Status ValidateTuning(const proto::Optimizer& original, const proto::Optimizer& tuned);

// A table that admits rows late counts the updates of its other ids in a second table, of one
// float a row. This returns its spec, whose name has a space and so cannot be a user's.
std::optional<proto::TableSpec> AdmissionSpec(const proto::TableSpec& spec);

inline bool IsDense(const proto::TableSpec& spec) { return !spec.tensor_shape().empty(); }

// Gives the rows that a table does not store.
struct RowInitializer {
  explicit RowInitializer(const proto::TableSpec& spec)
      : key(Key(spec.initializer().seed(), Fingerprint(spec.name()))),
        range(spec.initializer().range()) {}

  void Fill(uint64_t id, std::span<float> row) const {
    Random random(Key(key, id));
    for (float& value : row) value = range == 0 ? 0 : range * random.Signed();
  }

  uint64_t key;
  float range;
};

// Of the state that the optimizer keeps for a row.
struct StateShape {
  int floats() const { return slots * width; }

  int slots = 0;
  int width = 0;
};
StateShape StateShapeOf(const proto::TableSpec& spec);

// Such as "lazy_adam".
std::string OptimizerName(const proto::Optimizer& optimizer);

// The elements of a dense tensor; 0 for a sparse table or an impossible shape.
int64_t TensorElements(const proto::TableSpec& spec);

// "[602, 128]" for a dense tensor, "[any, 64]" for a sparse table.
std::string ShapeText(const proto::TableSpec& spec);

}  // namespace shardline
