#pragma once

#include <memory>
#include <string>
#include <vector>

#include "checkpoint/plain_tensors.h"
#include "shardline/torch/model.h"
#include "worker/collectives/collectives.h"

namespace shardline {

class Bridge;

// What a model has to train. It stays the same from when the model is distributed.
struct WeightLayout {
  // A float32 tensor.
  struct Dense {
    std::string name;
    std::vector<int64_t> shape;
    int64_t size = 0;
    // A buffer, such as a running mean, which passes change and no optimizer does.
    bool statistic = false;
    // Its other names, if it is tied.
    std::vector<std::string> aliases;
  };

  std::vector<Dense> dense;
  std::vector<Model::Embedding> embeddings;
  // Whether any layer calls Bridge::Sum.
  bool synchronized = false;
};

// Rows of one embedding, in the order of their ids, which may repeat.
struct RowsView {
  size_t embedding = 0;
  std::span<const uint64_t> ids;
  std::span<float> values;
};
struct OwnedRows {
  std::vector<uint64_t> ids;
  std::vector<float> values;
};

// An optimizer of the program's own, which updates the dense weights in place of ours. As with
// PyTorch's DistributedDataParallel, the program sees averaged gradients before it steps. Its
// functions may throw.
class OwnOptimizer {
 public:
  virtual ~OwnOptimizer() = default;

  // Room on the device for the gradient of a dense weight. Call the second once work that fills all
  // of them is queued.
  virtual float* NewGradient(size_t index) = 0;
  virtual void NoteGradientsWritten() = 0;
  virtual void SetRowGradients(std::vector<OwnedRows> gradients) = 0;
  // Takes a step with the gradients times `factor`. `settings` are as in proto::Tuning.
  virtual void Step(double factor, const std::string& settings) = 0;
};

// All that the bridge knows of a model: views of the tensors that a front's user owns. Dense
// weights are numbered as in the layout. Its functions may throw.
class ModelView {
 public:
  virtual ~ModelView() = default;

  virtual const WeightLayout& layout() const = 0;
  virtual Device& device() = 0;
  // Null unless the program has one.
  virtual OwnOptimizer* own_optimizer() { return nullptr; }
  // Every trainer calls this, for sums of `bytes`. The result may be null if there is only one.
  virtual absl::StatusOr<std::unique_ptr<Collectives>> Connect(size_t bytes) = 0;
  // Called once, before any step.
  virtual void Attach(const std::shared_ptr<Bridge>& bridge) = 0;

  // Looks at the tensors as they are now. Fails if they no longer fit the layout.
  virtual absl::Status Read() = 0;
  // Contiguous floats on the device, valid until the next Read. A gradient is null if there is
  // none.
  virtual float* values(size_t index) = 0;
  virtual const float* gradient(size_t index) = 0;
  virtual bool trainable(size_t index) const = 0;
  // Call it once work that changes `values` is queued.
  virtual void NoteWritten(size_t index) = 0;

  // By embedding, since the last call. With a Device::Wait between the two, neither waits.
  virtual void StartRowDownloads() {}
  virtual std::vector<OwnedRows> TakeRowGradients() = 0;
  virtual void ZeroGrad() = 0;
  // The rows have changed. Unless `stale_will_do`, those that were fetched ahead are fetched anew.
  virtual void RenewRows(bool stale_will_do) = 0;

  // The parameters and buffers that the layout does not have.
  virtual std::vector<PlainTensor> PlainTensors() = 0;
  // Fails unless `saved` has just those. Then, if `assign`, it gives them its values.
  virtual absl::Status LoadPlainTensors(const Safetensors& saved, bool assign) = 0;
};

}  // namespace shardline
