#include "worker/sync/agreement.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/status.h"

namespace shardline {

absl::StatusOr<std::vector<int64_t>> CheckAgreement(Client& client, const WeightLayout& layout,
                                                    std::vector<std::string> facts,
                                                    int64_t batch_size, std::string_view data) {
  for (const WeightLayout::Dense& dense : layout.dense) {
    facts.push_back(absl::StrCat(dense.name, " of shape [", absl::StrJoin(dense.shape, ", "), "]"));
  }
  for (const Model::Embedding& embedding : layout.embeddings) {
    facts.push_back(absl::StrCat(embedding.name, " with rows of ", embedding.dim));
  }
  facts.emplace_back("no more weights");
  const std::string without_data = absl::StrCat(batch_size, "\n", absl::StrJoin(facts, "\n"));
  const std::string own = data.empty()
                              ? without_data
                              : absl::StrCat(without_data, "\ndata with the fingerprint ", data);
  ASSIGN_OR_RETURN(const std::vector<std::string> all,
                   client.AllGather("a check that all have the same model and settings", own));
  // The answer may come from a journal, in which the fingerprint is optional.
  if (all[client.rank()] != own && all[client.rank()] != without_data) {
    return BadInput("trainer ", client.rank(), " has rejoined the job with other settings or data");
  }

  const std::vector<std::string_view> first = absl::StrSplit(all[0], '\n');
  std::vector<int64_t> batch_sizes(all.size());
  for (size_t rank = 0; rank < all.size(); ++rank) {
    const std::vector<std::string_view> lines = absl::StrSplit(all[rank], '\n');
    if (!absl::SimpleAtoi(lines[0], &batch_sizes[rank]))
      return Failure("trainer ", rank, " has left the job");
    const auto [ours, theirs] =
        std::mismatch(first.begin() + 1, first.end(), lines.begin() + 1, lines.end());
    if (ours == first.end() || theirs == lines.end()) continue;
    return BadInput("trainer 0 has ", *ours, ", but trainer ", rank, " has ", *theirs);
  }
  return batch_sizes;
}

}  // namespace shardline
