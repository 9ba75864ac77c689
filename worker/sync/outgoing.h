#pragma once

#include <map>
#include <vector>

#include "worker/client/client.h"
#include "worker/sync/model_view.h"

namespace shardline {

// What a trainer's next push will have, from one step or from several.
class Outgoing {
 public:
  void AddRows(Table table, OwnedRows rows);
  // Adds `values` to those of an earlier step, unless they `replace` them. `owner` keeps them
  // alive.
  void AddTensor(Table table, std::span<float> values, const Buffer& owner, bool replace = false);
  // Of rows or of a tensor.
  void AddCopy(const Rows<const float>& gradient);
  std::vector<Rows<const float>> List() const;

 private:
  struct Part {
    Table table;
    OwnedRows rows;
    std::span<float> tensor;
    Buffer owner;
  };

  Part& PartOf(Table table);

  std::vector<Part> parts_;
  std::map<Table, size_t> places_;
};

}  // namespace shardline
