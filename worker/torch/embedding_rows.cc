#include "worker/torch/embedding_rows.h"

#include <c10/core/Event.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "common/mutex.h"
#include "common/status.h"
#include "ops/torch/kernels.h"
#include "worker/torch/torch_device.h"
#include "worker/torch/transfer.h"

namespace shardline {

using at::Tensor;

// Thread-safe, as each GPU's backward pass has a thread of its own.
class EmbeddingRows::Sink {
 public:
  explicit Sink(const std::vector<Model::Embedding>& tables) : gradients_(tables.size()) {
    for (const Model::Embedding& table : tables) dims_.push_back(table.dim);
  }

  // `values` has the rows of all parts, one after another.
  void Add(std::span<const RowsView> parts, const Tensor& values) {
    MutexLock lock(mutex_);
    auto& [host, sizes, arrival] = downloads_.emplace_back(StartDownload(values));
    for (const auto& [embedding, ids, unused] : parts) {
      gradients_[embedding].ids.insert(gradients_[embedding].ids.end(), ids.begin(), ids.end());
      sizes.emplace_back(embedding, ids.size() * dims_[embedding]);
    }
    if (values.is_cpu()) return Receive();
    const c10::DeviceType gpu = values.device().type();
    arrival.emplace(gpu).record(c10::impl::VirtualGuardImpl(gpu).getStream(values.device()));
  }

  std::vector<OwnedRows> Take() {
    MutexLock lock(mutex_);
    Receive();
    return std::exchange(gradients_, std::vector<OwnedRows>(dims_.size()));
  }

 private:
  void Receive() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (const auto& [host, sizes, arrival] : std::exchange(downloads_, {})) {
      // The step has waited already, unless these rows are on another device than the model.
      if (arrival) arrival->synchronize();
      const float* next = Floats(host).data();
      for (const auto& [embedding, floats] : sizes) {
        std::vector<float>& values = gradients_[embedding].values;
        values.insert(values.end(), next, next + floats);
        next += floats;
      }
    }
  }

  struct Download {
    Tensor host;
    // The embedding of each part, and its floats.
    std::vector<std::pair<size_t, size_t>> sizes;
    std::optional<c10::Event> arrival;
  };

  std::vector<size_t> dims_;
  Mutex mutex_;
  std::vector<OwnedRows> gradients_ ABSL_GUARDED_BY(mutex_);
  // The values of their last ids.
  std::vector<Download> downloads_ ABSL_GUARDED_BY(mutex_);
};

namespace {

using ops::ViewOf;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using Input = EmbeddingRows::Input;

constexpr const char* kName = "embedding";

struct Looked : torch::CustomClassHolder {
  Tensor rows;
  std::function<void(const Tensor& gradient)> collect;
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
    static_cast<const Looked&>(*capsule).collect(gradients[0].detach());
    return {Tensor(), Tensor()};
  }
};

Tensor Collecting(Tensor rows, std::function<void(const Tensor&)> collect) {
  const auto looked = c10::make_intrusive<Looked>();
  const Tensor anchor = rows.new_empty({0}).requires_grad_();
  looked->rows = std::move(rows);
  looked->collect = std::move(collect);
  return Collect::apply(anchor, looked);
}

absl::StatusOr<Feature> Describe(const Input& input) {
  const auto& [embedding, pooling, ids, offsets, weights] = input;
  const at::ScalarType type = ids.scalar_type();
  if ((type != at::kLong && type != at::kUInt64 && type != at::kInt) ||
      ids.layout() != at::kStrided) {
    return BadInput("expected ids of int64, got a ", ids.toString());
  }
  RETURN_IF_ERROR(CheckUsable(ids.device(), "its input"));
  Feature feature{
      .ids = ids.numel(), .bags = ids.numel(), .pooling = pooling, .weighted = weights.defined()};
  if (weights.defined() && (pooling != Pooling::kSum || weights.sizes() != ids.sizes() ||
                            weights.scalar_type() != at::kFloat || weights.requires_grad())) {
    return BadInput(
        "weights are for a sum, and must be float32 of the ids' shape that need no gradient");
  }
  if (pooling == Pooling::kNone) {
    if (offsets.defined()) return BadInput("only an EmbeddingBag takes offsets");
  } else if (ids.dim() == 2 && !offsets.defined()) {
    feature.bags = ids.size(0);
  } else if (ids.dim() == 1 && offsets.defined() && offsets.dim() == 1 &&
             at::isIntegralType(offsets.scalar_type(), /*includeBool=*/false)) {
    feature.bags = feature.offsets = offsets.numel();
  } else {
    return BadInput("expected a matrix of ids, or a vector of ids and one of integer offsets");
  }
  return feature;
}

// A vector of its own with that member of all inputs, or undefined if none has it.
Tensor Join(std::span<const Input> inputs, Tensor Input::* member, at::ScalarType type) {
  std::vector<Tensor> parts;
  for (const Input& input : inputs) {
    const Tensor& part = input.*member;
    if (!part.defined()) continue;
    parts.push_back((part.scalar_type() == at::kUInt64 ? part.view(type) : part).reshape(-1));
  }
  return parts.empty() ? Tensor() : at::cat(parts).to(type);
}

// A lookup whose distinct ids have been found.
struct Planned {
  static absl::StatusOr<Planned> Of(std::span<const Input> inputs,
                                    const std::vector<Model::Embedding>& tables) {
    std::vector<Feature> features;
    std::vector<int64_t> embeddings;
    std::vector<int64_t> dims;
    for (const Input& input : inputs) {
      const Model::Embedding& table = tables[input.embedding];
      const absl::StatusOr<Feature> feature = Describe(input);
      RETURN_IF_ERROR(WithContext(feature.status(), "embedding " + table.name));
      const auto number = static_cast<int64_t>(input.embedding);
      features.emplace_back(*feature).table =
          std::ranges::find(embeddings, number) - embeddings.begin();
      if (features.back().table < std::ssize(embeddings)) continue;
      embeddings.push_back(number);
      dims.push_back(table.dim);
    }
    const bool side_by_side =
        std::ranges::count(features, features[0].bags, &Feature::bags) == std::ssize(features);
    Planned made{Lookup(std::move(features), dims, {.side_by_side = side_by_side}), side_by_side,
                 std::move(embeddings), Join(inputs, &Input::offsets, at::kLong),
                 Join(inputs, &Input::weights, at::kFloat)};
    RETURN_IF_ERROR(WithContext(made.FindDistinct(Join(inputs, &Input::ids, at::kLong)), kName));
    return made;
  }

  absl::Status FindDistinct(const Tensor& ids) {
    const ops::OnDevice kernels(
        kName, {ids, offsets.defined() ? offsets : ids, weights.defined() ? weights : ids});
    plan = ids.new_empty({lookup.plan_size(!ids.is_cpu())});
    distinct = ids.new_empty({lookup.distinct_size()});
    RETURN_IF_ERROR(kernels->FindDistinct(lookup, arrays(), ViewOf(ids), ViewOf(distinct)));
    distinct = distinct.cpu();
    lookup.NoteRows(distinct.data_ptr<int64_t>());
    return absl::OkStatus();
  }

  LookupArrays arrays() const {
    return {ViewOf(offsets).As<int64_t>(), ViewOf(weights).As<float>(), ViewOf(plan).As<int64_t>()};
  }
  std::vector<RowsView> Parts(float* rows) const {
    return RowsOf(lookup, embeddings, distinct.data_ptr<int64_t>(), rows);
  }

  // The part of `output` for each input.
  std::vector<Tensor> Split(const Tensor& output, std::span<const Input> inputs) const {
    std::vector<int64_t> sizes;
    sizes.reserve(inputs.size());
    for (const Feature& each : lookup.features)
      sizes.push_back(lookup.tables[each.table].dim * (side_by_side ? 1 : each.bags));
    const Feature& first = lookup.features[0];
    const Tensor whole = side_by_side ? output.view({first.bags, first.stride}) : output;
    std::vector<Tensor> parts =
        inputs.size() == 1 ? std::vector{whole} : whole.split_with_sizes(sizes, -1);
    for (size_t i = 0; i < parts.size(); ++i) {
      const Feature& feature = lookup.features[i];
      std::vector<int64_t> shape = feature.pooling == Pooling::kNone ? inputs[i].ids.sizes().vec()
                                                                     : std::vector{feature.bags};
      shape.push_back(lookup.tables[feature.table].dim);
      if (parts[i].sizes() != shape) parts[i] = parts[i].view(shape);
    }
    return parts;
  }

  Lookup lookup;
  bool side_by_side;
  // By table of the lookup.
  std::vector<int64_t> embeddings;
  Tensor offsets;
  Tensor weights;
  Tensor plan;
  // On the host.
  Tensor distinct;
};

}  // namespace

EmbeddingRows::EmbeddingRows(Bridge& bridge)
    : tables_(bridge.view().layout().embeddings),
      lookups_(bridge),
      sink_(std::make_shared<Sink>(tables_)) {}

absl::Status EmbeddingRows::Prefetch(std::span<const Input> inputs) {
  ASSIGN_OR_RETURN(const Planned planned, Planned::Of(inputs, tables_));
  lookups_.Prefetch(planned.Parts(nullptr), at::GradMode::is_enabled());
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> EmbeddingRows::LookUp(std::span<const Input> inputs) {
  ASSIGN_OR_RETURN(const Planned planned, Planned::Of(inputs, tables_));
  const bool training = at::GradMode::is_enabled();
  const Tensor staging = EmptyStaging({planned.lookup.row_floats()}, planned.plan.device());
  RETURN_IF_ERROR(lookups_.Fetch(planned.Parts(Floats(staging).data()), training));
  const Tensor rows = Upload(staging, planned.plan.device());
  const Tensor output = rows.new_empty({planned.lookup.values});
  ops::OnDevice(kName, rows)->Pool(planned.lookup, planned.arrays(), ViewOf(rows), ViewOf(output));
  if (!training) return planned.Split(output, inputs);

  const auto collect = [planned, sink = sink_](const Tensor& gradient) {
    const Tensor sums = gradient.new_empty({planned.lookup.row_floats()});
    ops::OnDevice(kName, gradient)
        ->SumGradients(planned.lookup, planned.arrays(), ViewOf(gradient.contiguous()),
                       ViewOf(sums));
    sink->Add(planned.Parts(nullptr), sums);
  };
  return planned.Split(Collecting(output, collect), inputs);
}

Tensor EmbeddingRows::Track(size_t embedding, std::vector<uint64_t> ids, Tensor rows) {
  return Collecting(std::move(rows),
                    [embedding, ids = std::move(ids), sink = sink_](const Tensor& gradient) {
                      sink->Add(std::array{RowsView{embedding, ids}}, gradient);
                    });
}

std::vector<OwnedRows> EmbeddingRows::TakeGradients() { return sink_->Take(); }

}  // namespace shardline
