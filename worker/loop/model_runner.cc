#include "worker/loop/model_runner.h"

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <torch/nn/module.h>

#include <future>
#include <optional>
#include <utility>

#include "common/random.h"
#include "worker/strategies/lockstep.h"
#include "worker/torch/batch_norm.h"
#include "worker/torch/catching.h"
#include "worker/torch/transfer.h"

namespace shardline {
namespace {

using at::Tensor;

// Runs `forward`, with matrix products and convolutions in bfloat16 if asked.
template <typename Forward>
auto Autocast(c10::DeviceType device, bool bf16, Forward forward) {
  const bool enabled = at::autocast::is_autocast_enabled(device);
  const at::ScalarType type = at::autocast::get_autocast_dtype(device);
  at::autocast::set_autocast_enabled(device, bf16);
  at::autocast::set_autocast_dtype(device, at::kBFloat16);
  const absl::Cleanup restore = [=] {
    at::autocast::set_autocast_enabled(device, enabled);
    at::autocast::set_autocast_dtype(device, type);
    // It holds the casts of this step's weights.
    at::autocast::clear_cache();
  };
  return forward();
}

std::vector<std::shared_ptr<BatchNorm>> FindBatchNorms(const torch::nn::Module& network) {
  std::vector<std::shared_ptr<BatchNorm>> found;
  for (const auto& module : network.modules(/*include_self=*/false)) {
    if (auto norm = std::dynamic_pointer_cast<BatchNorm>(module)) found.push_back(std::move(norm));
  }
  return found;
}

}  // namespace

struct ModelRunner::Weight {
  Tensor tensor;
  std::optional<unsigned> hook;
};

struct ModelRunner::Inputs {
  // The part of `rows` that one batch asked for.
  std::vector<Tensor> RowsOf(size_t batch) const {
    if (step.batches.size() == 1) return rows;
    std::vector<Tensor> own;
    own.reserve(rows.size());
    for (size_t i = 0; i < rows.size(); ++i)
      own.push_back(rows[i].slice(0, starts[i][batch], starts[i][batch + 1]));
    return own;
  }

  // Makes the tensors of `dense`, unless there is nothing to compute.
  std::vector<std::span<float>> RoomForDense(const WeightLayout& layout, at::Device device) {
    std::vector<std::span<float>> room;
    if (step.batches.empty()) return room;
    for (const WeightLayout::Dense& each : layout.dense)
      room.push_back(Floats(dense.emplace_back(EmptyStaging(each.shape, device))));
    return room;
  }

  StepBatches step;
  std::vector<Tensor> dense;
  // For each embedding, the ids and rows of all batches, and where each batch's start.
  std::vector<std::vector<uint64_t>> ids;
  std::vector<Tensor> rows;
  std::vector<std::vector<int64_t>> starts;
  std::vector<std::future<absl::Status>> arrivals;
};

void ModelRunner::DeleteInputs::operator()(Inputs* inputs) const {
  for (const auto& arrival : inputs->arrivals) {
    if (arrival.valid()) arrival.wait();
  }
  delete inputs;
}

ModelRunner::ModelRunner(Model& model, Job& job, bool bf16)
    : model_(model),
      job_(job),
      device_(DeviceOf(model.network())),
      bf16_(bf16),
      layout_{.embeddings = model.embeddings()} {}

ModelRunner::~ModelRunner() {
  for (const auto& [tensor, hook] : weights_) {
    if (hook) tensor.remove_hook(*hook);
  }
  for (const auto& norm : FindBatchNorms(model_.network())) norm->Synchronize(nullptr);
}

absl::StatusOr<std::unique_ptr<ModelRunner>> ModelRunner::Create(Model& model, Job& job,
                                                                 bool bf16) {
  std::unique_ptr<ModelRunner> runner(new ModelRunner(model, job, bf16));
  const auto add = [&](const std::string& name, const Tensor& tensor, bool statistic) {
    runner->layout_.dense.push_back({name, tensor.sizes().vec(), tensor.numel(), statistic});
    runner->weights_.push_back({tensor});
  };
  for (const auto& parameter : model.network().named_parameters()) {
    if (parameter->scalar_type() != at::kFloat)
      return BadInput("parameter ", parameter.key(), " is not float32");
    add(parameter.key(), parameter.value(), false);
  }
  for (const auto& buffer : model.network().named_buffers()) {
    if (buffer->scalar_type() == at::kFloat) add(buffer.key(), buffer.value(), true);
  }
  return runner;
}

absl::Status ModelRunner::Distribute(StrategyOptions options, bool sync_batch_norm) {
  if (!device_.is_cpu()) options.gpu = static_cast<unsigned char>(device_.index());
  ASSIGN_OR_RETURN(
      strategy_, Catching([&] {
        WeightValues initial;
        std::vector<Tensor> on_host;
        for (const Weight& weight : weights_) {
          weight.tensor.set_data(weight.tensor.detach().contiguous());
          initial.dense.push_back(Floats(on_host.emplace_back(weight.tensor.detach().cpu())));
        }
        return Strategy::Create(job_, layout_, initial, options);
      }));
  // A GPU would have to be waited for at each gradient.
  if (strategy_->takes_early_gradients() && device_.is_cpu()) OfferGradientsEarly();
  if (sync_batch_norm && job_.client().trainers() > 1) {
    for (const auto& norm : FindBatchNorms(model_.network())) {
      norm->Synchronize([this](std::span<double> values) { return SumWithinStep(job_, values); });
    }
  }
  return absl::OkStatus();
}

void ModelRunner::OfferGradientsEarly() {
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (!weights_[i].tensor.requires_grad()) continue;
    // A hook sees one pass's gradient before it is added to those of the passes before.
    weights_[i].hook = weights_[i].tensor.register_hook([this, i](const Tensor& gradient) {
      if (!in_last_pass_ || !gradient.defined()) return;
      const Tensor& earlier = weights_[i].tensor.grad();
      strategy_->OfferGradient(
          i, Floats((earlier.defined() ? earlier + gradient : gradient).contiguous()));
    });
  }
}

ModelRunner::PendingInputs ModelRunner::Request(StepBatches step, Purpose purpose) {
  PendingInputs inputs(new Inputs{.step = std::move(step)});
  WeightValues wanted;
  if (purpose == Purpose::kTraining || purpose == Purpose::kEvaluation)
    wanted.dense = inputs->RoomForDense(layout_, device_);
  for (size_t i = 0; i < layout_.embeddings.size(); ++i) {
    std::vector<uint64_t>& ids = inputs->ids.emplace_back();
    std::vector<int64_t>& starts = inputs->starts.emplace_back(1, 0);
    for (const auto& batch : inputs->step.batches) {
      const std::vector<uint64_t>& own = batch->embedding_ids.at(i);
      ids.insert(ids.end(), own.begin(), own.end());
      starts.push_back(std::ssize(ids));
    }
    inputs->rows.push_back(EmptyStaging({std::ssize(ids), layout_.embeddings[i].dim}, device_));
    wanted.rows.push_back({ids, Floats(inputs->rows.back())});
  }
  const bool training = purpose == Purpose::kTraining || purpose == Purpose::kLaterTraining;
  inputs->arrivals.push_back(training ? strategy_->FetchForStep(wanted) : strategy_->Fetch(wanted));
  return inputs;
}

void ModelRunner::RequestDense(Inputs& inputs) {
  inputs.arrivals.push_back(
      strategy_->FetchForStep({.dense = inputs.RoomForDense(layout_, device_)}));
}

absl::Status ModelRunner::Receive(Inputs& inputs) {
  {
    const auto waiting = job_.network().Run();
    for (auto& arrival : inputs.arrivals) RETURN_IF_ERROR(arrival.get());
  }
  for (size_t i = 0; i < inputs.dense.size(); ++i)
    weights_[i].tensor.set_data(Upload(inputs.dense[i], device_));
  for (Tensor& rows : inputs.rows) rows = Upload(rows, device_);
  // Dropout and the like then depend on the step alone, and not on where a run was resumed.
  at::Generator generator = at::globalContext().defaultGenerator(device_);
  generator.set_current_seed(inputs.step.key);
  return absl::OkStatus();
}

StepTotals ModelRunner::RunPasses(Inputs& inputs) {
  model_.network().train();
  model_.network().zero_grad();
  for (Tensor& rows : inputs.rows) rows.requires_grad_();
  StepTotals totals;
  const auto& [batches, sizes, key] = inputs.step;
  for (size_t i = 0; i < batches.size(); ++i) {
    const double weight = batches[i]->weight.value_or(sizes[i]);
    const Tensor loss = Autocast(device_.type(), bf16_, [&] {
                          return model_.Loss(*batches[i], inputs.RowsOf(i));
                        }).to(at::kFloat);
    in_last_pass_ = i + 1 == batches.size();
    loss.backward(at::full_like(loss, weight));
    totals.samples += sizes[i];
    totals.weight += weight;
    if (weight > 0) totals.loss_sum += weight * loss.item<double>();
  }
  return totals;
}

absl::StatusOr<StepTotals> ModelRunner::Train(Inputs& inputs, bool stop) {
  return Catching([&]() -> absl::StatusOr<StepTotals> {
    RETURN_IF_ERROR(Receive(inputs));
    StepTotals own = RunPasses(inputs);
    own.stop = stop;
    Gradients gradients;
    std::vector<Tensor> held;
    const auto hand_over = [&](const Tensor& tensor, bool on_gpu) {
      // Autograd lays a gradient out like its tensor, and these are all contiguous.
      return Floats(held.emplace_back(on_gpu ? tensor : StartDownload(tensor)));
    };
    for (size_t i = 0; i < weights_.size(); ++i) {
      const Tensor& tensor = weights_[i].tensor;
      const bool measured = layout_.dense[i].statistic && own.weight > 0;
      gradients.dense.push_back(hand_over(measured ? tensor * -own.weight : tensor.grad(),
                                          strategy_->takes_gpu_gradients()));
    }
    gradients.rows.resize(inputs.rows.size());
    for (size_t i = 0; i < inputs.rows.size(); ++i) {
      const Tensor& gradient = inputs.rows[i].grad();
      if (gradient.defined()) gradients.rows[i] = {inputs.ids[i], hand_over(gradient, false)};
    }
    AwaitDownloads(device_);
    return strategy_->Step(gradients, own);
  });
}

absl::Status ModelRunner::Tally(Inputs& inputs, const std::filesystem::path& predictions,
                                std::vector<double>& totals) {
  return Catching([&]() -> absl::Status {
    RETURN_IF_ERROR(Receive(inputs));
    const at::NoGradGuard no_grad;
    model_.network().eval();
    for (size_t i = 0; i < inputs.step.batches.size(); ++i) {
      const auto tally = [&]() -> absl::StatusOr<std::vector<double>> {
        const Model::Batch& batch = *inputs.step.batches[i];
        if (predictions.empty()) return model_.Tally(batch, inputs.RowsOf(i));
        return model_.Predict(batch, inputs.RowsOf(i), predictions);
      };
      ASSIGN_OR_RETURN(const std::vector<double> counts, Autocast(device_.type(), bf16_, tally));
      AddTally(counts, totals);
    }
    return absl::OkStatus();
  });
}

void AddTally(std::span<const double> counts, std::vector<double>& totals) {
  if (totals.size() < counts.size()) totals.resize(counts.size());
  for (size_t i = 0; i < counts.size(); ++i) totals[i] += counts[i];
}

}  // namespace shardline
