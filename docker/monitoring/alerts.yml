# Prometheus alert rules for Rowbank. Name this file under rule_files, and scrape every server's
# --http port in a job named `rowbank`, at least once a minute. If there are several clusters, give
# each one's targets a label `cluster`.
#
# A critical alert means that training has stopped or that data is at risk now. A warning can wait
# for working hours. An alert about the whole cluster fires once, and has no label `instance`.

groups:
  - name: rowbank-availability
    rules:
      - alert: RowbankNotScraped
        expr: absent(up{job="rowbank"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no Rowbank server to scrape.
          description: >-
            No target belongs to a job named rowbank, so a server that is down would go unnoticed.
            Start each server with --http, and list those ports under `job_name: rowbank`.

      # A server answers with status 503 while it replays its logs, which counts as down. Only the
      # members of a replicated cluster report rowbank_etcd_up.
      - alert: RowbankServerDown
        expr: up{job="rowbank"} == 0 and on (cluster) rowbank_etcd_up
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The server {{ $labels.instance }} is down.
          description: >-
            It has not answered Prometheus for five minutes, and other members of its cluster do.
            Read its log and start it again, on a blank directory if its disk is lost. If it is
            running, it may still be replaying its logs, or may be refusing Prometheus's token.

      # Each server is timed separately, so that one restart after another does not add up.
      - alert: RowbankClusterDown
        expr: |
          count by (cluster) (
            up{job="rowbank"} == 0
              and max_over_time(up{job="rowbank"}[3m]) == 0
              and up{job="rowbank"} offset 3m == 0
          )
          unless on (cluster) rowbank_etcd_up
        labels: {severity: critical}
        annotations:
          summary: Servers are down, and no other server can take over their shards.
          description: >-
            For three minutes, {{ $value }} of the servers have not answered Prometheus. Either the
            cluster is not replicated or all of its members are down, so training waits. Start etcd,
            if the cluster has one, and the servers, in any order. A server that refuses to start
            gives the cause in its log. Prometheus's page of targets tells a running server that
            refuses its token (401 or 403) from one that is still starting (503).

      - alert: RowbankServerRestarting
        expr: changes(process_start_time_seconds{job="rowbank"}[1h]) >= 3
        labels: {severity: warning}
        annotations:
          summary: The server {{ $labels.instance }} keeps restarting.
          description: >-
            It has restarted {{ $value }} times within an hour. Read the end of its log before each
            start. If the kernel has killed it for want of memory, lower --memory.

      - alert: RowbankShardsDown
        expr: max by (cluster) (rowbank_cluster_shards_down) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Some shards are not being served.
          description: >-
            Calls that need any of {{ $value }} shards are waiting. Run `rowbank cluster status`,
            which says why, and start every server that has a copy of them. Use `rowbank cluster
            promote` only if such a server is gone for good, since it can lose writes.

      # Some shard is short of a copy all through a rolling restart, so a recent start resets the wait.
      - alert: RowbankShardsShortOfCopies
        expr: |
          max by (cluster) (rowbank_cluster_shards_short_of_copies) > 0
          unless on (cluster) time() - process_start_time_seconds{job="rowbank"} < 120
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some shards have fewer copies than they should.
          description: >-
            For 15 minutes, {{ $value }} shards have had fewer copies in sync than --replicas. Run
            `rowbank cluster status`, which shows the copies that are being made and why others
            cannot be. Start the servers that are down, or add one. Stop no other server meanwhile.

      - alert: RowbankEtcdDown
        expr: max by (cluster) (rowbank_etcd_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No server can use etcd, so no shard can fail over.
          description: >-
            Training goes on only while no server fails. Bring etcd back before you touch a server.
            If it is at its quota, run `etcdctl compact`, `etcdctl defrag` and `etcdctl alarm
            disarm`. If it has lost its data, the servers' logs say what to do.

      - alert: RowbankServerCutOffFromEtcd
        expr: rowbank_troubles{kind="etcd"} > 0 and on (cluster) rowbank_etcd_up == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The server {{ $labels.instance }} cannot use etcd, though others can.
          description: >-
            Its log gives the cause. Check its route to etcd, and the files of --etcd-ca and
            --etcd-cert. It rejoins the cluster by itself.

      - alert: RowbankPeerUnreachable
        expr: count by (cluster) (rowbank_troubles{kind="peer_unreachable"} > 0)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Some servers cannot reach another that is running.
          description: >-
            A member holds its lease in etcd, but does not answer {{ $value }} of the servers, whose
            logs name it. Check that its --advertise address resolves, that the network lets it
            through, and that its certificate is valid.

  - name: rowbank-data
    rules:
      - alert: RowbankCopiesForked
        expr: count by (cluster) (rowbank_troubles{kind="forked_copy"} > 0)
        labels: {severity: critical}
        annotations:
          summary: Two copies of a shard have different writes.
          description: >-
            The shard has stopped until you choose one. `rowbank cluster status` names the two
            servers. Copy the directory of the one that you will give up, and then run `rowbank
            cluster promote --from HOST:PORT` with the address of the one whose writes are to stay.

      - alert: RowbankFilesDamaged
        expr: rowbank_troubles{kind="damage"} > 0
        labels: {severity: critical}
        annotations:
          summary: The server {{ $labels.instance }} has found damage in its files.
          description: >-
            Run `rowbank verify`, which names every damaged file. If only a snapshot is damaged,
            delete it and verify again. Otherwise, in a replicated cluster whose other copies are in
            sync, stop this server and start it on a blank directory. Without replication, back up
            the tables that can still be read, and restore into empty directories. Never delete a
            damaged file.

      # The series of a status code first appears at 1, which increase() does not count. Servers use
      # this code among themselves for a copy that is merely behind.
      - alert: RowbankDataLoss
        expr: |
          count by (cluster) (
            increase(rowbank_requests_total{code="DATA_LOSS", method!~"Replication/.*"}[15m]) > 0
            or (
              rowbank_requests_total{code="DATA_LOSS", method!~"Replication/.*"}
              unless rowbank_requests_total{code="DATA_LOSS"} offset 15m
            )
          )
          unless on (cluster) max_over_time(rowbank_troubles{kind="damage"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Calls have failed with DATA_LOSS.
          description: >-
            Within the last 15 minutes, a call has met a damaged snapshot or a row that was lost to
            earlier damage. The caller's error names it. Run `rowbank verify`, delete a snapshot
            that is damaged, and restore lost rows from a backup.

      - alert: RowbankClusterReplaced
        expr: |
          count by (cluster) (
            count by (cluster, cluster_id) (last_over_time(rowbank_cluster_info[1h]))
          ) > 1
        labels: {severity: warning}
        annotations:
          summary: A server has started as a new cluster, without the earlier tables.
          description: >-
            The servers have reported {{ $value }} cluster ids within an hour. Unless you meant to
            start afresh, a volume is missing or blank. Stop the server and mount the volume, or
            restore a backup. If Prometheus scrapes several clusters, give each one's targets a
            label `cluster`.

      - alert: RowbankQuotaNearlyReached
        expr: |
          sum by (cluster, namespace) (
            label_replace(rowbank_table_bytes, "namespace", "default", "namespace", "")
          )
          / max by (cluster, namespace) (rowbank_quota_bytes) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The namespace {{ $labels.namespace }} is close to its quota.
          description: >-
            Its tables take {{ $value | humanizePercentage }} of the quota, at which new rows are
            refused. Drop or prune a table, or raise the limit with `rowbank namespace quota`.

  - name: rowbank-machines
    rules:
      - alert: RowbankDiskFull
        expr: rowbank_troubles{kind="disk_full"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The disk of {{ $labels.instance }} is full.
          description: >-
            Writes are refused for the shards that have no copy with room. Free some space, drop a
            table, delete a snapshot or add a server. Writes then resume by themselves.

      - alert: RowbankDiskNearlyFull
        expr: |
          (
            rowbank_disk_free_bytes < 2 * sum without (shard) (rowbank_database_bytes)
            or rowbank_disk_free_bytes < 2 ^ 30
          )
          unless ignoring (kind) rowbank_troubles{kind="disk_full"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ $labels.instance }} is nearly full.
          description: >-
            It has {{ $value | humanize1024 }}B free. A server should have twice the size of its
            databases for compactions and growth, and at least 1 GiB. Free some space, drop a table,
            delete a snapshot or add a server.

      - alert: RowbankDiskHung
        expr: rowbank_troubles{kind="disk_stalled"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The disk of {{ $labels.instance }} does not answer.
          description: >-
            In a replicated cluster its shards have failed over, and otherwise the calls that need
            the disk are waiting. Mend the disk. The server then goes on by itself.

      # The trouble ends at each success, so a disk that fails only now and then needs the range.
      - alert: RowbankDiskErrors
        expr: max_over_time(rowbank_troubles{kind="disk_error"}[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The server {{ $labels.instance }} cannot write its databases.
          description: >-
            Its log gives the error. Writes will stop once the redo logs are full. Mend the disk, and
            check that it is not mounted read-only. The server then goes on by itself.

      # A shard repairs its log as soon as the disk allows, so the alert outlasts the failure.
      - alert: RowbankLogFailed
        expr: sum without (shard) (max_over_time(rowbank_log_failed[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A redo log on {{ $labels.instance }} has failed.
          description: >-
            Within the last ten minutes, the disk has failed to sync the logs of {{ $value }} shards.
            Such a copy takes no writes until the disk works again, and then resumes by itself. Read
            the kernel's log, and mend or replace the disk.

      - alert: RowbankFileLimitReached
        expr: max_over_time(rowbank_troubles{kind="file_limit"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The server {{ $labels.instance }} has run out of file descriptors.
          description: >-
            Within the last ten minutes it could not open a file or accept a connection. Look for a
            client that leaks connections, or raise LimitNOFILE or `ulimit -n` and restart it.

      - alert: RowbankClockStepped
        expr: rowbank_troubles{kind="clock_step"} > 0
        labels: {severity: info}
        annotations:
          summary: The wall clock of {{ $labels.instance }} has jumped.
          description: >-
            No timeout or lease depends on that clock, but the times in the server's log do. Check
            the machine's time synchronization.
