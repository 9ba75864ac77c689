#include "server/table/scan.h"

#include <algorithm>

#include "common/limits.h"

namespace shardline {

absl::StatusOr<proto::ScanResponse> ScanTable(const proto::ScanRequest& request,
                                              const TableList& tables, ShardPlace place) {
  ASSIGN_OR_RETURN(const auto table, FindTable(tables, request.table()));
  proto::ScanResponse response;
  response.set_stored_rows(table->rows());
  *response.mutable_initializer() = table->spec().initializer();
  if (request.most_rows() <= 0) return response;

  const int dim = table->spec().dim();
  const int64_t most = std::min<int64_t>(
      request.most_rows(), kMaxAnswerBytes / (sizeof(uint64_t) + dim * sizeof(float)));
  const auto add = [&](uint64_t id, const float* row) {
    response.add_ids(id);
    response.mutable_weights()->Add(row, row + dim);
  };
  const int first = std::max(place.first_bucket(), BucketOfHash(request.from_hash()));
  for (int bucket = first; bucket < place.end_bucket(); ++bucket) {
    if (const auto next =
            table->Scan(bucket, request.from_hash(), most - response.ids_size(), add)) {
      response.set_next_hash(*next);
      return response;
    }
  }
  if (place.end_bucket() < kBuckets)
    response.set_next_hash(static_cast<uint64_t>(place.end_bucket()) << (64 - kBucketBits));
  return response;
}

}  // namespace shardline
