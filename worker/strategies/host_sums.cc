#include "worker/strategies/host_sums.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "common/shared_memory.h"
#include "common/status.h"
#include "common/vector_math.h"

namespace shardline {
namespace {

// A block stays in the cache from when it is summed until it has been handed out.
constexpr size_t kBlockFloats = 2048;

}  // namespace

absl::StatusOr<std::unique_ptr<HostSums>> HostSums::Create(Job& job, ProcessGroup& group,
                                                           size_t bytes) {
  Client& client = job.client();
  const absl::StatusOr<SharedMemory> own = SharedMemory::Create(bytes);
  const bool willing = own.ok() && job.cluster().shared_memory;
  ASSIGN_OR_RETURN(const std::vector<std::string> addresses,
                   client.AllGather("the offer of shared memory", willing ? own->address() : ""));
  std::unique_ptr<HostSums> made(new HostSums(group, client.rank()));
  for (const std::string& address : addresses) {
    absl::StatusOr<Buffer> buffer = SharedMemory::Map(address, bytes);
    if (buffer.ok()) made->buffers_.push_back(*std::move(buffer));
  }
  const bool has_all = made->buffers_.size() == addresses.size();
  ASSIGN_OR_RETURN(const std::vector<std::string> answers,
                   client.AllGather("the choice of shared memory", has_all ? "yes" : ""));
  if (std::ranges::any_of(answers, &std::string::empty)) return nullptr;
  return made;
}

absl::Status HostSums::Sum(float factor) {
  const size_t floats = buffer().size() / sizeof(float);
  const size_t end = floats * (rank_ + 1) / buffers_.size();
  const std::span<const Buffer> rest = std::span(buffers_).subspan(1);
  for (size_t first = floats * rank_ / buffers_.size(); first < end; first += kBlockFloats) {
    const auto block_of = [&](const Buffer& buffer) {
      return buffer.As<float>(first * sizeof(float), std::min(kBlockFloats, end - first));
    };
    const std::span<float> sum = block_of(buffers_[0]);
    for (const Buffer& buffer : rest) AddTo(sum.data(), block_of(buffer));
    Multiply(sum, factor);
    for (const Buffer& buffer : rest) std::ranges::copy(sum, block_of(buffer).begin());
  }
  group_.StartBarrier();
  return group_.Wait();
}

}  // namespace shardline
