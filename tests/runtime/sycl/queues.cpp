// The C++ API with a caller's own queues and USM. `make test-sycl` builds this with icpx.
#include <foveal/attention.h>
#include <foveal/kv_cache.h>
#include <foveal/matmul.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <memory>
#include <sycl/sycl.hpp>
#include <thread>
#include <vector>

namespace {

using foveal::DType;
using foveal::TensorView;

constexpr foveal::Device kDevice{foveal::DeviceKind::sycl, 0};

sycl::device first_device() { return sycl::device::get_devices().at(0); }

class DeviceArray {
 public:
  DeviceArray(sycl::queue& queue, std::vector<std::int64_t> shape)
      : queue_(queue), view_(TensorView::row_major(nullptr, DType::f32, shape, kDevice)) {
    view_.data = sycl::malloc_device<float>(size(), queue);
  }
  DeviceArray(const DeviceArray&) = delete;
  ~DeviceArray() {
    queue_.wait();
    sycl::free(view_.data, queue_);
  }

  [[nodiscard]] const TensorView& view() const { return view_; }

  /// By a kernel, for which nothing waits.
  template <class ValueAt>
  void fill(ValueAt value_at) const {
    queue_.parallel_for(size(), [=, data = static_cast<float*>(view_.data)](sycl::id<1> index) {
      data[index] = value_at(static_cast<int>(index));
    });
  }

  [[nodiscard]] std::vector<float> read() const {
    std::vector<float> values(size());
    foveal::synchronize(kDevice, &queue_);
    queue_.memcpy(values.data(), view_.data, size() * sizeof(float)).wait();
    return values;
  }

 private:
  [[nodiscard]] std::size_t size() const { return view_.elements(); }

  sycl::queue& queue_;
  TensorView view_;
};

/// With equal scores and v[j] = j, causal row i is i / 2.
void check_causal_means(sycl::queue& queue) {
  constexpr int kTokens = 300;
  constexpr int kDim = 32;
  const DeviceArray q(queue, {1, kTokens, 1, kDim});
  const DeviceArray v(queue, {1, kTokens, 1, kDim});
  const DeviceArray out(queue, {1, kTokens, 1, kDim});
  const foveal::AttentionArgs args{.q = q.view(), .k = v.view(), .v = v.view(), .out = out.view()};
  foveal::AttentionOptions options{.causal = foveal::Causal::bottom_right};
  options.plan = {.schedule = foveal::Schedule::split_k, .splits = 3, .tile = {{64, 64}}};
  const foveal::AttentionPlan plan(args, options);
  const DeviceArray workspace(queue, {static_cast<std::int64_t>(plan.workspace_bytes())});

  q.fill([](int) { return 0; });
  v.fill([](int index) { return index / kDim; });
  workspace.fill([](int) { return -1; });
  plan.run(args, {.stream = &queue,
                  .workspace = workspace.view().data,
                  .workspace_bytes = plan.workspace_bytes()});
  const std::vector<float> means = out.read();
  for (int index = 0; index < kTokens * kDim; ++index) {
    ASSERT_NEAR(means[index], index / kDim * 0.5, 1e-4) << index;
  }
}

TEST(SyclQueues, InOrderInAContextOfItsOwn) {
  sycl::queue queue(sycl::context(first_device()), first_device(),
                    sycl::property::queue::in_order{});
  check_causal_means(queue);
}

TEST(SyclQueues, OutOfOrder) {
  sycl::queue queue(first_device());
  check_causal_means(queue);
}

TEST(SyclQueues, AForkedChildIsToldWhatToDo) {
  foveal::synchronize(kDevice);
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    try {
      foveal::synchronize(kDevice);
    } catch (const foveal::BackendError& error) {
      _exit(std::string_view(error.what()).find("spawn") == std::string_view::npos ? 1 : 0);
    }
    _exit(2);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(SyclQueues, StreamKOnTwoQueuesAtOnce) {
  constexpr int kSide = 96;
  constexpr int kDepth = 4096;
  const auto repeat = [](int factor) {
    sycl::queue queue(first_device(), sycl::property::queue::in_order{});
    const DeviceArray a(queue, {kSide, kDepth});
    const DeviceArray b(queue, {kDepth, kSide});
    const DeviceArray out(queue, {kSide, kSide});
    a.fill([](int) { return 1; });
    foveal::MatmulOptions options;
    options.plan = {.schedule = foveal::Schedule::stream_k, .compute_units = 7};
    for (int round = 1; round <= 20; ++round) {
      b.fill([value = factor * round](int) { return value; });
      options.deterministic = round % 2 == 0;
      foveal::matmul({.a = a.view(), .b = b.view(), .out = out.view()}, options,
                     {.stream = &queue});
      ASSERT_EQ(out.read(), std::vector<float>(kSide * kSide, factor * round * kDepth));
    }
  };
  const std::jthread other(repeat, 3);
  repeat(-5);
}

}  // namespace
