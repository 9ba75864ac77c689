// The coordinates of sparse tensors, and the kernel maps between them.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ops/sparse/site_set.h"

namespace shardline {

// One site for each row of a sparse tensor.
struct Sites {
  std::unique_ptr<const SiteSet> set;
  // Coordinates stay in the input's units, so they are multiples of this.
  Triple stride = {1, 1, 1};
  // The extent of the grid, which begins at 0. Only regular convolutions need one.
  std::optional<Triple> shape;
};

// One batch's sites, and all the sets and kernel maps that layers derive from them. Each is made
// once, when the first layer asks for it. Not thread-safe.
class SiteFamily {
 public:
  // Where a layer leads. It lives as long as the family.
  struct Link {
    const Sites* output;
    KernelMap map;
  };
  using Result = absl::StatusOr<const Link*>;

  using MakeRoot = absl::FunctionRef<absl::StatusOr<MergedSites>(const Lattice&)>;

  // `make_root` gives the batch's sites, and so picks the device of the whole family.
  static absl::StatusOr<std::shared_ptr<SiteFamily>> Create(Triple stride,
                                                            std::optional<Triple> shape,
                                                            MakeRoot make_root);
  // For sites that take the place of `parent`'s sites `like`, as after pruning. The new family sees
  // all that `parent` has, so a decoder finds its way back to the encoder's sites. It adds nothing
  // to `parent`, which may serve many steps.
  static absl::StatusOr<std::shared_ptr<SiteFamily>> Branch(
      std::shared_ptr<const SiteFamily> parent, const Sites& like, MakeRoot make_root);

  const Sites& root() const { return members_.front(); }
  // As in the root's MergedSites.
  const View& row_of_given() const { return row_of_given_; }
  const View& first_given() const { return first_given_; }

  // In all that follow, `input` is the root or the output of a link, in this family or one that
  // it has branched from.

  // MinkowskiEngine's convolution. With stride 1 it keeps the sites, and so is submanifold. With
  // another the outputs are the inputs rounded down to the new stride. An odd size is centred on
  // the output site, and an even one begins there.
  Result Convolution(const Sites& input, const Window& window);
  // MinkowskiEngine's pooling. It is as Convolution, except that a window whose size is its stride
  // covers exactly the inputs that round down to the output site, whatever its dilation.
  Result Pooling(const Sites& input, const Window& window);

  // The reverse of a Convolution, to the sites that the family has at the finer stride. If it has
  // none, or if `generative`, to every site that the kernel reaches.
  Result Transposed(const Sites& input, const Window& window, bool generative);

  // spconv's SparseConv3d: a dense convolution, at every site of the output grid whose window
  // holds an input. Its coordinates are divided by the stride.
  Result Regular(const Sites& input, const Window& window, Triple padding);
  // spconv's SparseConvTranspose3d: a dense transposed convolution, at every site of the output
  // grid that an input reaches. That grid is larger by `output_padding` at its far ends, or smaller
  // if that is negative.
  Result RegularTransposed(const Sites& input, const Window& window, Triple padding,
                           Triple output_padding);
  // spconv's SparseInverseConv3d: the reverse of the Regular that made `input`.
  Result Inverse(const Sites& input, Triple size);

 private:
  enum class Kind {
    kConvolution,
    kTiling,
    kTransposed,
    kGenerative,
    kRegular,
    kRegularTransposed,
    kInverse
  };
  using Key = std::tuple<Kind, const Sites*, Window, std::array<Triple, 2>>;

  struct Member : Sites {
    // The set that this one is a rounding of, or else itself.
    const Member* origin = this;
    // For a set that a transposed layer generated, that layer's input. For a branch's root, the
    // sites whose place it takes.
    const Member* generated_from = nullptr;
    // For the output of a regular convolution, that layer.
    std::optional<Key> regular;
  };

  SiteFamily() = default;

  const Link* FindLink(const Key& key) const;
  Result Cached(const Key& key, absl::FunctionRef<absl::StatusOr<Link>()> make);
  Result Downsample(Kind kind, const Sites& input, const Window& window);
  absl::StatusOr<const Member*> Coarsen(const Member& input, Triple stride);
  const Member* FindFiner(const Member& input, Triple stride) const;
  const Member* FindRounding(const Member* origin, Triple stride) const;
  Member& Add(std::unique_ptr<const SiteSet> set, Triple stride);

  std::shared_ptr<const SiteFamily> parent_;
  View row_of_given_;
  View first_given_;
  std::deque<Member> members_;
  std::map<Key, Link> links_;
};

}  // namespace shardline
