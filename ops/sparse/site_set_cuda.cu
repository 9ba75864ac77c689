#include <memory>
#include <utility>

#include "common/status.h"
#include "ops/cuda/algorithms.h"
#include "ops/cuda/numbering.h"
#include "ops/sparse/routes_cuda.h"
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
  const Array<int64_t> too_far = MarkFirst(
      stream_, count, [=, out = candidates.data(), present = exists.data()] __device__(int64_t i) {
        Site site = inputs[i / volume];
        present[i] = rule.Apply(rule.offsets[i % volume], site);
        out[i] = site;
        return present[i] && !InRange(site);
      });
  const Numbering<4> derived = Number<4>(stream_, candidates.span(), exists.data(), too_far.data());
  if (derived.marked >= 0) return OutOfRange(stream_.Read(candidates.data() + derived.marked));
  return std::make_unique<DeviceSiteSet>(stream_, derived.table);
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
  const auto there = std::make_shared<NeighborTable>(table, offsets.size, from_rows, to_rows);
  const auto back =
      mirrored ? there : std::make_shared<NeighborTable>(reverse, offsets.size, to_rows, from_rows);
  return {std::make_shared<TableRoutes>(Routes(from_rows, to_rows, volume), there, false),
          std::make_shared<TableRoutes>(Routes(to_rows, from_rows, volume), back, mirrored)};
}

View Vector(const Array<int32_t>& array) {
  return View::Of(array.span(), std::make_shared<Array<int32_t>>(array));
}

}  // namespace

absl::StatusOr<MergedSites> MergeSites(const Stream& stream, std::span<const Site> sites,
                                       const Lattice& lattice, Repeats repeats) {
  const int64_t count = std::ssize(sites);
  if (count > kMaxRows) return TooManySites();
  const Array<int64_t> refused =
      MarkFirst(stream, count, [=] __device__(int64_t i) { return !lattice.Admits(sites[i]); });
  const Numbering<4> distinct = Number<4>(stream, sites, nullptr, refused.data());
  const bool repeated = repeats == Repeats::kRefuse && distinct.table.cells.size() < count;
  if (distinct.marked < 0 && !repeated) {
    return MergedSites{std::make_unique<DeviceSiteSet>(stream, distinct.table),
                       Vector(distinct.row_of_item), Vector(distinct.first_item)};
  }
  const int32_t* const row = distinct.row_of_item.data();
  const Array<int64_t> bad = MarkFirst(stream, count, [=] __device__(int64_t i) {
    return (repeated && row[i] != i) || !lattice.Admits(sites[i]);
  });
  return lattice.Refuse(stream.Read(sites.data() + stream.Read(bad.data())));
}

}  // namespace shardline::cuda
