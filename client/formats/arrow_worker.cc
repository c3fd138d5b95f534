#include "client/formats/arrow_worker.h"

#include <algorithm>
#include <utility>

#include "core/status.h"
#include "core/text.h"

namespace rowbank::formats {
namespace {

// What comes before each message.
struct Envelope {
  uint64_t code = 0;  // An absl::StatusCode. Unless it is OK, the message is that of an error.
  uint64_t size = 0;
};

constexpr uint64_t kMaxMessageBytes = uint64_t{1} << 30;

}  // namespace

absl::StatusOr<std::shared_ptr<ArrowWorker>> ArrowWorker::Start(const ArrowCommand& command,
                                                                std::optional<int> file,
                                                                const Interrupted& interrupted) {
  if (command.empty()) {
    return absl::FailedPreconditionError(
        "Parquet and Arrow need pyarrow: run pip install 'rowbank[arrow]', and use that Python "
        "package, or the rowbank command that it installs");
  }
  RB_ASSIGN_OR_RETURN(auto process, ChildProcess::Start(command, file, interrupted));
  return std::make_shared<ArrowWorker>(std::move(process));
}

absl::Status ArrowWorker::Send(std::string_view message) {
  const Envelope envelope = {.size = message.size()};
  RB_RETURN_IF_ERROR(process_->Send(AsText(std::span(&envelope, 1))));
  return process_->Send(message);
}

absl::StatusOr<uint64_t> ArrowWorker::Begin() {
  Envelope envelope;
  RB_RETURN_IF_ERROR(process_->Receive(AsChars(std::span(&envelope, 1))));
  if (envelope.size > kMaxMessageBytes) return absl::InternalError("pyarrow has sent too much");
  if (envelope.code == 0) return envelope.size;
  std::string message(envelope.size, '\0');
  RB_RETURN_IF_ERROR(process_->Receive(message));
  return absl::Status(static_cast<absl::StatusCode>(envelope.code), Printable(message));
}

absl::StatusOr<std::string> ArrowWorker::Receive() {
  RB_ASSIGN_OR_RETURN(const uint64_t size, Begin());
  std::string message(size, '\0');
  RB_RETURN_IF_ERROR(process_->Receive(message));
  return message;
}

}  // namespace rowbank::formats
