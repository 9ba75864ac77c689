#include <cstring>
#include <utility>

#include "common/status.h"
#include "worker/collectives/collectives.h"

namespace shardline {
namespace {

class Staged final : public Collectives {
 public:
  Staged(Device& device, std::unique_ptr<Collectives> on_host)
      : device_(device),
        on_host_(std::move(on_host)),
        buffer_(device.Allocate(on_host_->buffer().size())) {}

  absl::StatusOr<std::vector<std::string>> AllGather(std::string_view value) override {
    return on_host_->AllGather(value);
  }
  const Buffer& buffer() const override { return buffer_; }

  void StartSum(size_t first, size_t count) override {
    if (ranges_.empty()) pinned_ = device_.ToHost(buffer_);
    ranges_.emplace_back(first, count);
  }

  absl::Status FinishSums() override {
    if (ranges_.empty()) return on_host_->FinishSums();
    std::memcpy(on_host_->buffer().data(), pinned_.data(), pinned_.size());
    for (const auto& [first, count] : std::exchange(ranges_, {})) on_host_->StartSum(first, count);
    RETURN_IF_ERROR(on_host_->FinishSums());
    std::memcpy(pinned_.data(), on_host_->buffer().data(), pinned_.size());
    const Buffer sums = device_.ToDevice(pinned_);
    device_.Copy(
        {{{sums.As<float>().data(), buffer_.As<float>().data(), std::ssize(sums.As<float>())}}});
    return absl::OkStatus();
  }

 private:
  Device& device_;
  const std::unique_ptr<Collectives> on_host_;
  const Buffer buffer_;
  Buffer pinned_;
  std::vector<std::pair<size_t, size_t>> ranges_;
};

}  // namespace

std::unique_ptr<Collectives> ThroughHost(Device& device, std::unique_ptr<Collectives> on_host) {
  return std::make_unique<Staged>(device, std::move(on_host));
}

}  // namespace shardline
