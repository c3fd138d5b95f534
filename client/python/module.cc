// rowbank._native: the C++ client, thinly. rowbank/_native.pyi describes it. The package's Python
// code checks and converts users' arguments, and allocates the results.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "client/api/access.h"
#include "client/engine/scan.h"
#include "client/python/arrays.h"
#include "client/python/background_call.h"
#include "client/python/bindings.h"
#include "client/python/interpreter.h"
#include "client/python/keys.h"
#include "client/python/sparse.h"
#include "client/python/spec_dict.h"
#include "core/buffer.h"
#include "core/dtype.h"
#include "core/status.h"
#include "rowbank/bank.h"

namespace rowbank::python {
namespace {

namespace nb = nanobind;
using nb::literals::operator""_a;

using Ids = Array<const int64_t>;
using Floats = Array<const float>;
using Out = Array<float>;
using Names = std::variant<const Keys*, Ids>;  // The caller keeps the keys alive.

using Shape = std::optional<std::array<int64_t, 2>>;
using BagsArgument = std::optional<std::tuple<Ids, std::optional<Floats>, std::string>>;
using LookupArgument = std::tuple<Table, Names, BagsArgument, Out, std::optional<PooledLookup*>>;
using PushArgument =
    std::tuple<Table, Names, BagsArgument, Floats, Shape, std::optional<double>,
               std::optional<int64_t>, std::optional<UpdateArgument>, std::optional<nb::tuple>>;
using PendingPush = BackgroundCall<absl::StatusOr<WriteResult>>;

std::span<const int64_t> IdsOf(const Names& names) {
  const Ids* const ids = std::get_if<Ids>(&names);
  return ids != nullptr ? SpanOf(*ids) : std::span<const int64_t>();
}

const Keys* KeysOf(const Names& names) {
  const Keys* const* const keys = std::get_if<const Keys*>(&names);
  return keys != nullptr ? *keys : nullptr;
}

template <typename T>
nb::ndarray<nb::numpy, T> NewArray(size_t count) {
  auto buffer = std::make_unique<Buffer>(count * sizeof(T));
  char* const data = buffer->data();
  const nb::capsule owner(buffer.release(),
                          [](void* block) noexcept { delete static_cast<Buffer*>(block); });
  return nb::ndarray<nb::numpy, T>(data, {count}, owner);
}

template <typename T>
nb::ndarray<nb::numpy, T> CopyOf(std::span<const T> values) {
  nb::ndarray<nb::numpy, T> array = NewArray<T>(values.size());
  std::ranges::copy(values, array.data());
  return array;
}

PoolMode PoolModeNamed(std::string_view name) {
  if (name == "sum") return PoolMode::kSum;
  if (name == "mean") return PoolMode::kMean;
  if (name == "sqrtn") return PoolMode::kSqrtN;
  if (name == "max") return PoolMode::kMax;
  throw nb::value_error("no such mode of pooling");
}

std::optional<Bags> ToBags(const BagsArgument& bags) {
  if (!bags) return std::nullopt;
  const auto& [offsets, weights, mode] = *bags;
  return Bags{.offsets = SpanOf(offsets),
              .weights = weights ? SpanOf(*weights) : std::span<const float>(),
              .mode = PoolModeNamed(mode)};
}

std::vector<TableLookup> ToLookups(const std::vector<LookupArgument>& arguments) {
  std::vector<TableLookup> lookups;
  lookups.reserve(arguments.size());
  for (const auto& [table, ids, bags, out, saved] : arguments) {
    lookups.push_back(
        {table, IdsOf(ids), SpanOf(out), ToBags(bags), saved.value_or(nullptr), KeysOf(ids)});
  }
  return lookups;
}

std::vector<TablePush> ToPushes(const std::vector<PushArgument>& arguments) {
  std::vector<TablePush> pushes;
  pushes.reserve(arguments.size());
  for (const auto& [table, ids, bags, values, shape, lr, step, sparse, settings] : arguments) {
    const auto optimizer = settings ? std::optional(OptimizerFromPair(*settings)) : std::nullopt;
    pushes.push_back({table,
                      {IdsOf(ids), SpanOf(values), shape, KeysOf(ids)},
                      ToBags(bags),
                      {lr, step, optimizer},
                      ToUpdate(sparse)});
  }
  return pushes;
}

// A lookup in the background, which keeps alive what it reads and fills. Destroying it cancels it.
class PendingLookup {
 public:
  PendingLookup(const Bank& bank, nb::object lookups)
      : keep_alive_(std::move(lookups)),
        arguments_(nb::cast<std::vector<LookupArgument>>(keep_alive_)),
        call_(Start(bank)) {}

  ~PendingLookup() {
    call_.Cancel();
    call_.Join();
  }

  const BackgroundCall<absl::Status>& call() const { return call_; }

 private:
  BackgroundCall<absl::Status> Start(const Bank& bank) const {
    const CancelFlag cancelled = std::make_shared<std::atomic<bool>>(false);
    const CallOptions call = {.interrupted = [cancelled] { return cancelled->load(); }};
    return {bank.LookupAsync(ToLookups(arguments_), call), cancelled};
  }

  const nb::object keep_alive_;
  const std::vector<LookupArgument> arguments_;
  const BackgroundCall<absl::Status> call_;
};

std::unique_ptr<PendingPush> PushAsync(const Bank& bank,
                                       const std::vector<PushArgument>& arguments) {
  const std::vector<TablePush> pushes = ToPushes(arguments);
  const CancelFlag cancelled = std::make_shared<std::atomic<bool>>(false);
  return Call(Kind::kWrite, [&](const CallOptions& own) {
    // Ctrl-C ends this thread's wait for room in the queue, but not a push that has been queued.
    const auto queued = std::make_shared<std::atomic<bool>>(false);
    const auto interrupted = [&own, queued, cancelled, caller = std::this_thread::get_id()] {
      if (*queued) return cancelled->load();
      return std::this_thread::get_id() == caller && own.interrupted();
    };
    auto future = bank.PushAsync(pushes, {.interrupted = interrupted});
    *queued = true;
    return absl::StatusOr<std::unique_ptr<PendingPush>>(
        std::make_unique<PendingPush>(std::move(future), cancelled));
  });
}

template <auto kPush>
nb::object PushWith(const Bank& bank, const std::vector<PushArgument>& arguments) {
  const std::vector<TablePush> pushes = ToPushes(arguments);
  return Rejected(Call(Kind::kWrite, [&](const CallOptions& call) {
    absl::StatusOr<WriteResult> result = (bank.*kPush)(pushes, call);
    if (IsTaken(result.status())) ++pushes_taken;
    return result;
  }));
}

template <auto kWrite>
nb::object WriteRows(const Table& table, const Names& ids, const Floats& values,
                     const Shape& shape) {
  return Rejected(Call(Kind::kWrite, [&](const CallOptions& call) {
    return (table.*kWrite)({IdsOf(ids), SpanOf(values), shape, KeysOf(ids)}, call);
  }));
}

template <auto kBackward>
void Backward(const PooledLookup& lookup, const Floats& gradient, const Out& out) {
  Call(Kind::kRead,
       [&](const CallOptions&) { return (lookup.*kBackward)(SpanOf(gradient), SpanOf(out)); });
}

// Adds each row of `values` to the row of `sums` that `targets` names. np.add.at does the same,
// many times more slowly.
void AddRows(const Ids& targets, const Floats& values, const Out& sums) {
  const size_t dim = sums.shape(1);
  if (values.size() != targets.size() * dim) throw nb::value_error("the rows do not fit");
  Call(Kind::kRead, [&](const CallOptions&) {
    const float* row = values.data();
    for (const size_t target : SpanOf(targets)) {
      if (target >= sums.shape(0)) return absl::OutOfRangeError("an index is outside the matrix");
      float* const sum = sums.data() + target * dim;
      for (size_t column = 0; column < dim; ++column) sum[column] += *row++;
    }
    return absl::OkStatus();
  });
}

void Scan(const Table& table, const nb::callable& visit, const nb::callable& abandoned,
          bool as_stored) {
  bool ended = false;
  const absl::Status status = [&]() -> absl::Status {
    WithoutGil unlocked;
    // Runs Python code that says whether to end the scan, as an exception does too.
    const auto ends = [&](const auto& ask) {
      return unlocked.WithGil([&] {
        try {
          ended = ended || ask();
        } catch (nb::python_error& error) {
          error.restore();
          ended = true;
        }
        return ended;
      });
    };
    const auto hand_over = [&](const RowBatch& batch) {
      return ends([&] {
        const nb::object names =
            batch.keys != nullptr ? nb::object(KeyTexts(*batch.keys)) : nb::cast(CopyOf(batch.ids));
        return !nb::cast<bool>(visit(names, CopyOf(batch.values)));
      })
                 ? absl::CancelledError("the scan was abandoned")
                 : absl::OkStatus();
    };
    const auto interrupted = [&] { return ends([&] { return nb::cast<bool>(abandoned()); }); };
    if (!as_stored) return table.Scan(hand_over, {.interrupted = interrupted});
    const client::TableState& state = client::Access::StateOf(table);
    RB_ASSIGN_OR_RETURN(const auto context, state.session->Begin({.interrupted = interrupted}));
    return client::ScanRows(state.session->cluster(), *state.table, hand_over, context, as_stored);
  }();
  Check(ended ? absl::OkStatus() : status);
}

void BindTable(nb::module_& module) {
  nb::class_<Table>(module, "Table")
      .def("info", [](const Table& table) { return ToDict(table); })
      .def("describe",
           [](const Table& table) {
             return ToDict(
                 Call(Kind::kRead, [&](const CallOptions& call) { return table.Describe(call); }));
           })
      .def("assign", WriteRows<&Table::Assign>, "ids"_a, "values"_a, "shape"_a.none())
      .def("scatter_add", WriteRows<&Table::ScatterAdd>, "ids"_a, "values"_a, "shape"_a.none())
      .def("scatter_sub", WriteRows<&Table::ScatterSub>, "ids"_a, "values"_a, "shape"_a.none())
      .def("delete",
           [](const Table& table, const Names& ids) {
             const Keys* const keys = KeysOf(ids);
             Call(Kind::kWrite, [&](const CallOptions& call) {
               return keys != nullptr ? table.DeleteKeys(*keys, call)
                                      : table.Delete(IdsOf(ids), call);
             });
           })
      .def("scan", Scan);

  nb::class_<PooledLookup>(module, "PooledLookup")
      .def(nb::init<>())
      .def("ids", [](const PooledLookup& lookup) { return CopyOf(lookup.ids()); })
      .def("row_gradients", Backward<&PooledLookup::RowGradients>)
      .def("weight_gradients", Backward<&PooledLookup::WeightGradients>);
}

void BindPending(nb::module_& module) {
  nb::class_<PendingLookup>(module, "PendingLookup")
      .def("done", [](const PendingLookup& lookup) { return lookup.call().Done(); })
      .def("result", [](const PendingLookup& lookup) { lookup.call().Get(Kind::kRead); });

  nb::class_<PendingPush>(module, "PendingPush")
      .def("cancel", &PendingPush::Cancel)
      .def("done", &PendingPush::Done)
      .def("result", [](const PendingPush& push) { return Rejected(push.Get(Kind::kWrite)); });
}

// The environment's, but for what is given.
Credentials CredentialsWith(std::optional<bool> tls, const nb::dict& given) {
  Credentials credentials = Check(Credentials::FromEnvironment());
  credentials.tls = tls.value_or(credentials.tls);
  const auto take = [&](const char* name, std::string& field) {
    if (!given.contains(name)) return;
    const auto bytes = nb::cast<nb::bytes>(given[name]);
    field.assign(bytes.c_str(), bytes.size());
  };
  take("tls_ca", credentials.tls_ca);
  take("tls_cert", credentials.tls_cert);
  take("tls_key", credentials.tls_key);
  take("tls_server_name", credentials.tls_server_name);
  take("token", credentials.token);
  take("token_file", credentials.token_file);
  return credentials;
}

void BindBank(nb::module_& module) {
  nb::class_<Bank>(module, "Bank")
      .def(
          "__init__",
          [](Bank* bank, std::string_view address, double timeout, std::string_view wire_dtype,
             std::optional<bool> tls, const nb::dict& credentials, const std::string& ns) {
            const ConnectOptions options = {absl::Seconds(timeout), Check(DtypeNamed(wire_dtype)),
                                            CredentialsWith(tls, credentials), ns};
            new (bank) Bank(Call(Kind::kRead, [&](const CallOptions& call) {
              return Bank::Connect(address, options, call);
            }));
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("cluster_id", [](const Bank& bank) { return bank.shard_map().cluster_id; })
      .def("namespace_name", &Bank::namespace_name)
      .def("create_table",
           [](const Bank& bank, const nb::dict& fields, bool reset) {
             const TableSpec spec = SpecFromDict(fields);
             bool existed = false;
             Table table = Call(Kind::kRead, [&](const CallOptions& call) {
               return bank.CreateTable(spec, {.reset = reset, .existed = &existed}, call);
             });
             return std::pair(std::move(table), existed);
           })
      .def("open_table",
           [](const Bank& bank, std::string_view name) {
             return Call(Kind::kRead,
                         [&](const CallOptions& call) { return bank.OpenTable(name, call); });
           })
      .def("open_snapshot_table",
           [](const Bank& bank, std::string_view snapshot, std::string_view name) {
             return Call(Kind::kRead, [&](const CallOptions& call) {
               return bank.OpenSnapshotTable(snapshot, name, call);
             });
           })
      .def("drop_table",
           [](const Bank& bank, std::string_view name) {
             Call(Kind::kRead, [&](const CallOptions& call) { return bank.DropTable(name, call); });
           })
      .def("lookup",
           [](const Bank& bank, const std::vector<LookupArgument>& arguments) {
             const std::vector<TableLookup> lookups = ToLookups(arguments);
             Call(Kind::kRead, [&](const CallOptions& call) { return bank.Lookup(lookups, call); });
           })
      .def("lookup_async",
           [](const Bank& bank, nb::object lookups) {
             return std::make_unique<PendingLookup>(bank, std::move(lookups));
           })
      .def("prefetch",
           [](const Bank& bank, const std::vector<std::pair<Table, Ids>>& arguments) {
             std::vector<TablePrefetch> prefetches;
             prefetches.reserve(arguments.size());
             for (const auto& [table, ids] : arguments) prefetches.push_back({table, SpanOf(ids)});
             Call(Kind::kRead, [&](const CallOptions&) { return bank.Prefetch(prefetches); });
           })
      .def("look_ahead",
           [](const Bank& bank, const std::vector<std::pair<Table, Names>>& arguments) {
             std::vector<TableIds> batch;
             batch.reserve(arguments.size());
             for (const auto& [table, ids] : arguments) {
               batch.push_back({table, IdsOf(ids), KeysOf(ids)});
             }
             Call(Kind::kRead, [&](const CallOptions&) { return bank.LookAhead(batch); });
           })
      .def("push", PushWith<&Bank::Push>)
      .def("step", PushWith<&Bank::Step>)
      .def("push_async", PushAsync)
      .def("flush", [](const Bank& bank) {
        return Rejected(
            Call(Kind::kWrite, [&](const CallOptions& call) { return bank.Flush(call); }));
      });
}

void Bind(nb::module_& module) {
  // Handles may well outlive the interpreter, in a daemon thread for one.
  nb::set_leak_warnings(false);
  // Some builds of Abseil check the order of all locks, at every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  NoteMainThread();
  module.attr("VERSION") = ROWBANK_PYTHON_VERSION;
  module.def("empty", NewArray<float>);
  module.def("pushes_taken", [] { return pushes_taken; });
  module.def("add_rows", AddRows);
  // The ranks of a job use this to agree on the number of their next step.
  module.def("known_step",
             [](const Table& table) { return client::Access::StateOf(table).table->step(); });
  BindKeys(module);
  BindProduct(module);
  BindTable(module);
  BindPending(module);
  BindBank(module);
  BindChanges(module);
  BindHousekeeping(module);
  BindInspection(module);
  BindSnapshots(module);
  BindSparse(module);
  BindPolicies(module);
  BindTransfer(module);
  BindBuilder(module);
  BindUses(module);
}

}  // namespace
}  // namespace rowbank::python

NB_MODULE(_native, module) { rowbank::python::Bind(module); }  // NOLINT: nanobind's own names.
