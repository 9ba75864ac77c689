#include "ops/sparse/site_family.h"

#include <cstdlib>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/status.h"

namespace shardline {
namespace {

// The most that a stride, or the span of a kernel, may be in the input's units.
constexpr int64_t kMaxReach = 1 << 28;
constexpr int32_t kMaxKernelSize = 31;
constexpr Triple kOnes = {1, 1, 1};

std::string Text(std::span<const int32_t> values) {
  return absl::StrCat("(", absl::StrJoin(values, ", "), ")");
}

absl::Status Validate(const Window& window, Triple unit) {
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t most = kMaxReach / unit[axis];
    if (window.size[axis] >= 1 && window.size[axis] <= kMaxKernelSize && window.stride[axis] >= 1 &&
        window.stride[axis] <= most && window.dilation[axis] >= 1 &&
        window.dilation[axis] <= most / window.size[axis]) {
      continue;
    }
    return BadInput("expected a kernel size from 1 to ", kMaxKernelSize,
                    " and a positive stride and dilation that reach at most 2^28 cells, got ",
                    Text(window.size), ", ", Text(window.stride), " and ", Text(window.dilation));
  }
  return absl::OkStatus();
}

// `before` is how far the window begins before the output site.
std::vector<Triple> Offsets(const Window& window, Triple unit, Triple before) {
  std::vector<Triple> offsets;
  const auto along = [&](int axis, int32_t i) {
    return i * window.dilation[axis] * unit[axis] - before[axis];
  };
  for (int32_t z = 0; z < window.size[2]; ++z) {
    for (int32_t y = 0; y < window.size[1]; ++y) {
      for (int32_t x = 0; x < window.size[0]; ++x) {
        offsets.push_back({along(0, x), along(1, y), along(2, z)});
      }
    }
  }
  return offsets;
}

std::vector<Triple> CentredOffsets(const Window& window, Triple unit) {
  Triple before;
  for (int axis = 0; axis < 3; ++axis) {
    const int32_t size = window.size[axis];
    before[axis] = size % 2 == 0 ? 0 : size / 2 * window.dilation[axis] * unit[axis];
  }
  return Offsets(window, unit, before);
}

absl::Status Include(const Site& site, SiteIndex& index) {
  for (int axis = 1; axis < 4; ++axis) {
    if (std::abs(int64_t{site[axis]}) <= SiteFamily::kMaxCoordinate) continue;
    return BadInput("site ", Text(site), " is out of range: coordinates must be within 2^30 of 0");
  }
  if (index.size() == kMaxRows) return BadInput("a sparse tensor has at most 2^30 sites");
  index.Insert(site);
  return absl::OkStatus();
}

absl::StatusOr<Triple> RegularShape(Triple shape, const Window& window, Triple padding) {
  Triple result;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t room = shape[axis] + 2 * int64_t{padding[axis]} -
                         int64_t{window.dilation[axis]} * (window.size[axis] - 1) - 1;
    if (padding[axis] < 0 || padding[axis] > kMaxReach || room < 0) {
      return BadInput("a kernel of ", Text(window.size), " does not fit a grid of ", Text(shape),
                      " with a padding of ", Text(padding));
    }
    result[axis] = static_cast<int32_t>(room / window.stride[axis] + 1);
  }
  return result;
}

// The output site that reads `site` at `offset`, if the stride and `shape` leave one.
std::optional<Site> ReaderOf(Site site, Triple offset, Triple stride, Triple shape) {
  for (int axis = 0; axis < 3; ++axis) {
    const int32_t scaled = site[axis + 1] - offset[axis];
    site[axis + 1] = scaled / stride[axis];
    if (scaled < 0 || scaled % stride[axis] != 0 || site[axis + 1] >= shape[axis]) return {};
  }
  return site;
}

}  // namespace

absl::StatusOr<std::shared_ptr<SiteFamily>> SiteFamily::Create(std::span<const Site> sites,
                                                               Triple stride,
                                                               std::optional<Triple> shape,
                                                               Workers workers) {
  RETURN_IF_ERROR(Validate({.stride = stride}, kOnes));
  if (shape && stride != kOnes) return BadInput("a tensor with a grid shape must have stride 1");
  SiteIndex index;
  index.Reset(std::ssize(sites));
  for (const Site& site : sites) {
    if (site[0] < 0) return BadInput("site ", Text(site), " has a negative sample number");
    for (int axis = 0; axis < 3; ++axis) {
      const int32_t place = site[axis + 1];
      if (place % stride[axis] != 0) {
        return BadInput("site ", Text(site), " is not a multiple of the stride ", Text(stride));
      }
      if (shape && (place < 0 || place >= (*shape)[axis])) {
        return BadInput("site ", Text(site), " is outside the grid of ", Text(*shape));
      }
    }
    const int32_t before = index.size();
    RETURN_IF_ERROR(Include(site, index));
    if (index.size() == before) {
      return BadInput("site ", Text(site), " occurs twice; quantize the points first");
    }
  }
  std::shared_ptr<SiteFamily> family(new SiteFamily);
  family->workers_ = workers;
  family->Add(std::move(index), stride).shape = shape;
  return family;
}

SiteFamily::Member& SiteFamily::Add(SiteIndex index, Triple stride) {
  Member& member = members_.emplace_back();
  member.index = std::move(index);
  member.stride = stride;
  return member;
}

SiteFamily::Result SiteFamily::Cached(const Key& key,
                                      absl::FunctionRef<absl::StatusOr<Link>()> make) {
  if (const auto found = links_.find(key); found != links_.end()) return &found->second;
  ASSIGN_OR_RETURN(Link link, make());
  return &links_.emplace(key, std::move(link)).first->second;
}

const SiteFamily::Member* SiteFamily::FindRounding(const Member* origin, Triple stride) const {
  for (const Member& member : members_) {
    if (member.origin == origin && member.stride == stride) return &member;
  }
  return nullptr;
}

const SiteFamily::Member* SiteFamily::FindFiner(const Member& input, Triple stride) const {
  for (const Member* from = &input; from != nullptr; from = from->origin->generated_from) {
    if (const Member* found = FindRounding(from->origin, stride)) return found;
  }
  return nullptr;
}

absl::StatusOr<const SiteFamily::Member*> SiteFamily::Coarsen(const Member& input, Triple stride) {
  if (const Member* found = FindRounding(input.origin, stride)) return found;
  SiteIndex index;
  index.Reset(input.index.size() / 2);
  for (Site site : input.index.cells()) {
    for (int axis = 0; axis < 3; ++axis) {
      const int32_t rest = site[axis + 1] % stride[axis];
      site[axis + 1] -= rest < 0 ? rest + stride[axis] : rest;
    }
    RETURN_IF_ERROR(Include(site, index));
  }
  Member& coarse = Add(std::move(index), stride);
  coarse.origin = input.origin;
  return &coarse;
}

SiteFamily::Result SiteFamily::Convolution(const Sites& input, const Window& window) {
  return Cached({Kind::kConvolution, &input, window, {}}, [&]() -> absl::StatusOr<Link> {
    RETURN_IF_ERROR(Validate(window, input.stride));
    Triple stride = input.stride;
    for (int axis = 0; axis < 3; ++axis) stride[axis] *= window.stride[axis];
    ASSIGN_OR_RETURN(const Member* output, Coarsen(static_cast<const Member&>(input), stride));
    return Link{output, KernelMap::Build(input.index, output->index, kOnes,
                                         CentredOffsets(window, input.stride), workers_)};
  });
}

SiteFamily::Result SiteFamily::Transposed(const Sites& input, const Window& window,
                                          bool generative) {
  const Kind kind = generative ? Kind::kGenerative : Kind::kTransposed;
  return Cached({kind, &input, window, {}}, [&]() -> absl::StatusOr<Link> {
    Triple stride = input.stride;
    for (int axis = 0; axis < 3; ++axis) {
      if (window.stride[axis] < 1 || stride[axis] % window.stride[axis] != 0) {
        return BadInput("a tensor of stride ", Text(input.stride), " cannot be refined by ",
                        Text(window.stride));
      }
      stride[axis] /= window.stride[axis];
    }
    RETURN_IF_ERROR(Validate(window, stride));
    const auto& coarse = static_cast<const Member&>(input);
    const Member* fine = generative ? nullptr : FindFiner(coarse, stride);
    if (fine != nullptr && fine->origin == coarse.origin) {
      // A U-Net's decoder finds here the map that its encoder made.
      ASSIGN_OR_RETURN(const Link* down, Convolution(*fine, window));
      return Link{fine, down->map.Transposed()};
    }
    const std::vector<Triple> offsets = CentredOffsets(window, stride);
    if (fine == nullptr) {
      SiteIndex index;
      for (const auto& [sample, x, y, z] : input.index.cells()) {
        for (const auto& [dx, dy, dz] : offsets) {
          RETURN_IF_ERROR(Include({sample, x + dx, y + dy, z + dz}, index));
        }
      }
      Member& generated = Add(std::move(index), stride);
      generated.generated_from = &coarse;
      fine = &generated;
    }
    return Link{fine,
                KernelMap::Build(fine->index, input.index, kOnes, offsets, workers_).Transposed()};
  });
}

SiteFamily::Result SiteFamily::Regular(const Sites& input, const Window& window, Triple padding) {
  const Key key = {Kind::kRegular, &input, window, padding};
  return Cached(key, [&]() -> absl::StatusOr<Link> {
    if (!input.shape) return BadInput("a regular convolution needs a tensor with a grid shape");
    RETURN_IF_ERROR(Validate(window, kOnes));
    ASSIGN_OR_RETURN(const Triple shape, RegularShape(*input.shape, window, padding));
    const std::vector<Triple> offsets = Offsets(window, kOnes, padding);
    SiteIndex index;
    for (const Site& site : input.index.cells()) {
      for (const Triple& offset : offsets) {
        const std::optional<Site> reader = ReaderOf(site, offset, window.stride, shape);
        if (reader) RETURN_IF_ERROR(Include(*reader, index));
      }
    }
    Member& output = Add(std::move(index), kOnes);
    output.shape = shape;
    output.regular = key;
    return Link{&output,
                KernelMap::Build(input.index, output.index, window.stride, offsets, workers_)};
  });
}

SiteFamily::Result SiteFamily::Inverse(const Sites& input, Triple size) {
  return Cached({Kind::kInverse, &input, {size}, {}}, [&]() -> absl::StatusOr<Link> {
    const std::optional<Key>& regular = static_cast<const Member&>(input).regular;
    if (!regular) return BadInput("an inverse convolution needs the sites that a regular one made");
    const auto& [kind, source, window, padding] = *regular;
    if (window.size != size) {
      return BadInput("expected the kernel size of the regular convolution, ", Text(window.size),
                      ", got ", Text(size));
    }
    return Link{source, links_.at(*regular).map.Transposed()};
  });
}

}  // namespace shardline
