// Passing arrays between Python and C++ without copying them. The caller holds the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <span>
#include <type_traits>
#include <utility>

namespace rowbank::python {

// An argument that is a contiguous array on the CPU. It keeps its Python array alive.
template <typename T, typename... Constraints>
using Array = nanobind::ndarray<T, Constraints..., nanobind::c_contig, nanobind::device::cpu>;

template <typename... Parameters>
auto SpanOf(const nanobind::ndarray<Parameters...>& array) {
  return std::span(array.data(), array.size());
}

// Returns a capsule that keeps `held` alive for the arrays that lie in it.
template <typename T>
nanobind::capsule OwnerOf(std::shared_ptr<T> held) {
  return {new std::shared_ptr<T>(std::move(held)),
          [](void* owner) noexcept { delete static_cast<std::shared_ptr<T>*>(owner); }};
}

// Returns a NumPy array over a vector that `owner` holds. It is read-only if the vector is const.
template <typename Elements>
auto ArrayIn(Elements& elements, const nanobind::capsule& owner) {
  using Element = std::remove_pointer_t<decltype(elements.data())>;
  return nanobind::ndarray<nanobind::numpy, Element>(elements.data(), {elements.size()}, owner);
}

}  // namespace rowbank::python
