// Stands in for NCCL. Sums pass through the store, where a lost peer leaves the others waiting.

#include <utility>
#include <vector>

#include "tests/simulated_gpu/memory.h"
#include "tests/simulated_gpu/streams.h"
#include "worker/torch/c10d.h"

namespace shardline::simulated_gpu {
namespace {

using Store = c10::intrusive_ptr<c10d::Store>;

class Queued : public c10d::Work {
 public:
  bool wait(std::chrono::milliseconds) override {
    Follow(CurrentStream(), end_);
    return true;
  }

 private:
  const Mark end_ = MarkOf(kCollectiveStream);
};

class ThroughStore : public c10d::Backend {
 public:
  ThroughStore(Store store, int rank, int size) : Backend(rank, size), store_(std::move(store)) {}

  c10::intrusive_ptr<c10d::Work> allreduce(std::vector<at::Tensor>& tensors,
                                           const c10d::AllreduceOptions&) override {
    TORCH_CHECK(tensors[0].device().type() == kType, "NCCL takes only a GPU's tensors");
    BeginWork();
    const at::Tensor values = HostView(tensors[0]);
    // The store limits the size of a value.
    for (const at::Tensor& piece : values.split(1 << 19)) Start(piece, tensors[0]);
    return c10::make_intrusive<Queued>();
  }

 private:
  // Until the sum is done the values are garbage.
  void Start(const at::Tensor& values, const at::Tensor& owner) {
    std::vector<std::string> keys(size_);
    for (int rank = 0; rank < size_; ++rank) keys[rank] = c10::str(round_, "/", rank);
    ++round_;
    const auto* bytes = static_cast<const uint8_t*>(values.data_ptr());
    store_->set(keys[rank_], std::vector(bytes, bytes + values.nbytes()));
    values.fill_(NAN);
    Follow(kCollectiveStream, MarkOf(CurrentStream()));
    Queue(kCollectiveStream, [store = store_, keys, values, owner](bool block) {
      if (!block && !store->check(keys)) return false;
      values.zero_();
      for (const std::string& key : keys) {
        std::vector<uint8_t> term = store->get(key);
        TORCH_CHECK(term.size() == values.nbytes(), "the trainers' sums are in different orders");
        values.add_(at::from_blob(term.data(), values.sizes(), values.scalar_type()));
      }
      return true;
    });
  }

  Store store_;
  int round_ = 0;
};

constexpr GpuBackend kBackend{[](c10::Device gpu) { return gpu.str(); },
                              [](const Store& store, int rank, int size, c10::Device,
                                 std::chrono::milliseconds) -> c10::intrusive_ptr<c10d::Backend> {
                                return c10::make_intrusive<ThroughStore>(store, rank, size);
                              }};

}  // namespace
}  // namespace shardline::simulated_gpu

const shardline::GpuBackend* shardline::LinkedGpuBackend() { return &simulated_gpu::kBackend; }
