#pragma once

#include <memory>
#include <vector>

#include "python/native/devices.h"
#include "worker/sync/row_lookups.h"

namespace shardline::python {

// A torch.nn.Module as the bridge sees it, through a shardline._torch.model.ModelView.
class PythonModel final : public ModelView, OwnOptimizer {
 public:
  // `job` must outlive it.
  PythonModel(Job& job, Held view, WeightLayout layout, const DeviceKernels& kernels,
              bool own_optimizer);

  RowLookups& lookups() { return *lookups_; }

  const WeightLayout& layout() const override { return layout_; }
  Device& device() override { return *device_; }
  OwnOptimizer* own_optimizer() override { return own_optimizer_ ? this : nullptr; }
  absl::StatusOr<std::unique_ptr<Collectives>> Connect(size_t bytes) override;
  void Attach(const std::shared_ptr<Bridge>& bridge) override;
  absl::Status Read() override;
  float* values(size_t index) override;
  const float* gradient(size_t index) override;
  bool trainable(size_t index) const override { return view_.Call<bool>("trainable", index); }
  void NoteWritten(size_t index) override { view_.Call("note_written", index); }
  void StartRowDownloads() override;
  std::vector<OwnedRows> TakeRowGradients() override;
  void ZeroGrad() override;
  void RenewRows(bool stale_will_do) override { lookups_->Renew(stale_will_do); }
  std::vector<PlainTensor> PlainTensors() override;
  absl::Status LoadPlainTensors(const Safetensors& saved, bool assign) override;

 private:
  float* NewGradient(size_t index) override;
  void NoteGradientsWritten() override { view_.Call("note_gradients_written"); }
  void SetRowGradients(std::vector<OwnedRows> gradients) override;
  void Step(double factor, const std::string& settings) override {
    view_.Call("step_own_optimizer", factor, settings);
  }

  // Calls a method of the view for a tensor of a dense weight, which is kept in `kept`.
  float* Fetch(const char* method, size_t index, View& kept);

  Job& job_;
  const Held view_;
  const WeightLayout layout_;
  const DeviceKernels& kernels_;
  const bool own_optimizer_;
  const std::unique_ptr<Device> device_;
  // Since the last Read.
  std::vector<View> values_;
  std::vector<View> gradients_;
  std::unique_ptr<RowLookups> lookups_;
};

}  // namespace shardline::python
