// Device arrays, which arrive as DLPack capsules and are borrowed for the length of a call.
#pragma once

#include "bindings/bindings.hpp"
#include "common/matrix.hpp"
#include "cuda/queue.hpp"

namespace pylann::bindings {

// The layout of DLPack's DLTensor, which a capsule named "dltensor" points to.
struct Exported {
    char* data;
    std::int32_t device_type, device, ndim;
    std::uint8_t kind, bits;
    std::uint16_t lanes;
    const std::int64_t *shape, *strides;
    std::uint64_t byte_offset;
};

// The tests' emulator keeps "device" memory on the host.
#ifdef PYLANN_EMULATED
constexpr std::int32_t device_type = 1;
#else
constexpr std::int32_t device_type = 2;
#endif

// A C-contiguous array on the queue's GPU.
class DeviceArray {
public:
    DeviceArray(const cuda::Queue& queue, const py::capsule& capsule, const char* name)
        : name(name) {
        expect(capsule.name() && std::strcmp(capsule.name(), "dltensor") == 0,
               "is not a DLPack capsule");
        tensor = *capsule.get_pointer<Exported>();
        expect(tensor.device_type == device_type && tensor.device == queue.device,
               "is not on this GPU");
        bool contiguous = tensor.lanes == 1;
        for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
            contiguous &=
                !tensor.strides || tensor.shape[axis] == 1 || tensor.strides[axis] == size;
            size *= tensor.shape[axis];
        }
        expect(contiguous || size == 0, "is not contiguous");
    }

    char* address() const { return tensor.data + tensor.byte_offset; }
    Size bytes() const { return size * (tensor.bits / 8); }
    Size extent(int axis) const { return tensor.shape[axis]; }

    // Integers of one width stand in for each other, because torch does little with uint64.
    template <class T>
    bool holds() const {
        return tensor.bits == 8 * sizeof(T) &&
               (std::is_floating_point_v<T> ? tensor.kind == 2 : tensor.kind < 2);
    }

    template <class T>
    T* data(std::initializer_list<Size> shape) const {
        expect(holds<T>(), "has the wrong type");
        expect(tensor.ndim == static_cast<int>(shape.size()), "has the wrong shape");
        int axis = 0;
        for (const Size wanted : shape) {
            expect(wanted == any_size || wanted == extent(axis), "has the wrong shape");
            ++axis;
        }
        expect(reinterpret_cast<std::uintptr_t>(address()) % alignof(T) == 0, "is not aligned");
        return reinterpret_cast<T*>(address());
    }

    template <class T>
    Matrix<T> matrix(Size rows = any_size, Size columns = any_size) const {
        return {data<T>({rows, columns}), extent(0), extent(1)};
    }

private:
    void expect(bool holds, const char* complaint) const {
        if (!holds) throw py::value_error(std::string(name) + " " + complaint);
    }

    const char* name;
    Exported tensor{};
    Size size = 1;
};

// In a binding, the DeviceArray of the argument with this name.
#define PYLANN_ARRAY(argument) DeviceArray(queue, argument, #argument)

using Capsule = const py::capsule&;

}  // namespace pylann::bindings
