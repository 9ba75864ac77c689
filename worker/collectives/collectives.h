#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "worker/client/job.h"
#include "worker/collectives/device.h"

namespace shardline {

// Sums and gathers among all of a job's trainers, which pass between them directly. All must make
// the same gathers in the same order, and likewise the same sums. A wait fails when the job does,
// with an error that names the trainer that was lost. Use it from one thread at a time.
class Collectives {
 public:
  virtual ~Collectives() = default;

  // Returns every trainer's value, by rank.
  virtual absl::StatusOr<std::vector<std::string>> AllGather(std::string_view value) = 0;

  // The floats that are summed, on the trainer's device.
  virtual const Buffer& buffer() const = 0;
  // Whether a sum runs as soon as it is started. If not, fill the whole buffer before the first.
  virtual bool overlaps() const { return false; }
  // Starts to replace a range of the floats with their sums, which are the same on all trainers.
  virtual void StartSum(size_t first, size_t count) = 0;
  // Call it after a Device::Wait. Work that is then queued on the device sees all the sums.
  virtual absl::Status FinishSums() = 0;

  // If so, SumOnDevice queues the sum of a few doubles that are on the device. Null adds zeros.
  virtual bool sums_on_device() const { return false; }
  virtual void SumOnDevice(double* /*values*/, size_t /*count*/) {}
};

// Every trainer calls this. The result is null unless all are on one host and may share memory.
// Each then works out a part of a sum and writes it to all, in one pass. `job` must outlive it.
absl::StatusOr<std::unique_ptr<Collectives>> ConnectInSharedMemory(Job& job, size_t bytes);

// Lets a GPU take part in sums that run on the host. `device` must outlive the result.
std::unique_ptr<Collectives> ThroughHost(Device& device, std::unique_ptr<Collectives> on_host);

}  // namespace shardline
