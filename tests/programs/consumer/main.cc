#include <rowbank/bank.h>

#include <iostream>
#include <vector>

namespace {

absl::Status PushOnce(const char* address) {
  const absl::StatusOr<rowbank::Bank> bank = rowbank::Bank::Connect(address);
  if (!bank.ok()) return bank.status();
  const absl::StatusOr<rowbank::Table> table = bank->CreateTable(
      {.name = "users", .dim = 2, .optimizer = rowbank::Sgd{.lr = 0.5}, .init = rowbank::Zeros{}});
  if (!table.ok()) return table.status();
  const std::vector<int64_t> ids = {7};
  const std::vector<float> gradient = {1, -4};
  return table->Push({ids, gradient}).status();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = argc == 2 ? PushOnce(argv[1]) : absl::UnknownError("no address");
  std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
