#include "python/native/sparse.h"

#include <pybind11/stl.h>

#include <tuple>

#include "ops/sparse/site_family.h"
#include "python/native/kernel_errors.h"

namespace shardline::python {
namespace {

using Self = const DeviceKernels&;
using In = const View&;
using Released = py::call_guard<py::gil_scoped_release>;

// One of a family's sets of sites.
struct HeldSites {
  std::tuple<HeldSites, KernelMap> Follow(const char* operation, SiteFamily::Result found) const {
    const SiteFamily::Link& link = *Require(operation, std::move(found));
    return {{device, family, link.output}, link.map};
  }

  const DeviceKernels* device;
  std::shared_ptr<SiteFamily> family;
  const Sites* sites;
};

HeldSites RootOf(Self device, absl::StatusOr<std::shared_ptr<SiteFamily>> made) {
  const std::shared_ptr<SiteFamily> family = Require("sparse tensor", std::move(made));
  return {&device, family, &family->root()};
}

void BindSites(py::module_& module) {
  static constexpr const char* kName = "sparse convolution";
  using Own = const HeldSites&;
  py::class_<Window>(module, "Window").def(py::init<Triple, Triple, Triple>());
  py::class_<KernelMap>(module, "KernelMap")
      .def("transposed", &KernelMap::Transposed)
      .def("shape", [](const KernelMap& map) {
        return std::tuple(map.forward->volume, map.forward->from_rows, map.forward->to_rows);
      });
  py::class_<HeldSites>(module, "Sites")
      .def("is_same", [](Own self, Own other) { return self.sites == other.sites; })
      .def("size", [](Own self) { return self.sites->set->size(); })
      .def("stride", [](Own self) { return self.sites->stride; })
      .def("shape", [](Own self) { return self.sites->shape; })
      .def("merging",
           [](Own self) {
             return std::pair(self.device->On(self.family->first_given()),
                              self.device->On(self.family->row_of_given()));
           })
      .def("coordinates",
           [](Own self) {
             const std::span<const Site> sites = self.sites->set->sites();
             return self.device->On({const_cast<Site*>(sites.data()),
                                     Element::kInt32,
                                     {std::ssize(sites), 4},
                                     self.family});
           })
      .def(
          "convolution",
          [](Own self, const Window& window) {
            return self.Follow(kName, self.family->Convolution(*self.sites, window));
          },
          Released())
      .def(
          "pooling",
          [](Own self, const Window& window) {
            return self.Follow("sparse pooling", self.family->Pooling(*self.sites, window));
          },
          Released())
      .def(
          "transposed",
          [](Own self, const Window& window, bool generative) {
            return self.Follow(kName, self.family->Transposed(*self.sites, window, generative));
          },
          Released())
      .def(
          "regular",
          [](Own self, const Window& window, Triple padding) {
            return self.Follow(kName, self.family->Regular(*self.sites, window, padding));
          },
          Released())
      .def(
          "regular_transposed",
          [](Own self, const Window& window, Triple padding, Triple output_padding) {
            return self.Follow(kName, self.family->RegularTransposed(*self.sites, window, padding,
                                                                     output_padding));
          },
          Released())
      .def(
          "branch",
          [](Own self, In sites) {
            const auto merge = [&](const Lattice& lattice) {
              return (*self.device)->MergeSites(sites, lattice, Repeats::kMerge);
            };
            return RootOf(*self.device, SiteFamily::Branch(self.family, *self.sites, merge));
          },
          Released())
      .def(
          "inverse",
          [](Own self, Triple size) {
            return self.Follow(kName, self.family->Inverse(*self.sites, size));
          },
          Released());
}

void BindConvolution(py::module_& module, py::class_<DeviceKernels>& kernels) {
  using Map = const KernelMap&;
  py::class_<ConvolutionOptions>(module, "ConvolutionOptions").def(py::init<bool, bool>());
  kernels
      .def(
          "make_sites",
          [](Self self, In sites, Triple stride, std::optional<Triple> shape, bool merge) {
            const auto make = [&](const Lattice& lattice) {
              return self->MergeSites(sites, lattice, merge ? Repeats::kMerge : Repeats::kRefuse);
            };
            return RootOf(self, SiteFamily::Create(stride, shape, make));
          },
          Released())
      .def(
          "feeders",
          [](Self self, Map map) {
            const auto [sources, offsets] = self->Feeders(*map.forward);
            return std::pair(self.On(sources), self.On(offsets));
          },
          Released())
      .def(
          "convolve",
          [](Self self, Map map, ConvolutionOptions options, In input, In weight, In output) {
            self->Convolve(map, options, input, weight, output);
          },
          Released())
      .def(
          "input_gradient",
          [](Self self, Map map, ConvolutionOptions options, In gradient, In weight, In result) {
            self->InputGradient(map, options, gradient, weight, result);
          },
          Released())
      .def(
          "weight_gradient",
          [](Self self, Map map, ConvolutionOptions options, In input, In gradient, In result) {
            self->WeightGradient(map, options, input, gradient, result);
          },
          Released());
}

void BindBatchNorm(py::module_& module, py::class_<DeviceKernels>& kernels) {
  module.def("norm_stripes", NormStripes);
  py::class_<Norm>(module, "Norm").def(py::init<View, View, View, View, bool, double>());
  py::class_<NormForward>(module, "NormForward")
      .def(py::init<View, View, View, View, View, double, double>());
  py::class_<NormBackward>(module, "NormBackward")
      .def(py::init<View, View, View, View, View, View, View>());
  kernels
      .def(
          "sum_moments", [](Self self, In input, In sums) { self->SumMoments(input, sums); },
          Released())
      .def(
          "normalize",
          [](Self self, const Norm& norm, const NormForward& pass) { self->Normalize(norm, pass); },
          Released())
      .def(
          "sum_norm_gradients",
          [](Self self, const Norm& norm, In gradient, In sums) {
            self->SumNormGradients(norm, gradient, sums);
          },
          Released())
      .def(
          "normalize_backward",
          [](Self self, const Norm& norm, const NormBackward& pass) {
            self->NormalizeBackward(norm, pass);
          },
          Released());
}

}  // namespace

void BindSparse(py::module_& module, py::class_<DeviceKernels>& kernels) {
  BindSites(module);
  BindConvolution(module, kernels);
  BindBatchNorm(module, kernels);
}

}  // namespace shardline::python
