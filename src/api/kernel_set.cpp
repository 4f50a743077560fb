#include <algorithm>
#include <atomic>
#include <future>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "api/backends.h"
#include "base/text.h"
#include "foveal/runtime.h"
#include "kernels/copy/cuda/launch.h"
#include "kernels/mask_scan/cuda/launch.h"
#include "kernels/norm/cuda/launch.h"
#include "kernels/select.h"
#include "kernels/transfer/cuda/launch.h"
#include "kernels/transfer/plan.h"
#include "ops/attention/validate.h"
#include "ops/matmul/validate.h"
#include "runtime/hip/self_check.h"
#include "runtime/jit/kernel_store.h"

namespace foveal {
namespace {

constexpr core::Checks check("KernelSet");

/// Of a kernel: its architecture and its text.
using Builds = std::map<std::pair<int, std::string>, cuda::KernelSource>;

void require_gpu(const DeviceModel& device) {
  planner::check_model(check, device);
  if (device.backend == BackendKind::hopper || device.backend == BackendKind::cuda) return;
  if (device.backend == BackendKind::hip) return;
  check.fail("device is ", device.name,
             "; expected an NVIDIA or AMD GPU, such as 'h100' or 'mi300x'");
}

void check_cache_dtypes(DType dtype, DType cache_dtype) {
  const bool floating = dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32;
  if (!floating ||
      (cache_dtype != dtype && !is_quantised(static_cast<portable::Scalar>(cache_dtype)))) {
    check.fail<InvalidType>("dtype is ", dtype, " and cache_dtype is ", cache_dtype,
                            "; expected float16, bfloat16 or float32, and the same or 8 bits");
  }
}

/// Returns work(source, architecture) of each build, in any order. The first failure stops the
/// rest.
template <class Work>
auto in_parallel(const Builds& builds, int threads, const KernelSet::Progress& progress,
                 Work work) {
  if (threads < 0) check.fail("threads is ", threads, "; expected 0 or more");
  using Result = std::invoke_result_t<Work, const cuda::KernelSource&, int>;
  // In a random order, so that processes that warm together, as the ranks of a server do, find each
  // other's builds on disk.
  std::vector<const Builds::value_type*> order;
  for (const auto& build : builds) order.push_back(&build);
  std::ranges::shuffle(order, std::minstd_rand(std::random_device()()));
  std::vector<std::packaged_task<Result()>> tasks;
  std::vector<std::future<Result>> pending;
  for (const auto* build : order) {
    tasks.emplace_back([build, &work] { return work(build->second, build->first.first); });
    pending.push_back(tasks.back().get_future());
  }

  std::atomic<std::size_t> next = 0;
  const std::size_t wanted = threads > 0 ? threads : std::thread::hardware_concurrency();
  std::vector<std::jthread> workers;
  while (workers.size() < std::min(std::max<std::size_t>(wanted, 1), tasks.size())) {
    workers.emplace_back([&](const std::stop_token& stop) {
      for (std::size_t i = next++; i < tasks.size() && !stop.stop_requested(); i = next++) {
        tasks[i]();
      }
    });
  }

  std::vector<Result> results;
  try {
    for (std::future<Result>& result : pending) {
      results.push_back(result.get());
      if (progress) progress(results.size(), pending.size());
    }
  } catch (...) {
    for (std::jthread& worker : workers) worker.request_stop();
    throw;
  }
  return results;
}

}  // namespace

struct KernelSet::Impl {
  Builds builds;
  std::set<int> self_checked;  ///< The architectures whose self-check is among the builds.

  void add(const std::vector<cuda::KernelSource>& sources, const DeviceModel& device) {
    if (device.backend == BackendKind::hip && self_checked.insert(device.architecture).second) {
      add(hip::self_check_builds(device), device);
    }
    for (const cuda::KernelSource& source : sources) {
      builds.try_emplace({device.architecture, source.text}, source);
    }
  }

  template <class Problem>
  void add(const Problem& problem, const PlanOptions& options, const DeviceModel& device,
           bool all_candidates) {
    require_gpu(device);
    if (core::is_empty(problem)) return;
    const auto choices = all_candidates ? planner::all_choices(problem, device, options)
                                        : std::vector{planner::select(problem, device, options)};
    for (const auto& choice : choices) add(planner::plan_of(problem, choice).builds, device);
  }

  template <class Problem>
  void add_every_length(const Problem& problem, const PlanOptions& options,
                        const DeviceModel& device) {
    if (core::is_empty(problem)) check.fail("the call's result is empty; expected a typical call");
    if (options.schedule != Schedule::automatic || options.tile || options.candidate) {
      check.fail("schedule, tile and candidate hold for one length; expected a call without them");
    }
    add(problem, options, device, /*all_candidates=*/false);
    add(planner::list_builds(problem, device, options), device);
    // Whether rows are aligned can depend on a length.
    add({cuda::strided_copy_source()}, device);
  }
};

KernelSet::KernelSet() : impl_(std::make_unique<Impl>()) {}
KernelSet::KernelSet(KernelSet&&) noexcept = default;
KernelSet& KernelSet::operator=(KernelSet&&) noexcept = default;
KernelSet::~KernelSet() = default;

void KernelSet::add(const AttentionArgs& args, const AttentionOptions& options,
                    const DeviceModel& device, bool all_candidates) {
  impl_->add(core::validate(args, options), options.plan, device, all_candidates);
  if (args.mask) impl_->add({cuda::mask_scan_source()}, device);
}

void KernelSet::add(const MatmulArgs& args, const MatmulOptions& options, const DeviceModel& device,
                    bool all_candidates) {
  impl_->add(core::validate(args, options).problem, options.plan, device, all_candidates);
}

void KernelSet::add_every_length(const AttentionArgs& args, const AttentionOptions& options,
                                 const DeviceModel& device) {
  impl_->add_every_length(core::validate(args, options), options.plan, device);
  if (args.mask) impl_->add({cuda::mask_scan_source()}, device);
}

void KernelSet::add_every_length(const MatmulArgs& args, const MatmulOptions& options,
                                 const DeviceModel& device) {
  impl_->add_every_length(core::validate(args, options).problem, options.plan, device);
}

void KernelSet::add_append_kernels(DType dtype, DType cache_dtype, const DeviceModel& device) {
  require_gpu(device);
  check_cache_dtypes(dtype, cache_dtype);
  const auto from = static_cast<portable::Scalar>(dtype);
  for (const auto& config :
       planner::common_transfer_configs(from, static_cast<portable::Scalar>(cache_dtype))) {
    if (config.from == from && config.slots != 0 && config.in_place == 0) {
      impl_->add(cuda::transfer_sources(config), device);
    }
  }
}

void KernelSet::add_norm_kernels(DType dtype, const DeviceModel& device) {
  require_gpu(device);
  check.floating({"x", TensorView(nullptr, dtype, {0})});
  for (const int width : {1, portable::kMaxPackWidth}) {
    impl_->add({cuda::norm_source({static_cast<portable::Scalar>(dtype), width})}, device);
  }
}

void KernelSet::add_cache_kernels(DType dtype, DType cache_dtype, const DeviceModel& device) {
  require_gpu(device);
  check_cache_dtypes(dtype, cache_dtype);
  impl_->add({cuda::strided_copy_source()}, device);
  impl_->add(cuda::cache_kernel_sources(static_cast<portable::Scalar>(dtype),
                                        static_cast<portable::Scalar>(cache_dtype)),
             device);
}

std::size_t KernelSet::size() const { return impl_->builds.size(); }

void KernelSet::compile(int threads, const Progress& progress) const {
  cuda::KernelStore& store = cuda::KernelStore::of_process();
  const std::vector<std::size_t> sizes = in_parallel(
      impl_->builds, threads, progress, [&](const cuda::KernelSource& source, int architecture) {
        return store.fill(source, architecture);
      });
  const std::size_t bytes = std::reduce(sizes.begin(), sizes.end());
  if (bytes > store.status().max_bytes) {
    throw BackendError(
        core::join("the kernel cache is too small to keep these kernels: set FOVEAL_CACHE_MIB to ",
                   portable::ceil_div(bytes, std::size_t{1} << 20U), " or more"));
  }
}

void KernelSet::load(Device device, int threads, const Progress& progress) const {
  const planner::Backend& backend = api::backend_for(device);
  const DeviceModel& model = backend.usable_model(device.index);
  require_gpu(model);
  Builds its_own = impl_->builds;
  std::erase_if(its_own,
                [&](const auto& build) { return build.first.first != model.architecture; });
  in_parallel(its_own, threads, progress,
              [&](const cuda::KernelSource& source, int /*architecture*/) {
                return backend.load(source, device.index);
              });
}

void KernelSet::write_bundle(const std::string& path, int threads, const Progress& progress) const {
  const auto cubins = in_parallel(
      impl_->builds, threads, progress, [](const cuda::KernelSource& source, int architecture) {
        return std::pair(cuda::kernel_key(source, architecture),
                         cuda::KernelStore::of_process().unbundled_cubin(source, architecture));
      });
  cuda::write_bundle(path, {cubins.begin(), cubins.end()});
}

}  // namespace foveal
