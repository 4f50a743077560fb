#include "ops/reference.h"

namespace foveal::reference {

std::vector<double> matmul(const MatmulArgs& args, const MatmulOptions& options) {
  std::vector<double> out(args.out.elements());
  for (std::int64_t place = 0; place < args.out.elements(); ++place) {
    const Index index = index_of(args.out, place);
    Index in_a = index;
    Index in_b = index;
    double sum = 0;
    for (std::int64_t k = 0; k < args.a.sizes().back(); ++k) {
      in_a.end()[-1] = in_b.end()[-2] = k;
      sum += element(args.a, in_a) * element(args.b, in_b);
    }
    out[place] = options.alpha * sum;
    if (options.beta != 0) out[place] += options.beta * element(args.c, index);
    if (args.bias) out[place] += element(args.bias, index);
  }
  return out;
}

}  // namespace foveal::reference
