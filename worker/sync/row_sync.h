#pragma once

#include <memory>

#include "proto/lockstep.pb.h"
#include "shardline/distribute_options.h"
#include "worker/sync/outgoing.h"

namespace shardline {

// The table of each embedding.
std::vector<TableOptions> TablesOf(const WeightLayout& layout, const DistributeOptions& options);

// How a model's embeddings stay in step with the job's. Here they are tables of a client, which is
// the job's or that of a shard in this process. Gradients are by embedding.
class RowSync {
 public:
  virtual ~RowSync() = default;

  // Comes first. `client` must outlive the object.
  absl::Status Open(Client& client, const std::vector<TableOptions>& tables);

  // Fills `wanted`, or adds the `reads` from the client that will.
  virtual absl::Status Read(std::span<const RowsView> wanted, bool training,
                            std::vector<Rows<float>>& reads);
  // Takes a step, or leaves that to the client's tables.
  virtual absl::Status Apply(std::vector<OwnedRows> gradients, Outgoing& push);
  virtual void Tune(const proto::Tuning& tuning);
  // As DenseSync's. A null `push` says that there has been no step since the last.
  virtual absl::Status Drain(Outgoing* /*push*/) { return absl::OkStatus(); }
  virtual absl::Status Resume(int64_t /*steps*/) { return absl::OkStatus(); }
  // Drops what it keeps of rows that have been deleted from an embedding's table.
  virtual absl::Status Forget(size_t /*embedding*/, std::span<const uint64_t> /*ids*/) {
    return absl::OkStatus();
  }

  const std::vector<Table>& tables() const { return tables_; }

 protected:
  std::vector<Table> tables_;
};

// Of the gradient in which each id has the sum of its rows.
double SquaredNorm(const OwnedRows& gradient);

// Returns all trainers' gradients of each embedding, in rank order. `reports` have their sizes.
absl::StatusOr<std::vector<OwnedRows>> GatherRows(Collectives& collectives,
                                                  const WeightLayout& layout,
                                                  const std::vector<OwnedRows>& own,
                                                  std::span<const proto::StepReport> reports);

}  // namespace shardline
