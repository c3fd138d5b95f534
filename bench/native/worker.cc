#include "bench/native/worker.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "bench/native/echo.h"
#include "bench/native/plain_rocksdb.h"
#include "core/status.h"
#include "core/text.h"
#include "rowbank/bank.h"

namespace rowbank::bench {
namespace {

using cli::Json;

// The mapping lasts as long as the process.
template <typename T>
absl::Status Map(const Json& array, std::span<T>& out) {
  const int descriptor = array.at("descriptor");
  struct stat file = {};
  if (fstat(descriptor, &file) != 0) return absl::ErrnoToStatus(errno, "a shared array");
  void* const data =
      mmap(nullptr, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, descriptor, 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "a shared array");
  out = {static_cast<T*>(data), file.st_size / sizeof(T)};
  return absl::OkStatus();
}

class Worker {
 public:
  absl::StatusOr<Json> Obey(const Json& order) {
    const std::string name = order.at("order");
    if (name == "start") return Start(order);
    if (target_ == nullptr) return absl::FailedPreconditionError("the first order is 'start'");
    if (name == "prepare") return Prepare(order.at("steps"));
    if (name == "run") return Run();
    if (name == "settle") {
      if (rocksdb_ != nullptr) rocksdb_->AwaitIdle();
      if (bank_) RB_RETURN_IF_ERROR(bank_->Flush().status());
    } else if (name == "read") {
      RB_RETURN_IF_ERROR(target_->Lookup({sample_ids_}, sample_rows_));
    } else {
      return absl::InvalidArgumentError("there is no order " + Quoted(name));
    }
    return Json::object();
  }

 private:
  absl::StatusOr<Json> Start(const Json& order) {
    const Json& arrays = order.at("arrays");
    std::span<const float> gradient;
    RB_RETURN_IF_ERROR(Map(arrays.at("initial"), initial_));
    RB_RETURN_IF_ERROR(Map(arrays.at("gradient"), gradient));
    RB_RETURN_IF_ERROR(Map(arrays.at("batches"), ids_));
    RB_RETURN_IF_ERROR(Map(arrays.at("sample_ids"), sample_ids_));
    RB_RETURN_IF_ERROR(Map(arrays.at("sample_rows"), sample_rows_));
    gradient_.assign(gradient.begin(), gradient.end());
    rows_.resize(gradient.size());
    ids_per_step_ = order.at("shape").at("samples");
    RB_RETURN_IF_ERROR(MakeTarget(order.at("trainer"), order.at("shape"), order.at("options")));
    return Json{{"settings", Json::array()}};
  }

  absl::Status MakeTarget(const std::string& trainer, const Json& shape, const Json& options) {
    const int dim = shape.at("dim");
    if (trainer == "rowbank") {
      RB_ASSIGN_OR_RETURN(const Bank bank, Bank::Connect(options.at("address").get<std::string>()));
      RB_ASSIGN_OR_RETURN(Table table, bank.OpenTable(options.at("tables")[0].get<std::string>()));
      target_ = std::make_unique<cli::TableTarget>(bank, std::move(table));
      bank_ = bank;
      return absl::OkStatus();
    }
    KeepFreedMemory();
    if (trainer == "echo") {
      auto echo = EchoTarget::Connect(options.at("address"), {dim, options.at("zero_copy")});
      echo_ = echo.get();
      target_ = std::move(echo);
      return absl::OkStatus();
    }
    if (trainer != "rocksdb") return absl::InvalidArgumentError("no trainer " + Quoted(trainer));
    RB_ASSIGN_OR_RETURN(std::unique_ptr<PlainRocksDb> rocksdb,
                        PlainRocksDb::Make({.directory = options.at("directory"),
                                            .rows = shape.at("rows"),
                                            .dim = dim,
                                            .initial = initial_,
                                            .optimizer = {.lr = options.at("lr"),
                                                          .accumulator = options.at("accumulator"),
                                                          .eps = options.at("eps")}}));
    rocksdb_ = rocksdb.get();
    target_ = std::move(rocksdb);
    return absl::OkStatus();
  }

  Json Prepare(size_t steps) {
    batches_.resize(steps);
    for (size_t step = 0; step < steps; ++step) {
      const std::span<const int64_t> ids = ids_.subspan(step * ids_per_step_, ids_per_step_);
      batches_[step] = {ids, std::ssize(absl::flat_hash_set<int64_t>(ids.begin(), ids.end()))};
    }
    return Json::object();
  }

  absl::StatusOr<Json> Run() {
    std::vector<double> step_ms(batches_.size());
    std::vector<double> lookup_ms(batches_.size());
    const int64_t moved_before = echo_ != nullptr ? echo_->bytes_moved() : 0;
    // Each lap starts where the last one ended, so that no time goes uncounted.
    auto lap = [last = std::chrono::steady_clock::now()]() mutable {
      const auto now = std::chrono::steady_clock::now();
      return std::chrono::duration<double, std::milli>(now - std::exchange(last, now)).count();
    };
    for (size_t step = 0; step < batches_.size(); ++step) {
      RB_RETURN_IF_ERROR(target_->Lookup(batches_[step], rows_));
      lookup_ms[step] = lap();
      RB_RETURN_IF_ERROR(target_->Push(batches_[step], gradient_));
      step_ms[step] = lookup_ms[step] + lap();
    }
    Json answer = {{"step_ms", step_ms}, {"lookup_ms", lookup_ms}};
    if (echo_ != nullptr) answer["bytes_moved"] = echo_->bytes_moved() - moved_before;
    return answer;
  }

  std::span<const float> initial_;
  std::span<const int64_t> ids_;
  std::span<const int64_t> sample_ids_;
  std::span<float> sample_rows_;
  size_t ids_per_step_ = 0;
  std::vector<float> gradient_;
  std::vector<float> rows_;
  std::vector<cli::Batch> batches_;
  std::unique_ptr<cli::StepTarget> target_;
  // The target, if it is of that kind.
  std::optional<Bank> bank_;
  EchoTarget* echo_ = nullptr;
  PlainRocksDb* rocksdb_ = nullptr;
};

}  // namespace

absl::Status Work() {
  Worker worker;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      RB_ASSIGN_OR_RETURN(const Json answer, worker.Obey(Json::parse(line)));
      std::cout << answer << '\n' << std::flush;
    } catch (const Json::exception& error) {
      return absl::InvalidArgumentError(std::string("a malformed order: ") + error.what());
    }
  }
  return absl::OkStatus();
}

}  // namespace rowbank::bench
