#pragma once

#include "oarlock/backend.h"

namespace oarlock::cpu {

/// Multiplies with OpenBLAS, on tiles that depend on the shapes alone. Returns false, having done
/// nothing, for the types, layouts and thin shapes at which our own kernel is faster.
bool gemm_with_blas(const OarlockCall& call, const OarlockGemm& args);

}  // namespace oarlock::cpu
