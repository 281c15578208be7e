#pragma once

#include <stdexcept>

#include "oarlock/export.h"

namespace oarlock {

/// The base of everything that Oarlock throws. A message starts with the operator's name.
struct OARLOCK_API Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// An index, id or edge is outside its range.
struct OARLOCK_API IndexError : Error {
  using Error::Error;
};

/// A shape, axis, offset list or other argument breaks a rule.
struct OARLOCK_API ValueError : Error {
  using Error::Error;
};

/// An operator does not take this element type, or this mix of types.
struct OARLOCK_API TypeError : Error {
  using Error::Error;
};

struct OARLOCK_API MemoryError : Error {
  using Error::Error;
};

/// A back end failed. The message carries the vendor's code and text.
struct OARLOCK_API DeviceError : Error {
  using Error::Error;
};

/// A device cannot run this call, in any of the forms that were offered to it.
struct OARLOCK_API UnsupportedError : DeviceError {
  using DeviceError::DeviceError;
};

}  // namespace oarlock
