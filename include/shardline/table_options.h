// How to describe a table or a dense tensor to the pservers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace shardline {

struct Sgd {
  double lr = 0.01;
};

struct Momentum {
  double lr = 0.01;
  double momentum = 0.9;
  bool nesterov = false;
};

struct Adagrad {
  double lr = 0.01;
  double epsilon = 1e-10;
};

// As torch.optim.SparseAdam: only the rows of a push move, and the table has one step counter.
struct LazyAdam {
  double lr = 0.001;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  // Scale epsilon by sqrt(1 - beta2^t), as torch.optim.Adam and Paddle 2 do.
  bool scale_epsilon = false;
};

// As FBGEMM's EXACT_ROWWISE_ADAGRAD: a row has one sum, of the mean of its squared gradients. That
// takes about half the memory of Adagrad. It cannot update a dense tensor.
struct RowwiseAdagrad {
  double lr = 0.01;
  double epsilon = 1e-8;
};

// FTRL-Proximal, as TensorFlow's Ftrl. With an `l1`, weights that have learnt little are exactly 0.
struct Ftrl {
  double lr = 0.001;
  double initial_accumulator = 0.1;
  double l1 = 0;
  double l2 = 0;
  double l2_shrinkage = 0;
  double beta = 0;
};

using Optimizer = std::variant<Sgd, Momentum, Adagrad, LazyAdam, RowwiseAdagrad, Ftrl>;

// Only the rows of a push decay.
struct WeightDecay {
  double rate = 0;
  // Shrink the weights, as AdamW does, instead of adding `rate * weight` to the gradient.
  bool decoupled = false;
};

// A factor on the learning rate, by the number of steps that the pushing trainer has taken.
struct Schedule {
  // From `boundaries[i]` steps on the factor is `factors[i]`, and before the first it is 1.
  struct Piecewise {
    std::vector<int64_t> boundaries;
    std::vector<double> factors;
  };
  struct Cosine {
    int64_t total_steps = 0;
    double final_factor = 0;
  };
  struct Polynomial {
    int64_t total_steps = 0;
    double final_factor = 0;
    double power = 1;
  };

  // The factor first rises in a line to 1 over this many steps.
  int64_t warmup_steps = 0;
  // Where the line starts. 0 stands for 1 / warmup_steps.
  double warmup_start = 0;
  // Constant by default.
  std::variant<Piecewise, Cosine, Polynomial> decay;
};

// How weights are updated.
struct UpdateRule {
  Optimizer optimizer;
  WeightDecay weight_decay;
  Schedule schedule;
};

// Which rows a table keeps. 0 turns either rule off.
struct Retention {
  // A row is stored by the update that names its id for this time. Earlier gradients are dropped.
  int admit_after = 0;
  // A row that this many updates of the table have passed over goes back to its first value, by the
  // time that a quarter as many more have. The counts toward admission expire likewise.
  int64_t evict_after = 0;
};

// How one embedding of a model differs from the others. What is not set is as for the whole model.
struct EmbeddingRules {
  std::optional<UpdateRule> rule;
  std::optional<int> admit_after;
  std::optional<int64_t> evict_after;
};

// The type in which a table's rows are pulled and their gradients pushed. The narrow ones halve the
// traffic, and round to nearest. The pservers store and update float32 either way.
enum class Wire { kFloat32, kBfloat16, kFloat16 };

// A table with a row of `dim` floats for every uint64.
struct TableOptions {
  std::string name;
  int dim = 0;
  Optimizer optimizer;
  WeightDecay weight_decay;
  Schedule schedule;
  // A row starts out uniform in [-init_range, init_range), fixed by (seed, name, id).
  float init_range = 0.05f;
  uint64_t seed = 0;
  Retention retention;
  Wire wire = Wire::kFloat32;
};

// A dense tensor, which is pulled and pushed whole.
struct TensorOptions {
  std::string name;
  std::vector<int64_t> shape;
  Optimizer optimizer;
  WeightDecay weight_decay;
  Schedule schedule;
};

}  // namespace shardline
