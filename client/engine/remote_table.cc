#include "client/engine/remote_table.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {
namespace {

// The plan of a larger call is not worth the memory that it would hold on to.
constexpr size_t kMaxRememberedIds = size_t{4} << 20;

}  // namespace

void RemoteTable::FillRef(v1::TableRef& ref) const {
  ref.set_id(id_);
  ref.set_generation(generation_);
  ref.set_dim(spec_.dim);
  ref.set_name(spec_.name);
  ref.set_snapshot(snapshot_.id);
}

absl::Status RemoteTable::CheckLive() const {
  return snapshot_.id == 0 ? absl::OkStatus() : wire::ReadOnlyError(spec_.name);
}

std::shared_ptr<const TableSpec> RemoteTable::live() const {
  const absl::MutexLock lock(&mutex_);
  return live_;
}

void RemoteTable::SetLive(const TableSpec& spec) {
  const absl::MutexLock lock(&mutex_);
  live_ = std::make_shared<TableSpec>(spec);
  expires_by_steps_ = spec.expire_after_steps > 0;
}

std::shared_ptr<const KnownPattern> RemoteTable::pattern() const {
  const absl::MutexLock lock(&mutex_);
  return pattern_;
}

void RemoteTable::SetPattern(std::shared_ptr<const KnownPattern> pattern) {
  const absl::MutexLock lock(&mutex_);
  pattern_ = std::move(pattern);
}

void RemoteTable::ObserveStep(int64_t step) {
  int64_t seen = step_;
  while (seen < step && !step_.compare_exchange_weak(seen, step)) {
  }
}

absl::StatusOr<std::shared_ptr<const Plan>> RemoteTable::PlanFor(std::span<const int64_t> ids) {
  mutex_.Lock();
  const auto recent = recent_plans_;
  mutex_.Unlock();
  for (const std::shared_ptr<const Plan>& plan : recent) {
    if (plan != nullptr && plan->IsFor(ids)) return plan;
  }
  RB_ASSIGN_OR_RETURN(std::shared_ptr<const Plan> plan, Plan::Make(*live(), shards_, ids));
  RememberPlan(plan);
  return plan;
}

void RemoteTable::RememberPlan(const std::shared_ptr<const Plan>& plan) {
  const absl::MutexLock lock(&mutex_);
  if (plan->slots().size() > kMaxRememberedIds || plan == recent_plans_[0]) return;
  recent_plans_[1] = std::exchange(recent_plans_[0], plan);
}

void RemoteTable::NoteLookup(const std::shared_ptr<const Plan>& plan) {
  RememberPlan(plan);
  const absl::MutexLock lock(&mutex_);
  next_step_ = {plan, {}, nullptr};
}

std::shared_ptr<const Plan> RemoteTable::WithTail(const std::shared_ptr<const Plan>& plan,
                                                  const Filters& filters) {
  // Admission forgets counts in the order in which the ids come, which a tail would change.
  if (filters.empty() || live()->admit_after > 1) return plan;
  {
    const absl::MutexLock lock(&mutex_);
    if (next_step_.plan.lock() == plan && next_step_.filters == filters) return next_step_.result;
  }
  return plan->WithTail(filters);
}

void RemoteTable::PrepareTail(const Filters& filters) {
  mutex_.Lock();
  const std::shared_ptr<const Plan> plan = next_step_.plan.lock();
  mutex_.Unlock();
  if (plan == nullptr) return;
  std::shared_ptr<const Plan> result = WithTail(plan, filters);
  const absl::MutexLock lock(&mutex_);
  if (next_step_.plan.lock() == plan) next_step_ = {plan, filters, std::move(result)};
}

absl::Status RemoteTable::Named(const absl::Status& status) const {
  return status.ok() ? status : Prefixed("table " + Quoted(spec_.name), status);
}

absl::Status RemoteTable::CheckShape(const char* what, size_t floats, size_t rows,
                                     const char* unit) const {
  if (floats == rows * dim()) return absl::OkStatus();
  return Named(absl::InvalidArgumentError(
      absl::StrFormat("wrong shape: %s has %d floats, but %d %s of dim %d need %d", what, floats,
                      rows, unit, dim(), rows * dim())));
}

std::string NameTables(std::span<const RemoteTable* const> tables) {
  if (tables.empty()) return "no table";
  const std::string first = Quoted(tables[0]->spec().name);
  if (tables.size() == 1) return "table " + first;
  const std::string second = Quoted(tables[1]->spec().name);
  if (tables.size() == 2) return absl::StrFormat("tables %s and %s", first, second);
  return absl::StrFormat("tables %s, %s and %d more", first, second, tables.size() - 2);
}

}  // namespace rowbank::client
