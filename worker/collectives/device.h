#pragma once

#include <span>
#include <vector>

#include "absl/status/status.h"
#include "common/buffer.h"
#include "ops/kernels/kernels.h"

namespace shardline {

// What Device::Copy has found. Read it only after Device::Wait.
class Summaries {
 public:
  Summary operator[](size_t task) const;

 private:
  friend class Device;

  Buffer pieces_;
  // Of each task among the pieces, and then their count.
  std::vector<size_t> starts_ = {0};
};

// Whether `count` numbers as large as any of the summary's would have a finite sum.
bool HasFiniteSum(const Summary& summary, size_t count = 1);

// Where a trainer's dense tensors are: a GPU, or the host itself. A front supplies it, with its own
// allocator and stream. Calls only queue their work, in order, and may throw if the device fails.
class Device {
 public:
  virtual ~Device() = default;

  virtual bool is_host() const { return false; }
  // Uninitialised memory on the device, and on the host for a quick copy to the device.
  virtual Buffer Allocate(size_t bytes) = 0;
  virtual Buffer AllocateHost(size_t bytes) = 0;
  // These copy on a stream of their own, and on the host return their argument, which must not be
  // changed before the next Wait. Read the result of ToHost only after that.
  virtual Buffer ToHost(const Buffer& on_device) = 0;
  virtual Buffer ToDevice(const Buffer& on_host) = 0;
  // Waits for all that is queued. Fails if the job does meanwhile.
  virtual absl::Status Wait() = 0;

  // Each is one launch, or none if there is nothing to do.
  Summaries Copy(std::span<const CopyTask> tasks);
  void Update(std::span<const UpdateTask> tasks);

 private:
  // The same for short tasks, which are themselves on the device.
  virtual void Launch(std::span<const CopyTask> pieces, Summary* summaries) = 0;
  virtual void Launch(std::span<const UpdateTask> pieces) = 0;

  template <typename Task>
  Buffer Send(const std::vector<Task>& pieces);
};

// `kernels` are the CPU's, and must outlive the result.
std::unique_ptr<Device> MakeHostDevice(const Kernels& kernels);

}  // namespace shardline
