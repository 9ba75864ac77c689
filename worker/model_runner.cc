#include "worker/model_runner.h"

#include <torch/nn/module.h>

#include <exception>
#include <future>
#include <utility>

#include "common/status.h"

namespace shardline {
namespace {

// `tensor` must be contiguous.
std::span<float> Floats(const at::Tensor& tensor) {
  return {tensor.data_ptr<float>(), static_cast<size_t>(tensor.numel())};
}

template <typename Body>
auto Catching(Body body) -> decltype(body()) {
  try {
    return body();
  } catch (const c10::Error& error) {
    return Failure(error.what_without_backtrace());
  } catch (const std::exception& error) {
    return Failure(error.what());
  }
}

}  // namespace

struct ModelRunner::Parameter {
  at::Tensor tensor;
  Table table;
};

// A batch, and the tensors that its weights arrive in.
struct ModelRunner::Inputs {
  ~Inputs() {
    if (arrival.valid()) arrival.wait();
  }

  std::unique_ptr<Model::Batch> batch;
  std::vector<at::Tensor> dense;
  std::vector<at::Tensor> rows;
  std::future<absl::Status> arrival;
};

ModelRunner::ModelRunner(Model& model, Client& client)
    : model_(model), client_(client), embeddings_(model.embeddings()) {}

ModelRunner::~ModelRunner() = default;

absl::StatusOr<std::unique_ptr<ModelRunner>> ModelRunner::Create(Model& model, Client& client,
                                                                 const Settings& settings) {
  std::unique_ptr<ModelRunner> runner(new ModelRunner(model, client));
  for (const auto& parameter : model.network().named_parameters()) {
    ASSIGN_OR_RETURN(const Table table, client.OpenTensor({.name = parameter.key(),
                                                           .shape = parameter->sizes().vec(),
                                                           .optimizer = settings.optimizer,
                                                           .weight_decay = settings.weight_decay,
                                                           .schedule = settings.schedule},
                                                          Floats(parameter->contiguous())));
    runner->parameters_.push_back({parameter.value(), table});
  }
  for (const Model::Embedding& embedding : runner->embeddings_) {
    ASSIGN_OR_RETURN(runner->embedding_tables_.emplace_back(),
                     client.OpenTable({.name = embedding.name,
                                       .dim = embedding.dim,
                                       .optimizer = settings.optimizer,
                                       .weight_decay = settings.weight_decay,
                                       .schedule = settings.schedule,
                                       .init_range = embedding.init_range,
                                       .seed = settings.seed}));
  }
  return runner;
}

absl::StatusOr<std::unique_ptr<ModelRunner::Inputs>> ModelRunner::Request(BatchLoader& loader,
                                                                          bool with_dense) {
  auto inputs = std::make_unique<Inputs>();
  ASSIGN_OR_RETURN(inputs->batch, loader.Next());
  if (inputs->batch == nullptr) return nullptr;
  std::vector<Rows<float>> reads;
  if (with_dense) {
    for (const auto& [tensor, table] : parameters_) {
      reads.push_back({table, {}, Floats(inputs->dense.emplace_back(at::empty(tensor.sizes())))});
    }
  }
  for (size_t i = 0; i < embeddings_.size(); ++i) {
    const std::vector<uint64_t>& ids = inputs->batch->embedding_ids.at(i);
    inputs->rows.push_back(at::empty({std::ssize(ids), embeddings_[i].dim}));
    reads.push_back({embedding_tables_[i], ids, Floats(inputs->rows.back())});
  }
  inputs->arrival = client_.PullAsync(reads);
  return inputs;
}

absl::Status ModelRunner::Receive(Inputs& inputs) {
  RETURN_IF_ERROR(inputs.arrival.get());
  for (size_t i = 0; i < inputs.dense.size(); ++i) parameters_[i].tensor.set_data(inputs.dense[i]);
  return absl::OkStatus();
}

absl::StatusOr<ModelRunner::StepResult> ModelRunner::Step(Inputs& inputs) {
  RETURN_IF_ERROR(Receive(inputs));
  for (at::Tensor& rows : inputs.rows) rows.requires_grad_();
  model_.network().zero_grad();
  const at::Tensor loss = model_.Loss(*inputs.batch, inputs.rows);
  loss.backward();

  // Autograd lays a gradient out like its tensor, and these are all contiguous.
  std::vector<Rows<const float>> gradients;
  for (const auto& [tensor, table] : parameters_) {
    if (tensor.grad().defined()) gradients.push_back({table, {}, Floats(tensor.grad())});
  }
  for (size_t i = 0; i < embeddings_.size(); ++i) {
    const at::Tensor& gradient = inputs.rows[i].grad();
    if (!gradient.defined()) continue;
    gradients.push_back({embedding_tables_[i], inputs.batch->embedding_ids[i], Floats(gradient)});
  }
  const absl::Status pushed = client_.PushAsync(gradients);
  const bool skipped = absl::IsOutOfRange(pushed);
  // A skipped step still counts as one, because the count is the position in the data.
  RETURN_IF_ERROR(skipped ? client_.PushAsync({}) : pushed);
  return StepResult{loss.item<double>(), skipped};
}

absl::Status ModelRunner::Train(BatchLoader& loader, int64_t overlap_after,
                                absl::FunctionRef<absl::Status(const StepResult&)> after_step) {
  return Catching([&]() -> absl::Status {
    model_.network().train();
    ASSIGN_OR_RETURN(std::unique_ptr<Inputs> next, Request(loader, true));
    while (const std::unique_ptr<Inputs> current = std::exchange(next, nullptr)) {
      const bool overlap = overlap_after >= 0 && client_.step() >= overlap_after;
      if (overlap) {
        ASSIGN_OR_RETURN(next, Request(loader, true));
      }
      ASSIGN_OR_RETURN(const StepResult result, Step(*current));
      RETURN_IF_ERROR(after_step(result));
      if (!overlap) {
        ASSIGN_OR_RETURN(next, Request(loader, true));
      }
    }
    return client_.Flush();
  });
}

absl::StatusOr<std::vector<double>> ModelRunner::Tally(BatchLoader& loader) {
  return Catching([&]() -> absl::StatusOr<std::vector<double>> {
    const at::NoGradGuard no_grad;
    model_.network().eval();
    std::vector<double> totals;
    ASSIGN_OR_RETURN(std::unique_ptr<Inputs> next, Request(loader, true));
    while (const std::unique_ptr<Inputs> current = std::exchange(next, nullptr)) {
      ASSIGN_OR_RETURN(next, Request(loader, false));
      RETURN_IF_ERROR(Receive(*current));
      AddTally(model_.Tally(*current->batch, current->rows), totals);
    }
    return totals;
  });
}

void AddTally(std::span<const double> counts, std::vector<double>& totals) {
  if (totals.size() < counts.size()) totals.resize(counts.size());
  for (size_t i = 0; i < counts.size(); ++i) totals[i] += counts[i];
}

}  // namespace shardline
