#include "oarlock/dims.h"

#include "core/fail.h"

namespace oarlock {

void Dims::refuse_rank() { fail<ValueError>("Dims", "there can be at most ", kMaxRank, " axes"); }

std::ostream& operator<<(std::ostream& stream, const Dims& dims) {
  stream << '[';
  for (int i = 0; i < dims.size(); ++i) stream << (i > 0 ? ", " : "") << dims[i];
  return stream << ']';
}

}  // namespace oarlock
