// Plans causal attention once, then runs it for each layer of a model, on the CPU.
// On a GPU, give the views that device and its addresses, and the context a stream.
#include <foveal/attention.h>

#include <cmath>
#include <cstddef>
#include <iostream>
#include <vector>

int main() {
  constexpr int kLayers = 4, kTokens = 256, kHeads = 8, kKvHeads = 2, kDim = 64;
  const auto view = [](const std::vector<float>& values, int heads) {
    return foveal::TensorView(values.data(), foveal::DType::f32, {1, kTokens, heads, kDim});
  };

  std::vector<float> q(kTokens * kHeads * kDim, 0.5F), out(q.size());
  std::vector<float> k(kTokens * kKvHeads * kDim, 0.25F);
  foveal::AttentionArgs args{.q = view(q, kHeads),
                             .k = view(k, kKvHeads),
                             .v = view(k, kKvHeads),
                             .out = view(out, kHeads)};

  const foveal::AttentionPlan plan(args, {.causal = foveal::Causal::bottom_right});
  std::vector<std::byte> workspace(plan.workspace_bytes());
  std::cout << plan.report().reason << '\n';

  for (int layer = 0; layer < kLayers; ++layer) {
    // Each output is a weighted mean of values, and here they are all the same.
    const auto value = static_cast<float>(layer);
    const std::vector<float> v(k.size(), value);
    args.v = view(v, kKvHeads);
    plan.run(args, {.workspace = workspace.data(), .workspace_bytes = workspace.size()});
    std::cout << "layer " << layer << ": " << out.back() << '\n';
    if (std::abs(out.back() - value) > 1e-4F) return 1;
  }
}
