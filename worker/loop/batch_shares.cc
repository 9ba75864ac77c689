#include "worker/loop/batch_shares.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/status.h"

namespace shardline {
namespace {

using Numbers = std::vector<int64_t>;

// Each has numbers between commas. The last two are left out while they say nothing.
constexpr const char* kBatchSizes = "run.batch_sizes";
constexpr const char* kShares = "run.shares";
constexpr const char* kDone = "run.done";

absl::StatusOr<Numbers> NumbersOf(const Checkpoint& checkpoint, const char* name) {
  const std::string text = checkpoint.setting(name);
  Numbers numbers;
  for (std::string_view item : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(item, &numbers.emplace_back()) || numbers.back() < 0)
      return BadInput(checkpoint.folder().string(), " has the impossible setting ", name, " '",
                      text, "'");
  }
  return numbers;
}

int64_t Sum(const Numbers& numbers) { return std::reduce(numbers.begin(), numbers.end()); }

// Cuts `total` in proportion to `sizes`.
Numbers Divide(int64_t total, const Numbers& sizes) {
  const __int128_t whole = Sum(sizes);
  Numbers shares;
  int64_t before = 0;
  const auto cut = [&](int64_t place) {
    return static_cast<int64_t>((place * __int128_t{total} + whole - 1) / whole);
  };
  for (int64_t size : sizes) {
    shares.push_back(cut(before + size) - cut(before));
    before += size;
  }
  return shares;
}

}  // namespace

int BatchShares::TrainersOf(const Checkpoint& checkpoint) {
  return static_cast<int>(NumbersOf(checkpoint, kBatchSizes).value_or(Numbers()).size());
}

absl::StatusOr<BatchShares> BatchShares::Resume(const Checkpoint& checkpoint,
                                                const Numbers& batch_sizes) {
  ASSIGN_OR_RETURN(const Numbers sizes, NumbersOf(checkpoint, kBatchSizes));
  ASSIGN_OR_RETURN(Numbers shares, NumbersOf(checkpoint, kShares));
  ASSIGN_OR_RETURN(const Numbers done, NumbersOf(checkpoint, kDone));
  if (shares.empty()) shares = sizes;
  if (Sum(shares) == 0) return New(batch_sizes);
  const bool same_trainers = sizes.size() == batch_sizes.size();
  if (same_trainers ? sizes != batch_sizes
                    : sizes.at(0) != batch_sizes[0] && Sum(shares) != Sum(batch_sizes)) {
    return BadInput(checkpoint.folder().string(), " was trained with batch_size ",
                    absl::StrJoin(sizes, ","), ", not ", absl::StrJoin(batch_sizes, ","),
                    "; to change it, use --warm_start_from_dir instead of --resume");
  }

  BatchShares resumed{batch_sizes, same_trainers ? shares : Divide(Sum(shares), batch_sizes)};
  for (size_t i = 0; i + 2 < done.size(); i += 3)
    resumed.done.push_back({done[i], done[i + 1], done[i + 2]});
  // All of another number of trainers begin at the lowest step. Replicas have saved only one.
  const auto& steps = checkpoint.manifest().trainer_steps();
  if (!same_trainers && steps.size() == std::ssize(shares)) {
    for (int64_t rank = 0, begin = 0; rank < steps.size(); begin += shares[rank++])
      resumed.done.push_back({begin, begin + shares[rank], steps[rank]});
  }
  std::erase_if(resumed.done, [&](const BatchOrder::Done& part) {
    return part.end_step <= std::ranges::min(steps);
  });
  return resumed;
}

void BatchShares::AddTo(std::map<std::string, std::string>& settings) const {
  settings[kBatchSizes] = absl::StrJoin(batch_sizes, ",");
  if (shares != batch_sizes) settings[kShares] = absl::StrJoin(shares, ",");
  Numbers numbers;
  for (const auto& [begin, end, end_step] : done)
    numbers.insert(numbers.end(), {begin, end, end_step});
  if (!done.empty()) settings[kDone] = absl::StrJoin(numbers, ",");
}

BatchOrder BatchShares::Order(int64_t samples, int64_t passes, int rank, uint64_t seed,
                              BatchOrder::Policy policy) const {
  Numbers sizes = shares;
  for (int64_t& size : sizes) size *= passes;
  std::vector<BatchOrder::Done> parts = done;
  for (BatchOrder::Done& part : parts)
    part = {part.begin * passes, part.end * passes, part.end_step};
  return {samples, sizes, rank, seed, policy, std::move(parts)};
}

}  // namespace shardline
