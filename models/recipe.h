#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/options.h"
#include "shardline/torch/model.h"
#include "worker/loop/train_options.h"

namespace shardline {

class Client;

// A model's own settings, and the way from them to the model.
class Recipe {
 public:
  enum class Task {
    kTrain,
    kEvaluate,
    // All the data, labelled or not, is to be the test split.
    kPredict,
  };

  struct Request {
    // Whether the weights that Build gives the model are used, and not a checkpoint's.
    bool StartsAfresh() const {
      return task == Task::kTrain && loop.resume.empty() && loop.warm_start.empty();
    }

    Task task;
    // A path, "demo" or empty.
    const std::string& data;
    // The first weights must follow from its seed. A recipe may fit its defaults to the data.
    TrainOptions& loop;
    const Cluster& cluster;
    // Joins the job, for a recipe that keeps its data on the pservers. The result outlives the
    // model.
    std::function<absl::StatusOr<Client*>()> connect;
    // What the model derives from its training data. Build finds here what the checkpoint has that
    // the weights will come from, if any, and leaves what new checkpoints are to keep. Names begin
    // with "data.".
    std::map<std::string, std::string>& derived;
  };

  virtual ~Recipe() = default;

  // Changes the defaults of the loop's settings that do not suit the model.
  virtual void SetDefaults(TrainOptions&) const {}
  virtual void AddTo(Options& options, Task task) = 0;

  // How many trainers its settings ask `train` to start, if no variable gives the process a role.
  virtual int local_trainers() const { return 1; }
  // Where its settings ask `eval` to write predictions too, and `predict` if it has no --output.
  virtual std::string predictions_folder() const { return ""; }

  // May fill in settings that were left to the data to decide, before checkpoints record them.
  virtual absl::StatusOr<std::unique_ptr<Model>> Build(const Request& request) = 0;
};

}  // namespace shardline
