#include "worker/torch/embedding_rows.h"

#include <c10/core/Event.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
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

// Beyond this many, the oldest is taken to be unwanted.
constexpr size_t kMaxPrefetched = 8;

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
    : bridge_(bridge), index_(index), table_(std::move(table)), sink_(std::make_shared<Sink>()) {}

absl::Status EmbeddingRows::Describe(const Tensor& ids, Request& request) const {
  const at::ScalarType type = ids.scalar_type();
  if ((type != at::kLong && type != at::kUInt64 && type != at::kInt) ||
      ids.layout() != at::kStrided) {
    return BadInput("embedding ", name(), ": expected ids of int64, got a ", ids.toString());
  }
  RETURN_IF_ERROR(CheckUsable(ids.device(), absl::StrCat("embedding ", name(), ": its input")));
  const Tensor host = ids.to(at::kCPU, type == at::kInt ? at::kLong : type).contiguous();
  const auto* first = static_cast<const uint64_t*>(host.const_data_ptr());
  request.ids.assign(first, first + host.numel());
  request.training = at::GradMode::is_enabled();
  std::vector<int64_t> shape = ids.sizes().vec();
  shape.push_back(table_.dim);
  request.rows = EmptyStaging(shape, ids.device());
  return absl::OkStatus();
}

void EmbeddingRows::Start(Request& request) {
  request.fetch.reset();
  std::vector<RowsView> wanted(index_ + 1);
  wanted.back() = {request.ids, Floats(request.rows)};
  request.fetch = bridge_.StartFetch(Bridge::Dense::kNone, wanted, request.training);
}

absl::Status EmbeddingRows::Prefetch(const Tensor& ids) {
  std::list<Request> added(1);
  RETURN_IF_ERROR(Describe(ids, added.front()));
  if (!in_step_ || bridge_.MayFetchEarly()) Start(added.front());
  if (prefetched_.size() == kMaxPrefetched) prefetched_.pop_front();
  prefetched_.splice(prefetched_.end(), added);
  return absl::OkStatus();
}

absl::StatusOr<Tensor> EmbeddingRows::Lookup(const Tensor& ids) {
  Request request;
  RETURN_IF_ERROR(Describe(ids, request));
  const auto found = std::ranges::find_if(prefetched_, [&](const Request& other) {
    return other.training == request.training && other.rows.sizes() == request.rows.sizes() &&
           other.ids == request.ids;
  });
  if (found != prefetched_.end()) {
    request.rows = found->rows;
    request.fetch = std::move(found->fetch);
    prefetched_.erase(found);
  }
  if (request.fetch == nullptr) Start(request);
  RETURN_IF_ERROR(bridge_.Finish(*request.fetch));
  Tensor rows = Upload(request.rows, ids.device());
  if (!request.training) return rows;

  in_step_ = true;
  return Track(std::move(request.ids), std::move(rows));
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

void EmbeddingRows::Renew(bool stale_will_do) {
  in_step_ = false;
  for (Request& request : prefetched_) {
    if (!stale_will_do || request.fetch == nullptr) Start(request);
  }
}

}  // namespace shardline
