#include "worker/training.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/checkpoint.h"
#include "common/log.h"
#include "common/machine.h"
#include "common/random.h"
#include "server/local_shard.h"
#include "worker/batch_order.h"
#include "worker/model_runner.h"
#include "worker/progress.h"

namespace shardline {
namespace {

// One bad batch is bad luck. This many in a row mean that the weights have diverged.
constexpr int kMaxSkippedInARow = 10;

absl::StatusOr<std::unique_ptr<Client>> Connect(const Cluster& cluster) {
  if (cluster.pservers.empty() && cluster.trainers > 1) {
    return BadInput("a job of ", cluster.trainers, " trainers needs pservers: launch it with ",
                    "--servers, or set PADDLE_PSERVERS_IP_PORT_LIST");
  }
  LogInfo(cluster.Describe());
  if (!cluster.pservers.empty()) return Client::Connect(cluster);
  std::vector<std::unique_ptr<Shard>> shards;
  shards.push_back(std::make_unique<LocalShard>(cluster, ComputeThreads()));
  return Client::Connect(cluster, std::move(shards));
}

// Runs `body` as a member of the job, and lets the job know how it went.
template <typename Body>
auto WithClient(const Cluster& cluster, Body body) -> decltype(body(std::declval<Client&>())) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Connect(cluster));
  auto result = body(*client);
  RETURN_IF_ERROR(client->Close(result.status()));
  return result;
}

// Trainers take turns at batches that are cut the same way for any number of them.
absl::StatusOr<std::vector<double>> TallySplit(Model& model, ModelRunner& runner, Client& client,
                                               const TrainOptions& options, Split split) {
  const int64_t samples = model.SampleCount(split);
  const int64_t batches = (samples + options.batch_size - 1) / options.batch_size;
  const int64_t share = (batches - client.rank() + client.trainers() - 1) / client.trainers();
  const auto request = [&](int64_t turn) {
    const int64_t first = (turn * client.trainers() + client.rank()) * options.batch_size;
    std::vector<int64_t> batch(std::min<int64_t>(options.batch_size, samples - first));
    std::iota(batch.begin(), batch.end(), first);
    return BatchLoader::Request{batch, Key(options.seed, Fingerprint(SplitName(split)), first)};
  };
  BatchLoader loader(model, split, 0, share, request, options.loader_threads);
  ASSIGN_OR_RETURN(const std::vector<double> own, runner.Tally(loader));

  ASSIGN_OR_RETURN(const std::vector<std::string> all,
                   client.AllGather(absl::StrCat("the ", SplitName(split), " results"),
                                    AsBytes(std::span(own))));
  std::vector<double> totals;
  for (const std::string& bytes : all) {
    std::vector<double> counts(bytes.size() / sizeof(double));
    std::copy_n(bytes.data(), counts.size() * sizeof(double),
                reinterpret_cast<char*>(counts.data()));
    AddTally(counts, totals);
  }
  return totals;
}

absl::StatusOr<Metrics> EvaluateSplits(Model& model, ModelRunner& runner, Client& client,
                                       const TrainOptions& options) {
  Metrics metrics;
  for (Split split : {Split::kValidation, Split::kTest}) {
    if (model.SampleCount(split) == 0) continue;
    ASSIGN_OR_RETURN(const auto totals, TallySplit(model, runner, client, options, split));
    for (const auto& [name, value] : model.Summarize(totals)) {
      metrics[absl::StrCat(SplitName(split), "_", name)] = value;
      LogInfo(absl::StrFormat("%s %s %.4f", SplitName(split), name, value));
    }
  }
  return metrics;
}

class TrainingRun {
 public:
  TrainingRun(Model& model, Client& client, const TrainOptions& options,
              const std::map<std::string, std::string>& settings)
      : model_(model), client_(client), options_(options), settings_(settings) {}

  absl::StatusOr<TrainResult> Run() {
    RETURN_IF_ERROR(Prepare());
    RETURN_IF_ERROR(TakeSteps());
    RETURN_IF_ERROR(client_.AllGather("the end of training").status());
    RETURN_IF_ERROR(SaveFinalWeights());
    ASSIGN_OR_RETURN(result_.metrics, EvaluateSplits(model_, *runner_, client_, options_));
    return result_;
  }

 private:
  BatchOrder OrderOf(int rank) const {
    return {model_.SampleCount(Split::kTrain), options_.samples_per_step(), rank,
            client_.trainers(), static_cast<uint64_t>(options_.seed)};
  }

  int64_t TotalSteps(const BatchOrder& order) const {
    const int64_t by_epochs = options_.epochs * order.steps_per_epoch();
    return options_.steps > 0 ? std::min(options_.steps, by_epochs) : by_epochs;
  }

  absl::Status Prepare() {
    if (model_.SampleCount(Split::kTrain) == 0) return BadInput("the training split is empty");
    // Better to learn now than after training that there is nowhere to save.
    if (client_.rank() == 0) RETURN_IF_ERROR(CreateFolder(options_.output));
    RETURN_IF_ERROR(CheckTrainersAgree());
    ASSIGN_OR_RETURN(Schedule schedule, options_.MakeSchedule(TotalSteps(OrderOf(0))));
    ASSIGN_OR_RETURN(runner_, ModelRunner::Create(model_, client_,
                                                  {.optimizer = options_.MakeOptimizer(),
                                                   .weight_decay = {options_.weight_decay},
                                                   .schedule = std::move(schedule),
                                                   .seed = static_cast<uint64_t>(options_.seed)}));
    if (!options_.resume.empty()) {
      RETURN_IF_ERROR(client_.Restore(options_.resume, Client::Restoring::kEverything));
      LogInfo("resumed from ", options_.resume, " at step ", client_.step());
    } else if (!options_.warm_start.empty()) {
      RETURN_IF_ERROR(client_.Restore(options_.warm_start, Client::Restoring::kWeightsOnly));
      LogInfo("took all weights from ", options_.warm_start);
    }
    return absl::OkStatus();
  }

  // Trainers that dealt out the data differently would use some of it twice and some never.
  absl::Status CheckTrainersAgree() {
    const std::string own =
        absl::StrCat(model_.SampleCount(Split::kTrain), " training samples, ", "batch size ",
                     options_.batch_size, " and seed ", options_.seed);
    ASSIGN_OR_RETURN(const auto all, client_.AllGather("the start of training", own));
    for (size_t rank = 1; rank < all.size(); ++rank) {
      if (all[rank] == all[0]) continue;
      return BadInput("trainer 0 has ", all[0], ", but trainer ", rank, " has ", all[rank]);
    }
    return absl::OkStatus();
  }

  absl::Status TakeSteps() {
    BatchOrder order = OrderOf(client_.rank());
    const int64_t total = TotalSteps(order);
    const auto request = [&](int64_t step) {
      return BatchLoader::Request{order.SamplesAt(step), Key(options_.seed, client_.rank(), step)};
    };
    BatchLoader loader(model_, Split::kTrain, client_.step(), total, request,
                       options_.loader_threads);
    Progress progress(client_.step(), total, order.steps_per_epoch(), options_.steps_per_log);
    int skipped_in_a_row = 0;
    const auto after_step = [&](const ModelRunner::StepResult& outcome) -> absl::Status {
      const int64_t step = client_.step();
      skipped_in_a_row = outcome.skipped ? skipped_in_a_row + 1 : 0;
      if (skipped_in_a_row == kMaxSkippedInARow) {
        return Failure("the gradients of ", skipped_in_a_row, " steps in a row, up to step ", step,
                       ", were not finite; try a lower --lr");
      }
      if (outcome.skipped) {
        ++result_.skipped_steps;
        LogWarning("skipped step ", step, ", whose gradients are not finite");
      } else {
        progress.Record(step, order.SizeAt(step - 1), outcome.loss);
      }
      const bool due = options_.steps_per_save > 0 && step % options_.steps_per_save == 0;
      return due && step < total && client_.rank() == 0 ? Save() : absl::OkStatus();
    };
    RETURN_IF_ERROR(runner_->Train(loader, options_.overlap_after, after_step));
    result_.steps = client_.step();
    result_.loss = progress.recent_loss();
    return absl::OkStatus();
  }

  absl::Status Save() {
    ASSIGN_OR_RETURN(result_.checkpoint, client_.Save(options_.output, settings_));
    LogInfo("saved ", result_.checkpoint);
    return absl::OkStatus();
  }

  absl::Status SaveFinalWeights() {
    std::string news;
    if (client_.rank() == 0) {
      RETURN_IF_ERROR(Save());
      ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(result_.checkpoint));
      ASSIGN_OR_RETURN(const std::string digest, checkpoint.WeightsSha256());
      news = absl::StrCat(digest, " ", result_.checkpoint);
    }
    ASSIGN_OR_RETURN(const auto all, client_.AllGather("the final checkpoint", news));
    std::tie(result_.weights_sha256, result_.checkpoint) =
        std::pair<std::string, std::string>(absl::StrSplit(all[0], absl::MaxSplits(' ', 1)));
    return absl::OkStatus();
  }

  Model& model_;
  Client& client_;
  const TrainOptions& options_;
  const std::map<std::string, std::string>& settings_;
  std::unique_ptr<ModelRunner> runner_;
  TrainResult result_;
};

}  // namespace

absl::StatusOr<TrainResult> Train(Model& model, const Cluster& cluster, const TrainOptions& options,
                                  const std::map<std::string, std::string>& settings) {
  TrainOptions adjusted = options;
  // In one process there is no network to hide, and so nothing to gain from stale weights.
  if (cluster.pservers.empty()) adjusted.overlap_after = -1;
  return WithClient(cluster, [&](Client& client) {
    return TrainingRun(model, client, adjusted, settings).Run();
  });
}

absl::StatusOr<Metrics> Evaluate(Model& model, const Cluster& cluster, const TrainOptions& options,
                                 const std::filesystem::path& checkpoint) {
  return WithClient(cluster, [&](Client& client) -> absl::StatusOr<Metrics> {
    ASSIGN_OR_RETURN(const auto runner, ModelRunner::Create(model, client, {}));
    RETURN_IF_ERROR(client.Restore(checkpoint, Client::Restoring::kWeightsOnly));
    return EvaluateSplits(model, *runner, client, options);
  });
}

void AbandonJob(Cluster cluster, const absl::Status& cause) {
  if (cluster.pservers.empty()) return;
  cluster.timeouts.start = std::min(cluster.timeouts.start, absl::Seconds(1));
  if (const auto client = Client::Connect(cluster); client.ok())
    (*client)->Close(cause).IgnoreError();
}

}  // namespace shardline
