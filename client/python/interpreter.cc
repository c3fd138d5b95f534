#include "client/python/interpreter.h"

#include <unistd.h>

#include <string>

#include "client/engine/outcome.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;

// A quick call never takes the GIL to look for signals: the interpreter does that afterwards.
constexpr std::chrono::milliseconds kBetweenSignalChecks{50};

unsigned long main_thread = 0;
thread_local bool waiting_for_write = false;

}  // namespace

void NoteMainThread() {
  const nb::object thread = nb::module_::import_("threading").attr("main_thread")();
  main_thread = nb::cast<decltype(main_thread)>(thread.attr("ident"));
}

WithoutGil::WithoutGil(Kind kind) : kind_(kind) {
  if (kind_ == Kind::kWrite && std::exchange(waiting_for_write, true)) {
    Check(absl::FailedPreconditionError(
              "a signal handler cannot write, flush or close while the write that it interrupted "
              "is waiting; let it set a flag or raise an exception instead"),
          kind_);
  }
  state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  if (kind_ == Kind::kWrite) waiting_for_write = false;
  Lock();
}

void WithoutGil::Lock() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // Before 3.14, an interpreter that is shutting down ends a daemon thread here by unwinding its
    // stack, which would abort the process. Later versions do as this does.
    while (true) pause();
  }
}

bool WithoutGil::Interrupted() {
  if (std::this_thread::get_id() != thread_ || PyThread_get_thread_ident() != main_thread) {
    return false;
  }
  const auto now = std::chrono::steady_clock::now();
  if (!interrupted_ && now - last_check_ >= kBetweenSignalChecks) {
    last_check_ = now;
    interrupted_ = WithGil([] { return PyErr_CheckSignals() != 0; });
  }
  return interrupted_;
}

void Check(const absl::Status& status, Kind kind) {
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (status.ok()) return;
  const std::string code = IsFrozen(status) ? "FROZEN" : absl::StatusCodeToString(status.code());
  const nb::bytes message(status.message().data(), status.message().size());
  const bool has_outcome = kind == Kind::kWrite || OutcomeOf(status) != WriteOutcome::kNotApplied;
  const nb::object outcome =
      has_outcome ? nb::object(nb::str(client::TextOf(OutcomeOf(status)))) : nb::none();
  const nb::object error =
      nb::module_::import_("rowbank._errors").attr("from_status")(code.c_str(), message, outcome);
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

}  // namespace rowbank::python
