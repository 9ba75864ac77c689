#include "cli/model_command.h"

#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/substitute.h"
#include "cli/memory/tensor_memory.h"
#include "common/file.h"
#include "common/log.h"
#include "common/machine.h"
#include "common/text_file.h"
#include "models/registry.h"
#include "server/pserver.h"
#include "worker/loop/device.h"
#include "worker/loop/training.h"

namespace shardline::cli {
namespace {

constexpr const char* kModelSetting = "model";
constexpr const char* kExampleModel = "minkunet";

}  // namespace

absl::Status ModelCommand::Select(Arguments arguments) {
  if (!arguments.empty() && !arguments[0].starts_with('-')) {
    name_ = arguments[0];
    ASSIGN_OR_RETURN(recipe_, MakeRecipe(name_));
    recipe_->SetDefaults(loop);
    if (const char* output = std::getenv("SHARDLINE_OUTPUT"); output != nullptr && *output != 0) {
      loop.output = output;
    }
  } else if (!WantsHelp(arguments)) {
    return BadInput("name a model first; the models are: ", ModelNames());
  }
  if (task_ != Recipe::Task::kTrain) {
    options.Add("checkpoint", &checkpoint_, "A checkpoint, or a folder of them to take the latest.")
        .Input();
  }
  options.Add("data", &data_, "The data set's file or folder, or 'demo' for a generated one.")
      .Input();
  options.Add("config", &config_, "A YAML file whose keys are these flags. Flags beat it.")
      .Alias("c");
  AddJsonFlag(options, &json_);
  options.Add("log_dir", &log_dir_, "Also write this process's log into this folder.");
  loop.AddSharedTo(options);
  if (task_ == Recipe::Task::kTrain) pserver_.AddTo(options);
  if (recipe_ != nullptr) recipe_->AddTo(options, task_);
  return absl::OkStatus();
}

Exit ModelCommand::Help(std::string_view usage) const {
  return PrintHelp(absl::Substitute(usage, name_.empty() ? kExampleModel : name_), options.Help());
}

absl::Status ModelCommand::Parse(Arguments arguments) {
  // Accepted, though of no use, so that the config file of the training run serves again.
  if (task_ != Recipe::Task::kTrain) {
    loop.AddTrainingTo(options);
    pserver_.AddTo(options);
  }
  RETURN_IF_ERROR(options.ParseOnlyFlags(arguments.subspan(1)));
  if (!config_.empty()) {
    ASSIGN_OR_RETURN(const Text text, ReadText(config_));
    RETURN_IF_ERROR(options.ParseYaml(text.view, config_));
  }
  ASSIGN_OR_RETURN(cluster, Cluster::FromEnvironment(CurrentEnvironment()));
  if (cluster.pservers.empty()) RETURN_IF_ERROR(PserverOptions::CheckUnused(options));
  if (log_dir_.empty() || LocalTrainers() > 1) return absl::OkStatus();
  // Not the names that `launch` uses, as both may be given the same folder.
  const std::string_view role = cluster.role == Role::kPserver ? "serverlog." : "workerlog.";
  return AlsoLogTo(std::filesystem::path(log_dir_) / absl::StrCat(role, cluster.index));
}

absl::Status ModelCommand::Adopt(const Checkpoint& checkpoint) {
  const auto& saved = checkpoint.manifest().settings();
  const auto model = saved.find(kModelSetting);
  if (model == saved.end() || model->second != name_) {
    return BadInput(checkpoint.folder().string(), " is not a checkpoint of ", name_);
  }
  AdoptDerived(checkpoint);
  return options.RestoreSettings({saved.begin(), saved.end()});
}

void ModelCommand::AdoptDerived(const Checkpoint& checkpoint) {
  for (const auto& [name, value] : checkpoint.manifest().settings()) {
    if (name.starts_with("data.")) derived_[name] = value;
  }
}

std::map<std::string, std::string> ModelCommand::SettingsToSave() const {
  std::map<std::string, std::string> settings = options.SavedSettings();
  settings[kModelSetting] = name_;
  settings.insert(derived_.begin(), derived_.end());
  return settings;
}

Exit ModelCommand::Run(absl::FunctionRef<absl::Status()> prepare,
                       absl::FunctionRef<absl::StatusOr<Report>(Model&, Job&)> work) {
  if (cluster.role == Role::kPserver) {
    if (task_ == Recipe::Task::kTrain) pserver_.folder = loop.output;
    pserver_.inputs = options.Inputs();
    RETURN_IF_ERROR(RunPserver(cluster, pserver_));
    return 0;
  }
  MakeProductsRepeatable();
  ReuseTensorMemory();
  Job job(cluster);
  const auto connect = [&]() -> absl::StatusOr<Client*> {
    RETURN_IF_ERROR(job.Join());
    return &job.client();
  };
  const auto report = [&]() -> absl::StatusOr<Report> {
    // Gloo announces its connections on standard output, which is for the report.
    const absl::Cleanup unmute = [] { std::cout.clear(); };
    std::cout.setstate(std::ios::failbit);
    RETURN_IF_ERROR(CheckDevice(loop.device));
    RETURN_IF_ERROR(prepare());
    ASSIGN_OR_RETURN(const std::unique_ptr<Model> model,
                     recipe_->Build({task_, data_, loop, cluster, connect, derived_}));
    return work(*model, job);
  }();
  if (!report.ok()) {
    // Reported first, as the news may make a launcher stop this process.
    const int code = ReportExit(report.status());
    job.Leave(report.status()).IgnoreError();
    return code;
  }
  RETURN_IF_ERROR(job.Leave(absl::OkStatus()));
  PrintReport(*report, json_);
  return 0;
}

Exit ModelCommand::RunOnCheckpoint(const std::string& predictions) {
  if (checkpoint_.empty()) return BadInput("name the weights to use with --checkpoint");
  Report report;
  const auto prepare = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(checkpoint_));
    checkpoint_ = checkpoint.folder();
    report = {{"checkpoint", checkpoint_}, {"step", checkpoint.step()}};
    return Adopt(checkpoint);
  };
  return Run(prepare, [&](Model& model, Job& job) -> absl::StatusOr<Report> {
    if (!predictions.empty()) {
      RETURN_IF_ERROR(CreateFolder(predictions));
      report["output"] = predictions;
      report["samples"] = model.SampleCount(Split::kValidation) + model.SampleCount(Split::kTest);
    }
    ASSIGN_OR_RETURN(const Metrics metrics, Evaluate(model, job, loop, checkpoint_, predictions));
    for (const auto& [name, value] : metrics) report[name] = value;
    return report;
  });
}

}  // namespace shardline::cli
