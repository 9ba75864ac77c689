#pragma once

#include <functional>
#include <memory>

#include "proto/pserver.pb.h"
#include "worker/sync/lockstep.h"
#include "worker/sync/outgoing.h"

namespace shardline {

// How a model's dense weights stay in step with the job's. The bridge reads the model before each
// call. A step is Contribute, the trainers' vote, Reduce and Apply.
class DenseSync {
 public:
  virtual ~DenseSync() = default;

  // Takes the model's gradients, times `scale`, and fills in what `report` says of them. Waits for
  // the device.
  virtual absl::Status Contribute(float scale, proto::StepReport& report) = 0;
  // Returns the squared norm of those gradients, or of their sum if trainers sum them.
  virtual absl::StatusOr<double> Reduce(const Vote& vote) = 0;
  // Takes the trainer's `step` with them, times `factor`, or leaves that to the pservers.
  virtual absl::Status Apply(const Vote& vote, float factor, int64_t step, Outgoing& push) = 0;
  // Has later steps follow `tuning`, which is valid.
  virtual void Tune(const proto::Tuning& tuning) = 0;
  // Adds what else the steps since the last push have for the pservers.
  virtual absl::Status Drain(Outgoing& /*push*/) { return absl::OkStatus(); }

  // Returns room on the host for the weights to pull, and adds their `reads`. Unless `all`, it
  // leaves out those that no step changes. Land then puts them into the model.
  virtual Packed Wanted(bool /*all*/, std::vector<Rows<float>>& /*reads*/) { return {}; }
  virtual void Land(const Packed& /*pulled*/) {}
  // Makes the program's own changes to the model part of the job's weights, or refuses them.
  virtual absl::Status TakeUpChanges() { return absl::OkStatus(); }

  // These two do nothing if the pservers have the weights. Load narrows `request` to the rest, and
  // returns what completes the load, to be called once that has succeeded. That adds its weights'
  // names.
  using Commit = std::function<absl::Status(proto::LoadResponse& names)>;
  virtual absl::Status Save(const std::filesystem::path& /*draft*/, proto::Manifest& /*manifest*/) {
    return absl::OkStatus();
  }
  virtual absl::StatusOr<Commit> Load(const Checkpoint& /*checkpoint*/,
                                      proto::LoadRequest& /*request*/) {
    return [](proto::LoadResponse&) { return absl::OkStatus(); };
  }
  // The trainer has joined the job, or has loaded a checkpoint, and has taken `steps`.
  virtual absl::Status Resume(int64_t /*steps*/) { return absl::OkStatus(); }
};

// A table on the pservers for each dense weight.
class DenseTables {
 public:
  // The first values to reach a pserver count.
  static absl::StatusOr<DenseTables> Open(Client& client, ModelView& view, const UpdateRule& rule);

  Table operator[](size_t index) const { return tables_[index]; }
  // As DenseSync::Wanted.
  Packed RoomFor(std::vector<size_t> members, std::vector<Rows<float>>& reads) const;
  absl::Status Assign(std::span<const size_t> members, const Packed& on_host) const;

 private:
  Client* client_ = nullptr;
  ModelView* view_ = nullptr;
  std::vector<Table> tables_;
};

// The pservers have the weights and apply the optimizer. The references must outlive the result.
absl::StatusOr<std::unique_ptr<DenseSync>> KeepOnPservers(Client& client, ModelView& view,
                                                          const UpdateRule& rule);

}  // namespace shardline
