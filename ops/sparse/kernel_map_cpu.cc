#include <algorithm>
#include <numeric>
#include <ranges>

#include "ops/sparse/kernel_map.h"

namespace shardline {
namespace {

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
      const auto& [sample, x, y, z] = outputs.cells()[first + i];
      wanted[i] = {sample, x * scale[0] + offset[0], y * scale[1] + offset[1],
                   z * scale[2] + offset[2]};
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

bool IsSymmetric(std::span<const Triple> offsets) {
  return std::ranges::equal(offsets, offsets | std::views::reverse,
                            [](Triple a, Triple b) { return a == Triple{-b[0], -b[1], -b[2]}; });
}

}  // namespace

KernelMap KernelMap::Build(const SiteIndex& inputs, const SiteIndex& outputs, Triple scale,
                           std::span<const Triple> offsets, const Workers& workers) {
  const int64_t volume = std::ssize(offsets);
  KernelMap map{{inputs.size(), outputs.size()}, {outputs.size(), inputs.size()}};
  auto& forward = map.forward.by_offset;
  auto& backward = map.backward.by_offset;
  forward.resize(volume);
  backward.resize(volume);
  // Within one set, the pairs of an offset are those of its opposite, reversed. That halves both
  // the searching and the memory.
  const bool mirrored = &inputs == &outputs && scale == Triple{1, 1, 1} && IsSymmetric(offsets);
  workers.run(mirrored ? (volume + 1) / 2 : volume, [&](int64_t k) {
    forward[k] = std::make_shared<Pairs>(Match(inputs, outputs, scale, offsets[k]));
    backward[k] = std::make_shared<Pairs>(Reverse(*forward[k], inputs.size()));
    if (!mirrored) return;
    const int64_t opposite = volume - 1 - k;
    forward[opposite] = backward[k];
    backward[opposite] = forward[k];
  });
  return map;
}

}  // namespace shardline
