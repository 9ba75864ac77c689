#include <memory>
#include <utility>

#include "common/status.h"
#include "ops/cuda/algorithms.h"
#include "ops/cuda/numbering.h"
#include "ops/sparse/site_set_cuda.h"

namespace shardline::cuda {
namespace {

class DeviceSiteSet : public SiteSet {
 public:
  DeviceSiteSet(const Stream& stream, CellTable<4> table)
      : stream_(stream), table_(std::move(table)) {}

  std::span<const Site> sites() const override { return table_.cells.span(); }
  Result Derive(const SiteRule& rule) const override;
  KernelMap MapTo(const SiteSet& outputs, Triple scale, const Offsets& offsets) const override;

 private:
  const Stream& stream_;
  CellTable<4> table_;
};

SiteSet::Result DeviceSiteSet::Derive(const SiteRule& rule) const {
  const int32_t volume = rule.offsets.count();
  const int64_t count = size() * volume;
  if (count > kMaxRows) {
    return BadInput(size(), " sites at ", volume, " offsets exceed a GPU's limit of 2^30");
  }
  const Site* const inputs = table_.cells.data();
  const Array<Site> candidates = stream_.Allocate<Site>(count);
  const Array<bool> exists = stream_.Allocate<bool>(count);
  const auto too_far = FindFirst(
      stream_, count, [=, out = candidates.data(), present = exists.data()] __device__(int64_t i) {
        Site site = inputs[i / volume];
        present[i] = rule.Apply(rule.offsets[i % volume], site);
        out[i] = site;
        return present[i] && !InRange(site);
      });
  if (too_far) return OutOfRange(stream_.Read(candidates.data() + *too_far));
  return std::make_unique<DeviceSiteSet>(
      stream_, Number<4>(stream_, candidates.span(), exists.data()).table);
}

KernelMap DeviceSiteSet::MapTo(const SiteSet& outputs, Triple scale, const Offsets& offsets) const {
  const int32_t volume = offsets.count();
  const int64_t from_rows = size();
  const int64_t to_rows = outputs.size();
  const bool mirrored = IsMirrored(outputs, scale, offsets);
  const Array<int32_t> reverse =
      mirrored ? Array<int32_t>() : stream_.Filled<int32_t>(volume * from_rows, 0xff);
  int32_t* const fed = reverse.data();
  const CellTable<4>::View inputs = table_.view();
  const Site* const sites = outputs.sites().data();
  const Array<int32_t> table =
      Tabulate<int32_t>(stream_, volume, to_rows, [=] __device__(int64_t k, int64_t to) {
        const int32_t from = inputs.Find(Shift(sites[to], scale, offsets[k]));
        if (!mirrored && from != kNoRow) fed[k * from_rows + from] = static_cast<int32_t>(to);
        return from;
      });
  return {std::make_shared<TableRoutes>(Routes(from_rows, to_rows, volume), table, false),
          std::make_shared<TableRoutes>(Routes(to_rows, from_rows, volume),
                                        mirrored ? table : reverse, mirrored)};
}

TableRoutes::Pairs ListPairs(const Stream& stream, TableRoutes::View routes) {
  const int64_t rows = routes.rows;
  if (rows == 0) return {.starts = std::vector<int64_t>(routes.volume + 1)};
  const Array<int64_t> places = Starts(stream, routes.volume * rows, [=] __device__(int64_t i) {
    return routes.From(i / rows, i % rows) != kNoRow;
  });
  const int64_t* const place = places.data();
  const auto start = [=] __device__(int64_t k) { return place[k * rows]; };
  TableRoutes::Pairs pairs;
  pairs.starts = stream.Download(Tabulate<int64_t>(stream, routes.volume + 1, start).span());
  pairs.from = stream.Allocate<int32_t>(pairs.starts.back());
  pairs.to = stream.Allocate<int32_t>(pairs.starts.back());
  ForEach(stream, routes.volume * rows,
          [=, from = pairs.from.data(), to = pairs.to.data()] __device__(int64_t i) {
            if (place[i + 1] == place[i]) return;
            from[place[i]] = routes.From(i / rows, i % rows);
            to[place[i]] = static_cast<int32_t>(i % rows);
          });
  return pairs;
}

}  // namespace

const TableRoutes::Pairs& TableRoutes::pairs(const Stream& stream) const {
  std::call_once(listed_, [&] { pairs_ = ListPairs(stream, view()); });
  return pairs_;
}

Groups TableRoutes::Feeders(const Stream& stream) const {
  const View routes = view();
  const Array<int64_t> starts = Starts(stream, to_rows, [=] __device__(int64_t to) {
    int64_t count = 0;
    for (int32_t k = 0; k < routes.volume; ++k) count += routes.From(k, to) != kNoRow;
    return count;
  });
  const Array<int64_t> members = stream.Allocate<int64_t>(Total(stream, starts));
  ForEach(stream, to_rows, [=, start = starts.data(), out = members.data()] __device__(int64_t to) {
    int64_t at = start[to];
    for (int32_t k = 0; k < routes.volume; ++k) {
      if (const int32_t from = routes.From(k, to); from != kNoRow) out[at++] = from;
    }
  });
  return {starts, members};
}

SiteSet::Result MakeSiteSet(const Stream& stream, std::span<const Site> sites,
                            const Lattice& lattice) {
  if (std::ssize(sites) > kMaxRows) return TooManySites();
  const Numbering<4> distinct = Number<4>(stream, sites);
  const int32_t* const row = distinct.row_of_item.data();
  const auto bad = FindFirst(stream, std::ssize(sites), [=] __device__(int64_t i) {
    return row[i] != i || !lattice.Admits(sites[i]);
  });
  if (bad) return lattice.Refuse(stream.Read(sites.data() + *bad));
  return std::make_unique<DeviceSiteSet>(stream, distinct.table);
}

}  // namespace shardline::cuda
