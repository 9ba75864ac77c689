#include "worker/torch/embedding_rows.h"

#include <c10/core/Event.h>
#include <torch/csrc/autograd/custom_function.h>

#include <utility>

#include "common/mutex.h"
#include "common/status.h"
#include "worker/torch/torch_device.h"
#include "worker/torch/transfer.h"

namespace shardline {

using at::Tensor;

// Thread-safe, as each GPU's backward pass has a thread of its own.
class EmbeddingRows::Sink {
 public:
  void Add(std::span<const uint64_t> ids, const Tensor& values) {
    MutexLock lock(mutex_);
    gradient_.ids.insert(gradient_.ids.end(), ids.begin(), ids.end());
    auto& [host, arrival] = downloads_.emplace_back(StartDownload(values));
    if (values.is_cpu()) return Receive();
    const c10::DeviceType gpu = values.device().type();
    arrival.emplace(gpu).record(c10::impl::VirtualGuardImpl(gpu).getStream(values.device()));
  }

  OwnedRows Take() {
    MutexLock lock(mutex_);
    Receive();
    return std::exchange(gradient_, {});
  }

 private:
  void Receive() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (const auto& [host, arrival] : std::exchange(downloads_, {})) {
      // The step has waited already, unless these rows are on another device than the model.
      if (arrival) arrival->synchronize();
      gradient_.values.insert(gradient_.values.end(), Floats(host).begin(), Floats(host).end());
    }
  }

  struct Download {
    Tensor host;
    std::optional<c10::Event> arrival;
  };

  Mutex mutex_;
  OwnedRows gradient_ ABSL_GUARDED_BY(mutex_);
  // The values of its last ids.
  std::vector<Download> downloads_ ABSL_GUARDED_BY(mutex_);
};

namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Looked : torch::CustomClassHolder {
  Tensor rows;
  std::vector<uint64_t> ids;
  std::shared_ptr<EmbeddingRows::Sink> sink;
};

// The rows are the output of this rather than a leaf, so that they may be changed in place, and a
// pass that never runs backward leaves nothing behind. `anchor` is there to require a gradient.
struct Collect : torch::autograd::Function<Collect> {
  static Tensor forward(AutogradContext* context, const Tensor& /*anchor*/,
                        const c10::intrusive_ptr<Looked>& looked) {
    context->saved_data["looked"] = c10::IValue::make_capsule(looked);
    return std::move(looked->rows);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto capsule = context->saved_data["looked"].toCapsule();
    const auto& looked = static_cast<const Looked&>(*capsule);
    looked.sink->Add(looked.ids, gradients[0].detach());
    return {Tensor(), Tensor()};
  }
};

}  // namespace

EmbeddingRows::EmbeddingRows(Bridge& bridge, size_t index, Model::Embedding table)
    : lookups_(bridge, index), table_(std::move(table)), sink_(std::make_shared<Sink>()) {}

absl::StatusOr<std::vector<uint64_t>> EmbeddingRows::OnHost(const Tensor& ids) const {
  const at::ScalarType type = ids.scalar_type();
  if ((type != at::kLong && type != at::kUInt64 && type != at::kInt) ||
      ids.layout() != at::kStrided) {
    return BadInput("embedding ", name(), ": expected ids of int64, got a ", ids.toString());
  }
  RETURN_IF_ERROR(CheckUsable(ids.device(), absl::StrCat("embedding ", name(), ": its input")));
  const Tensor host = ids.to(at::kCPU, type == at::kInt ? at::kLong : type).contiguous();
  const auto* first = static_cast<const uint64_t*>(host.const_data_ptr());
  return std::vector(first, first + host.numel());
}

absl::Status EmbeddingRows::Prefetch(const Tensor& ids) {
  ASSIGN_OR_RETURN(const std::vector<uint64_t> on_host, OnHost(ids));
  lookups_.Prefetch(on_host, at::GradMode::is_enabled());
  return absl::OkStatus();
}

absl::StatusOr<Tensor> EmbeddingRows::Lookup(const Tensor& ids) {
  ASSIGN_OR_RETURN(std::vector<uint64_t> on_host, OnHost(ids));
  const bool training = at::GradMode::is_enabled();
  std::vector<int64_t> shape = ids.sizes().vec();
  shape.push_back(table_.dim);
  const Tensor staging = EmptyStaging(shape, ids.device());
  RETURN_IF_ERROR(lookups_.Lookup(on_host, training, Floats(staging)));
  Tensor rows = Upload(staging, ids.device());
  return training ? Track(std::move(on_host), std::move(rows)) : rows;
}

Tensor EmbeddingRows::Track(std::vector<uint64_t> ids, Tensor rows) {
  const auto looked = c10::make_intrusive<Looked>();
  const Tensor anchor = rows.new_empty({0}).requires_grad_();
  looked->rows = std::move(rows);
  looked->ids = std::move(ids);
  looked->sink = sink_;
  return Collect::apply(anchor, looked);
}

OwnedRows EmbeddingRows::TakeGradient() { return sink_->Take(); }

}  // namespace shardline
