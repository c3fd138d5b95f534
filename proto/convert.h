// Conversions between the wire's messages and the types of core/.
#pragma once

#include "absl/status/statusor.h"
#include "rowbank/spec.h"
#include "rowbank/v1/rowbank.pb.h"

namespace rowbank::wire {

// Sets every setting, so that the message means the same whatever the reader's defaults are.
v1::TableSpec ToProto(const TableSpec& spec);

// Fills in the defaults and validates. A field that this build does not know is an error: it may
// be a setting that changes the numbers.
absl::StatusOr<TableSpec> FromProto(const v1::TableSpec& message);

inline v1::Dtype ToProto(Dtype dtype) { return static_cast<v1::Dtype>(dtype); }
absl::StatusOr<Dtype> FromProto(v1::Dtype message);

v1::Optimizer ToProto(const Optimizer& optimizer);
// Fills in the defaults, and does not validate.
absl::StatusOr<Optimizer> FromProto(const v1::Optimizer& message);

v1::Alteration ToProto(const Alteration& alteration);
absl::StatusOr<Alteration> FromProto(const v1::Alteration& message);

}  // namespace rowbank::wire
