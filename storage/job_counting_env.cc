#include "storage/job_counting_env.h"

namespace rowbank::storage {
namespace {

struct Job {
  void (*run)(void*);
  void (*cancel)(void*);
  void* argument;
  std::shared_ptr<std::atomic<int>> count;
};

template <void (*Job::*kAction)(void*)>
void EndJob(void* pointer) {
  const std::unique_ptr<Job> job(static_cast<Job*>(pointer));
  if (const auto action = (*job).*kAction) action(job->argument);
  --*job->count;
}

}  // namespace

JobCountingEnv::JobCountingEnv(rocksdb::Env* base) : EnvWrapper(base) {
  // Or files would be reached through an older interface, which loses the details of errors.
  file_system_ = base->GetFileSystem();
  system_clock_ = base->GetSystemClock();
}

void JobCountingEnv::Schedule(void (*run)(void*), void* argument, Priority priority, void* tag,
                              void (*cancel)(void*)) {
  ++*jobs_;
  EnvWrapper::Schedule(EndJob<&Job::run>, new Job{run, cancel, argument, jobs_}, priority, tag,
                       EndJob<&Job::cancel>);
}

}  // namespace rowbank::storage
