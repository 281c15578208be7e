#pragma once

#include "opencl/device.h"

namespace oarlock::opencl {

/// The whole text of a program.
std::string source_of(Program program, bool has_float64);

}  // namespace oarlock::opencl
