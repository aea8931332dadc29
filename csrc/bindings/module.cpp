// The extension module. setup.py names it after the instruction set of the kernels linked to it.
#include "bindings/bindings.hpp"

namespace {

// From narrowest to widest. The features are those that setup.py compiles each set with.
pybind11::list instruction_sets() {
    pybind11::list usable;
    usable.append("baseline");
#ifdef __x86_64__
#define HAS(feature) __builtin_cpu_supports(feature)
    if (!(HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2") && HAS("popcnt"))) return usable;
    usable.append("avx2");
    if (!(HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl"))) return usable;
    usable.append("avx512");
    if (HAS("avx512vpopcntdq")) usable.append("avx512_vpopcntdq");
#undef HAS
#endif
    return usable;
}

}  // namespace

PYBIND11_MODULE(PYLANN_MODULE, module) {
    module.def("instruction_sets", &instruction_sets);
    pylann::bindings::bind_lann(module);
    pylann::bindings::bind_knots(module);
    pylann::bindings::bind_hamming(module);
    pylann::bindings::bind_circuit(module);
    pylann::bindings::bind_backprop(module);
}
