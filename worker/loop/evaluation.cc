#include "worker/loop/evaluation.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/file.h"
#include "common/log.h"
#include "common/mutex.h"
#include "common/random.h"

namespace shardline {
namespace {

constexpr absl::Duration kLogInterval = absl::Seconds(10);

absl::StatusOr<std::vector<double>> TallyOwnShare(const Evaluator& evaluator, Split split) {
  const int64_t size = evaluator.batch_size;
  const int64_t rank = evaluator.client.rank();
  const int64_t trainers = evaluator.client.trainers();
  const int64_t samples = evaluator.model.SampleCount(split);
  const int64_t batches = (samples + size - 1) / size;
  const int64_t turns = (batches - rank + trainers - 1) / trainers;
  const auto request = [&](int64_t turn) {
    const int64_t first = (turn * trainers + rank) * size;
    std::vector<int64_t> batch(std::min(size, samples - first));
    std::iota(batch.begin(), batch.end(), first);
    return BatchLoader::Request{batch, Key(evaluator.seed, Fingerprint(SplitName(split)), first)};
  };
  BatchLoader loader(
      evaluator.model,
      {.split = split, .end = turns, .batch_size = size, .threads = evaluator.loader_threads},
      request);
  std::vector<double> totals;
  int64_t done = 0;
  Deadline logged = Now();
  // A batch's rows arrive while the one before is computed.
  ModelRunner::PendingInputs current;
  while (current != nullptr || !loader.done()) {
    ModelRunner::PendingInputs next;
    if (!loader.done()) {
      ASSIGN_OR_RETURN(StepBatches step, loader.Next());
      next = evaluator.runner.Request(std::move(step), Bridge::Dense::kNone, /*training=*/false);
    }
    if (current != nullptr) {
      RETURN_IF_ERROR(evaluator.runner.Tally(*current, evaluator.predictions, totals));
      ++done;
    }
    current = std::move(next);
    if (Since(logged) > kLogInterval) {
      LogInfo(SplitName(split), " batch ", done, "/", turns);
      logged = Now();
    }
  }
  return totals;
}

absl::StatusOr<std::vector<double>> TallySplit(const Evaluator& evaluator, Split split) {
  ASSIGN_OR_RETURN(const std::vector<double> own, TallyOwnShare(evaluator, split));
  ASSIGN_OR_RETURN(const std::vector<std::string> all,
                   evaluator.client.AllGather(absl::StrCat("the ", SplitName(split), " results"),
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

}  // namespace

absl::StatusOr<Metrics> Evaluator::Measure(std::initializer_list<Split> splits) const {
  RETURN_IF_ERROR(runner.bridge().Refresh(Bridge::Dense::kAll));
  Metrics metrics;
  const std::vector<std::string> headline = model.headline_metrics();
  for (Split split : splits) {
    if (model.SampleCount(split) == 0) continue;
    ASSIGN_OR_RETURN(const auto totals, TallySplit(*this, split));
    const auto label =
        SplitName(split == Split::kTest && test_is_training_data ? Split::kTrain : split);
    for (const auto& [name, value] : model.Summarize(totals)) {
      metrics[absl::StrCat(label, "_", name)] = value;
      const bool is_headline = std::ranges::count(headline, name) > 0;
      if (is_headline && !test_is_training_data) metrics[name] = value;
      if (is_headline || headline.empty()) {
        LogInfo(absl::StrFormat("%s %s %.4f", label, name, value));
      }
    }
  }
  return metrics;
}

}  // namespace shardline
