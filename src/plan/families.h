// The kernel families. Each is defined in families/, and select.cpp gives it to its back ends.
#pragma once

#include "plan/search.h"

namespace foveal::planner {

void offer_hopper_attention(AttentionSearch& search);
void offer_decode(AttentionSearch& search);
void offer_general_attention(AttentionSearch& search);
void offer_cpu_attention(AttentionSearch& search);
void offer_sycl_attention(AttentionSearch& search);
/// For a device that can only be planned for.
void offer_generic_attention(AttentionSearch& search);

void offer_hopper_matmul(MatmulSearch& search);
void offer_general_matmul(MatmulSearch& search);
void offer_cpu_matmul(MatmulSearch& search);
void offer_sycl_matmul(MatmulSearch& search);
void offer_generic_matmul(MatmulSearch& search);

}  // namespace foveal::planner
