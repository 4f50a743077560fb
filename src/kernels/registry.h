// The kernel families. Each is defined in families/, and select.cpp gives it to its back ends.
#pragma once

#include "schedule/search.h"

namespace foveal::planner {

void offer_hopper_attention(AttentionSearch& search);
void offer_decode(AttentionSearch& search);
void offer_ampere_attention(AttentionSearch& search);
void offer_cpu_attention(AttentionSearch& search);
void offer_sycl_attention(AttentionSearch& search);
/// For a device that can only be planned for.
void offer_estimated_attention(AttentionSearch& search);

void offer_hopper_matmul(MatmulSearch& search);
void offer_ampere_matmul(MatmulSearch& search);
void offer_cpu_matmul(MatmulSearch& search);
void offer_sycl_matmul(MatmulSearch& search);
void offer_estimated_matmul(MatmulSearch& search);

}  // namespace foveal::planner
