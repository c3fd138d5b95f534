#include "server/node/unfinished_writes.h"

#include <algorithm>
#include <bit>

namespace rowbank::server {

void UnfinishedWriteFinder::Add(uint64_t client, const stored::Client& record) {
  v1::SurveyResponse::Client more;
  more.set_id(client);
  more.set_lowest_sequence(record.lowest_sequence());
  for (const stored::Client::Write& write : record.writes()) {
    v1::SurveyResponse::Write& counted = *more.add_writes();
    counted.set_sequence(write.sequence());
    counted.set_total_parts(write.total_parts());
    *counted.mutable_generations() = write.generations();
    for (const char bits : write.applied_parts()) {
      counted.set_applied_parts(counted.applied_parts() +
                                std::popcount(static_cast<unsigned char>(bits)));
    }
  }
  Add(more);
}

void UnfinishedWriteFinder::Add(const v1::SurveyResponse& response) {
  for (const v1::SurveyResponse::Client& client : response.clients()) Add(client);
}

void UnfinishedWriteFinder::Add(const v1::SurveyResponse::Client& more) {
  v1::SurveyResponse::Client& client = clients_[more.id()];
  client.set_id(more.id());
  client.set_lowest_sequence(std::max(client.lowest_sequence(), more.lowest_sequence()));
  auto& writes = *client.mutable_writes();
  for (const v1::SurveyResponse::Write& write : more.writes()) {
    const auto known =
        std::ranges::find(writes, write.sequence(), &v1::SurveyResponse::Write::sequence);
    if (known == writes.end()) {
      *writes.Add() = write;
    } else {
      known->set_applied_parts(known->applied_parts() + write.applied_parts());
    }
  }
}

v1::SurveyResponse UnfinishedWriteFinder::ToResponse() const {
  v1::SurveyResponse response;
  for (const auto& [id, client] : clients_) *response.add_clients() = client;
  return response;
}

UnfinishedWrites UnfinishedWriteFinder::Unfinished() const {
  UnfinishedWrites unfinished;
  for (const auto& [id, client] : clients_) {
    for (const v1::SurveyResponse::Write& write : client.writes()) {
      if (write.sequence() < client.lowest_sequence()) continue;
      if (write.applied_parts() >= write.total_parts()) continue;
      unfinished[{id, write.sequence()}] = {
          write.total_parts() - write.applied_parts(),
          {write.generations().begin(), write.generations().end()}};
    }
  }
  return unfinished;
}

}  // namespace rowbank::server
