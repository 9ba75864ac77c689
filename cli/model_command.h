#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "checkpoint/checkpoint.h"
#include "cli/command.h"
#include "cli/report.h"
#include "cluster/cluster.h"
#include "models/recipe.h"
#include "server/pserver_options.h"
#include "worker/client/job.h"
#include "worker/loop/train_options.h"

namespace shardline::cli {

// The steps that `train`, `eval` and `predict` share.
class ModelCommand {
 public:
  explicit ModelCommand(Recipe::Task task) : task_(task) {}

  // Finds the model named by the first argument, and adds its flags and the shared ones.
  absl::Status Select(Arguments arguments);
  // Prints `usage`, in which $0 stands for the model, and the flags.
  Exit Help(std::string_view usage) const;
  // Reads the remaining arguments, the config file and the role variables.
  absl::Status Parse(Arguments arguments);

  // Takes the settings that were not given from a checkpoint of this model.
  absl::Status Adopt(const Checkpoint& checkpoint);
  // Takes only what its model derived from the training data.
  void AdoptDerived(const Checkpoint& checkpoint);
  std::map<std::string, std::string> SettingsToSave() const;

  // Serves, if that is this process's role. Otherwise runs `prepare`, builds the model, passes it
  // to `work`, and prints what that reports once the job has ended well.
  Exit Run(absl::FunctionRef<absl::Status()> prepare,
           absl::FunctionRef<absl::StatusOr<Report>(Model&, Job&)> work);

  // Runs the model with the weights and settings of --checkpoint, and reports its metrics. Given a
  // folder for `predictions`, writes them too.
  Exit RunOnCheckpoint(const std::string& predictions);

  // How many trainers the settings ask this process to start in its place. 1 if none.
  int LocalTrainers() const {
    return task_ == Recipe::Task::kTrain && cluster.variables.empty() ? recipe_->local_trainers()
                                                                      : 1;
  }
  std::string predictions_folder() const { return recipe_->predictions_folder(); }
  const std::string& log_dir() const { return log_dir_; }

  Options options;
  TrainOptions loop;
  Cluster cluster;

 private:
  const Recipe::Task task_;
  PserverOptions pserver_;
  std::string name_;
  std::unique_ptr<Recipe> recipe_;
  std::map<std::string, std::string> derived_;
  std::string data_;
  std::string checkpoint_;
  std::string config_;
  std::string log_dir_;
  bool json_ = false;
};

}  // namespace shardline::cli
