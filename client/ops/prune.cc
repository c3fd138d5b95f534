#include "client/ops/prune.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/numeric/int128.h"
#include "absl/strings/str_format.h"
#include "client/engine/pager.h"
#include "client/ops/staged_tables.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/sparse_protocol.h"
#include "rowbank/v1/sparse_shards.pb.h"

namespace rowbank::client {
namespace {

// A table of more entries would take years.
constexpr int64_t kMaxEntries = int64_t{1} << 53;

absl::StatusOr<int64_t> CountToKeep(const TableSpec& spec, const Keep& keep) {
  const absl::int128 all = spec.pattern
                               ? absl::int128(spec.pattern->nnz)
                               : absl::int128(*spec.rows - (spec.padding_id ? 1 : 0)) * spec.dim;
  if (all > kMaxEntries) {
    return absl::ResourceExhaustedError("it has more than 2^53 entries, too many to prune");
  }
  const auto entries = static_cast<int64_t>(all);
  if (const auto* count = std::get_if<KeepCount>(&keep)) {
    if (count->count >= 0 && count->count <= entries) return count->count;
    return absl::InvalidArgumentError(absl::StrFormat(
        "a count to keep must be from 0 to its %d entries, not %d", entries, count->count));
  }
  const double share = std::get<KeepShare>(keep).share;
  if (share >= 0 && share <= 1) {
    return static_cast<int64_t>(std::nearbyint(share * static_cast<double>(entries)));
  }
  return absl::InvalidArgumentError("a share to keep must be from 0 to 1, not " +
                                    FormatNumber(share));
}

// The passes of one prune, each of which goes through every page of every shard.
class PrunePasses {
 public:
  PrunePasses(const Cluster& cluster, const RemoteTable& table, const RemoteTable& holder,
              const net::CallContext& context)
      : cluster_(cluster), table_(table), context_(context) {
    table.FillRef(*request_.mutable_table());
    holder.FillRef(*request_.mutable_holder());
  }

  // Shard 0 first, so that two prunes cannot each hold what the other waits for.
  absl::Status Hold() {
    request_.set_pass(Request::PASS_HOLD);
    ShardPager pager(cluster_, wire::kPruneShard, request_);
    const auto take = [](Request& next, const Page& page) { return ContinueAtNextId(next, page); };
    constexpr int kFirst[] = {0};
    while (!pager.ended(0)) RB_RETURN_IF_ERROR(InPrune(pager.Fetch(kFirst, take, context_)));
    return Run(Request::PASS_HOLD, 0, [](const Page&) {});
  }

  // A rank below which there are exactly `count` entries. Each pass finds 16 more of its bits.
  absl::StatusOr<absl::uint128> FindBound(int64_t count) {
    absl::uint128 bound = 0;
    for (int bits = wire::RankBits(*table_.live()); count > 0;) {
      if (bits == 0) return table_.Named(absl::DataLossError("some of its entries are missing"));
      bits = std::max(0, bits - wire::kRankBucketBits);
      request_.set_shift(bits);
      std::vector<int64_t> counts(size_t{1} << wire::kRankBucketBits);
      const auto add = [&](const Page& page) {
        const int size = std::min(page.counts_size(), static_cast<int>(counts.size()));
        for (int i = 0; i < size; ++i) counts[i] += page.counts(i);
      };
      RB_RETURN_IF_ERROR(Run(Request::PASS_COUNT, bound, add));
      for (size_t i = 0; i < counts.size() && count > 0 && counts[i] <= count; ++i) {
        count -= counts[i];
        bound += absl::uint128(1) << bits;
      }
    }
    return bound;
  }

  absl::StatusOr<PatternSummary> SummarizeBelow(absl::uint128 bound) {
    PatternSummary summary;
    const auto add = [&](const Page& page) {
      summary.nnz += page.summary().nnz();
      summary.fingerprint += page.summary().fingerprint();
    };
    RB_RETURN_IF_ERROR(Run(Request::PASS_SUMMARIZE, bound, add));
    return summary;
  }

  absl::Status CopyBelow(absl::uint128 bound, const RemoteTable& staged) {
    staged.FillRef(*request_.mutable_draft());
    return Run(Request::PASS_COPY, bound, [](const Page&) {});
  }

 private:
  using Request = v1::PruneShardRequest;
  using Page = v1::PruneShardResponse;

  absl::Status Run(Request::Pass pass, absl::uint128 rank,
                   absl::FunctionRef<void(const Page&)> visit) {
    request_.set_pass(pass);
    request_.mutable_rank()->set_high(absl::Uint128High64(rank));
    request_.mutable_rank()->set_low(absl::Uint128Low64(rank));
    const auto take = [&](Request& next, const Page& page) {
      visit(page);
      return ContinueAtNextId(next, page);
    };
    ShardPager pager(cluster_, wire::kPruneShard, request_);
    RB_RETURN_IF_ERROR(InPrune(pager.FetchAll(take, context_, cluster_.shard_count())));
    return context_.IsInterrupted() ? absl::CancelledError("interrupted") : absl::OkStatus();
  }

  absl::Status InPrune(const absl::Status& status) const {
    return Prefixed("pruning table " + Quoted(table_.spec().name), status);
  }

  const Cluster& cluster_;
  const RemoteTable& table_;
  const net::CallContext& context_;
  Request request_;
};

}  // namespace

absl::StatusOr<FoundTable> Prune(Cluster& cluster, const RemoteTable& table, const Keep& keep,
                                 const net::CallContext& context) {
  RB_RETURN_IF_ERROR(table.CheckLive());
  RB_RETURN_IF_ERROR(wire::CheckPrunable(table.spec()));
  // It may have grown since it was opened.
  RB_RETURN_IF_ERROR(cluster.FindTable(table.spec().name, context).status());
  const TableSpec old = *table.live();
  const absl::StatusOr<int64_t> count = CountToKeep(old, keep);
  RB_RETURN_IF_ERROR(table.Named(count.status()));

  // The result's spec has its pattern's summary, which is not known until the table is held. So a
  // staged table that stays empty holds it until then.
  StagedTables holding(cluster);
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<RemoteTable> holder,
                      holding.Add({.name = old.name, .dim = 1}, Replaces::Nothing(), context));
  PrunePasses passes(cluster, table, *holder, context);
  RB_RETURN_IF_ERROR(passes.Hold());
  // It may have been altered since it was opened, but cannot be from now on.
  RB_ASSIGN_OR_RETURN(const FoundTable held, cluster.FindTable(old.name, context));
  RB_ASSIGN_OR_RETURN(const absl::uint128 bound, passes.FindBound(*count));
  TableSpec spec = {.name = old.name,
                    .dim = old.dim,
                    .rows = old.rows,
                    .optimizer = held.info.spec.optimizer,
                    .init = old.init,
                    .seed = old.seed,
                    .altered = held.info.spec.altered};
  RB_ASSIGN_OR_RETURN(spec.pattern, passes.SummarizeBelow(bound));

  StagedTables staging(cluster);
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<RemoteTable> staged,
                      staging.Add(spec, Replaces::Only(table), context));
  RB_RETURN_IF_ERROR(passes.CopyBelow(bound, *staged));
  // Before it is published, so that no error can follow a prune that has happened.
  FoundTable found = {staged, {spec, staged->id(), staged->generation()}, /*existed=*/false};
  RB_RETURN_IF_ERROR(table.Named(cluster.Count({&found, 1}, context)));
  RB_RETURN_IF_ERROR(table.Named(staging.Publish(context)));
  return found;
}

}  // namespace rowbank::client
