#include "cuda/host/cache_builds.h"

#include "cuda/host/cache/kernels.h"
#include "cuda/host/repacked.h"

namespace foveal::cuda {
namespace {

using portable::bytes_of;
using portable::Scalar;

void add_transfers(std::vector<KernelSource>& sources, portable::TransferConfig config) {
  const int widest = portable::greater(bytes_of(config.from), bytes_of(config.to));
  config.width = portable::lesser(portable::kAccessBytes / widest, portable::kMaxPackWidth);
  const int most_scales = bytes_of(config.to) == 1 ? 1 : 0;
  for (config.own_scales = 0; config.own_scales <= most_scales; ++config.own_scales) {
    for (config.heads = config.own_scales != 0 ? 1 : 4; config.heads >= 1; config.heads /= 2) {
      for (config.interleaved = 0; config.interleaved <= 1; ++config.interleaved) {
        sources.push_back(transfer_source(config, 0));
        sources.push_back(transfer_source(config, portable::kMaxConstants));
      }
    }
  }
}

}  // namespace

std::vector<KernelSource> cache_builds(Scalar dtype, Scalar cache_dtype) {
  std::vector<KernelSource> sources{strided_copy_source(), merge_source({1}),
                                    merge_source({portable::kMaxPackWidth})};
  for (const Scalar table : {Scalar::none, dtype, Scalar::f32}) {
    add_transfers(sources, {.from = dtype, .to = dtype, .table = table});
    add_transfers(sources, {.from = dtype, .to = cache_dtype, .table = table});
    add_transfers(sources, {.from = cache_dtype, .to = cache_dtype, .table = table});
  }
  return sources;
}

}  // namespace foveal::cuda
