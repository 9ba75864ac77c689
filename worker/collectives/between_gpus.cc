#include <future>
#include <thread>
#include <utility>

#include "common/status.h"
#include "worker/collectives/peer_wait.h"
#include "worker/collectives/process_groups.h"

namespace shardline {
namespace {

using Work = ProcessGroup::Work;

Buffer Zeros(Device& device, size_t bytes) {
  Buffer zeros = device.Allocate(bytes);
  device.Copy({{{nullptr, zeros.As<float>().data(), std::ssize(zeros.As<float>())}}});
  return zeros;
}

// The group runs each sum on a stream of its own, after what the current one has queued.
class BetweenGpus final : public Collectives {
 public:
  BetweenGpus(Job& job, Device& device, std::shared_ptr<ProcessGroup> group, Buffer buffer,
              std::unique_ptr<Collectives> on_host)
      : patience_(job.cluster().timeouts.heartbeat),
        device_(device),
        group_(std::move(group)),
        buffer_(std::move(buffer)),
        on_host_(std::move(on_host)) {}

  ~BetweenGpus() override {
    std::packaged_task<void()> abort([group = group_] { group->Abort(); });
    const std::future<void> done = abort.get_future();
    std::thread thread(std::move(abort));
    done.wait_until(After(patience_)) == std::future_status::ready ? thread.join()
                                                                   : thread.detach();
  }

  absl::StatusOr<std::vector<std::string>> AllGather(std::string_view value) override {
    return on_host_->AllGather(value);
  }
  const Buffer& buffer() const override { return buffer_; }
  bool overlaps() const override { return true; }
  bool sums_on_device() const override { return true; }

  void StartSum(size_t first, size_t count) override {
    running_.push_back(group_->AllReduce(ViewOf<float>(buffer_, first, count)));
  }

  absl::Status FinishSums() override {
    for (const Work& work : std::exchange(running_, {})) work({});
    return absl::OkStatus();
  }

  void SumOnDevice(double* values, size_t count) override {
    const View terms = values == nullptr
                           ? ViewOf<double>(Zeros(device_, count * sizeof(double)), 0, count)
                           : View::Of(std::span(values, count), nullptr);
    group_->AllReduce(terms)({});
  }

 private:
  const absl::Duration patience_;
  Device& device_;
  const std::shared_ptr<ProcessGroup> group_;
  const Buffer buffer_;
  const std::unique_ptr<Collectives> on_host_;
  std::vector<Work> running_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Collectives>> ConnectBetweenGpus(
    Job& job, const std::shared_ptr<ProcessGroups>& groups, const ProcessGroups::Member& self,
    Device& device, size_t bytes, std::unique_ptr<Collectives> on_host) {
  struct Connection {
    std::shared_ptr<ProcessGroup> group;
    std::vector<Work> first_sums;
  };
  const Buffer floats = Zeros(device, bytes);
  const Buffer one = Zeros(device, sizeof(float));
  RETURN_IF_ERROR(device.Wait());
  const auto made = std::make_shared<Connection>();
  RETURN_IF_ERROR(AwaitAside(job, [=] {
    made->group = groups->ConnectGpus(self);
    // NCCL blocks while it connects, which it does when a size first calls for an algorithm.
    for (size_t count = bytes / sizeof(float); count > 1; count /= 16)
      made->first_sums.push_back(made->group->AllReduce(ViewOf<float>(floats, 0, count)));
    made->first_sums.push_back(made->group->AllReduce(ViewOf<float>(one, 0, 1)));
  }));
  auto collectives =
      std::make_unique<BetweenGpus>(job, device, made->group, floats, std::move(on_host));
  for (const Work& work : made->first_sums) work({});
  RETURN_IF_ERROR(device.Wait());
  return collectives;
}

}  // namespace shardline
