#include "worker/loop/model_runner.h"

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <ATen/record_function.h>
#include <torch/nn/module.h>

#include <utility>

#include "common/catching.h"
#include "common/random.h"
#include "worker/torch/torch_model.h"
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

}  // namespace

struct ModelRunner::Inputs {
  // The part of `rows` that one batch asked for.
  std::vector<Tensor> RowsOf(size_t batch) const {
    std::vector<Tensor> own(rows.size());
    for (size_t i = 0; i < rows.size(); ++i)
      own[i] = rows[i].slice(0, starts[i][batch], starts[i][batch + 1]).detach();
    return own;
  }

  StepBatches step;
  // For each embedding, the ids and rows of all batches, and where each batch's start.
  std::vector<std::vector<uint64_t>> ids;
  std::vector<Tensor> rows;
  std::vector<std::vector<int64_t>> starts;
  std::unique_ptr<Bridge::Fetch> fetch;
};

void ModelRunner::DeleteInputs::operator()(Inputs* inputs) const { delete inputs; }

ModelRunner::ModelRunner(Model& model, Job& job, bool bf16, std::unique_ptr<ModelView> view)
    : model_(model),
      job_(job),
      device_(DeviceOf(model.network())),
      bf16_(bf16),
      layout_(view->layout()),
      view_(std::move(view)) {}

absl::StatusOr<std::unique_ptr<ModelRunner>> ModelRunner::Create(Model& model, Job& job,
                                                                 bool bf16) {
  // Or each would be copied to and fro at every step.
  for (const Tensor& parameter : model.network().parameters()) {
    if (!parameter.is_contiguous()) parameter.set_data(parameter.detach().contiguous());
  }
  TorchModel::Parts parts = TorchModel::Parts::Of(model.network());
  parts.embeddings = model.embeddings();
  ASSIGN_OR_RETURN(std::unique_ptr<TorchModel> view, TorchModel::Create(job, std::move(parts)));
  if (view->layout().embeddings.size() < model.embeddings().size())
    return BadInput("two of the model's embeddings have the same name");
  return std::unique_ptr<ModelRunner>(new ModelRunner(model, job, bf16, std::move(view)));
}

absl::Status ModelRunner::Distribute(const DistributeOptions& options) {
  view_->ZeroGrad();
  ASSIGN_OR_RETURN(bridge_, Bridge::Create(job_, std::move(view_), options));
  return absl::OkStatus();
}

ModelRunner::PendingInputs ModelRunner::Request(StepBatches step, Bridge::Dense dense,
                                                bool training) {
  PendingInputs inputs(new Inputs{.step = std::move(step)});
  std::vector<RowsView> wanted;
  for (size_t i = 0; i < layout_.embeddings.size(); ++i) {
    std::vector<uint64_t>& ids = inputs->ids.emplace_back();
    std::vector<int64_t>& starts = inputs->starts.emplace_back(1, 0);
    for (const auto& batch : inputs->step.batches) {
      const std::vector<uint64_t>& own = batch->embedding_ids.at(i);
      ids.insert(ids.end(), own.begin(), own.end());
      starts.push_back(std::ssize(ids));
    }
    inputs->rows.push_back(EmptyStaging({std::ssize(ids), layout_.embeddings[i].dim}, device_));
    wanted.push_back({i, ids, Floats(inputs->rows.back())});
  }
  inputs->fetch = bridge_->StartFetch(dense, wanted, training);
  return inputs;
}

absl::Status ModelRunner::Receive(Inputs& inputs) {
  RECORD_USER_SCOPE("shardline::fetch");
  RETURN_IF_ERROR(bridge_->Finish(*inputs.fetch));
  for (Tensor& rows : inputs.rows) rows = Upload(rows, device_);
  // Dropout and the like then depend on the step alone, and not on where a run was resumed.
  at::Generator generator = at::globalContext().defaultGenerator(device_);
  generator.set_current_seed(inputs.step.key);
  return absl::OkStatus();
}

absl::StatusOr<StepTotals> ModelRunner::Train(Inputs& inputs, bool stop) {
  return Catching([&]() -> absl::StatusOr<StepTotals> {
    RETURN_IF_ERROR(Receive(inputs));
    model_.network().train();
    Bridge::Share own{.weighted = true, .stop = stop};
    Tensor loss_sum;
    const auto& [batches, sizes, key] = inputs.step;
    for (size_t b = 0; b < batches.size(); ++b) {
      std::vector<Tensor> rows = inputs.RowsOf(b);
      for (size_t i = 0; i < rows.size(); ++i) {
        rows[i] =
            TorchModel::Of(*bridge_).embeddings().Track(i, batches[b]->embedding_ids[i], rows[i]);
      }
      const Tensor loss = Autocast(device_.type(), bf16_, [&] {
                            return model_.Loss(*batches[b], rows);
                          }).to(at::kFloat);
      const double weight = batches[b]->weight.value_or(sizes[b]);
      loss.backward(at::full_like(loss, weight));
      own.samples += sizes[b];
      own.weight += weight;
      if (weight == 0) continue;
      const Tensor term = loss.detach().to(at::kDouble) * weight;
      loss_sum = loss_sum.defined() ? loss_sum + term : term;
    }
    if (loss_sum.defined()) {
      // The step waits for the device anyway, if that is the model's.
      loss_sum = loss_sum.device() == device_ ? StartDownload(loss_sum) : loss_sum.cpu();
      own.loss_sum = loss_sum.const_data_ptr<double>();
    }
    RECORD_USER_SCOPE("shardline::step");
    return bridge_->Step(own);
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
