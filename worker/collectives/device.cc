#include "worker/collectives/device.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "common/buffer_pool.h"
#include "common/huge_pages.h"
#include "rpc/routing.h"

namespace shardline {
namespace {

// Whole slices, so that the state of a piece is contiguous. Checksums depend on it.
constexpr int64_t kPieceFloats = 16 * TensorSlices::kMaxWidth;

template <typename Float>
Float* Advanced(Float* floats, int64_t count) {
  return floats == nullptr ? nullptr : floats + count;
}

class Host final : public Device {
 public:
  explicit Host(const Kernels& kernels) : kernels_(kernels) {}

  bool is_host() const override { return true; }
  Buffer Allocate(size_t bytes) override {
    if (bytes < kHugePageBytes) return bytes == 0 ? Buffer() : Buffer(bytes);
    Buffer large = pool_.Lend(bytes);
    AskForHugePages(large.data(), bytes);
    return large;
  }
  Buffer AllocateHost(size_t bytes) override { return Allocate(bytes); }
  Buffer ToHost(const Buffer& on_device) override { return on_device; }
  Buffer ToDevice(const Buffer& on_host) override { return on_host; }
  absl::Status Wait() override { return absl::OkStatus(); }

 private:
  void Launch(std::span<const CopyTask> pieces, Summary* summaries) override {
    kernels_.Copy(pieces, summaries);
  }
  void Launch(std::span<const UpdateTask> pieces) override { kernels_.Update(pieces); }

  const Kernels& kernels_;
  BufferPool pool_;
};

}  // namespace

std::unique_ptr<Device> MakeHostDevice(const Kernels& kernels) {
  return std::make_unique<Host>(kernels);
}

Summary Summaries::operator[](size_t task) const {
  Summary whole{};
  for (const Summary& piece :
       pieces_.As<Summary>().subspan(starts_[task], starts_[task + 1] - starts_[task])) {
    whole.checksum *= 0x9e3779b1;
    whole.Add(piece);
  }
  return whole;
}

bool HasFiniteSum(const Summary& summary, size_t count) {
  return double{std::bit_cast<float>(summary.largest_bits)} * count <=
         std::numeric_limits<float>::max();
}

template <typename Task>
Buffer Device::Send(const std::vector<Task>& pieces) {
  const Buffer on_host = AllocateHost(pieces.size() * sizeof(Task));
  std::ranges::copy(pieces, on_host.As<Task>().begin());
  return ToDevice(on_host);
}

Summaries Device::Copy(std::span<const CopyTask> tasks) {
  Summaries summaries;
  std::vector<CopyTask> pieces;
  for (const auto& [from, to, size, factor] : tasks) {
    for (int64_t i = 0; i < size; i += kPieceFloats) {
      pieces.push_back(
          {Advanced(from, i), Advanced(to, i), std::min(kPieceFloats, size - i), factor});
    }
    summaries.starts_.push_back(pieces.size());
  }
  if (pieces.empty()) return summaries;
  const Buffer found = Allocate(pieces.size() * sizeof(Summary));
  Launch(Send(pieces).As<CopyTask>(), found.As<Summary>().data());
  summaries.pieces_ = ToHost(found);
  return summaries;
}

void Device::Update(std::span<const UpdateTask> tasks) {
  std::vector<UpdateTask> pieces;
  for (const auto& [weights, state, gradient, size, width, c] : tasks) {
    for (int64_t i = 0; i < size; i += kPieceFloats) {
      pieces.push_back({weights + i, state + i * SlotsOf(c.rule), gradient + i,
                        std::min(kPieceFloats, size - i), width, c});
    }
  }
  if (!pieces.empty()) Launch(Send(pieces).As<UpdateTask>());
}

}  // namespace shardline
