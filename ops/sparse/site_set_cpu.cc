#include "ops/sparse/site_set_cpu.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/cell_index.h"

namespace shardline {
namespace {

using SiteIndex = CellIndex<4>;

// Sites whose table slots are fetched together, so that their cache misses overlap.
constexpr int32_t kBlock = 64;

Pairs Match(const SiteIndex& inputs, const SiteIndex& outputs, Triple scale, Triple offset) {
  Pairs pairs;
  if (&inputs == &outputs && offset == Triple{} && scale == Triple{1, 1, 1}) {
    pairs.to.resize(outputs.size());
    std::iota(pairs.to.begin(), pairs.to.end(), 0);
    pairs.from = pairs.to;
    return pairs;
  }
  std::array<Site, kBlock> wanted;
  std::array<uint32_t, kBlock> hashes;
  for (int32_t first = 0; first < outputs.size(); first += kBlock) {
    const int32_t count = std::min(kBlock, outputs.size() - first);
    for (int32_t i = 0; i < count; ++i) {
      wanted[i] = Shift(outputs.cells()[first + i], scale, offset);
      hashes[i] = SiteIndex::Hash(wanted[i]);
      inputs.PrefetchSlot(hashes[i]);
    }
    for (int32_t i = 0; i < count; ++i) {
      const int32_t row = inputs.Find(wanted[i], hashes[i]);
      if (row == kNoRow) continue;
      pairs.from.push_back(row);
      pairs.to.push_back(first + i);
    }
  }
  return pairs;
}

Pairs Reverse(const Pairs& pairs, int32_t from_rows) {
  if (std::ranges::is_sorted(pairs.from)) return {pairs.to, pairs.from};
  std::vector<int32_t> partner(from_rows, kNoRow);
  for (size_t i = 0; i < pairs.from.size(); ++i) partner[pairs.from[i]] = pairs.to[i];
  // Every row is written and only those with a partner are kept, which saves a branch that no
  // predictor could learn.
  Pairs reversed{std::vector<int32_t>(pairs.to.size()), std::vector<int32_t>(pairs.to.size())};
  size_t kept = 0;
  for (int32_t row = 0; kept < pairs.to.size(); ++row) {
    reversed.from[kept] = partner[row];
    reversed.to[kept] = row;
    kept += partner[row] != kNoRow;
  }
  return reversed;
}

class HostSiteSet : public SiteSet {
 public:
  HostSiteSet(SiteIndex index, Workers workers) : index_(std::move(index)), workers_(workers) {}

  std::span<const Site> sites() const override { return index_.cells(); }

  Result Derive(const SiteRule& rule) const override {
    std::vector<Triple> offsets(rule.offsets.count());
    for (int32_t k = 0; k < rule.offsets.count(); ++k) offsets[k] = rule.offsets[k];
    SiteIndex derived;
    derived.Reset(size() / 2);
    for (const Site& input : sites()) {
      for (const Triple& offset : offsets) {
        Site site = input;
        if (!rule.Apply(offset, site)) continue;
        if (!InRange(site)) return OutOfRange(site);
        if (derived.size() == kMaxRows) return TooManySites();
        derived.Insert(site);
      }
    }
    return std::make_unique<HostSiteSet>(std::move(derived), workers_);
  }

  KernelMap MapTo(const SiteSet& outputs, Triple scale, const Offsets& offsets) const override {
    const int32_t volume = offsets.count();
    const auto forward = std::make_shared<PairRoutes>(size(), outputs.size(), volume);
    const auto backward = std::make_shared<PairRoutes>(outputs.size(), size(), volume);
    auto& there = forward->by_offset;
    auto& back = backward->by_offset;
    there.resize(volume);
    back.resize(volume);
    const SiteIndex& readers = dynamic_cast<const HostSiteSet&>(outputs).index_;
    // This halves both the searching and the memory.
    const bool mirrored = IsMirrored(outputs, scale, offsets);
    workers_.run(mirrored ? (volume + 1) / 2 : volume, [&](int64_t k) {
      there[k] = std::make_shared<Pairs>(Match(index_, readers, scale, offsets[k]));
      back[k] = std::make_shared<Pairs>(Reverse(*there[k], index_.size()));
      if (!mirrored) return;
      const int64_t opposite = volume - 1 - k;
      there[opposite] = back[k];
      back[opposite] = there[k];
    });
    return {forward, backward};
  }

 private:
  SiteIndex index_;
  Workers workers_;
};

}  // namespace

KernelMap GatherMap(std::span<const int64_t> rows, int32_t from_rows) {
  Pairs pairs{{rows.begin(), rows.end()}, std::vector<int32_t>(rows.size())};
  std::iota(pairs.to.begin(), pairs.to.end(), 0);
  const auto forward = std::make_shared<PairRoutes>(from_rows, std::ssize(rows), 1);
  const auto backward = std::make_shared<PairRoutes>(std::ssize(rows), from_rows, 1);
  backward->by_offset = {std::make_shared<Pairs>(Reverse(pairs, from_rows))};
  forward->by_offset = {std::make_shared<Pairs>(std::move(pairs))};
  return {forward, backward};
}

absl::StatusOr<MergedSites> MergeSites(std::span<const Site> sites, const Lattice& lattice,
                                       Repeats repeats, Workers workers) {
  if (std::ssize(sites) > kMaxRows) return TooManySites();
  SiteIndex index;
  index.Reset(std::ssize(sites));
  const auto rows = std::make_shared<std::vector<int32_t>>(sites.size());
  const auto firsts = std::make_shared<std::vector<int32_t>>();
  for (int32_t given = 0; given < std::ssize(sites); ++given) {
    const Site& site = sites[given];
    if (!lattice.Admits(site)) return lattice.Refuse(site);
    const int32_t row = (*rows)[given] = index.Insert(site);
    if (row == std::ssize(*firsts)) {
      firsts->push_back(given);
    } else if (repeats == Repeats::kRefuse) {
      return lattice.Refuse(site);
    }
  }
  return MergedSites{std::make_unique<HostSiteSet>(std::move(index), workers),
                     View::Of(std::span(*rows), rows), View::Of(std::span(*firsts), firsts)};
}

}  // namespace shardline
