// The rules that a table's spec and a push's rate must keep.
#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <string_view>
#include <variant>

#include "absl/strings/str_format.h"
#include "core/dtype.h"
#include "core/keys.h"
#include "core/policies.h"
#include "core/row_layout.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"
#include "rowbank/spec.h"

namespace rowbank {
namespace {

absl::Status Refuse(std::string_view field, double value, std::string_view rule) {
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is %s, but must %s", field, FormatNumber(value), rule));
}

bool FitsFloat(double value) { return std::abs(value) <= std::numeric_limits<float>::max(); }

absl::Status ValidateFinite(std::string_view field, double value) {
  if (!std::isfinite(value)) return Refuse(field, value, "be finite");
  if (!FitsFloat(value)) return Refuse(field, value, "not overflow a float32");
  return absl::OkStatus();
}

absl::Status ValidateNumber(std::string_view field, double value) {
  RB_RETURN_IF_ERROR(ValidateFinite(field, value));
  if (value != 0 && static_cast<float>(value) == 0) {
    return Refuse(field, value, "not round to zero as a float32");
  }
  return absl::OkStatus();
}

absl::Status ValidateOptimizerSetting(std::string_view field, double value) {
  RB_RETURN_IF_ERROR(ValidateNumber(field, value));
  if (field == "lr_power") {
    return value > 0 ? Refuse(field, value, "not be positive") : absl::OkStatus();
  }
  if (value < 0) return Refuse(field, value, "not be negative");
  if (field == "momentum" && value > 1) return Refuse(field, value, "be at most 1");
  if ((field == "beta1" || field == "beta2") && static_cast<float>(value) >= 1) {
    return Refuse(field, value, "be below 1 as a float32");
  }
  return absl::OkStatus();
}

absl::Status ValidateOptimizer(Optimizer optimizer) {
  for (const Setting& setting : SettingsOf(optimizer)) {
    if (double* const* number = std::get_if<double*>(&setting.value)) {
      RB_RETURN_IF_ERROR(ValidateOptimizerSetting(setting.name, **number));
    }
  }
  if (const auto* sgd = std::get_if<Sgd>(&optimizer); sgd && sgd->nesterov && sgd->momentum == 0) {
    return absl::InvalidArgumentError("nesterov needs a momentum above zero");
  }
  if (const auto* ftrl = std::get_if<Ftrl>(&optimizer)) {
    RB_RETURN_IF_ERROR(ValidateFinite("2 * l2_shrinkage", 2 * ftrl->l2_shrinkage));
  }
  return ValidateLearningRate(optimizer, LearningRateOf(optimizer));
}

absl::Status ValidateUniform(const Uniform& init) {
  const auto low = static_cast<float>(init.low);
  const auto high = static_cast<float>(init.high);
  if (std::nextafter(low, high) >= high) {
    return Refuse("low", init.low,
                  absl::StrFormat("be below high (%s), with some float32 between them",
                                  FormatNumber(init.high)));
  }
  return ValidateFinite("high - low", static_cast<double>(high) - low);
}

// No value is drawn `reach` deviations or more from the mean.
absl::Status ValidateNormal(double mean, double deviation, double reach) {
  if (deviation < 0) return Refuse("std", deviation, "not be negative");
  if (!FitsFloat(std::abs(mean) + reach * deviation)) {
    return Refuse("std", deviation, "keep the values around this mean from overflowing a float32");
  }
  return absl::OkStatus();
}

absl::Status ValidateInitializer(Initializer init) {
  for (const Setting& setting : SettingsOf(init)) {
    RB_RETURN_IF_ERROR(ValidateNumber(setting.name, *std::get<double*>(setting.value)));
  }
  if (const auto* uniform = std::get_if<Uniform>(&init)) return ValidateUniform(*uniform);
  if (const auto* normal = std::get_if<Normal>(&init)) {
    return ValidateNormal(normal->mean, normal->std, 6);
  }
  if (const auto* normal = std::get_if<TruncatedNormal>(&init)) {
    return ValidateNormal(normal->mean, normal->std, 3);
  }
  return absl::OkStatus();
}

// No initial value is further from zero.
double ReachOf(const Zeros& /*init*/) { return 0; }
double ReachOf(const Constant& init) { return std::abs(init.value); }
double ReachOf(const Uniform& init) { return std::max(-init.low, init.high); }
double ReachOf(const Normal& init) { return std::abs(init.mean) + 6 * init.std; }
double ReachOf(const TruncatedNormal& init) { return std::abs(init.mean) + 2 * init.std; }

absl::Status ValidateReach(const Initializer& init, Dtype dtype) {
  const double reach = std::visit([](const auto& kind) { return ReachOf(kind); }, init);
  if (reach <= LargestOf(dtype)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("init %s may give values up to %g, but the largest %s is %g", ToString(init),
                      reach, NameOf(dtype), LargestOf(dtype)));
}

absl::Status ValidateFields(const TableSpec& spec) {
  RB_RETURN_IF_ERROR(ValidateName(spec.name));
  const int max_dim = spec.pattern ? std::numeric_limits<int>::max() : kMaxDim;
  if (spec.dim < 1 || spec.dim > max_dim) {
    return absl::InvalidArgumentError(
        absl::StrFormat("dim is %d, but must be from 1 to %d", spec.dim, max_dim));
  }
  RB_RETURN_IF_ERROR(ValidateKeys(spec));
  if (spec.pattern && (!spec.rows || spec.padding_id || spec.pattern->nnz < 0)) {
    return absl::InvalidArgumentError(
        "a sparse variable needs a number of rows and of entries, and has no padding id");
  }
  if (spec.pattern && spec.dtype != Dtype::kFloat32) {
    return absl::InvalidArgumentError("a sparse variable's dtype must be float32");
  }
  if (spec.rows && *spec.rows < 1) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "rows is %d, but must be at least 1, or unset to allow every id", *spec.rows));
  }
  if (spec.rows && spec.padding_id && (*spec.padding_id < 0 || *spec.padding_id >= *spec.rows)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("padding_id is %d, but must lie in [0, %d)", *spec.padding_id, *spec.rows));
  }
  RB_RETURN_IF_ERROR(Prefixed(absl::StrFormat("optimizer %s", NameOf(spec.optimizer)),
                              ValidateOptimizer(spec.optimizer)));
  RB_RETURN_IF_ERROR(
      Prefixed(absl::StrFormat("init %s", NameOf(spec.init)), ValidateInitializer(spec.init)));
  RB_RETURN_IF_ERROR(ValidatePolicies(spec));
  RB_RETURN_IF_ERROR(Validate(spec.dtype));
  return ValidateReach(spec.init, spec.dtype);
}

}  // namespace

absl::Status ValidateName(const std::string& name) {
  if (name.empty()) return absl::InvalidArgumentError("the name is empty");
  if (name.size() > kMaxTableNameBytes) {
    return absl::InvalidArgumentError(absl::StrFormat("the name has %d bytes, but the limit is %d",
                                                      name.size(), kMaxTableNameBytes));
  }
  if (!IsUtf8(name)) return absl::InvalidArgumentError("the name is not valid UTF-8");
  if (HasControlCharacter(name)) {
    return absl::InvalidArgumentError("the name has a control character");
  }
  return absl::OkStatus();
}

absl::Status ValidateLearningRate(const Optimizer& optimizer, double lr) {
  RB_RETURN_IF_ERROR(ValidateFinite("lr", lr));
  if (lr < 0) return Refuse("lr", lr, "not be negative");
  const auto* ftrl = std::get_if<Ftrl>(&optimizer);
  if (ftrl == nullptr) return absl::OkStatus();
  if (lr == 0 || !FitsFloat(1 / lr)) {
    return Refuse("lr", lr, "be far enough above zero for ftrl to divide by it");
  }
  return ValidateFinite("2 * l2 + beta / lr", 2 * ftrl->l2 + ftrl->beta / lr);
}

absl::Status ValidatePushSettings(const Optimizer& optimizer, const Optimizer& settings) {
  if (optimizer.index() == settings.index() &&
      StateFloats(optimizer, 2) == StateFloats(settings, 2)) {
    return ValidateOptimizer(settings);
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "it keeps the state of %s, so a push cannot use %s: alter its optimizer first",
      ToString(optimizer), ToString(settings)));
}

absl::Status Validate(const TableSpec& spec) {
  return Prefixed("table " + Quoted(spec.name), ValidateFields(spec));
}

}  // namespace rowbank
