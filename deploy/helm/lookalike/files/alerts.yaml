# A plain Prometheus rule file. The chart narrows each selector on the job to its own release.
groups:
  - name: lookalike
    rules:
      # Both sides have the same labels, so a crash loop does not restart the wait.
      - alert: LookalikeDown
        expr: >-
          max by (job, namespace, service) (lookalike_ready{job="lookalike"}) == 0
          or absent(lookalike_ready{job="lookalike"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Lookalike is not ready, or cannot be scraped.
          description: Read the log of the last start. It ends with the cause and the remedy.

      # Not a rate, which would miss the first failure of a series that appears with it.
      - alert: LookalikeDataLoss
        expr: lookalike_requests_total{job="lookalike", code="DATA_LOSS"} > 0
        labels: { severity: critical }
        annotations:
          summary: Lookalike has read damaged data since it started.
          description: Stop it, run `lookalike verify`, and restore a backup if that fails.

      - alert: LookalikeShardMissing
        expr: lookalike_missing_shards{job="lookalike"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A node finds no replica of {{ $value }} shards, so its searches fail.
          description: Look for pods that are not ready. Its log says why a peer does not answer.

      - alert: LookalikeBucketUnreachable
        expr: increase(lookalike_log_failures_total{job="lookalike"}[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A node cannot reach the bucket, so its writes fail.
          description: Its log has the bucket's answer. Look at the credentials first.

      - alert: LookalikeErrors
        expr: >-
          sum without (method, code) (rate(lookalike_requests_total{job="lookalike", code=~"INTERNAL|UNKNOWN"}[5m]))
          / sum without (method, code) (rate(lookalike_requests_total{job="lookalike"}[5m])) > 0.01
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls fail inside Lookalike."
          description: The log has the cause of each.

      - alert: LookalikeUpkeepFailing
        expr: increase(lookalike_upkeep_failures_total{job="lookalike"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Lookalike cannot seal, merge or checkpoint its segments.
          description: The log has the cause. Look at the disk's free space first.

      - alert: LookalikeOverloaded
        expr: >-
          rate(lookalike_shed_total{job="lookalike"}[5m])
          / sum without (method, code) (rate(lookalike_requests_total{job="lookalike"}[5m])) > 0.01
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Lookalike refuses {{ $value | humanizePercentage }} of calls as excess load.
          description: The queue depths show which stage is full. Add CPUs or a GPU, or slow the clients.

      - alert: LookalikeSlowSearches
        expr: histogram_quantile(0.99, rate(lookalike_request_seconds_bucket{job="lookalike", method="Search"}[5m])) > 2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: One search in a hundred takes {{ $value | humanizeDuration }} or more.
          description: Latency by stage shows whether decoding, the network or the scan is slow.

      - alert: LookalikeSlowDisk
        expr: histogram_quantile(0.99, rate(lookalike_stage_seconds_bucket{job="lookalike", stage="sync"}[5m])) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: One sync in a hundred takes {{ $value | humanizeDuration }} or more.
          description: Every write waits for a sync. Look for throttling of the volume.
