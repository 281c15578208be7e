#include <oarlock/oarlock.h>

#include <iostream>

int main() {
  using namespace oarlock;
  const Tensor x = Tensor::from<float>({10, 20, 30});
  const Tape tape;
  const Tensor loss = sum(gather(x, Tensor::from<int32_t>({0, 0, 2})));
  for (const float slope : grad({loss}, {x})[0].to_vector<float>()) std::cout << slope << ' ';
}
