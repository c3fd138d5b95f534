#include "client/engine/read_exchange.h"

#include <span>
#include <utility>

#include "proto/frame.h"

namespace rowbank::client {

v1::TableRef& ReadExchange::Add(const RemoteTable& table, std::shared_ptr<const Plan> plan,
                                size_t row_weight, const PlannedKeys* keys) {
  shares_.push_back({plan.get(), row_weight, /*always_sent=*/true, keys});
  plans_.push_back(std::move(plan));
  v1::TableRef& ref = *request_.add_tables();
  table.FillRef(ref);
  return ref;
}

grpc::ByteBuffer ReadExchange::Encode(size_t index) {
  return EncodeWith(index, [](v1::ReadPartsRequest&) {});
}

grpc::ByteBuffer ReadExchange::EncodeWith(size_t index,
                                          absl::FunctionRef<void(v1::ReadPartsRequest&)> finish) {
  std::vector<wire::Piece> ids;
  request_.clear_parts();
  for (const Part& part : messages_[index].parts) {
    part.Fill(*request_.add_parts());
    for (const auto [share, begin, count] : part.segments) {
      ids.push_back(
          {plans_[share], std::as_bytes(plans_[share]->distinct().subspan(begin, count))});
    }
  }
  finish(request_);
  return wire::Encode(request_, ids);
}

}  // namespace rowbank::client
