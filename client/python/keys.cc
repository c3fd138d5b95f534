#include "client/python/keys.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/python/arrays.h"
#include "client/python/bindings.h"
#include "client/python/interpreter.h"
#include "core/keys.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;

// The C function behind str.isascii, or null if this Python calls it in another way. The stable ABI
// has no such test, and a call through the interpreter would cost as much as encoding the key.
PyCFunction str_isascii = nullptr;

void FindIsAscii() {
  const nb::object method = nb::str("").attr("isascii");
  if (PyCFunction_Check(method.ptr()) && PyCFunction_GetFlags(method.ptr()) == METH_NOARGS) {
    str_isascii = PyCFunction_GetFunction(method.ptr());
  }
}

bool IsAsciiStr(PyObject* object) {
  return PyUnicode_CheckExact(object) && str_isascii != nullptr &&
         nb::steal(str_isascii(object, nullptr)).ptr() == Py_True;
}

// Returns false if it is neither bytes nor a str that stands for some.
bool AddObject(PyObject* key, Keys& keys) {
  Py_ssize_t size = 0;
  // Asking any other str for its UTF-8 would leave a copy of that in it.
  if (IsAsciiStr(key)) {
    const char* const text = PyUnicode_AsUTF8AndSize(key, &size);
    if (text == nullptr) throw nb::python_error();
    keys.Add({text, static_cast<size_t>(size)});
    return true;
  }
  nb::object encoded;
  if (PyUnicode_Check(key)) {
    encoded = nb::steal(PyUnicode_AsEncodedString(key, nullptr, "surrogateescape"));
    key = encoded.ptr();
  }
  char* data = nullptr;
  if (key == nullptr || PyBytes_AsStringAndSize(key, &data, &size) != 0) {
    PyErr_Clear();
    return false;
  }
  keys.Add({data, static_cast<size_t>(size)});
  return true;
}

// Returns how many it has added: all, or those before the first that is no key.
size_t Extend(Keys& keys, const nb::list& objects) {
  const auto count = static_cast<Py_ssize_t>(objects.size());
  Py_ssize_t added = 0;
  while (added < count && AddObject(PyList_GetItem(objects.ptr(), added), keys)) ++added;
  return added;
}

// Finds keys by their ids. The GIL guards it.
class KeyBook {
 public:
  void Add(const Keys& keys) {
    for (size_t i = 0; i < keys.size(); ++i) {
      const auto [entry, added] = keys_.try_emplace(keys.ids()[i], keys[i]);
      if (!added && entry->second != keys[i]) Check(CollisionError(keys[i], "key", entry->second));
    }
  }
  const std::string* Find(int64_t id) const {
    const auto found = keys_.find(id);
    return found != keys_.end() ? &found->second : nullptr;
  }
  size_t size() const { return keys_.size(); }
  nb::list Texts() const {
    nb::list texts;
    for (const auto& [id, key] : keys_) texts.append(KeyText(key));
    return texts;
  }

 private:
  absl::flat_hash_map<int64_t, std::string> keys_;
};

// As Extend, with the key of each id from whichever book has it.
size_t ExtendFrom(Keys& keys, const std::vector<const KeyBook*>& books,
                  const Array<const int64_t>& ids) {
  for (size_t i = 0; i < ids.size(); ++i) {
    const std::string* key = nullptr;
    for (const KeyBook* const book : books) {
      const std::string* const found = book->Find(ids.data()[i]);
      if (found == nullptr) continue;
      if (key != nullptr && *key != *found) Check(CollisionError(*found, "key", *key));
      key = found;
    }
    if (key == nullptr) return i;
    keys.Add(*key);
  }
  return ids.size();
}

bool AreEqual(const Keys& a, const Keys& b) {
  bool equal = a.size() == b.size();
  for (size_t i = 0; equal && i < a.size(); ++i) equal = a[i] == b[i];
  return equal;
}

void CopyIds(const Keys& keys, const Array<int64_t>& out) {
  if (out.size() != keys.size()) throw nb::value_error("the ids do not fit");
  std::ranges::copy(keys.ids(), out.data());
}

}  // namespace

nb::object KeyText(std::string_view key) {
  PyObject* const text =
      PyUnicode_DecodeUTF8(key.data(), static_cast<Py_ssize_t>(key.size()), "surrogateescape");
  if (text == nullptr) throw nb::python_error();
  return nb::steal(text);
}

nb::list KeyTexts(const Keys& keys) {
  nb::list texts;
  for (size_t i = 0; i < keys.size(); ++i) texts.append(KeyText(keys[i]));
  return texts;
}

nb::object KeyOrId(const std::optional<std::string>& key, int64_t id) {
  return key ? KeyText(*key) : nb::int_(id);
}

void BindKeys(nb::module_& module) {
  FindIsAscii();
  nb::class_<Keys>(module, "Keys")
      .def(nb::init<>())
      .def("extend", Extend)
      .def("extend_from", ExtendFrom)
      .def("equals", AreEqual)
      .def("copy_ids", CopyIds)
      .def("texts", KeyTexts);

  nb::class_<KeyBook>(module, "KeyBook")
      .def(nb::init<>())
      .def("add", &KeyBook::Add)
      .def("__len__", &KeyBook::size)
      .def("texts", &KeyBook::Texts);
}

}  // namespace rowbank::python
