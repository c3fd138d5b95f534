#include "core/random.h"

#include <unistd.h>

#include "core/log.h"

namespace rowbank {

uint64_t RandomId() {
  uint64_t id = 0;
  while (id == 0) {
    if (getentropy(&id, sizeof(id)) != 0) LogFatal("the system gives no random numbers");
  }
  return id;
}

}  // namespace rowbank
